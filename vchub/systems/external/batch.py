"""A plugin command that runs once for a manifest of cases, so that it loads its model once."""

import contextlib
import csv
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, override

from vchub.audio import Audio, list_audio_files
from vchub.errors import translate_os_errors
from vchub.systems.converter import BatchItem, Options
from vchub.systems.external.config import PluginConfig
from vchub.systems.external.converter import (
    CommandConverter,
    create_temporary_directory,
    write_input_wav,
)
from vchub.systems.external.process import ExternalSystemError, PluginProcess
from vchub.utils.progress import ProgressCallback

# An output that may be truncated counts as complete from this fraction of its source's duration.
MIN_DURATION_RATIO = 0.9
MIN_OUTPUT_AGE_SECONDS = 1.0  # Before an output is taken from a command that is still running.
MAX_STARTS_WITHOUT_OUTPUT = 3
# Listing a directory is slow when it is large, so the interval grows with the number of files.
SCAN_INTERVAL_SECONDS = 0.1
SCAN_INTERVAL_SECONDS_PER_FILE = 1e-4


class BatchCase(NamedTuple):
    """A row of the manifest. `reference_path` is empty if the plugin takes no reference."""

    source_path: str
    reference_path: str
    output_path: Path
    source_seconds: float


class BatchCommandConverter(CommandConverter):
    """A command with the placeholder `{cases}`. `convert` waits for one case's output."""

    def __init__(self, name: str, config: PluginConfig) -> None:
        """Store the declaration. The command starts when the first output is requested."""
        super().__init__(name, config)
        self._open_batches: list[BatchRun] = []

    @override
    def convert(
        self, source: Audio, voice: Any, options: Options, progress: ProgressCallback
    ) -> Audio:
        key = _compute_case_key(source, voice, options)
        with contextlib.ExitStack() as stack:
            if not any(key in batch.cases for batch in self._open_batches):
                stack.enter_context(self.prepare_batch([(source, voice)], options))
            batch = next(batch for batch in reversed(self._open_batches) if key in batch.cases)
            check_cancelled = partial(progress, 0, f"Running {self.name}")
            return self.read_output(batch.wait_for_output(key, check_cancelled))

    @contextlib.contextmanager
    def prepare_batch(self, items: Iterable[BatchItem[Any]], options: Options) -> Iterator[None]:
        """Write the inputs of `items`. On exit, stop the command and delete its files."""
        with create_temporary_directory() as directory:
            batch = BatchRun(self, items, options, directory)
            self._open_batches.append(batch)
            try:
                yield
            finally:
                self._open_batches.remove(batch)
                batch.stop()


class BatchRun:
    """The files and the process of one batch.

    After a crash, the first case without an output fails, and the command restarts for the rest.

    Attributes:
        cases: The distinct cases, by the contents of their inputs.
    """

    def __init__(
        self,
        converter: CommandConverter,
        items: Iterable[BatchItem[Any]],
        options: Options,
        temporary_directory: Path,
    ) -> None:
        """Write each distinct clip of `items` into `temporary_directory`."""
        self._converter = converter
        self._options = options
        self._directory = temporary_directory
        self._output_directory = temporary_directory / "outputs"
        self._process: PluginProcess | None = None
        self._results: dict[Hashable, Path | ExternalSystemError] = {}
        self._starts_without_output = 0
        self._process_has_output = False
        self._output_count = 0
        self._last_scan_time = 0.0
        self._clip_paths: dict[Hashable, str] = {}
        self.cases: dict[Hashable, BatchCase] = {}
        for source, voice in items:
            reference_path = ""
            if voice is not None and converter.config.takes_reference:
                reference_path = self._write_clip(voice)
            output_path = self._output_directory / f"case-{len(self.cases) + 1}.wav"
            case = BatchCase(self._write_clip(source), reference_path, output_path, source.seconds)
            self.cases.setdefault(_compute_case_key(source, voice, options), case)

    def wait_for_output(self, key: Hashable, check_cancelled: Callable[[], None]) -> Path:
        """Return the output of the case `key`, starting or restarting the command if necessary.

        Raises:
            ExternalSystemError: If the command cannot start, or fails on this case.
        """
        case = self.cases[key]
        while key not in self._results:
            process = self._process or self._start_process()
            try:
                process.wait(check_cancelled, lambda: self._is_finished(case), self._count_outputs)
            except ExternalSystemError as error:
                self._collect_results(error, has_crashed=True)
                continue
            if process.popen.returncode == 0:
                missing_output_error = process.create_error("wrote no output for this case")
                self._collect_results(missing_output_error, has_crashed=False)
            else:
                self._results[key] = case.output_path
                self._process_has_output = True
        result = self._results[key]
        if isinstance(result, ExternalSystemError):
            raise result
        return result

    def stop(self) -> None:
        """Kill the command, if it is running."""
        if self._process:
            self._process.stop()
            self._process = None

    def _write_clip(self, clip: Audio) -> str:
        digest = clip.digest
        if digest not in self._clip_paths:
            path = self._directory / f"clip-{len(self._clip_paths) + 1}.wav"
            self._clip_paths[digest] = write_input_wav(path, clip)
        return self._clip_paths[digest]

    def _get_pending_cases(self) -> dict[Hashable, BatchCase]:
        return {key: case for key, case in self.cases.items() if key not in self._results}

    def _start_process(self) -> PluginProcess:
        """Write a manifest of the pending cases, and start the command on it."""
        manifest_path = self._directory / "cases.csv"
        with (
            translate_os_errors("write", "the manifest of the cases"),
            manifest_path.open("w", encoding="utf-8", newline="") as file,
        ):
            self._output_directory.mkdir(exist_ok=True)
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["id", "source", "reference", "output"])
            writer.writerows(
                [case.output_path.stem, case.source_path, case.reference_path, case.output_path]
                for case in self._get_pending_cases().values()
            )
        values = {"cases": manifest_path, "output_folder": self._output_directory, **self._options}
        self._process = self._converter.start_command(values)
        self._process_has_output = False
        return self._process

    def _count_outputs(self) -> int:
        interval = SCAN_INTERVAL_SECONDS + self._output_count * SCAN_INTERVAL_SECONDS_PER_FILE
        if time.monotonic() > self._last_scan_time + interval:
            with contextlib.suppress(OSError):
                self._output_count = len(os.listdir(self._output_directory))
                self._last_scan_time = time.monotonic()
        return self._output_count

    def _is_finished(self, case: BatchCase) -> bool:
        """Return whether the running command has finished writing the output of `case`.

        Taking each output early preserves it if the batch is then canceled.
        """
        try:
            modification_time = case.output_path.stat().st_mtime
            has_started_later_file = self._output_directory.stat().st_mtime > modification_time
        except OSError:
            return False
        return (
            has_started_later_file
            and time.time() > modification_time + MIN_OUTPUT_AGE_SECONDS
            and self._is_complete(case.output_path, case)
        )

    def _is_complete(self, output_path: Path, case: BatchCase) -> bool:
        try:
            output_seconds = self._converter.read_output(output_path).seconds
        except ExternalSystemError:
            return False
        return output_seconds >= MIN_DURATION_RATIO * case.source_seconds

    def _collect_results(self, error: ExternalSystemError, has_crashed: bool) -> None:
        """Stop the command, record its outputs, and assign `error` to the cases that fail."""
        self.stop()
        pending_cases = self._get_pending_cases()
        outputs = self._find_outputs(pending_cases)
        if has_crashed and outputs:
            # The crash may have truncated the newest file. A tie goes to the later case.
            newest_key = max(reversed(outputs), key=lambda key: outputs[key].stat().st_mtime_ns)
            if not self._is_complete(outputs[newest_key], pending_cases[newest_key]):
                outputs.pop(newest_key).unlink()
        self._results |= outputs
        if outputs or self._process_has_output:
            self._starts_without_output = 0
        else:
            self._starts_without_output += 1
        missing_keys = [key for key in pending_cases if key not in outputs]
        should_restart = has_crashed and self._starts_without_output < MAX_STARTS_WITHOUT_OUTPUT
        self._results |= dict.fromkeys(missing_keys[:1] if should_restart else missing_keys, error)

    def _find_outputs(self, cases: dict[Hashable, BatchCase]) -> dict[Hashable, Path]:
        """Match audio files to `cases` by stem, since the command may choose another format."""
        if not self._output_directory.is_dir():
            return {}
        paths_by_stem = {path.stem: path for path in list_audio_files(self._output_directory)}
        return {
            key: paths_by_stem[case.output_path.stem]
            for key, case in cases.items()
            if case.output_path.stem in paths_by_stem
        }


def _compute_case_key(source: Audio, voice: Audio | None, options: Options) -> Hashable:
    return source.digest, None if voice is None else voice.digest, *options.items()
