"""The server process: its address, its startup and its shutdown."""

import os
import select
import subprocess
import sys

import httpx
import psutil
import pytest

from benchmarks.app_client import AppClient, Server, parse_server_url
from tests.helpers.app_server import (
    find_plugin_processes,
    list_partial_uploads,
    start_upload,
)
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import write_plugin_file, write_script
from tests.helpers.processes import wait_until
from vchub.ui.server.storage import ROOT_DIRECTORY_PREFIX

BUILD_APP_PROGRAM = """
import sys
from vchub.ui import app
with app.open_app_state(app.load_limits(is_public=False)) as state:
    app.build_app(state, app.StreamingEndpoint(state), app.ListeningService())
sys.exit("torch" in sys.modules)
"""


def test_default_server_listens_only_on_loopback(server):
    connections = psutil.Process(server.pid).net_connections()
    addresses = [connection.laddr.ip for connection in connections if connection.status == "LISTEN"]
    assert addresses == ["127.0.0.1"]


@pytest.mark.parametrize("headers", [{"X-Forwarded-For": "192.0.2.1"}, {"Host": "lab.example"}])
def test_default_server_rejects_proxied_requests(server, headers):
    response = httpx.get(server.url, headers=headers, trust_env=False)
    assert response.status_code == 403
    assert "--public" in response.text


def test_app_is_built_without_torch():
    subprocess.run([sys.executable, "-c", BUILD_APP_PROGRAM], check=True)


@pytest.mark.skipif(os.name != "posix", reason="selects on a pipe, and sends SIGTERM")
def test_server_ignores_blocking_browser_and_shuts_down_cleanly_during_a_job(tmp_path, capfd):
    browser_script = tmp_path / "browser.py"
    browser_script.write_text("import sys; sys.stdin.read()")
    command = write_script(tmp_path, "slow", "time.sleep(600)", "{source}", "{output}")
    environment = {
        "BROWSER": f"{sys.executable} {browser_script} %s",
        "GRADIO_TEMP_DIR": str(tmp_path / "cache"),
        "VCHUB_PLUGINS": str(write_plugin_file(tmp_path, slow={"command": command})),
    }
    with subprocess.Popen(
        [sys.executable, "-m", "vchub", "serve"],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert select.select([process.stdout], [], [], 120)[0]
            server = Server(parse_server_url(process.stdout.readline()), process.pid, tmp_path)
            client = AppClient(server.url)
            inputs = {"source": SOURCE_PATH, "voice": REFERENCE_PATH, "zero-shot-system": "source"}
            assert client.run_event("convert", inputs)["download"]

            dropped_upload = start_upload(server, 600_000)
            wait_until(lambda: list_partial_uploads(server))
            dropped_upload.close()
            client.start_event("convert", inputs | {"zero-shot-system": "slow"})
            query = {"session_hash": client.session_hash}
            with client.http.stream("GET", "gradio_api/queue/data", params=query) as stream:
                events = stream.iter_lines()
                next(event for event in events if "Running slow" in event)
                [plugin_process] = find_plugin_processes(server, "slow.py")
                process.terminate()
                process.wait(timeout=20)
        finally:
            process.terminate()
    assert not plugin_process.is_running()
    assert list(tmp_path.glob(f"cache/{ROOT_DIRECTORY_PREFIX}*")) == []
    assert "Traceback" not in capfd.readouterr().err
