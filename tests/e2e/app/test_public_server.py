"""A public server's limits, rate limits, file access rules and redaction."""

import gzip
import itertools
import json
import os
import shutil
import sys
import time
import zipfile

import httpx
import numpy as np
import pytest

from benchmarks.app_client import AppClient, get_error_text, make_file_data, run_server
from tests.helpers.app_server import (
    MULTIPART_HEADER,
    find_plugin_processes,
    list_partial_uploads,
    send_chunk,
    start_upload,
)
from tests.helpers.audio import REFERENCE_PATH, REPOSITORY_ROOT, SOURCE_PATH, encode_audio
from tests.helpers.plugins import make_copy_plugin, write_plugin_file, write_script
from tests.helpers.processes import wait_until
from vchub import Audio, read_audio

LIMITS = (
    "upload_mb=5, upload_mb_each=8, requests_each=300, jobs_each=1, queue=1, work_minutes_each=1, "
    "score_rows=5"
)
PASSTHROUGH_INPUTS = {"source": SOURCE_PATH, "zero-shot-system": "source"}
VOTES_HEADER = "listener,system,sample,score\n"
WRITE_LONG_OUTPUT = """
import wave
with wave.open(sys.argv[2], "wb") as file:
    file.setparams((1, 2, 8000, 0, "NONE", ""))
    file.writeframes(b"\\0\\x10\\0\\xf0" * 4000 * 601)
"""
host_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("public")

    def make_plugin(name, code):
        return {"command": write_script(directory, name, code, "{source}", "{output}")}

    plugins = write_plugin_file(
        directory,
        crashes=make_plugin("crash", "open('/srv/weights/model.pt')"),
        hangs=make_plugin("hang", "time.sleep(600)"),
        overruns=make_plugin("overrun", WRITE_LONG_OUTPUT),
        missing={"command": [str(directory / "bin" / "program"), "{source}", "{output}"]},
        elsewhere=make_copy_plugin() | {"remote": True},
    )
    environment = {"VCHUB_LIMITS": LIMITS, "VCHUB_PLUGINS": str(plugins)}
    with run_server(directory, "--public", **environment) as instance:
        yield instance


def create_client(server):
    """Return a client with an address, and so rate limits, of its own."""
    return AppClient(server.url, f"192.0.2.{next(host_numbers)}")


@pytest.fixture
def client(server):
    return create_client(server)


def run_and_get_error(client, trigger_name, inputs):
    return get_error_text(client.run_event(trigger_name, inputs))


def write_long_recording(path):
    """Write 121 seconds of silence, which is over the public `recording_seconds`."""
    return encode_audio(path, Audio(np.zeros((121 * 8000, 1)), 8000), "flac")


def test_client_can_convert_and_page_states_the_terms(client):
    outputs = client.run_event("convert", PASSTHROUGH_INPUTS)
    assert client.download_file(outputs["download"]).startswith(b"RIFF")
    page_text = str(client.props_by_id)
    assert "2 minutes and 5 MB" in page_text
    assert "deleted after an hour" in page_text
    assert "Use a saved voice" not in page_text


def test_only_uploads_are_accepted_as_files(client, server):
    private_path = shutil.copy(SOURCE_PATH, server.directory / "private.wav")
    upload_path = create_client(server).upload_file(REFERENCE_PATH)["path"]
    served_directory = os.path.dirname(os.path.dirname(upload_path))
    invalid_paths = [
        private_path,
        served_directory,
        f"{served_directory}/../../../private.wav",
        f"{server.url}config",
        f"{server.url}config?{'/..' * 20}{served_directory}/a",
    ]
    for path in invalid_paths:
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            client.run_event("convert", {"source": SOURCE_PATH, "voice": make_file_data(str(path))})
        assert client.http.get(f"gradio_api/file={path}").status_code in (403, 404)
    assert client.http.post("gradio_api/process_recording").status_code == 404


def test_only_listed_systems_are_accepted(client, server):
    for name in ("someone/model", str(server.directory)):
        with pytest.raises(RuntimeError, match="not in the list of choices"):
            client.run_event("convert", PASSTHROUGH_INPUTS | {"zero-shot-system": name})


@pytest.mark.parametrize("filename", ["declares-length.flac", "declares-none.ogg"])
def test_long_recording_is_rejected(client, tmp_path, filename):
    path = write_long_recording(tmp_path / filename)
    message = run_and_get_error(client, "convert", {"source": path})
    assert f"{filename}: it is longer than the limit of 2 minutes" in message
    zipfile.ZipFile(path, "a").close()  # Appends a ZIP directory.
    assert "limit of 2 minutes" in run_and_get_error(client, "convert", {"source": path})


def test_long_recording_in_archive_is_rejected(client, tmp_path):
    with zipfile.ZipFile(tmp_path / "outputs.zip", "w") as archive:
        archive.write(write_long_recording(tmp_path / "long.flac"), "a.flac")
    inputs = {"outputs": [tmp_path / "outputs.zip"]}
    assert "limit of 2 minutes" in run_and_get_error(client, "score-table", inputs)


def test_long_plugin_output_is_rejected(client):
    inputs = {"source": SOURCE_PATH, "voice": REFERENCE_PATH, "zero-shot-system": "overruns"}
    message = run_and_get_error(client, "convert", inputs)
    assert message.startswith("The system overruns wrote no usable audio")  # Raised by the decoder.
    assert "limit of 10 minutes" in message


def test_long_speech_is_rejected_and_hidden_input_is_ignored(client, tmp_path):
    inputs = {"speak-text": "9" * 400, "singing-source": write_long_recording(tmp_path / "a.flac")}
    assert "The text would last about 175 seconds" in run_and_get_error(
        client, "synthesize", inputs
    )


def test_long_text_is_rejected(client):
    inputs = {"evaluate-output": SOURCE_PATH, "What it should say": "word " * 401}
    message = run_and_get_error(client, "score-clip", inputs)
    assert message == "The text has 2,005 characters, which exceeds text_characters=1900."


def test_large_table_is_rejected(client, tmp_path):
    table_path = tmp_path / "votes.csv"
    table_path.write_text(VOTES_HEADER * 40_000)
    assert "up to 1 MB" in run_and_get_error(client, "vote-table", {"vote-table": table_path})


def test_large_compressed_table_is_rejected(client, tmp_path):
    table_path = tmp_path / "votes.csv.gz"
    table_path.write_bytes(gzip.compress(VOTES_HEADER.encode() * 40_000))
    assert "1 MB" in run_and_get_error(client, "vote-table", {"vote-table": table_path})


def test_votes_with_too_many_system_pairs_are_rejected(client, tmp_path):
    table_path = tmp_path / "votes.csv"
    table_path.write_text(VOTES_HEADER + "".join(f"p,s{index},x,3\n" for index in range(100)))
    assert "4,950 pairs" in run_and_get_error(client, "vote-table", {"vote-table": table_path})


def test_sparse_table_is_rejected(client, tmp_path):
    header = VOTES_HEADER.strip() + "".join(f",c{index}" for index in range(1000))
    table_path = tmp_path / "votes.csv"
    table_path.write_text(f"{header}\np,a,x,3{',' * 1000}" + "\np,a,x,3" * 999)
    assert "1,004 columns" in run_and_get_error(client, "vote-table", {"vote-table": table_path})


def test_too_many_score_rows_are_rejected(client, tmp_path):
    table_path = tmp_path / "cases.csv"
    table_path.write_text(f"id,source\n{SOURCE_PATH.stem},{SOURCE_PATH.name}\nb,{SOURCE_PATH.name}")
    inputs = {"cases": [table_path, SOURCE_PATH], "outputs": [SOURCE_PATH]}
    assert "6 score rows, over the limit of 5" in run_and_get_error(client, "score-table", inputs)


def test_archive_with_too_many_files_is_rejected(client, tmp_path):
    with zipfile.ZipFile(tmp_path / "cases.zip", "w") as archive:
        for index in range(301):
            archive.writestr(f"{index}.wav", "")
    message = run_and_get_error(client, "score-table", {"cases": [tmp_path / "cases.zip"]})
    assert message == "The archives hold 301 files, which exceeds files=300."


def test_expired_upload_is_reported(client):
    file_data = client.upload_file(SOURCE_PATH)
    os.remove(file_data["path"])
    assert "upload it again" in run_and_get_error(client, "convert", {"source": file_data})


def test_uploads_have_a_size_limit_and_a_per_client_quota(client, server):
    def upload_zeros(uploader, size_mb):
        files = {"files": ("a.wav", bytes(size_mb * 10**6))}
        return uploader.http.post("gradio_api/upload", files=files).status_code

    assert [upload_zeros(client, size_mb) for size_mb in (6, 4, 3, 4)] == [413, 200, 200, 429]
    assert upload_zeros(create_client(server), 4) == 200


def test_results_count_against_the_storage_quota(client, tmp_path):
    samples = np.resize(read_audio(SOURCE_PATH).samples, 100 * 48_000)
    compressed_path = Audio(samples, 48_000).save(tmp_path / "a.mp3")  # Its WAV result is 9.6 MB.
    inputs = PASSTHROUGH_INPUTS | {"source": compressed_path}
    assert not run_and_get_error(client, "convert", inputs)
    with pytest.raises(httpx.HTTPStatusError, match="429"):
        client.upload_file(SOURCE_PATH)


def test_arena_visits_are_rate_limited(client):
    responses = [client.http.post("listen/arena/visit", json={}) for _ in range(12)]
    assert [responses[0].status_code, responses[-1].status_code] == [409, 429]
    assert "Rate limit reached (requests_each=300)" in responses[-1].text


def test_long_session_hash_is_rejected(client):
    client.session_hash = "x" * 65
    with pytest.raises(httpx.HTTPStatusError, match="400"):
        client.run_event("convert", PASSTHROUGH_INPUTS)


def test_queue_length_and_jobs_per_client_are_limited(server):
    running_client, waiting_client, rejected_client = (create_client(server) for _ in range(3))
    same_address_client = AppClient(server.url, running_client.headers["X-Forwarded-For"])
    inputs = {"source": SOURCE_PATH, "voice": REFERENCE_PATH, "zero-shot-system": "hangs"}
    running_client.start_event("convert", inputs)
    wait_until(lambda: find_plugin_processes(server, "hang.py"))
    assert "jobs_each=1" in run_and_get_error(same_address_client, "convert", PASSTHROUGH_INPUTS)
    waiting_client.start_event("convert", PASSTHROUGH_INPUTS)
    time.sleep(1)
    assert "queue is full" in run_and_get_error(rejected_client, "convert", PASSTHROUGH_INPUTS)

    body = {
        "data": [],
        "fn_index": running_client.find_event("convert-cancel")["id"],
        "session_hash": running_client.session_hash,
    }
    running_client.http.post("gradio_api/run/predict", json=body).raise_for_status()
    assert "Cancelled" in running_client.wait_for_outputs()["convert-status"]
    assert "Converted in" in waiting_client.wait_for_outputs()["convert-status"]


def test_plugin_failures_show_no_traceback_or_server_path(client, server):
    inputs = {"source": SOURCE_PATH, "voice": REFERENCE_PATH}
    messages = [
        run_and_get_error(client, "convert", inputs | {"zero-shot-system": "crashes"}),
        run_and_get_error(client, "convert", inputs | {"zero-shot-system": "missing"}),
        run_and_get_error(client, "compare", inputs | {"compare-systems": ["crashes", "missing"]}),
    ]
    assert messages[0] == "The system crashes failed with exit code 1."
    assert messages[1].startswith("Cannot start the system missing")
    assert messages[2] == " ".join(messages[:2])
    pages = [client.http.get(route).text for route in ("", "config", "gradio_api/info")]
    for path in (server.directory, REPOSITORY_ROOT, sys.prefix):
        assert not [text for text in (*messages, *pages) if str(path) in text]


def test_remote_system_is_labeled_and_not_preselected(client):
    for name in ("compare-systems", "zero-shot-system"):
        props = client.get_props(name)
        assert ["elsewhere (sends audio to another server)", "elsewhere"] in props["choices"]
        assert "elsewhere" not in props["value"]


@pytest.mark.parametrize("exceeds_limit", [False, True], ids=["dropped", "over limit"])
def test_aborted_upload_leaves_no_partial_file(client, server, exceeds_limit):
    connection = start_upload(server, 4_600_000, client.headers)
    wait_until(lambda: list_partial_uploads(server))
    if exceeds_limit:
        send_chunk(connection, b"\r\n" + MULTIPART_HEADER + bytes(600_000))
        response = connection.getresponse()
        assert response.status == 413
        assert json.load(response) == {"detail": "The upload is over the limit of 5 MB."}
    connection.close()
    wait_until(lambda: not list_partial_uploads(server))
