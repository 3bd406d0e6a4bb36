"""Benchmark listening tests: `load` crashes a busy server, and `votes TABLE` times a report."""

import argparse
import http.client
import json
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import vchub
from vchub.listening.schema import ListeningTest

LISTEN_COMMAND = [sys.executable, "-m", "vchub", "listen"]
SPEECH_PATH = Path(__file__).parents[1] / "samples" / "american-man-line.flac"
CLIP_SECONDS = 1.5
# 10 pairs of systems on 4 samples fill the default session of 40 trials.
SYSTEMS = "abcde"
SAMPLE_COUNT = 4
ANSWER_COUNT = 3
DUPLICATE_VOTE_PROBABILITY = 0.2
MAX_P95_LATENCY_SECONDS = 0.5


class SimulatedListener:
    """Sends the page's requests, waits for the clips' duration, and repeats some votes."""

    def __init__(self, index: int, port: int, test: ListeningTest) -> None:
        self.participant_id = f"p{index}"
        self.playback_seconds = 2 * max(test.clip_seconds.values())
        self.rng = random.Random(index)
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        self.acknowledged_votes: list[tuple[str, int, int]] = []
        self.latencies_seconds: list[float] = []
        self.retry_count = 0
        self.interrupted_vote_count = 0

    def run_session(self) -> None:
        """Answer every trial at random, and time each vote up to the next trial's clips."""
        body, _ = self._post("visit", participant=self.participant_id, consented=True)
        page = json.loads(body)
        receipts = self._download_clips(page)
        while "token" in page:
            time.sleep(self.playback_seconds + self.rng.random())
            answer = self.rng.randint(1, ANSWER_COUNT)
            payload = {"token": page["token"], "position": page["position"], "receipts": receipts}
            start_time = time.perf_counter()
            previous_retry_count = self.retry_count
            body, _ = self._post("vote", **payload, answer=answer)
            self.acknowledged_votes.append((page["token"], page["position"], answer))
            page = json.loads(body)
            receipts = self._download_clips(page)
            self.latencies_seconds.append(time.perf_counter() - start_time)
            if self.retry_count > previous_retry_count:
                self.interrupted_vote_count += 1
            if self.rng.random() < DUPLICATE_VOTE_PROBABILITY:
                self._post("vote", **payload, answer=answer % ANSWER_COUNT + 1)

    def _download_clips(self, page: dict[str, Any]) -> list[str]:
        """Return the receipt of each clip of the page's trial, if it has one."""
        return [
            self._post("clip", token=page["token"], position=page["position"], index=index)[1]
            for index in range(len(page.get("players", [])))
        ]

    def _post(self, endpoint: str, **payload: object) -> tuple[bytes, str]:
        """Retry until the server responds, and return the body and the X-Receipt header."""
        while True:
            try:
                self.connection.request("POST", f"/{endpoint}", json.dumps(payload).encode())
                response = self.connection.getresponse()
                body = response.read()
            except OSError, http.client.HTTPException:
                self.connection.close()
                self.retry_count += 1
                time.sleep(0.5 + self.rng.random())
                continue
            if response.status != http.client.OK:
                raise RuntimeError(f"{endpoint}: {response.status} {body!r}")
            return body, response.headers.get("X-Receipt", "")


def create_preference_test(test_directory: Path, listener_count: int) -> ListeningTest:
    """Create a test whose systems' output directories are beside `test_directory`."""
    speech = vchub.read_audio(SPEECH_PATH)
    outputs = {system: test_directory.parent / system for system in SYSTEMS}
    for output_directory in outputs.values():
        for index in range(SAMPLE_COUNT):
            start = index * speech.rate // 2
            waveform = speech.samples[start : start + round(CLIP_SECONDS * speech.rate)]
            vchub.Audio(waveform, speech.rate).save(output_directory / f"{index}.wav")
    return vchub.listen.create(
        None,
        test_directory,
        kind="preference",
        outputs=outputs,
        listeners=listener_count,
        headphone_check=False,
    )


def start_server(command: list[str]) -> subprocess.Popen:
    """Start the server, and wait until it prints its URL."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout
    process.stdout.readline()
    return process


def run_load_test(directory: Path, listener_count: int, wipe_database: bool) -> bool:
    """Run concurrent sessions, kill the server halfway, and return whether the test passed."""
    test_directory = directory / "test"
    test = create_preference_test(test_directory, listener_count)
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    command = [*LISTEN_COMMAND, "serve", str(test_directory), "--port", str(port)]
    if wipe_database:
        command += ["--records", str(directory)]

    listeners = [SimulatedListener(index, port, test) for index in range(listener_count)]
    expected_vote_count = listener_count * len(test.session_plans[0])
    crash_vote_count = (expected_vote_count - listener_count) / 2
    server = start_server(command)
    try:
        with ThreadPoolExecutor(listener_count) as executor:
            futures = [executor.submit(listener.run_session) for listener in listeners]
            while not any(future.done() for future in futures):
                vote_count = sum(len(listener.acknowledged_votes) for listener in listeners)
                if vote_count >= crash_vote_count:
                    break
                time.sleep(0.01)
            server.kill()
            server.wait()
            if wipe_database:
                for path in test_directory.glob("votes.sqlite*"):
                    path.unlink()
            server = start_server(command)
            for future in futures:
                future.result()
    finally:
        server.kill()
    return summarize_load_test(test_directory, listeners, expected_vote_count)


def summarize_load_test(
    test_directory: Path, listeners: list[SimulatedListener], expected_vote_count: int
) -> bool:
    """Print the results, and return whether every vote is stored once and within the latency."""
    with closing(sqlite3.connect(test_directory / "votes.sqlite")) as connection:
        stored_votes = connection.execute("SELECT token, position, answer FROM votes").fetchall()
    acknowledged_votes = {vote for listener in listeners for vote in listener.acknowledged_votes}
    lost_count = len(acknowledged_votes - set(stored_votes))
    unexpected_count = len(stored_votes) - len(acknowledged_votes & set(stored_votes))
    latencies = [latency for listener in listeners for latency in listener.latencies_seconds]
    p95_latency = np.percentile(latencies, 95)
    interrupted_count = sum(listener.interrupted_vote_count for listener in listeners)
    print(
        f"{len(listeners)} listeners, {len(acknowledged_votes)} of {expected_vote_count} votes "
        f"acknowledged, {lost_count} lost, {unexpected_count} duplicated or modified.\n"
        f"From a vote to the next trial's clips: median {np.median(latencies):.3f} s, "
        f"95th percentile {p95_latency:.3f} s, maximum {max(latencies):.1f} s, including "
        f"{interrupted_count} votes that were retried after a connection error."
    )
    return bool(
        lost_count == unexpected_count == 0
        and len(acknowledged_votes) >= expected_vote_count
        and p95_latency < MAX_P95_LATENCY_SECONDS
    )


def time_report(output_directory: Path, votes_path: Path) -> None:
    """Time `vchub listen report`, and compare its means with those that pandas computes."""
    command = [*LISTEN_COMMAND, "report", str(votes_path), "-o", str(output_directory)]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elapsed_seconds = time.perf_counter() - start_time

    votes = pd.read_csv(votes_path)
    valid_votes = votes[votes["valid"] == 1] if "valid" in votes else votes
    keys = [column for column in ("task", "question", "system") if column in votes]
    expected_means = valid_votes.groupby(keys)["score"].mean()
    errors = pd.read_csv(output_directory / "systems.csv", index_col=keys)["mean"] - expected_means
    print(
        f"{len(votes):,} votes in {elapsed_seconds:.1f} s. The {len(errors)} means are within "
        f"{errors.abs().max(skipna=False):.1g} of a direct calculation."
    )


def main() -> None:
    """Run the selected benchmark. A failed load test exits with status 1."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["load", "votes"])
    parser.add_argument("table", nargs="?", type=Path)
    parser.add_argument("--listeners", type=int, default=50)
    parser.add_argument(
        "--wipe", action="store_true", help="write records, and delete the database at the crash"
    )
    arguments = parser.parse_args()
    if arguments.benchmark == "votes" and not arguments.table:
        parser.error("votes needs a table")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory_name:
        if arguments.benchmark == "votes":
            time_report(Path(directory_name), arguments.table)
        elif not run_load_test(Path(directory_name), arguments.listeners, arguments.wipe):
            sys.exit(1)


if __name__ == "__main__":
    main()
