"""Plugins that run one case at a time: commands, callables and Gradio apps."""

import gc
import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import add_script_plugin, wait_for_exit, write_plugin_file, write_script
from vchub import VchubError, add_plugins, convert, read_audio
from vchub.utils.model_cache import BUDGET_VARIABLE


def test_command_gets_fixed_filenames_literal_arguments_and_the_raw_reference(tmp_path):
    code = """
        shutil.copy(sys.argv[2], os.path.join(sys.argv[3], "any name.wav"))
        json.dump([sys.argv, os.environ["MINE"]], open("call.json", "w"))
    """
    arguments = ["{source}", "{reference}", "{output_folder}", "$HOME; *"]
    add_script_plugin(tmp_path, code, arguments, env={"MINE": "1"})
    source_path = SOURCE_PATH.copy(tmp_path / "--help; x.flac")
    output = convert(source_path, voice=REFERENCE_PATH, system="mine")
    argv, environment_value = json.loads((tmp_path / "call.json").read_text())
    assert (Path(argv[1]).name, argv[4], environment_value) == ("source.wav", "$HOME; *", "1")
    np.testing.assert_allclose(output.samples, read_audio(REFERENCE_PATH).samples, atol=1e-4)
    assert not Path(argv[1]).exists()
    with pytest.raises(VchubError, match="cannot be spliced"):
        convert(SOURCE_PATH, voice=REFERENCE_PATH, system="mine", ranges="0-1")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('out of memory', file=sys.stderr); sys.exit(3)", "exit code 3:\n    out of memory"),
        ("print('usage: x')", "wrote 0 audio files instead of 1:\n    usage: x"),
        ("open(sys.argv[2], 'w').write('text')", "wrote no usable audio"),
        ("input()", "EOFError"),
        ("print('loading\\n' * 40); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_error_of_a_failed_command_includes_its_output(tmp_path, code, message):
    add_script_plugin(tmp_path, code)
    with pytest.raises(VchubError, match=f"(?s)The system mine .*{message}"):
        convert(SOURCE_PATH, system="mine")


def test_truncated_output_fails_instead_of_being_repaired(tmp_path):
    code = "open(sys.argv[2], 'wb').write(open(sys.argv[1], 'rb').read(60000))"
    add_script_plugin(tmp_path, code)
    with pytest.raises(VchubError, match="The system mine wrote damaged audio"):
        convert(SOURCE_PATH, system="mine")


def test_streamed_output_whose_header_declares_no_samples_is_read_whole(tmp_path, source_audio):
    code = """
        wav = bytearray(open(sys.argv[1], "rb").read())
        size_offset = wav.index(b"data") + 4
        wav[size_offset : size_offset + 4] = bytes(4)
        open(sys.argv[2], "wb").write(wav)
    """
    add_script_plugin(tmp_path, code)
    assert convert(SOURCE_PATH, system="mine").seconds == pytest.approx(
        source_audio.seconds, abs=0.001
    )


def test_callable_worker_is_reused_restarted_and_stopped_on_eviction(
    tmp_path, monkeypatch, source_audio
):
    code = """
        def convert(source, output, failure_mode):
            open("pid", "w").write(str(os.getpid()))
            print("converting")
            if failure_mode == 1:
                1 / 0
            elif failure_mode == 2:
                os._exit(9)
            elif failure_mode == 3:
                time.sleep(600)
            return source
    """
    write_script(tmp_path, "model", code)
    declaration = {
        "callable": "model:convert",
        "python": sys.executable,
        "needs_voice": False,
        "timeout": 3,
        "options": {"failure_mode": {"default": 0, "minimum": 0, "maximum": 3}},
    }
    add_plugins(write_plugin_file(tmp_path, mine=declaration))

    def convert_and_get_pid():
        assert convert(SOURCE_PATH, system="mine").seconds == source_audio.seconds
        return int((tmp_path / "pid").read_text())

    pids = [convert_and_get_pid()]
    for failure_mode, message in enumerate(["ZeroDivisionError", "exit code 9", "timeout"], 1):
        with pytest.raises(VchubError, match=message) as error:
            convert(SOURCE_PATH, system="mine", failure_mode=failure_mode)
        assert str(error.value).count("converting") <= 1  # Earlier cases' output is excluded.
        pids.append(convert_and_get_pid())
    assert pids[0] == pids[1] != pids[2] != pids[3]

    del error  # Its traceback references the engine.
    monkeypatch.setenv(BUDGET_VARIABLE, "0")
    convert(SOURCE_PATH, system="source")
    gc.collect()
    assert wait_for_exit(pids[3])


def test_bench_continues_after_plugins_fail(tmp_path):
    copy_code = """
        assert os.environ.get("PYTHONPATH", sys.argv[3]) == sys.argv[3]
        shutil.copy(*sys.argv[1:3])
    """
    crash_code = "raise OSError(os.getcwd() + '/weights.pt')"
    arguments = ["{source}", "{output}", os.environ.get("PYTHONPATH", "")]
    declarations = {
        "good": {"command": write_script(tmp_path, "good", copy_code, *arguments)},
        "crashes": {"command": write_script(tmp_path, "crashes", crash_code, *arguments)},
        "absent": {"command": ["no-such-program", "{cases}"]},
    }
    names = add_plugins(write_plugin_file(tmp_path, **declarations))
    leaderboard = vchub.bench("samples", tmp_path / "run", systems=names, metrics="secs")
    failure_counts = {name: leaderboard.count_failures(name) for name in names}
    assert failure_counts == {"good": {}, "crashes": {"failed": 3}, "absent": {"failed": 3}}
    errors = leaderboard.scores().groupby("system").error.first()
    assert errors["crashes"].endswith("OSError: weights.pt")
    assert "no program no-such-program" in errors["absent"]
    assert "was timed with its start-up" in str(leaderboard)


def test_unreachable_gradio_app_fails_the_case(tmp_path):
    with socket.socket() as bound_socket:  # It does not listen, so connections are refused.
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        add_plugins(write_plugin_file(tmp_path, mine={"gradio": url}))
        assert "sent to 127.0.0.1" in vchub.systems()[-1].description
        with pytest.raises(VchubError, match=r"(?s)The system mine failed.*refused"):
            convert(SOURCE_PATH, voice=REFERENCE_PATH, system="mine")


def test_gradio_3_app_is_rejected_before_any_audio_is_sent(tmp_path):
    requested_paths = []

    class Gradio3Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"version": "3.50.2\n", "dependencies": []}).encode())

    with HTTPServer(("127.0.0.1", 0), Gradio3Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        add_plugins(write_plugin_file(tmp_path, mine={"gradio": url}))
        try:
            with pytest.raises(VchubError, match=r"runs Gradio 3\.50\.2.* 4 or later") as error:
                convert(SOURCE_PATH, voice=REFERENCE_PATH, system="mine")
        finally:
            server.shutdown()
    assert "Traceback" not in str(error.value)
    assert requested_paths == ["/config"]
