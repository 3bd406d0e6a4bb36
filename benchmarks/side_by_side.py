"""Time the default conversion against another installation of vchub, in interleaved runs.

"cold" is a whole `vchub convert` process for 10 s of speech, including speaker adaptation. "warm"
is `vchub.convert` of 30 s with the model loaded and the voice prepared. Each round gives a ratio of
this installation's time to the baseline's, and the result is their median, since a shared
computer's speed drifts between rounds.
"""

import argparse
import json
import os
import pickle
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from inputs import write_looped_speech
from speed import LIBRARY_SCRIPT, STARTUP_INPUT_SECONDS, ScenarioError, run_command

from vchub.evaluation.cases import read_cases
from vchub.utils.files import get_bundled_directory

WARM_INPUT_SECONDS = 30
WARM_CALLS_PER_ROUND = 3


class Installation(NamedTuple):
    """How to run one installation: its interpreter, its command and its environment variables."""

    python: str
    command: Sequence[str]
    environment: dict[str, str]


def find_installations(baseline_command: str, cache_directory: Path) -> list[Installation]:
    """Return this installation and the baseline. Both cache their bytecode in `cache_directory`."""
    baseline_path = shutil.which(baseline_command)
    baseline_python = baseline_path and shutil.which("python", path=os.path.dirname(baseline_path))
    if not baseline_path or not baseline_python:
        sys.exit(f"{baseline_command} must be a vchub executable with a python in its directory.")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPYCACHEPREFIX": str(cache_directory)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment.setdefault("GOMP_SPINCOUNT", "3000")
    # PYTHONPATH could make the baseline import this installation's code.
    baseline_environment = {name: environment[name] for name in environment.keys() - {"PYTHONPATH"}}
    return [
        Installation(sys.executable, [sys.executable, "-P", "-m", "vchub"], environment),
        Installation(baseline_python, [baseline_path], baseline_environment),
    ]


def time_cold_command(source: Path, voice: Path, installation: Installation) -> float:
    """Return the wall-clock seconds of one `vchub convert` process."""
    arguments = ["convert", source, "-o", source.with_suffix(".wav"), "--voice", voice]
    start_time = time.perf_counter()
    run_command(*installation.command, *arguments, environment=installation.environment)
    return time.perf_counter() - start_time


def time_warm_calls(source: Path, voice: Path, installation: Installation) -> float:
    """Return the median seconds of the library calls that follow a process's first."""
    # Paths are strings, because a pickled Path is specific to the Python version.
    call = (
        "convert",
        str(source),
        {"output": str(source.with_suffix(".wav")), "voice": str(voice)},
    )
    calls = pickle.dumps([call] * (1 + WARM_CALLS_PER_ROUND))
    command = [installation.python, "-P", "-c", LIBRARY_SCRIPT]
    output = run_command(*command, stdin=calls, environment=installation.environment)
    return statistics.median(json.loads(output)[1:])


def print_comparison(
    label: str,
    measure_seconds: Callable[[Installation], float],
    installations: Sequence[Installation],
    round_count: int,
) -> None:
    """Time both installations in each round, in alternating order, and print the medians."""
    current_seconds: list[float] = []
    baseline_seconds: list[float] = []
    schedule = list(zip(installations, (current_seconds, baseline_seconds), strict=True))
    for _ in range(round_count):
        for installation, durations in schedule:
            durations.append(measure_seconds(installation))
        schedule.reverse()
    rounds = zip(current_seconds, baseline_seconds, strict=True)
    ratios = [current / baseline for current, baseline in rounds]
    print(
        f"{label}: {statistics.median(current_seconds):.2f} s against the baseline's "
        f"{statistics.median(baseline_seconds):.2f} s; ratio {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="the vchub executable of another virtual environment")
    parser.add_argument(
        "cases", type=Path, nargs="?", default=get_bundled_directory("samples") / "cases.csv"
    )
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    return arguments


def main() -> None:
    """Print the cold and the warm comparison, for the first case's reference."""
    arguments = parse_arguments()
    cases = read_cases(arguments.cases, needs_reference=True)
    voice = cases[0].clips["reference"].absolute()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        installations = find_installations(arguments.baseline, directory / "bytecode")
        cold_source = write_looped_speech(cases, STARTUP_INPUT_SECONDS, directory / "cold.flac")
        warm_source = write_looped_speech(cases, WARM_INPUT_SECONDS, directory / "warm.flac")
        time_cold = partial(time_cold_command, cold_source, voice)
        time_warm = partial(time_warm_calls, warm_source, voice)
        try:
            for installation in installations:  # Fills the bytecode cache and the page cache.
                time_cold(installation)
            print_comparison("cold", time_cold, installations, arguments.rounds)
            print_comparison("warm", time_warm, installations, arguments.rounds)
        except ScenarioError as error:
            sys.exit(f"A conversion failed: {error}")


if __name__ == "__main__":
    main()
