"""Model downloads, against a local mock of the hub."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from vchub.errors import VchubError
from vchub.utils import hub

CONTENTS = b'{"layers": 3}'
DISCONNECT = None


class MockHubHandler(BaseHTTPRequestHandler):
    """Sends each of `server.failures` (status, error code) once, then serves `CONTENTS`."""

    def do_HEAD(self):
        self.server.request_count += 1
        status, error_code = self.server.failures.pop(0) if self.server.failures else (200, "")
        if status is DISCONNECT:
            return
        self.send_response(status)
        self.send_header("X-Error-Code", error_code)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(CONTENTS)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(CONTENTS)

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *arguments):
        pass


def set_hf_home(monkeypatch, directory):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(directory / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(directory / "assets"))


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.failures, server.request_count = [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        set_hf_home(monkeypatch, tmp_path / "hf_home")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "RETRY_DELAYS_SECONDS", (0, 0, 0, 0))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [503, 429, DISCONNECT])
@pytest.mark.parametrize("preceding_success_count", [0, 1])
def test_transient_failure_is_retried(mock_hub, status, preceding_success_count):
    mock_hub.failures += [(200, "")] * preceding_success_count + [(status, "")]
    assert hub.read_model_json("lab/model", "config.json") == {"layers": 3}


def test_cached_file_needs_no_request(mock_hub):
    path = hub.fetch_model_file("lab/model", "config.json")
    request_count = mock_hub.request_count
    commit = path.parent.name
    for model in ("lab/model", "lab/model@main", f"lab/model@{commit}"):
        assert hub.fetch_model_file(model, "config.json") == path
    assert mock_hub.request_count == request_count


@pytest.mark.parametrize(
    ("failure", "expected_cause", "expected_request_count"),
    [
        ((503, ""), r"HTTP 503 Service Unavailable for config.json \(5 attempts\)", 5),
        ((DISCONNECT, ""), r"RemoteProtocolError: .* \(5 attempts\)", 5),
        ((403, ""), "HTTP 403 Forbidden", 1),
        ((401, "RepoNotFound"), "no such repository", 1),
        ((403, "GatedRepo"), "gated", 1),
        ((404, "RevisionNotFound"), "no such revision", 1),
        ((404, "EntryNotFound"), "no file config.json", 1),
    ],
)
def test_error_names_the_cause(mock_hub, failure, expected_cause, expected_request_count):
    mock_hub.failures += [failure] * 10
    with pytest.raises(VchubError, match=f"lab/model: .*{expected_cause}"):
        hub.fetch_model_file("lab/model", "config.json")
    assert mock_hub.request_count == expected_request_count


def test_offline_mode_is_named_as_the_cause(mock_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(VchubError, match="HF_HUB_OFFLINE"):
        hub.fetch_model_file("lab/model", "config.json")
    assert mock_hub.request_count == 0


def test_timeout_above_the_range_of_poll_does_not_fail_the_request(mock_hub, run_cli_subprocess):
    mock_hub.failures += [(401, "RepoNotFound")] * 10
    result = run_cli_subprocess(
        *(
            "convert",
            SOURCE_PATH,
            "-o",
            "out.wav",
            "--voice",
            REFERENCE_PATH,
            "--weights",
            "lab/model",
        ),
        HF_ENDPOINT=mock_hub.url,
        HF_HUB_CACHE="cache",
        HF_HUB_ETAG_TIMEOUT="1500000000",
    )
    assert "lab/model: 127.0.0.1 has no such repository" in result.stderr


def load_vocabulary(local_files_only):
    """Behave like a transformers tokenizer, which is empty if its file is not cached."""
    try:
        path = hf_hub_download("lab/model", "vocab.json", local_files_only=local_files_only)
    except LocalEntryNotFoundError:
        return b""
    return Path(path).read_bytes()


def test_library_loader_downloads_once_and_then_uses_only_the_cache(mock_hub):
    hub.load_offline_first("lab/model", lambda local_files_only: None, "network")
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS
    request_count = mock_hub.request_count
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS
    assert mock_hub.request_count == request_count
    snapshot_directory = hub.fetch_model_file("lab/model", "config.json").parent
    assert {path.name for path in snapshot_directory.iterdir()} == {"config.json", "vocab.json"}


@pytest.mark.parametrize("status", [200, 503, DISCONNECT])
def test_deleted_file_is_downloaded_again_despite_a_transient_failure(mock_hub, status):
    hub.load_offline_first("lab/model", load_vocabulary, "tokenizer")
    hub.fetch_model_file("lab/model", "vocab.json").unlink()
    mock_hub.failures.append((status, ""))
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS


def test_cache_without_records_is_used_when_the_hub_is_unreachable(mock_hub):
    hub.fetch_model_file("lab/model", "config.json")
    mock_hub.shutdown()
    mock_hub.server_close()
    assert hub.load_offline_first("lab/model", lambda local_files_only: local_files_only, "network")


def test_copied_hf_home_needs_no_request(mock_hub, tmp_path, monkeypatch):
    hub.load_offline_first("lab/model", load_vocabulary, "tokenizer")
    set_hf_home(monkeypatch, shutil.copytree(tmp_path / "hf_home", tmp_path / "copy"))
    shutil.rmtree(tmp_path / "hf_home")
    request_count = mock_hub.request_count
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS
    assert mock_hub.request_count == request_count


def test_stale_record_does_not_prevent_a_download(mock_hub):
    hub.load_offline_first("lab/model", load_vocabulary, "tokenizer")
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS


def test_unwritable_record_does_not_prevent_loading(mock_hub):
    hub.fetch_model_file("lab/model", "config.json")
    Path(constants.HF_ASSETS_CACHE).touch()
    assert hub.load_offline_first("lab/model", load_vocabulary, "tokenizer") == CONTENTS


@pytest.mark.parametrize("is_local", [False, True])
def test_missing_file_offline_is_a_vchub_error(mock_hub, tmp_path, monkeypatch, is_local):
    def load_weights(local_files_only):
        raise OSError("no file named model.safetensors.")

    hub.fetch_model_file("lab/model", "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(VchubError, match=r"Cannot load the model .*model\.safetensors\.$"):
        hub.load_offline_first(str(tmp_path) if is_local else "lab/model", load_weights, "network")
