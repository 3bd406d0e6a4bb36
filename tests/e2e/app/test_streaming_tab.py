"""The Streaming tab in a browser, with a file as its microphone, and its WebSocket."""

import contextlib
import json
import re
import statistics
import struct
import time

import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.helpers.app_server import connect_websocket
from tests.helpers.audio import (
    REFERENCE_PATH,
    SOURCE_PATH,
    load_waveform,
    measure_level_db,
    measure_semitone_shift,
)
from tests.helpers.browser import expect_audio_loaded, open_tab, upload_file
from vchub import read_audio
from vchub.api.streaming import encode_pcm16
from vchub.audio import Recording
from vchub.ui.server.websocket import MAX_MESSAGE_BYTES, MAX_STREAMS

MOCK_MICROPHONE_PERMISSION = """() => {
    const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (constraints) => {
        if (window.isDenied) throw new DOMException("", "NotAllowedError");
        window.microphone = await getUserMedia(constraints);
        return window.microphone;
    };
}"""


@pytest.fixture
def tab(page):
    open_tab(page, "Streaming")
    yield page
    if get_part(page, "start").inner_text() == "Stop":
        get_part(page, "start").click()
    page.locator("#chunk input[type=number]").fill("20")
    page.evaluate("window.isDenied = false")


def get_part(page, name):
    return page.locator(f"#streaming-panel [data-part={name}]")


def start_streaming(tab):
    tab.get_by_role("button", name="British woman", exact=True).click()
    expect_audio_loaded(tab, "streaming-voice")
    get_part(tab, "start").click()
    expect(get_part(tab, "latency")).to_contain_text("Round trip")


def read_round_trip_ms(tab):
    return int(re.search(r"Round trip (\d+)", get_part(tab, "latency").inner_text())[1])


@pytest.mark.browser
@pytest.mark.alone
def test_stream_is_converted_recorded_and_follows_chunk_size(tab, tmp_path):
    start_streaming(tab)
    assert get_part(tab, "input-device").locator("option").count() > 1
    get_part(tab, "record").click()
    round_trips_ms = []
    levels_db = {"input-level": [], "output-level": []}
    for _ in range(30):
        tab.wait_for_timeout(200)
        round_trips_ms.append(read_round_trip_ms(tab))
        for name, readings in levels_db.items():
            readings.append(get_part(tab, name).evaluate("meter => meter.value"))
    get_part(tab, "record").click()
    assert 60 <= statistics.median(round_trips_ms) < 200  # Includes the chunk and the look-ahead.
    assert all(max(readings) > -25 for readings in levels_db.values())
    with tab.expect_download() as download:
        tab.get_by_text("Download the recording").click()
    path = tmp_path / "recording.wav"
    download.value.save_as(path)
    assert read_audio(path).seconds > 5
    assert abs(measure_semitone_shift(path, REFERENCE_PATH)) < 2.5
    assert measure_level_db(path) == pytest.approx(measure_level_db(SOURCE_PATH), abs=6)
    assert "compact re-implementation" in Recording(path).comment

    tab.locator("#chunk input[type=number]").fill("240")
    tab.keyboard.press("Tab")
    at_least_280_ms = re.compile(r"Round trip (2[89]\d|[3-9]\d\d) ms")
    expect(get_part(tab, "latency")).to_contain_text(at_least_280_ms)
    get_part(tab, "start").click()
    expect(get_part(tab, "start")).to_have_text("Start")


@pytest.mark.browser
@pytest.mark.alone
def test_stalled_server_drops_audio_and_latency_recovers(tab, server):
    start_streaming(tab)
    process = psutil.Process(server.pid)
    process.suspend()
    time.sleep(2)
    process.resume()
    expect(get_part(tab, "status")).to_contain_text("audio was dropped")
    expect(get_part(tab, "latency")).to_contain_text(re.compile(r"Round trip 1?\d\d ms"))


@pytest.mark.browser
def test_missing_voice_and_microphone_errors_are_shown(tab):
    get_part(tab, "start").click()
    expect(get_part(tab, "status")).to_contain_text("record a voice first")
    tab.evaluate(MOCK_MICROPHONE_PERMISSION)
    start_streaming(tab)
    tab.evaluate("microphone.getTracks()[0].dispatchEvent(new Event('ended')); isDenied = true")
    expect(get_part(tab, "status")).to_contain_text("unplugged")
    get_part(tab, "start").click()
    expect(get_part(tab, "status")).to_contain_text("Allow it in the address bar")


@pytest.mark.browser
def test_preview_shows_streamed_and_offline_results(tab):
    upload_file(tab, "streaming-voice", REFERENCE_PATH)
    upload_file(tab, "preview-source", SOURCE_PATH)
    tab.click("#preview")
    expect(tab.locator("#previews .spectrogram")).to_have_count(2)
    expect(tab.locator("#previews")).to_contain_text("chunk 20 + look-ahead 43")
    for player in tab.locator("#previews audio").element_handles():
        tab.wait_for_function("player => player.duration > 4", arg=player)


@pytest.fixture
def open_websocket(server):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(connect_websocket(server))


def create_handshake(client):
    inputs = {"streaming-voice": REFERENCE_PATH, "chunk": 40}
    [response] = client.run_event("streaming-panel", inputs).values()
    return json.dumps({"ticket": response["ticket"], "rate": 16_000})


def start_stream(websocket, handshake):
    websocket.send(handshake)
    assert json.loads(websocket.recv()) == {"chunk": 640}


def read_until_closed(websocket):
    """Return the remaining messages and the close frame, as text."""
    messages = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            messages.append(websocket.recv())
    return f"{messages} {closed.value}"


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (bytes(3), "malformed"),
        (bytes(7), "malformed"),
        ("text", "malformed"),
        (bytes(20_000), "malformed"),
        (bytes(MAX_MESSAGE_BYTES + 2), "1009"),
    ],
    ids=["no header", "odd length", "text", "longer than backlog", "over message limit"],
)
def test_invalid_frame_closes_its_stream(client, open_websocket, frame, expected):
    handshake = create_handshake(client)
    websocket = open_websocket()
    start_stream(websocket, handshake)
    websocket.send(frame)
    assert expected in read_until_closed(websocket)


def test_used_or_missing_ticket_is_rejected(client, open_websocket):
    used_handshake = create_handshake(client)
    start_stream(open_websocket(), used_handshake)
    for handshake in (used_handshake, "[]", "{"):
        websocket = open_websocket()
        websocket.send(handshake)
        assert "no valid ticket" in read_until_closed(websocket)


def test_stream_limit_spares_active_stream_and_backlog_is_dropped(client, open_websocket):
    handshake = create_handshake(client)
    frame = struct.pack("<I", 0) + encode_pcm16(load_waveform(SOURCE_PATH).numpy()[:640])
    websocket = open_websocket()
    start_stream(websocket, handshake)
    for _ in range(MAX_STREAMS - 1):
        open_websocket()
    assert f"limit of {MAX_STREAMS} active streams" in read_until_closed(open_websocket())

    for _ in range(200):  # Eight seconds of audio at once.
        websocket.send(frame)
    messages = [websocket.recv()]
    while isinstance(messages[-1], bytes) or not json.loads(messages[-1])["dropped"]:
        messages.append(websocket.recv())
    assert 0 < sum(isinstance(message, bytes) for message in messages) < 100


def test_cross_origin_websocket_is_rejected(server):
    with pytest.raises(InvalidStatus, match="403"):
        connect_websocket(server, origin="https://example.com")
    with connect_websocket(server, origin=server.url.rstrip("/")) as websocket:
        assert websocket.response.status_code == 101
