"""Time every system and judge through the library, the command line and the app.

Each scenario runs in a new process. "cold" is its first call, including imports and model loading,
and "warm" is its second; a command has only the first. Scenarios that are already in the output
file are not run again.
"""

import argparse
import contextlib
import itertools
import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil
from app_client import AppClient, get_error_text, run_server
from inputs import build_app_event, write_looped_speech
from playwright.sync_api import expect, sync_playwright

import vchub
from vchub.evaluation.cases import read_cases
from vchub.tasks import SampleRequest, build_sample_request
from vchub.ui.tabs.evaluate import list_judge_choices
from vchub.utils.files import get_bundled_directory

VCHUB_COMMAND = (sys.executable, "-m", "vchub")
INTERFACES = ("library", "command", "app")
# Values of `Scenario.task` for the scenarios that run no system.
JUDGE_TASK = "judge"
STARTUP_TASK = "start"
MAX_STARTUP_SECONDS = {"help": 0.5, "page": 10, "convert": 15}
STARTUP_INPUT_SECONDS = 10
MAX_SUPERLINEAR_FACTOR = 1.1  # Ten times the input may take eleven times as long.
RETIMING_ROUNDS = 3
POLL_INTERVAL_SECONDS = 0.05
PAGE_TIMEOUT_MS = 120_000
MEASUREMENT_COLUMNS = ["cold", "warm", "peak_gb", "cpu", "error"]
# Runs pickled library calls, and prints the seconds of each. The first includes the import.
LIBRARY_SCRIPT = """
import itertools, json, pickle, sys, time
requests = pickle.load(sys.stdin.buffer)
timestamps = [time.perf_counter()]
import vchub
for function_name, source, arguments in requests:
    getattr(vchub, function_name)(source, **arguments)
    timestamps.append(time.perf_counter())
print(json.dumps([end - start for start, end in itertools.pairwise(timestamps)]))
"""

type Measurements = dict[str, Any]  # By the names in MEASUREMENT_COLUMNS.


class Scenario(NamedTuple):
    """One row of the results. The field names are keys of the output file."""

    name: str  # A system, a judge, or a key of MAX_STARTUP_SECONDS.
    task: str
    way: str  # One of INTERFACES.
    seconds: int  # The duration of the input.


class ScenarioError(Exception):
    """A scenario cannot run, for example because its judge's model was not fetched."""


@contextlib.contextmanager
def monitor_child_processes(measurements: Measurements) -> Iterator[None]:
    """Add the peak total RSS and the CPU time of the block's child processes to `measurements`."""
    process = psutil.Process()
    stop_event = threading.Event()
    peak_rss_bytes = 0

    def poll_memory() -> None:
        nonlocal peak_rss_bytes
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            with contextlib.suppress(psutil.Error):
                children = process.children(recursive=True)
                rss_bytes = sum(child.memory_info().rss for child in children)
                peak_rss_bytes = max(peak_rss_bytes, rss_bytes)

    def get_child_cpu_seconds() -> float:
        cpu_times = process.cpu_times()
        return cpu_times.children_user + cpu_times.children_system

    initial_cpu_seconds = get_child_cpu_seconds()
    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    measurements["peak_gb"] = peak_rss_bytes / 1e9
    measurements["cpu"] = get_child_cpu_seconds() - initial_cpu_seconds


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall-clock seconds of `function(*arguments)`."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def run_command(
    *command: object, stdin: bytes = b"", environment: Mapping[str, str] | None = None
) -> bytes:
    """Return a command's standard output, or raise ScenarioError with its last error line."""
    process = subprocess.run(
        list(map(str, command)), input=stdin, env=environment, capture_output=True, check=False
    )
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines()
        raise ScenarioError(lines[-1].strip() if lines else f"Exit status {process.returncode}")
    return process.stdout


class ScenarioRunner:
    """Measures scenarios on speech from `cases_path`, which it writes into `work_directory`."""

    def __init__(self, cases_path: Path, work_directory: Path) -> None:
        self.cases = read_cases(cases_path, needs_reference=True)
        self.work_directory = work_directory
        self.voice_path = self.cases[0].clips["reference"].absolute()

    def measure_scenario(self, scenario: Scenario) -> Measurements:
        """Return the scenario's times and resource usage, or only its error."""
        self._prepare_source(scenario)  # Outside the timed section.
        measurements: Measurements = {}
        try:
            with monitor_child_processes(measurements), tempfile.TemporaryDirectory() as name:
                measurements |= self._time_scenario(scenario, Path(name))
        except ScenarioError as error:
            return {"error": str(error)}
        return measurements

    def measure_time_ratio(self, short: Scenario, long: Scenario) -> float:
        """Return the median ratio of the warm library times of `long` and `short`.

        The calls are interleaved, since a shared computer's speed drifts by more than the limit.
        """
        round_scenarios = [short, short, long, short, short]
        _warmup, *durations = self._time_library([short, *round_scenarios * RETIMING_ROUNDS])
        ratios = []
        for round_durations in itertools.batched(durations, len(round_scenarios), strict=True):
            short_durations = list(round_durations)
            long_duration = short_durations.pop(round_scenarios.index(long))
            ratios.append(long_duration / statistics.fmean(short_durations))
        return statistics.median(ratios)

    def _time_scenario(self, scenario: Scenario, directory: Path) -> Measurements:
        if scenario.task == STARTUP_TASK:
            return {"cold": self._time_startup(scenario, directory)}
        if scenario.way == "command":
            return {"cold": self._time_command(scenario, directory)}
        if scenario.way == "library":
            cold_seconds, warm_seconds = self._time_library([scenario, scenario])
        else:
            cold_seconds, warm_seconds = self._time_app(scenario, directory)
        return {"cold": cold_seconds, "warm": warm_seconds}

    def _prepare_source(self, scenario: Scenario) -> Path:
        """Return the input recording, which is written once for each duration."""
        path = self.work_directory / str(scenario.seconds) / "clip.flac"
        return path if path.exists() else write_looped_speech(self.cases, scenario.seconds, path)

    def _build_request(self, scenario: Scenario) -> SampleRequest:
        source_path = self._prepare_source(scenario)
        return build_sample_request(
            scenario.task, scenario.name, source_path, self.voice_path, scenario.seconds
        )

    def _build_library_call(self, scenario: Scenario) -> tuple[str, Path | str, dict[str, Any]]:
        """Return a plain tuple, since unpickling a SampleRequest would import vchub untimed."""
        if scenario.task == JUDGE_TASK:
            source_path = self._prepare_source(scenario)
            clips = {"source": source_path, "reference": self.voice_path}
            return "score_clip", source_path, clips | {"metrics": [scenario.name], "language": "en"}
        function_name, source, arguments = self._build_request(scenario)
        return function_name, source, arguments | {"output": self.work_directory / "out.wav"}

    def _time_library(self, scenarios: list[Scenario]) -> list[float]:
        """Return the seconds of each scenario, run in order in one new process."""
        calls = pickle.dumps([self._build_library_call(scenario) for scenario in scenarios])
        return json.loads(run_command(sys.executable, "-c", LIBRARY_SCRIPT, stdin=calls))

    def _time_command(self, scenario: Scenario, directory: Path) -> float:
        if scenario.task == JUDGE_TASK:
            source_path = self._prepare_source(scenario)
            case = {
                "id": source_path.stem,
                "source": str(source_path),
                "reference": str(self.voice_path),
            }
            cases_path = directory / "cases.jsonl"
            cases_path.write_text(json.dumps(case))
            outputs = f"system={source_path.parent}"
            arguments = {"outputs": outputs, "metrics": scenario.name, "language": "en"}
            request = SampleRequest("score", cases_path, arguments)
            output_path = directory / "run"
        else:
            request = self._build_request(scenario)
            output_path = directory / "out.wav"
        flags = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in request.arguments.items()
        ]
        command = [*VCHUB_COMMAND, request.function_name, request.source, "-o", output_path, *flags]
        return time_call(run_command, *command)

    def _time_app(self, scenario: Scenario, directory: Path) -> tuple[float, float]:
        """Return the cold and warm seconds from the upload to the result."""
        if scenario.task == JUDGE_TASK:
            if scenario.name not in dict(list_judge_choices()).values():
                raise ScenarioError(f"The Evaluate tab does not offer the judge {scenario.name}.")
            source_path = self._prepare_source(scenario)
            button_id = "score-clip"
            values = {
                "evaluate-output": source_path,
                "evaluate-source": source_path,
                "evaluate-reference": self.voice_path,
                "Judges": [scenario.name],
                "Language": "en",
            }
        else:
            request = self._build_request(scenario)
            button_id, values = build_app_event(scenario.task, scenario.name, request)

        def run_event(client: AppClient) -> None:
            if error_text := get_error_text(client.run_event(button_id, values)):
                raise ScenarioError(error_text)

        with run_server(directory) as server:
            client = AppClient(server.url)
            return time_call(run_event, client), time_call(run_event, client)

    def _time_startup(self, scenario: Scenario, directory: Path) -> float:
        if scenario.name == "page":
            return time_first_page(directory)
        if scenario.name == "help":
            return time_call(run_command, *VCHUB_COMMAND, "--help")
        options = ["-o", directory / "out.wav", "--voice", self.voice_path]
        source_path = self._prepare_source(scenario)
        return time_call(run_command, *VCHUB_COMMAND, "convert", source_path, *options)


def time_first_page(directory: Path) -> float:
    """Return the seconds from starting the app until a browser shows its Convert button."""
    with sync_playwright() as playwright:
        browser_path = os.environ.get("VCHUB_TEST_BROWSER") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        start_time = time.perf_counter()
        with run_server(directory) as server:
            page.goto(server.url)
            expect(page.locator("#convert")).to_be_visible(timeout=PAGE_TIMEOUT_MS)
            return time.perf_counter() - start_time


def list_scenarios(arguments: argparse.Namespace) -> list[Scenario]:
    """List the selected scenarios by duration, so that an interrupted run covers every system."""
    subjects = [(card.name, str(task)) for card in vchub.systems() for task in card.tasks]
    subjects += [(card.name, JUDGE_TASK) for card in vchub.judges()]
    scenarios = [
        Scenario(name, STARTUP_TASK, "app" if name == "page" else "command", STARTUP_INPUT_SECONDS)
        for name in MAX_STARTUP_SECONDS
    ]
    combinations = itertools.product(arguments.seconds, arguments.ways, subjects)
    scenarios += [
        Scenario(name, task, interface, duration_seconds)
        for duration_seconds, interface, (name, task) in combinations
    ]
    if not arguments.only:
        return scenarios
    selected_names = set(arguments.only)
    valid_names = {name for scenario in scenarios for name in (scenario.name, scenario.task)}
    if unknown_names := selected_names - valid_names:
        sys.exit(f"There is no system, judge or task named {', '.join(unknown_names)}.")
    return [scenario for scenario in scenarios if {scenario.name, scenario.task} & selected_names]


def find_limit_violations(table: pd.DataFrame, runner: ScenarioRunner) -> Iterator[str]:
    """Yield a message for each slow startup, and for each time that grows superlinearly."""
    for row in table[table["task"] == STARTUP_TASK].itertuples():
        max_seconds = MAX_STARTUP_SECONDS[row.name]
        if row.cold > max_seconds:
            yield f"{row.name} took {row.cold:.2f} s, over the limit of {max_seconds} s"
    table = table.assign(time=table["warm"].fillna(table["cold"])).dropna(subset="time")
    for key, group in table.sort_values("seconds").groupby(["name", "task", "way"]):
        for short, long in itertools.pairwise(group.itertuples()):
            ratio = long.time / short.time
            max_ratio = MAX_SUPERLINEAR_FACTOR * long.seconds / short.seconds
            if ratio > max_ratio and long.way == "library":
                ratio = runner.measure_time_ratio(
                    Scenario(*key, short.seconds), Scenario(*key, long.seconds)
                )
                print(*key, f"at {long.seconds} s: remeasured ratio {ratio:.1f}", flush=True)
            if ratio > max_ratio:
                yield (
                    f"{' '.join(key)}: {long.seconds} s of input took {ratio:.1f} times as long as "
                    f"{short.seconds} s, over the limit of {max_ratio:.1f}"
                )


def summarize_results(results: list[Measurements], runner: ScenarioRunner) -> list[str]:
    """Print the table of results, and return a message for each failure or violated limit."""
    key_columns = list(Scenario._fields)
    table = pd.DataFrame(results).reindex(columns=[*key_columns, *MEASUREMENT_COLUMNS])
    successes = table[table["error"].isna()].drop(columns="error").sort_values(key_columns)
    print(successes.to_string(index=False, na_rep="", float_format="{:.2f}".format))
    failures = table.dropna(subset="error")
    for row in failures.drop_duplicates(["name", "error"]).itertuples():
        print(f"Not timed: {row.name} ({row.way}). {row.error}")
    # A judge may be unavailable, so only the other failures fail the benchmark.
    failed_names = failures[failures["task"] != JUDGE_TASK]["name"].unique()
    return [
        *(f"Failed: {name}." for name in failed_names),
        *(f"Too slow: {message}." for message in find_limit_violations(table, runner)),
    ]


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", type=Path, nargs="?", default=get_bundled_directory("samples") / "cases.csv"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/speed.jsonl"))
    parser.add_argument(
        "--only", nargs="+", help=f"systems, judges, tasks, {JUDGE_TASK} or {STARTUP_TASK}"
    )
    parser.add_argument("--ways", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--seconds", nargs="+", type=int, default=[3, 30, 600])
    return parser.parse_args()


def main() -> None:
    """Run the missing scenarios, print all results, and exit with an error if a limit is missed."""
    arguments = parse_arguments()
    os.environ["HF_HUB_OFFLINE"] = "1"  # Downloads are not timed: run `vchub fetch` first.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with arguments.output.open("a+") as file, tempfile.TemporaryDirectory() as work_directory:
        file.seek(0)
        results = {
            Scenario._make(result[field] for field in Scenario._fields): result
            for result in map(json.loads, file)
            if "cold" in result  # A failed scenario is retried.
        }
        runner = ScenarioRunner(arguments.cases, Path(work_directory))
        scenarios = list_scenarios(arguments)
        for scenario in scenarios:
            if scenario in results:
                continue
            results[scenario] = scenario._asdict() | runner.measure_scenario(scenario)
            print(json.dumps(results[scenario]), file=file, flush=True)
            print(*scenario, results[scenario].get("error", ""), file=sys.stderr)
        problems = summarize_results([results[scenario] for scenario in scenarios], runner)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
