"""Commands from arguments to exit status, output and files."""

import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    REPOSITORY_ROOT,
    SAMPLES_DIRECTORY,
    SOURCE_PATH,
    measure_semitone_shift,
)
from tests.helpers.cli import run_cli
from vchub import Audio, convert, read_audio
from vchub.cli import COMMANDS, parse_arguments
from vchub.cli.listening import ACTIONS

VCHUB_COMMAND = [sys.executable, "-m", "vchub"]
STORED_RUN = REPOSITORY_ROOT / "tests" / "fixtures" / "results-1"


def assert_one_line_error(result, *expected_phrases):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(phrase in result.stderr for phrase in expected_phrases), result.stderr


@pytest.fixture
def small_disk(tmp_path):
    """A directory with 16 KiB of free space."""
    if sys.platform != "linux":
        pytest.skip("needs a tmpfs")
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", mount_point]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield mount_point
    subprocess.run(["umount", mount_point], check=True)


@pytest.mark.usefixtures("fast_adaptation")
def test_convert_output_equals_library_output(tmp_path):
    options = ["-o", "new/声 out.flac", "--voice", REFERENCE_PATH, "--device", "cpu"]
    result = run_cli("convert", SOURCE_PATH, *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    actual = read_audio(tmp_path / result.stdout.strip())
    expected = convert(SOURCE_PATH, voice=REFERENCE_PATH)
    np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-4)


def test_saved_voice_is_listed_used_with_options_and_removed(tmp_path):
    assert run_cli("voices", "save", "reader", OTHER_REFERENCE_PATH, SOURCE_PATH).returncode == 0
    assert run_cli("voices").stdout == "reader\n"

    output_path = tmp_path / "out.mp3"
    options = ["--system", "pitch-shift", "--semitones", -3, "--voice", "reader"]
    assert run_cli("convert", REFERENCE_PATH, "-o", output_path, *options).returncode == 0
    assert measure_semitone_shift(OTHER_REFERENCE_PATH, output_path) == pytest.approx(-3, abs=1)

    assert run_cli("voices", "remove", "reader").returncode == 0
    assert run_cli("voices").stdout == ""


def test_run_writes_one_file_per_case(tmp_path):
    result = run_cli("run", SAMPLES_DIRECTORY / "cases.csv", "--system", "source", "-o", tmp_path)
    assert result.returncode == 0
    assert len(list(tmp_path.glob("*.wav"))) == 3


def test_systems_lists_default_and_options():
    listing = run_cli("systems").stdout
    assert all(phrase in listing for phrase in ["myna (default)", "pitch-shift", "--semitones"])


def test_help_imports_no_heavy_library():
    program = (
        "import sys, contextlib, vchub.cli\n"
        "with contextlib.suppress(SystemExit): vchub.cli.main(['--help'])\n"
        "sys.exit(len({'torch', 'gradio', 'numpy', 'av'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    "command",
    [[command.name] for command in COMMANDS] + [["listen", action.name] for action in ACTIONS],
    ids=" ".join,
)
def test_every_command_documents_verbose(command):
    result = run_cli(*command, "--help")
    assert result.returncode == 0
    assert "--verbose" in result.stdout


def test_verbose_logs_stages_without_changing_output(tmp_path):
    quiet = run_cli("report", STORED_RUN, "-o", tmp_path)
    verbose = run_cli("report", STORED_RUN, "-o", tmp_path, "--verbose")
    assert quiet.stderr == ""
    assert "INFO vchub.evaluation.reports: Writing results and reports to" in verbose.stderr
    assert verbose.stdout == quiet.stdout


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("systems --verbose --verbose", 2),
        ("listen --verbose report votes.csv", 1),
        ("listen report votes.csv --verbose", 1),
    ],
)
def test_verbose_is_counted_before_or_after_an_action(argv, expected):
    assert parse_arguments(argv.split()).verbose == expected


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("score cases.csv -o run --outputs mine", "Write --outputs as NAME=PATH, not as 'mine'"),
        ("score cases.csv -o run --outputs a=x a=y", "a is given to --outputs twice"),
        ("train myna --data corpus -o run --set width", "Write --set as NAME=VALUE"),
        ("train myna --data corpus -o run --set output=x", "no training setting output"),
        ("voices --seed 1", "--seed requires --describe"),
        ("voices remove x --describe calm", "--describe requires `voices save NAME`"),
        ("stream in.wav -o out.wav --voice x --live", "the source must be -, not in.wav"),
    ],
)
def test_invalid_argument_gives_one_line_error(tmp_path, argv, expected):
    assert_one_line_error(run_cli(*argv.split(), cwd=tmp_path), expected)


def test_corrupt_input_gives_one_line_error(tmp_path):
    (tmp_path / "bad.mp3").write_bytes(np.random.default_rng(0).bytes(9000))
    result = run_cli("convert", "bad.mp3", "-o", "out.wav", "--voice", REFERENCE_PATH, cwd=tmp_path)
    assert_one_line_error(result, "bad.mp3", "damaged")
    assert not (tmp_path / "out.wav").exists()


def test_failed_download_gives_one_line_error(tmp_path, monkeypatch):
    # The hub client reads these variables on import, so this needs a new process.
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
        arguments = ["convert", SOURCE_PATH, "-o", tmp_path / "out.wav", "--voice", REFERENCE_PATH]
        result = subprocess.run(
            [*VCHUB_COMMAND, *arguments], capture_output=True, text=True, check=False
        )
    assert_one_line_error(result, "openai/whisper-base", "download")


@pytest.mark.parametrize("extension", ["wav", "m4a"])
def test_full_disk_gives_one_line_error(small_disk, extension):
    output_path = small_disk / f"out.{extension}"
    result = run_cli("convert", SOURCE_PATH, "-o", output_path, "--system", "source")
    assert_one_line_error(result, output_path.name, "disk is full")
    assert not list(small_disk.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_and_removes_partial_output(tmp_path, source_audio, signal_number):
    source_path = Audio(np.tile(source_audio.samples, 100), source_audio.rate).save(
        tmp_path / "long.wav"
    )
    output_directory = tmp_path / "out"
    arguments = ["convert", source_path, "-o", output_directory / "a.m4a", "--system", "source"]
    with subprocess.Popen([*VCHUB_COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        while not list(output_directory.glob(".*")):  # Until the temporary file exists.
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.02)
        process.send_signal(signal_number)
        _, stderr = process.communicate()
    assert (stderr, process.returncode) == (b"Cancelled.\n", 128 + signal_number)
    assert not list(output_directory.iterdir())
