"""Load test of a public app: a listener, and clients on every tab, a third sending bad input."""

import argparse
import html
import io
import itertools
import json
import random
import re
import struct
import sys
import tempfile
import time
import zipfile
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, override

import av
import httpx
import numpy as np
import psutil
from app_client import AppClient, get_error_text, make_file_data, run_server
from inputs import build_app_event, write_looped_speech
from websockets.sync.client import connect

import vchub
from vchub.api.streaming import encode_pcm16
from vchub.audio import Audio, Recording
from vchub.evaluation.cases import read_cases
from vchub.tasks import Task, build_sample_request
from vchub.ui.server.limits import PUBLIC_LIMITS
from vchub.utils.files import get_bundled_directory

type Actions = dict[str, Callable[[], None]]

CASES = read_cases(get_bundled_directory("samples") / "cases.csv", needs_reference=True)
THINK_TIME_RANGE_SECONDS = (2, 8)
MAX_MEMORY_GB = 8
MAX_LATE_GROWTH_GB = 0.5
MAX_REJECTION_P95_SECONDS = 2
MAX_VOTE_P95_SECONDS = 1
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.5
OVERLOAD_PATTERN = re.compile("queue is full|Rate limit reached|active streams|active jobs")
DURATION_PRESERVING_TASKS = (
    Task.ZERO_SHOT,
    Task.STREAMING,
    Task.TEXT_GUIDED,
    Task.SINGING_CONVERSION,
)
DURATION_TOLERANCE_SECONDS = 0.08
STREAM_SAMPLE_RATE = 16_000
STREAM_SECONDS = 4
VOTES_HEADER = "listener,system,sample,score\n"


class OverloadError(Exception):
    """The app rejected a request because of a rate limit, a full queue or too many streams."""


def check_not_overloaded(error_text: str) -> None:
    """Raise OverloadError if `error_text` reports an overload."""
    if OVERLOAD_PATTERN.search(error_text):
        raise OverloadError


def measure_duration_seconds(contents: bytes) -> float:
    """Return the duration of an encoded audio file."""
    with av.open(io.BytesIO(contents)) as container:
        return container.duration / av.time_base


class SimulatedUser(ABC):
    """A client whose recording has a unique name and duration, which identify its results."""

    def __init__(self, url: str, index: int, parent_directory: Path) -> None:
        self.url = url
        self.index = index
        self.directory = parent_directory / str(index)
        self.client = AppClient(url, f"192.0.2.{index + 1}")
        self.rng = random.Random(index)
        self.name = f"user{index}x"
        self.duration_seconds = PUBLIC_LIMITS.recording_seconds - 1 if index == 0 else 3 + index / 5
        self.voice_path = CASES[index % len(CASES)].clips["reference"]
        source_path = self.directory / f"{self.name}.flac"
        self.source_path = write_looped_speech(CASES, self.duration_seconds, source_path)

    @abstractmethod
    def build_actions(self) -> Actions:
        """Return the actions that this user repeats, by name."""

    def write_file(self, filename: str, contents: str | bytes) -> Path:
        """Write a file in this user's directory."""
        path = self.directory / filename
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def write_archive(self, filename: str, contents_by_member: dict[str, bytes]) -> Path:
        """Write a ZIP archive in this user's directory."""
        path = self.directory / filename
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member_name, contents in contents_by_member.items():
                archive.writestr(member_name, contents)
        return path


class ValidUser(SimulatedUser):
    """Uses every system and tab, and checks the results. User 0 only runs the longest job."""

    @override
    def build_actions(self) -> Actions:
        if self.index == 0:
            return {"long job": partial(self._run_system, Task.ZERO_SHOT, "myna")}
        system_actions: Actions = {
            f"{task}: {card.name}": partial(self._run_system, task, card.name)
            for card in vchub.systems()
            for task in card.tasks
        }
        return system_actions | {
            "live stream": self._stream_audio,
            "score a clip": self._score_clip,
            "score a table": self._score_table,
            "open a leaderboard": self._open_leaderboard,
            "analyze votes": self._analyze_votes,
        }

    def _run_event(self, trigger_name: str, values: dict[str, Any]) -> dict[str, Any]:
        outputs = self.client.run_event(trigger_name, values)
        error_text = get_error_text(outputs)
        check_not_overloaded(error_text)
        assert not error_text, error_text
        assert set(re.findall(r"user\d+x", str(outputs))) <= {self.name}, "another user's result"
        return outputs

    def _run_system(self, task: str, system_name: str) -> None:
        request = build_sample_request(
            task, system_name, self.source_path, self.voice_path, self.duration_seconds
        )
        outputs = self._run_event(*build_app_event(task, system_name, request))
        files = [value for value in outputs.values() if isinstance(value, dict) and "path" in value]
        files += map(html.unescape, re.findall(r'<audio [^>]*src="([^"]+)"', str(outputs)))
        actual_seconds = measure_duration_seconds(self.client.download_file(files[0]))
        assert actual_seconds > 1, "no audio"
        if task in DURATION_PRESERVING_TASKS:
            error_seconds = abs(actual_seconds - self.duration_seconds)
            assert error_seconds < DURATION_TOLERANCE_SECONDS, "another user's audio"

    def _stream_audio(self) -> None:
        outputs = self._run_event("streaming-panel", {"streaming-voice": self.voice_path})
        [response] = outputs.values()
        check_not_overloaded(response.get("error", ""))
        samples = Recording(self.source_path).read_mono(STREAM_SAMPLE_RATE).samples
        samples = samples[: STREAM_SECONDS * STREAM_SAMPLE_RATE]
        url = self.url.replace("http", "ws") + "live"
        with connect(
            url, additional_headers=self.client.headers, proxy=None, max_queue=None
        ) as websocket:
            websocket.send(json.dumps({"ticket": response["ticket"], "rate": STREAM_SAMPLE_RATE}))
            handshake = json.loads(websocket.recv())
            check_not_overloaded(handshake.get("error", ""))
            chunk_samples = handshake["chunk"]
            for position in range(0, len(samples), chunk_samples):
                pcm = encode_pcm16(samples[position : position + chunk_samples])
                websocket.send(struct.pack("<I", position) + pcm)
                time.sleep(chunk_samples / STREAM_SAMPLE_RATE)
            while not isinstance(websocket.recv(timeout=10), bytes):  # Wait for converted audio.
                pass

    def _score_clip(self) -> None:
        values = {"evaluate-output": self.source_path, "evaluate-reference": self.voice_path}
        assert "Similarity" in self._run_event("score-clip", values)["clip-scores"]

    def _score_table(self) -> None:
        table_path = self.write_file("cases.csv", f"id,source\na,{self.source_path.name}")
        members = {"a.flac": self.source_path.read_bytes()}
        archive_path = self.write_archive(f"{self.name}.zip", members)
        values = {"cases": [table_path, self.source_path], "outputs": [archive_path]}
        assert self.name in self._run_event("score-table", values)["summary"]

    def _open_leaderboard(self) -> None:
        name = self.rng.choice(self.client.list_choices("leaderboard")[:-1])  # Not the samples.
        outputs = self._run_event("leaderboard", {"leaderboard": name})
        assert "<table" in outputs["leaderboard-tables"]

    def _analyze_votes(self) -> None:
        table_path = self.write_file("votes.csv", f"{VOTES_HEADER}p,{self.name},x,3")
        outputs = self._run_event("vote-table", {"vote-table": table_path})
        assert self.name in outputs["vote-results"]


class InvalidUser(SimulatedUser):
    """Sends input that is over a limit or malformed, and checks that it is rejected."""

    @override
    def build_actions(self) -> Actions:
        source_path = self.source_path
        voice_path = self.voice_path
        silence = Audio(np.zeros(8000 * (int(PUBLIC_LIMITS.recording_seconds) + 1)), 8000)
        long_path = silence.save(self.directory / "long.flac")
        archive_path = self.write_archive(
            "many.zip", {f"{index}.wav": b"" for index in range(1000)}
        )
        votes_path = self.write_file("votes.csv", VOTES_HEADER * 50_000)
        large_path = self.write_file("large.wav", bytes(51 * 10**6))
        midi_path = self.write_file("song.mid", "MThd")
        text_path = self.write_file("notes.wav", "not audio")
        table_path = self.write_file("cases.csv", f"id,source\na,{CASES[0].source}")
        speech = {"synthesis-voice": voice_path}
        song = speech | {"synthesis-task": "singing", "sing-lyrics": "la"}
        events: dict[str, tuple[str, dict[str, Any]]] = {
            "limit: long song": ("synthesize", song | {"sing-notes": "C4:50 " * 50}),
            "limit: long recording": ("convert", {"source": long_path, "voice": voice_path}),
            "limit: long voice": (
                "preview",
                {"preview-source": source_path, "streaming-voice": long_path},
            ),
            "limit: long emotion clip": (
                "change-emotion",
                {"emotion": "from a clip", "emotion-clip": long_path},
            ),
            "limit: long text": ("synthesize", speech | {"speak-text": "word " * 5000}),
            "limit: too many files": ("score-table", {"outputs": [archive_path]}),
            "limit: large table": ("vote-table", {"vote-table": votes_path}),
            "limit: directory": ("convert", {"source": make_file_data(str(self.directory))}),
            "limit: large upload": ("convert", {"source": large_path}),
            "malformed: score": ("synthesize", song | {"sing-score": midi_path}),
            "malformed: audio": ("convert", {"source": text_path, "voice": voice_path}),
            "malformed: description": (
                "generate-voices",
                {"text-guided-source": source_path, "description": "?"},
            ),
            "malformed: server path": (
                "score-table",
                {"cases": [table_path], "outputs": [source_path]},
            ),
        }
        return {name: partial(self._expect_rejection, *event) for name, event in events.items()}

    def _expect_rejection(self, trigger_name: str, values: dict[str, Any]) -> None:
        try:
            error_text = get_error_text(self.client.run_event(trigger_name, values))
        except httpx.HTTPStatusError as error:
            assert error.response.status_code in (400, 413, 429), error
        else:
            assert error_text, "the input was accepted"
            check_not_overloaded(error_text)
            assert "unexpectedly" not in error_text, error_text


class LoadTest:
    """Runs users for `duration_seconds`, and collects their latencies and failures."""

    def __init__(self, duration_seconds: float) -> None:
        self._deadline = time.monotonic() + duration_seconds
        self._latencies_by_action: dict[str, list[float]] = defaultdict(list)
        self._overload_counts = Counter[str]()
        self._failure_counts = Counter[str]()

    def run_user(self, user: SimulatedUser, actions: Actions) -> None:
        """Cycle through `actions` until the deadline, with a random think time before each."""
        # Users start at different actions, so that even a short run reaches every tab.
        start_index = user.index * 5 % len(actions)
        for name, action in itertools.islice(itertools.cycle(actions.items()), start_index, None):
            time.sleep(user.rng.uniform(*THINK_TIME_RANGE_SECONDS))
            start_time = time.monotonic()
            if start_time > self._deadline:
                return
            try:
                action()
                self._latencies_by_action[name].append(time.monotonic() - start_time)
            except OverloadError:
                self._overload_counts[name] += 1
            except Exception as error:
                self._failure_counts[f"{name}: {error!r}"] += 1

    def run_listener(self, client: AppClient) -> None:
        """Vote in the arena until the deadline, timing each vote and the next trial's download."""

        def post(action: str, **body: object) -> httpx.Response:
            return client.http.post(f"listen/arena/{action}", json=body).raise_for_status()

        vote: dict[str, Any] = {}
        for trial_number in itertools.count():
            start_time = time.monotonic()
            if start_time > self._deadline:
                return
            session = post("vote", **vote).json() if vote else {}
            if "token" not in session:
                session = post("visit", participant=f"p{trial_number}", consented=True).json()
            trial = {name: session[name] for name in ("token", "position")}
            clips = [post("clip", **trial, index=index) for index in range(len(session["players"]))]
            self._latencies_by_action["vote"].append(time.monotonic() - start_time)
            time.sleep(sum(measure_duration_seconds(clip.content) for clip in clips))
            vote = trial | {"answer": 1, "receipts": [clip.headers["X-Receipt"] for clip in clips]}

    def print_latencies(self) -> None:
        """Print a table with a row for each action."""
        print(f"{'':40} done  median s   max s   overloaded")
        for name in sorted({*self._latencies_by_action, *self._overload_counts}):
            latencies = self._latencies_by_action[name]
            median, maximum = np.quantile(latencies or [np.nan], [0.5, 1])
            overload_count = self._overload_counts[name]
            print(f"{name:40} {len(latencies):4} {median:9.2f} {maximum:7.2f} {overload_count:12}")

    def check_targets(self, memory_samples_gb: list[float]) -> list[str]:
        """Print each measurement beside its target, and return the failures and missed targets."""
        rejection_latencies = [
            latency
            for name, latencies in self._latencies_by_action.items()
            if name.startswith("limit:")
            for latency in latencies
        ]
        peak_gb = max(memory_samples_gb)
        early_peak_gb = max(memory_samples_gb[: len(memory_samples_gb) * 2 // 3])
        rejection_p95 = np.quantile(rejection_latencies, 0.95)
        vote_p95 = np.quantile(self._latencies_by_action["vote"], 0.95)
        measurements = [
            ("peak memory, GB", peak_gb, MAX_MEMORY_GB),
            ("its growth in the last third, GB", peak_gb - early_peak_gb, MAX_LATE_GROWTH_GB),
            ("rejection at a limit, 95th percentile, s", rejection_p95, MAX_REJECTION_P95_SECONDS),
            ("vote to next trial, 95th percentile, s", vote_p95, MAX_VOTE_P95_SECONDS),
        ]
        intervals = np.array_split(memory_samples_gb, 10)
        print("GB over time:", *(f"{interval.max():.2f}" for interval in intervals))
        problems = [f"{count} times: {failure}" for failure, count in self._failure_counts.items()]
        for name, value, maximum in measurements:
            print(f"{name}: {value:.2f} (at most {maximum})")
            if value > maximum:
                problems.append(f"Too high: {name}")
        return problems


def main() -> None:
    """Run the load test, and exit with an error if an action fails or a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, run_server(Path(name), "--public") as server:
        actions_by_user = {}
        for index in range(arguments.visitors):
            user_class = InvalidUser if index % 3 == 1 else ValidUser
            user = user_class(server.url, index, server.directory)
            actions_by_user[user] = user.build_actions()
        listener = AppClient(server.url)
        outputs = listener.run_event("enter-arena")
        if "<iframe" not in (outputs["arena"] or ""):
            sys.exit(f"The arena did not open: {outputs['enter-arena-status']}")
        load_test = LoadTest(60 * arguments.minutes)
        server_process = psutil.Process(server.pid)
        memory_samples_gb = []
        with ThreadPoolExecutor(len(actions_by_user) + 1) as pool:
            futures = [pool.submit(load_test.run_user, *item) for item in actions_by_user.items()]
            futures.append(pool.submit(load_test.run_listener, listener))
            while not all(future.done() for future in futures):
                memory_samples_gb.append(server_process.memory_info().rss / 1e9)
                time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)
        for future in futures:
            future.result()
        listener.http.get("").raise_for_status()
    load_test.print_latencies()
    sys.exit("\n".join(load_test.check_targets(memory_samples_gb)) or None)


if __name__ == "__main__":
    main()
