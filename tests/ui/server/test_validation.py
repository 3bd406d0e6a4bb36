"""Duration limits on uploaded recordings."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers.audio import SOURCE_PATH, encode_audio
from vchub import Audio, VchubError
from vchub.ui.server.limits import PUBLIC_LIMITS, load_limits
from vchub.ui.server.rate_limit import RateLimiter
from vchub.ui.server.validation import EventInputs, InputValidator


def create_validator(limits):
    return InputValidator(limits, RateLimiter(limits))


def write_stereo_silence(path, duration_seconds, sample_rate):
    audio = Audio(np.zeros((duration_seconds * sample_rate, 2)), sample_rate)
    return encode_audio(path, audio, "flac")


def test_total_duration_and_sample_count_are_limited(tmp_path):
    validator = create_validator(replace(PUBLIC_LIMITS, recording_seconds=2, audio_seconds=3))
    path = write_stereo_silence(tmp_path / "48k.flac", 2, 48_000)
    validator.check_files([path])
    with pytest.raises(VchubError, match="at least 4 seconds, which exceeds audio_seconds=3"):
        validator.check_files([path, path])
    with pytest.raises(VchubError, match="too long for its sample rate and channel count"):
        validator.check_files([write_stereo_silence(tmp_path / "192k.flac", 2, 192_000)])


@pytest.mark.parametrize("setting", ["recording_seconds=2", "audio_seconds=2"])
def test_lowered_duration_limit_applies_to_a_private_server(monkeypatch, setting):
    monkeypatch.setenv("VCHUB_LIMITS", setting)
    validator = create_validator(load_limits(is_public=False))
    request_state = SimpleNamespace(client_id="local", event_inputs=EventInputs([SOURCE_PATH], []))
    with (
        pytest.raises(VchubError, match="limit of 2 seconds"),
        validator.admit(SimpleNamespace(state=request_state)),
    ):
        pass
