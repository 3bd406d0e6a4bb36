"""Running a generation job in a worker process, on this machine or on a Dask cluster.

A dedicated process isolates the system's crashes, and makes its peak memory measurable.
"""

import contextlib
import itertools
import json
import logging
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from vchub.errors import VchubError, translate_os_errors
from vchub.evaluation.cases import INPUT_TEXT_COLUMNS, Case, CaseFields
from vchub.evaluation.generation import worker
from vchub.evaluation.generation.job import GenerationJob
from vchub.evaluation.generation.manifest import ManifestEntry, RunManifest
from vchub.evaluation.generation.runner import list_pending_cases
from vchub.evaluation.generation.worker import WorkerRequest
from vchub.evaluation.worker_pool import POLL_INTERVAL_SECONDS, WorkerPool
from vchub.registry import list_plugin_files
from vchub.utils.files import write_bytes
from vchub.utils.processes import (
    GRACE_PERIOD_SECONDS,
    delete_on_parent_exit,
    get_import_paths,
    kill_processes,
    list_process_tree,
    terminate_on_parent_exit,
)
from vchub.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

MAX_CASES_PER_SHARD = 32


class WorkerFailure(NamedTuple):
    """Why a worker process exited with a nonzero status."""

    reason: str
    was_killed: bool


class PackedCase(NamedTuple):
    """A case for a machine that cannot open its paths."""

    fields: CaseFields
    files: dict[str, tuple[str, bytes]]  # The suffix and the contents, by column.


class ShardResult(NamedTuple):
    """What a cluster's worker returns for some cases."""

    entries: list[ManifestEntry]
    files: dict[str, bytes]  # The outputs, by filename.
    failure: WorkerFailure | None


def launch_job(
    job: GenerationJob,
    table_path: Path,
    cases: list[Case],
    output_directory: Path,
    *,
    resume_plugin: bool,
    pool: WorkerPool,
    progress: ProgressCallback,
) -> None:
    """Generate the job's missing and outdated outputs in worker processes.

    If a worker dies, the cases that it did not reach are recorded as the system's failures.

    Args:
        job: The system and its task.
        table_path: The cases table.
        cases: That table's cases.
        output_directory: The system's output directory.
        resume_plugin: Whether to reuse a plugin's outputs, although its weights are not hashed.
        pool: If it is remote, its cluster runs the workers.
        progress: Receives the completed fraction.

    Raises:
        VchubError: A built-in system could not start, which is not a result of the benchmark.
    """
    system_entry = job.build_system_entry()
    manifest = RunManifest.read(output_directory)
    if resume_plugin or not job.card.is_external:
        cases = list_pending_cases(cases, manifest, system_entry)
    logger.info("Outputs to generate with %s: %d.", job.card.name, len(cases))
    if not cases:
        return
    manifest.restart(system_entry, [case.id for case in cases])
    request = _build_worker_request(job)
    if pool.is_remote:
        failure = _run_on_cluster(request, cases, manifest, system_entry["key"], pool, progress)
    else:
        failure = _run_locally(request, table_path, len(cases), manifest, progress)

    manifest = RunManifest.read(output_directory)
    unreached_cases = [case for case in cases if manifest.is_pending(case.id)]
    if not unreached_cases:
        return
    reason, was_killed = failure or WorkerFailure("no reason was given", was_killed=False)
    message = f"The system {job.card.name} stopped early: {reason}"
    if len(unreached_cases) == len(cases) and not job.card.is_external and not was_killed:
        raise VchubError(message)  # The cause is the device or a download.
    logger.warning(message)
    manifest.restart(system_entry)
    for case in unreached_cases:
        manifest.record_failure(case.id, system_entry, message)


def run_in_subprocess(
    request: WorkerRequest,
    table_path: Path,
    output_directory: Path,
    on_poll: Callable[[], None] = lambda: None,
) -> WorkerFailure | None:
    """Run `worker.py` to completion. If `on_poll` raises, its process tree is terminated."""
    message = {
        "request": asdict(request),
        "table_path": os.path.abspath(table_path),
        "output_directory": os.path.abspath(output_directory),
        "import_paths": get_import_paths(),
    }
    command = [sys.executable, "-P", "-X", "utf8", worker.__file__, json.dumps(message)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process,
        terminate_on_parent_exit(process.pid),
    ):
        try:
            stderr_text = _wait_for_stderr(process, on_poll)
        finally:
            if process.poll() is None:
                _stop_process_tree(process)
    if process.returncode == 0:
        return None
    if not stderr_text:
        return WorkerFailure("it was killed", was_killed=True)
    return WorkerFailure(stderr_text.splitlines()[-1], was_killed=False)


def _build_worker_request(job: GenerationJob) -> WorkerRequest:
    plugin_files = list_plugin_files() if job.card.is_external else []
    return WorkerRequest(
        system=job.card.name,
        task=job.task.value,
        options=dict(job.system.options),
        weights=os.fspath(job.system.weights) if job.system.weights else None,
        device=job.system.device,
        plugin_files=list(map(os.fspath, plugin_files)),
    )


def _wait_for_stderr(process: subprocess.Popen[bytes], on_poll: Callable[[], None]) -> str:
    while True:
        try:
            _, stderr = process.communicate(timeout=POLL_INTERVAL_SECONDS)
        except subprocess.TimeoutExpired:
            on_poll()
        else:
            return stderr.decode(errors="replace").strip()


def _stop_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM so that the worker can delete its partial files, then kill what remains."""
    process_tree = list_process_tree(process.pid)
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_PERIOD_SECONDS)
    finally:
        kill_processes(process_tree)


def _run_locally(
    request: WorkerRequest,
    table_path: Path,
    pending_count: int,
    manifest: RunManifest,
    progress: ProgressCallback,
) -> WorkerFailure | None:
    initial_line_count = len(manifest.systems) + len(manifest.outputs)

    def report_progress() -> None:
        # The worker appends one line to the manifest per case.
        with translate_os_errors("read", manifest.path):
            completed_count = manifest.path.read_bytes().count(b"\n") - initial_line_count
        progress(min(1, max(0, completed_count) / pending_count), f"Running {request.system}")

    return run_in_subprocess(request, table_path, manifest.directory, report_progress)


def _run_on_cluster(
    request: WorkerRequest,
    cases: Sequence[Case],
    manifest: RunManifest,
    system_key: str,
    pool: WorkerPool,
    progress: ProgressCallback,
) -> WorkerFailure | None:
    """Send the cases' files to the workers and store their outputs, with no shared file system."""
    cases = sorted(cases, key=lambda case: str(case.reference))
    shard_size = min(MAX_CASES_PER_SHARD, math.ceil(len(cases) / pool.get_thread_count()))
    shards = list(itertools.batched(cases, shard_size, strict=False))
    completed_count = 0
    last_failure = None

    def build_arguments(shard: Sequence[Case]) -> tuple[WorkerRequest, list[PackedCase]]:
        return request, list(map(_pack_case, shard))

    def report_progress() -> None:
        progress(completed_count / len(shards), f"Running {request.system}")

    for _, result in pool.map_unordered(_run_shard, shards, build_arguments, report_progress):
        for filename, contents in result.files.items():
            write_bytes(manifest.directory / filename, contents)
        for entry in result.entries:
            if entry["system"] != system_key:
                raise VchubError("A worker of the cluster has different vchub code or weights.")
            manifest.append(entry)
        completed_count += 1
        last_failure = result.failure or last_failure
    return last_failure


def _pack_case(case: Case) -> PackedCase:
    fields = {column: case.get_field(column) for column in ("id", *INPUT_TEXT_COLUMNS)}
    files = {}
    for column, path in case.input_files.items():
        with translate_os_errors("read", path):
            files[column] = (path.suffix, path.read_bytes())
    return PackedCase(fields, files)


def _run_shard(request: WorkerRequest, cases: Sequence[PackedCase]) -> ShardResult:
    """Unpack `cases` on a cluster's worker, and generate their outputs in a subprocess."""
    with tempfile.TemporaryDirectory() as directory, delete_on_parent_exit(directory):
        lines = []
        for index, case in enumerate(cases):
            fields = dict(case.fields)
            for column, (suffix, contents) in case.files.items():
                fields[column] = f"{column}{index}{suffix}"
                Path(directory, fields[column]).write_bytes(contents)
            lines.append(json.dumps(fields) + "\n")
        table_path = Path(directory, "cases.jsonl")
        table_path.write_text("".join(lines))
        output_directory = Path(directory, "outputs")
        failure = run_in_subprocess(request, table_path, output_directory)
        return ShardResult(
            entries=list(RunManifest.read(output_directory).outputs.values()),
            files={path.name: path.read_bytes() for path in output_directory.glob("*.wav")},
            failure=failure,
        )
