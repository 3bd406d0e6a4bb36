"""What SIGTERM and SIGKILL leave behind: exit status, child processes and partial files."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import wait_for_exit, write_plugin_file, write_script
from tests.helpers.processes import wait_until
from vchub.utils import files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
TIMEOUT_SECONDS = 120
BLOCKING_PLUGIN = """
    def convert(source, **arguments):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
        children = [subprocess.Popen(sleep, start_new_session=detach) for detach in (False, True)]
        pids = [os.getpid(), *(child.pid for child in children)]
        with open("starting", "w") as file:
            file.write("\\n".join([source, *map(str, pids)]))
        os.rename("starting", "started")
        time.sleep(600)

    import signal
    if __name__ == "__main__":
        convert(sys.argv[1])
"""
BLOCKING_WRITER = """
    import pathlib, sys, time
    from vchub.utils.files import write_atomically
    with write_atomically(pathlib.Path(sys.argv[1])) as partial_path:
        partial_path.write_text("complete")
        print(partial_path.name, flush=True)
        sys.stdin.read()
"""


@contextmanager
def start_python(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("kind", "signal_name", "expected_status"),
    [("command", "SIGKILL", -9), ("callable", "SIGKILL", -9), ("command", "SIGTERM", 143)],
)
def test_plugin_processes_and_clips_are_removed_when_vchub_is_killed(
    tmp_path, kind, signal_name, expected_status
):
    command = write_script(
        tmp_path, "model", BLOCKING_PLUGIN, "{source}", "{reference}", "{output}"
    )
    plugin_path = write_plugin_file(
        tmp_path, mine={kind: command if kind == "command" else "model:convert"}
    )
    arguments = [SOURCE_PATH, "-o", tmp_path / "out.wav", "--voice", REFERENCE_PATH]
    arguments += ["--plugins", plugin_path, "--system", "mine"]
    with start_python("-m", "vchub", "convert", *arguments) as process:
        wait_until((tmp_path / "started").exists, TIMEOUT_SECONDS, process)
        process.send_signal(signal.Signals[signal_name])
        assert process.wait(TIMEOUT_SECONDS) == expected_status
    source_path, *pids = (tmp_path / "started").read_text().splitlines()
    wait_until(lambda: not os.path.exists(os.path.dirname(source_path)))
    assert [wait_for_exit(int(pid)) for pid in pids] == [True, True, True]


def test_discarded_sigterm_is_repeated_and_cleanup_is_not_interrupted():
    program = """
        import signal, time
        from vchub.utils.signals import RETRY_SECONDS, raise_on_termination

        class Finalizer:
            def __del__(self):  # Python discards its exceptions, as PyAV's callbacks can.
                signal.raise_signal(signal.SIGTERM)

        with raise_on_termination():
            try:
                Finalizer()
                while True:
                    time.sleep(0.01)
            finally:
                for _ in range(3):
                    time.sleep(RETRY_SECONDS)
                print("cleaned up")
    """
    with start_python("-c", textwrap.dedent(program)) as process:
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert "Exception ignored" in stderr
    assert (stdout, process.returncode) == ("cleaned up\n", 143)


def test_sigterm_is_not_the_end_of_input_for_stream(tmp_path):
    arguments = ["stream", "-", "--live", "-o", tmp_path / "out.wav", "--voice", REFERENCE_PATH]
    with start_python("-m", "vchub", *arguments) as process:
        assert process.stderr.readline() == "Listening.\n"
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 143
    assert not list(tmp_path.iterdir())


def test_only_a_dead_writers_partial_file_is_deleted(tmp_path):
    user_names = {"talk.wav.part", ".notes.part", f".{'0' * 32}.part"}
    recent_name, old_name = (f".vchub-00000000-{pid}-{'0' * 12}.part" for pid in (999999998, 1))
    writer_arguments = ("-c", textwrap.dedent(BLOCKING_WRITER))
    with start_python(*writer_arguments, tmp_path / "live.txt") as live_writer:
        live_name = live_writer.stdout.readline().strip()
        with start_python(*writer_arguments, tmp_path / "dead.txt") as dead_writer:
            dead_name = dead_writer.stdout.readline().strip()
        for name in (*user_names, recent_name, old_name):
            (tmp_path / name).touch()
        for name in (*user_names, live_name, old_name):
            os.utime(tmp_path / name, (0, 0))
        assert (tmp_path / dead_name).is_file()

        files.write_bytes(tmp_path / "new.txt", b"")
        assert set(os.listdir(tmp_path)) == {*user_names, recent_name, live_name, "new.txt"}
        live_writer.communicate(timeout=TIMEOUT_SECONDS)
    assert (tmp_path / "live.txt").read_text() == "complete"


def test_directory_is_scanned_once_for_many_writes(tmp_path, monkeypatch):
    scanned_directories = []
    scandir = os.scandir

    def record_scan(path):
        scanned_directories.append(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", record_scan)
    for index in range(20):
        files.write_bytes(tmp_path / f"{index}.txt", b"")
    assert scanned_directories == [tmp_path]
