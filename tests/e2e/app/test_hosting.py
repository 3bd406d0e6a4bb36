"""The commands and configuration in docs/hosting.md, run as they are written there."""

import contextlib
import hashlib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple, override
from urllib.parse import urlsplit

import httpx
import pytest
import yaml
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

import vchub
from benchmarks.app_client import run_server
from tests.helpers.app_server import connect_websocket
from tests.helpers.audio import REFERENCE_PATH, REPOSITORY_ROOT, SOURCE_PATH
from tests.helpers.browser import open_tab, upload_file
from tests.helpers.cli import run_cli
from tests.helpers.processes import find_free_port, wait_until
from vchub.ui.server.limits import LIMIT_NAMES, PRIVATE_LIMITS, PUBLIC_LIMITS

HOSTING_PAGE = (REPOSITORY_ROOT / "docs" / "hosting.md").read_text("utf-8")
NGINX_CONFIG = """
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    server {{ listen 127.0.0.1:{proxy_port} ssl; {location} }}
    server {{
        listen 127.0.0.1:{embedding_port} ssl; default_type text/html;
        return 200 '<iframe src="https://127.0.0.1:{proxy_port}/" allow="microphone"
            width=1250 height=700
            sandbox="allow-scripts allow-same-origin allow-forms allow-downloads"></iframe>';
    }}
}}
"""
CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out certificate.pem"
)
LOGIN_FORM = {"username": "user", "password": "secret"}
LFS_SUFFIXES = (".safetensors", ".flac", ".png", ".onnx", ".mid")


def test_documented_limits_match_the_defaults():
    rows = re.findall(r"^\| `(\w+)` \|.*\| ([\d,]+) \| ?([\d,]*) \|$", HOSTING_PAGE, re.MULTILINE)
    actual = {
        name: [float(cell.replace(",", "") or math.inf) for cell in cells] for name, *cells in rows
    }
    expected = {
        name: [getattr(PUBLIC_LIMITS, name), getattr(PRIVATE_LIMITS, name)] for name in LIMIT_NAMES
    }
    assert actual == expected


@pytest.mark.usefixtures("fast_adaptation")
def test_fetch_runs_every_system_and_copies_the_samples(tmp_path):
    flags = re.search(r"`(--samples \w+)`", HOSTING_PAGE)[1].split()
    result = run_cli("fetch", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for card in vchub.systems():
        assert all(f"{card.name} ({task})" in result.stdout for task in card.tasks)
    assert (tmp_path / "samples" / SOURCE_PATH.name).read_bytes() == SOURCE_PATH.read_bytes()


class ProxyPorts(NamedTuple):
    proxy_port: int
    embedding_port: int  # Serves a page that embeds the proxied app in a frame.


@contextlib.contextmanager
def run_proxy(directory, server):
    """Run nginx in front of `server`, with the documented configuration."""
    if not shutil.which("nginx"):
        pytest.skip("needs nginx and openssl")
    subprocess.run(CERTIFICATE_COMMAND.split(), cwd=directory, check=True)
    ports = ProxyPorts(find_free_port(), find_free_port())
    location = re.search(r"```nginx\n(.*?)```", HOSTING_PAGE, re.DOTALL)[1]
    location = location.replace("7860", str(urlsplit(server.url).port))
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(location=location, **ports._asdict()))
    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(lambda: (directory / "pid").exists())  # Written after it binds its ports.
            yield ports
        finally:
            nginx.terminate()


@pytest.mark.browser
def test_space_works_behind_a_proxy_and_in_a_frame(browser, tmp_path):
    port = find_free_port()
    with (
        run_server(tmp_path, "--port", str(port), SYSTEM="spaces", SPACE_ID="lab/vchub") as server,
        run_proxy(tmp_path, server) as ports,
        browser.new_context() as context,
    ):
        assert urlsplit(server.url).port == port
        assert httpx.get(f"{server.url}config", trust_env=False).json()["space_id"] is None
        context.route(
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"),
            lambda route: route.abort(),
        )
        page = context.new_page()
        page.goto(f"https://localhost:{ports.embedding_port}/")
        frame = page.frame_locator("iframe")
        expect(frame.locator("#terms")).to_contain_text("deleted after")
        upload_file(frame, "source", SOURCE_PATH)
        frame.locator("#zero-shot-system").get_by_label("source", exact=True).check()
        frame.locator("#convert").click()
        with page.expect_download(timeout=90_000) as download:
            frame.locator("#download").click(timeout=90_000)
        assert download.value.path().read_bytes().startswith(b"RIFF")

        open_tab(frame, "Streaming")
        upload_file(frame, "streaming-voice", REFERENCE_PATH)
        frame.locator("#streaming-panel [data-part=start]").click()
        expect(frame.locator("#streaming-panel [data-part=latency]")).to_contain_text("Round trip")


@pytest.fixture(scope="module", params=[True, False], ids=["default", "no-public"])
def is_public(request):
    return request.param


@pytest.fixture(scope="module")
def login_server(tmp_path_factory, is_public):
    flags = [] if is_public else ["--no-public"]
    login = ":".join(LOGIN_FORM.values())
    with run_server(tmp_path_factory.mktemp("login"), *flags, VCHUB_LOGIN=login) as server:
        yield server


def test_login_behind_proxy_is_public_by_default(login_server, is_public, tmp_path):
    with run_proxy(tmp_path, login_server) as ports:
        url = f"https://127.0.0.1:{ports.proxy_port}"
        with httpx.Client(base_url=url, verify=False, trust_env=False, timeout=60) as client:
            assert client.get("config").status_code == 401
            client.post("login", data=LOGIN_FORM).raise_for_status()
            config = client.get("config").raise_for_status()
    assert ("Use a saved voice" not in config.text) == is_public
    expected_limits = PUBLIC_LIMITS if is_public else PRIVATE_LIMITS
    assert config.json()["max_file_size"] == expected_limits.upload_mb * 10**6


def test_websocket_requires_login(login_server):
    with pytest.raises(InvalidStatus, match="403"):
        connect_websocket(login_server)
    response = httpx.post(f"{login_server.url}login", data=LOGIN_FORM, trust_env=False, timeout=60)
    cookie = "; ".join(f"{name}={value}" for name, value in response.cookies.items())
    with connect_websocket(login_server, additional_headers={"Cookie": cookie}) as websocket:
        assert websocket.response.status_code == 101


class FakeHubServer(ThreadingHTTPServer):
    """Accepts an upload as the Hugging Face Hub does, with binary files through LFS."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.committed_files = {}
        self.lfs_digests = set()


class FakeHubHandler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.lfs_digests.add(hashlib.sha256(self.read_body()).hexdigest())
        self.send_json({})

    def do_POST(self):
        header, *operations = map(json.loads, self.read_body().splitlines())
        space_url = f"{self.server.url}/spaces/lab/vchub"
        response = {"url": space_url, "commitOid": "0" * 40, "commitUrl": f"{space_url}/commit/0"}
        if "/preupload/" in self.path:
            response["files"] = [
                file
                | {
                    "uploadMode": "lfs" if file["path"].endswith(LFS_SUFFIXES) else "regular",
                    "shouldIgnore": False,
                }
                for file in header["files"]
            ]
        elif "/batch" in self.path:
            actions = {"actions": {"upload": {"href": f"{self.server.url}/lfs"}}}
            response["objects"] = [lfs_object | actions for lfs_object in header["objects"]]
        elif "/commit/" in self.path:
            for operation in operations:
                self.server.committed_files[operation["value"]["path"]] = operation["value"]
        self.send_json(response)

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    @override
    def log_message(self, *arguments):
        pass


def test_upload_command_sends_what_the_image_needs(tmp_path):
    command = re.search(r"^ *hf (upload .*)", HOSTING_PAGE, re.MULTILINE)[1].replace("OWNER", "lab")
    with FakeHubServer() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path),
            "HF_TOKEN": "none",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        subprocess.run(
            [Path(sys.executable).with_name("hf"), *shlex.split(command)],
            cwd=REPOSITORY_ROOT,
            env=os.environ | environment,
            check=True,
        )
        hub.shutdown()
    dockerignore = (REPOSITORY_ROOT / ".dockerignore").read_text()
    expected_names = {*re.findall(r"^!(.+)", dockerignore, re.MULTILINE), "Dockerfile", "docs"}
    assert {path.split("/")[0] for path in hub.committed_files} == expected_names
    assert hub.committed_files["vchub/weights/myna/model.safetensors"]["oid"] in hub.lfs_digests
    assert not [path for path in hub.committed_files if "__pycache__" in path]
    readme = (REPOSITORY_ROOT / "README.md").read_text("utf-8")
    front_matter = yaml.safe_load(readme.split("---")[1])
    assert front_matter["sdk"] == "docker"
    dockerfile = (REPOSITORY_ROOT / "Dockerfile").read_text()
    assert f'"--port", "{front_matter["app_port"]}"' in dockerfile
