"""The isolation of a plugin's process: timeouts, secrets, diagnostics and untrusted text."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import SOURCE_PATH
from tests.helpers.plugins import (
    add_script_plugin,
    make_copy_plugin,
    wait_for_exit,
    write_plugin_file,
    write_script,
)
from vchub import CancelledError, VchubError, add_plugins, convert
from vchub.api.execution import generate_outputs
from vchub.systems.external.process import ExternalSystemError, check_text_arguments
from vchub.utils.progress import ignore_progress


@pytest.mark.parametrize(
    ("should_cancel", "timeout_seconds", "message"),
    [(False, 2, "timeout of 2 s"), (True, 60, "Cancelled")],
)
def test_hung_command_is_killed_with_its_children(
    tmp_path, should_cancel, timeout_seconds, message
):
    code = """
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        os.mkdir(f"pid-{child.pid}")
        time.sleep(600)
    """
    add_script_plugin(tmp_path, code, timeout=timeout_seconds)

    def cancel_once_started(fraction, stage):
        if should_cancel and any(tmp_path.glob("pid-*")):
            raise CancelledError("Cancelled.")

    with pytest.raises(VchubError, match=message):
        convert(SOURCE_PATH, system="mine", progress=cancel_once_started)
    child_pid = int(next(tmp_path.glob("pid-*")).name.removeprefix("pid-"))
    assert wait_for_exit(child_pid)


@pytest.mark.parametrize("kind", ["command", "callable"])
def test_plugin_inherits_the_environment_except_the_login(tmp_path, monkeypatch, kind):
    code = """
        json.dump(dict(os.environ), open("environment.json", "w"))

        def convert(source, output):
            shutil.copy(source, output)

        if __name__ == "__main__":
            convert(*sys.argv[1:])
    """
    command = write_script(tmp_path, "model", code, "{source}", "{output}")
    declaration = {kind: command if kind == "command" else "model:convert", "needs_voice": False}
    add_plugins(write_plugin_file(tmp_path, mine=declaration))
    monkeypatch.setenv("VCHUB_LOGIN", "owner:password")
    monkeypatch.setenv("MODEL_SETTING", "inherited")
    convert(SOURCE_PATH, system="mine")
    environment = json.loads((tmp_path / "environment.json").read_text())
    assert "VCHUB_LOGIN" not in environment
    assert environment["MODEL_SETTING"] == "inherited"


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ({"callable": "model:convert", "needs_voice": False}, "The system mine failed."),
        (make_copy_plugin() | {"folder": "absent"}, "Cannot start the system mine."),
    ],
)
def test_server_paths_are_only_in_the_diagnostics(tmp_path, declaration, expected):
    write_script(tmp_path, "model", "def convert(source, output): 1 / 0")
    add_plugins(write_plugin_file(tmp_path, mine=declaration))
    with pytest.raises(VchubError) as error:
        convert(SOURCE_PATH, system="mine")
    assert str(tmp_path) in str(error.value)
    assert error.value.format_message(include_diagnostics=False) == expected


@given(st.text())
def test_diagnostics_can_be_excluded_from_a_batch_error(diagnostics):
    def fail_with_diagnostics(progress):
        raise ExternalSystemError("It failed.", diagnostics=diagnostics)

    def fail_without_diagnostics(progress):
        raise VchubError("It is empty.")

    writers = {
        Path("a.wav"): fail_with_diagnostics,
        Path("b.wav"): fail_without_diagnostics,
    }
    with pytest.raises(VchubError) as error:
        generate_outputs(writers, ignore_progress)
    expected = "2 of 2 could not be converted:\n  a.wav: It failed.\n  b.wav: It is empty."
    assert error.value.format_message(include_diagnostics=False) == expected


@pytest.mark.parametrize("program", ["run.bat", r"C:\model\RUN.CMD", "run.bat. ", "cmd.exe"])
@pytest.mark.parametrize(
    "text", ["warm & low", 'a "low" voice', "%USERNAME%", "a\nb", "warm,low", "a | b", "low!"]
)
def test_cmd_syntax_is_rejected_only_for_cmd(program, text):
    with pytest.raises(VchubError, match=r"The description must not contain .* cmd\.exe"):
        check_text_arguments("mine", program, {"description": text})
    check_text_arguments("mine", "python.exe", {"description": text})


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for the batch file")
def test_batch_file_starts_only_for_text_without_cmd_syntax(tmp_path):
    program = tmp_path / "run.bat"
    program.write_text('#!/bin/sh\necho "$3" >> calls\ncp "$1" "$2"\n')
    program.chmod(0o755)
    command = ["./run", "{source}", "{output}", "{description}"]
    declaration = {"command": command, "task": "text-guided", "env": {"PATHEXT": ".bat"}}
    add_plugins(write_plugin_file(tmp_path, mine=declaration))
    convert(SOURCE_PATH, system="mine", describe="a warm, low-pitched man's voice")
    with pytest.raises(VchubError, match="must not contain '&'"):
        convert(SOURCE_PATH, system="mine", describe="warm & low")
    assert (tmp_path / "calls").read_text() == "a warm, low-pitched man's voice\n"
