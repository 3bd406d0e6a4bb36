"""Scheduling of judges: the memory budget, resuming from the cache, and a Dask cluster."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from unittest import mock

import pytest
import torch

import vchub
from tests.helpers.scoring_data import record_judge_requests, write_cases, write_outputs
from vchub.evaluation.scoring import inference, predictions
from vchub.utils.model_cache import BUDGET_VARIABLE, MODEL_CACHE, ModelCache, measure_tensor_bytes

METRICS = "secs,mos"
LARGE_CASE_COUNT = 48
CLIPS_BEFORE_INTERRUPTION = 10


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    """A directory with `cases.csv`, distinct `outputs`, and their uninterrupted `run`."""
    directory = tmp_path_factory.mktemp("large")
    table_path = write_cases(directory, LARGE_CASE_COUNT)
    outputs = write_outputs(directory / "outputs", LARGE_CASE_COUNT, step_seconds=0.02)
    vchub.score(table_path, {"system": outputs}, directory / "run", metrics=METRICS)
    return directory


@pytest.fixture
def cluster(tmp_path):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    # Dask sets thread counts in this process's environment, which later subprocesses would inherit.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local_cluster,
    ):
        yield local_cluster


def start_score_command(large_run, run_directory, *flags):
    arguments = [large_run / "cases.csv", "--outputs", f"system={large_run / 'outputs'}"]
    arguments += ["-o", run_directory, f"--metrics={METRICS}", *flags]
    return subprocess.Popen([sys.executable, "-m", "vchub", "score", *arguments])


def count_cached_clips(cache_path):
    if not cache_path.exists():
        return 0
    with closing(sqlite3.connect(cache_path, timeout=60)) as database:
        if not database.execute("SELECT * FROM sqlite_master").fetchall():
            return 0
        return database.execute("SELECT count(*) FROM work WHERE key LIKE 'facts%'").fetchone()[0]


def wait_until_partly_cached(run_directory, process):
    while count_cached_clips(run_directory / "cache.sqlite") < CLIPS_BEFORE_INTERRUPTION:
        assert process.poll() is None, "The command exited before it could be interrupted."
        time.sleep(0.02)


def test_judges_over_budget_are_not_reloaded_for_each_job(tmp_path, monkeypatch):
    case_count = 4
    table_path = write_cases(tmp_path, case_count)
    outputs = {"system": write_outputs(tmp_path / "outputs", case_count)}
    load_counts, sizes_gb = Counter(), {}
    instantiate_judge = inference._instantiate_judge

    def instantiate_and_record(judge, device):
        model = instantiate_judge(judge, device)
        load_counts[judge.card.name] += 1
        sizes_gb[judge.card.name] = measure_tensor_bytes(model) / 1e9
        return model

    def score_with_budget(budget_gb):
        monkeypatch.setattr(inference, "MODEL_CACHE", ModelCache(budget_gb * 1e9))
        load_counts.clear()
        return vchub.score(table_path, outputs, tmp_path / f"run{budget_gb}", metrics=METRICS)

    monkeypatch.setattr(inference, "_instantiate_judge", instantiate_and_record)
    monkeypatch.setattr(predictions, "MAX_CLIPS_PER_JOB", 1)
    with record_judge_requests() as requests:
        expected_scores = score_with_budget(4).scores()
    assert load_counts == {"resemblyzer": 1, "distill-mos": 1}
    assert len(requests) == case_count + 2  # Each clip is decoded once.
    smaller_gb, larger_gb = sorted(sizes_gb.values())

    assert score_with_budget(smaller_gb / 2).scores().equals(expected_scores)
    assert load_counts == {"resemblyzer": 1, "distill-mos": 1}

    # Each judge fits alone, which is known only after both were loaded.
    assert score_with_budget(larger_gb + smaller_gb / 2).scores().equals(expected_scores)
    assert sorted(load_counts.values()) == [1, 2]


def test_oversized_model_is_evicted_before_next_load():
    cache = ModelCache(budget_bytes=100_000)
    cache.get_or_load("large", lambda: torch.zeros(100_000))
    assert cache.get_or_load("next", lambda: "large" in cache) is False


def test_dask_worker_memory_limit_sets_budget(tmp_path, monkeypatch):
    from distributed import Client

    def get_budget_bytes():
        return ModelCache().get_budget_bytes()

    monkeypatch.delenv(BUDGET_VARIABLE, raising=False)
    options = {"processes": False, "dashboard_address": None, "local_directory": tmp_path}
    client_budget_bytes = MODEL_CACHE.get_budget_bytes()
    with Client(
        n_workers=1, memory_limit=3e9, host="127.0.0.1", protocol="tcp", **options
    ) as client:
        assert client.submit(get_budget_bytes).result() == 0.75e9
        assert MODEL_CACHE.get_budget_bytes() == client_budget_bytes


def test_killed_run_resumes_to_same_scores(large_run, tmp_path):
    with start_score_command(large_run, tmp_path) as process:
        wait_until_partly_cached(tmp_path, process)
        process.kill()
    assert not (tmp_path / "scores.csv").exists()
    outputs = {"system": large_run / "outputs"}
    with record_judge_requests() as requests:
        vchub.score(large_run / "cases.csv", outputs, tmp_path, metrics=METRICS)
    assert 0 < len(requests) <= LARGE_CASE_COUNT + 2 - CLIPS_BEFORE_INTERRUPTION
    for filename in "scores.csv", "leaderboard.md":
        assert (tmp_path / filename).read_bytes() == (large_run / "run" / filename).read_bytes()


def test_cluster_gives_same_scores_after_worker_is_killed(large_run, cluster, tmp_path):
    from distributed.core import Status

    address = cluster.scheduler_address
    with start_score_command(large_run, tmp_path / "run", "--cluster", address) as process:
        wait_until_partly_cached(tmp_path / "run", process)
        assert all(worker.processing for worker in cluster.scheduler.workers.values())
        cluster.workers[0].status = Status.closing_gracefully  # Prevents a restart.
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
    assert process.returncode == 0
    actual, expected = (vchub.report(path / "run").scores() for path in (tmp_path, large_run))
    for column in "secs", "leak", "mos":
        assert actual[column].tolist() == pytest.approx(expected[column].tolist(), abs=1e-3)

    leaderboard = vchub.bench(
        "samples", tmp_path / "bench", systems="pitch-shift", metrics="secs", cluster=address
    )
    assert leaderboard.table.loc["pitch-shift", ["cases", "failures"]].tolist() == [3, 0]
    assert leaderboard.table["rtf"]["pitch-shift"] > 0
