"""Streaming in a new process: through pipes, and before any other model has been loaded."""

import io
import subprocess
import sys
from subprocess import PIPE

import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, load_waveform
from vchub import Audio
from vchub.api.streaming import encode_pcm16

PIPE_COMMAND = [sys.executable, "-m", "vchub", "stream", "-", "-o", "-", "--voice", REFERENCE_PATH]
LOOK_AHEAD_BYTES = 1280  # 40 ms of 16-bit samples at 16 kHz.


@pytest.fixture(scope="module")
def speech_pcm():
    return encode_pcm16(load_waveform(SOURCE_PATH).numpy())


def test_output_arrives_before_the_input_ends(speech_pcm):
    data = speech_pcm[:32_000]
    expected = io.BytesIO()
    vchub.stream(io.BytesIO(data), expected, voice=REFERENCE_PATH)
    with subprocess.Popen(PIPE_COMMAND, stdin=PIPE, stdout=PIPE) as process:
        process.stdin.write(data[:6401])  # Ten chunks and half a sample.
        process.stdin.flush()
        early_output = process.stdout.read(6400 - LOOK_AHEAD_BYTES)
        process.stdin.write(data[6401:])
        process.stdin.close()
        assert early_output + process.stdout.read() == expected.getvalue()
    assert process.returncode == 0


def test_live_mode_discards_input_that_arrives_while_loading(speech_pcm):
    command = [*PIPE_COMMAND, "--live"]
    with subprocess.Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        process.stdin.write(speech_pcm)
        assert process.stderr.readline().strip() == b"Listening."
        output, _ = process.communicate(speech_pcm[:3000])
    assert len(output) == 3000


def test_adaptation_works_after_a_stream_has_loaded_the_shared_models(tmp_path, source_audio):
    clip_path = Audio(source_audio.samples[: 2 * source_audio.rate], source_audio.rate).save(
        tmp_path / "clip.wav"
    )
    program = (
        "import sys, vchub; clip = sys.argv[1]; "
        "vchub.open_stream(clip); vchub.convert(clip, voice=clip, fit_steps=1)"
    )
    subprocess.run([sys.executable, "-c", program, clip_path], check=True)
