import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import SOURCE_PATH, load_waveform, make_harmonic_tone, make_noise
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.loudness import compute_speech_rms


@given(st.floats(60, 780))
def test_f0_error_is_within_one_percent(f0_hz):
    actual = track_f0(load_waveform(make_harmonic_tone(f0_hz, 0.5)))[5:-5]
    assert actual.numpy() == pytest.approx(f0_hz, rel=0.01)


def test_noise_and_silence_are_unvoiced():
    assert not track_f0(load_waveform(make_noise(2))).any()
    assert not track_f0(torch.zeros(SAMPLE_RATE)).any()


def test_speech_beside_loud_noise_is_not_classified_as_a_whisper():
    speech = load_waveform(SOURCE_PATH)
    noise = load_waveform(make_noise(3, 6 * compute_speech_rms(speech)))
    voiced_frame_count = (track_f0(torch.cat([speech, noise])) > 0).sum()
    assert voiced_frame_count > 0.7 * (track_f0(speech) > 0).sum()
