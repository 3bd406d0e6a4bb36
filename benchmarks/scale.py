"""Measure the time and memory of `score` and `report` on many cases, with cached predictions.

uv run benchmarks/scale.py [--cases 10000] [--systems 10]

Running the judges on that many clips takes hours, so the cache is filled with random predictions.
The clips are small placeholder files with distinct digests.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from vchub.evaluation.cache import ScoreCache
from vchub.evaluation.scoring.config import ScoringConfig
from vchub.evaluation.scoring.inference import ClipResult
from vchub.evaluation.scoring.inputs import AudioFile, JudgeRequest
from vchub.evaluation.scoring.predictions import PredictionCache
from vchub.evaluation.worker_pool import WorkerPool
from vchub.utils.files import compute_file_digest

METRICS = "wer,secs,mos"
SENTENCE = "the last ferry leaves so we should finish dinner and walk down to harbour"
VOCABULARY = np.array(SENTENCE.split())
WORDS_PER_CASE = 18
WORD_ERROR_RATE = 0.05
EMBEDDING_SIZE = 256
SPEAKER_COUNT = 100
PAIR_GROUP_COUNT = 4  # The number of values in the breakdown column.
POLL_INTERVAL_SECONDS = 0.05


def write_cached_cases(directory: Path, case_count: int, system_count: int) -> None:
    """Write cases.csv, its clips and each system's outputs, and cache predictions for them all."""
    rng = np.random.default_rng(0)
    judges = ScoringConfig.from_arguments(METRICS).judges
    with contextlib.closing(ScoreCache(directory / "run")) as score_cache:
        prediction_cache = PredictionCache(score_cache, WorkerPool(), "cpu")

        def write_clip(relative_path: str, words: np.ndarray) -> None:
            path = directory / relative_path
            path.parent.mkdir(exist_ok=True)
            path.write_text(relative_path)
            hypothesis = np.where(rng.random(len(words)) < WORD_ERROR_RATE, "green", words)
            predictions = (  # In the order of METRICS.
                {"text": " ".join(hypothesis), "language": "en"},
                {"embedding": rng.random(EMBEDDING_SIZE).round(6).tolist()},
                {"mos": rng.uniform(3, 5)},
            )
            clip_info = {"status": "ok", "rate": 16_000, "speech": True}
            judge_keys = [judge.key for judge in judges]
            prediction_cache.put_result(
                JudgeRequest(AudioFile(str(path), compute_file_digest(path)), "en", judges),
                ClipResult(clip_info, dict(zip(judge_keys, predictions, strict=True))),
            )

        for speaker in range(SPEAKER_COUNT):
            write_clip(f"references/{speaker}.wav", VOCABULARY)
        lines = ["id,source,reference,text,speaker,language,pair"]
        for case_index in range(case_count):
            words = rng.choice(VOCABULARY, WORDS_PER_CASE)
            speaker = case_index % SPEAKER_COUNT
            for subdirectory in ("sources", *range(system_count)):
                write_clip(f"{subdirectory}/{case_index}.wav", words)
            lines.append(
                f"{case_index},sources/{case_index}.wav,references/{speaker}.wav,"
                f"{' '.join(words)},{speaker},en,{case_index % PAIR_GROUP_COUNT}"
            )
        score_cache.save()
    (directory / "cases.csv").write_text("\n".join(lines))


def measure_command(label: str, directory: Path, *arguments: str) -> None:
    """Run a vchub command in `directory`, and print its time and peak RSS as a Markdown row."""
    command = [sys.executable, "-m", "vchub", *arguments]
    peak_rss_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_rss_bytes = max(peak_rss_bytes, process.memory_info().rss)
            time.sleep(POLL_INTERVAL_SECONDS)
        outcome = "FAILED" if process.wait() else f"{time.perf_counter() - start_time:.1f} s"
    print(f"| {label} | {outcome} | {peak_rss_bytes / 1e9:.2f} GB |", flush=True)


def main() -> None:
    """Score twice, to measure both cache levels, and then write the reports."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--systems", type=int, default=10)
    arguments = parser.parse_args()
    score_command = ["score", "cases.csv", "-o", "run", f"--metrics={METRICS}", "--by=pair"]
    score_command += [f"--outputs=system-{index}={index}" for index in range(arguments.systems)]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_cached_cases(directory, arguments.cases, arguments.systems)
        measure_command("score, from cached transcripts and embeddings", directory, *score_command)
        measure_command("score, from cached scores", directory, *score_command)
        measure_command("report", directory, "report", "run", "-o", "tables")


if __name__ == "__main__":
    main()
