import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import SOURCE_PATH, load_waveform, make_noise
from vchub.audio.samples import MAX_PEAK
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import compute_speech_rms, limit_peaks


def test_speech_rms_ignores_pauses():
    speech = load_waveform(SOURCE_PATH)
    padded = torch.cat([speech, torch.zeros(600 * SAMPLE_RATE)])
    assert compute_speech_rms(padded) == pytest.approx(compute_speech_rms(speech), rel=0.01)


@given(st.integers(0, 99), st.floats(0.2, 20), st.integers(0, 240))
def test_limiter_prevents_clipping_and_leaves_quiet_samples_unchanged(seed, loud_rms, end_length):
    loud_noise = load_waveform(make_noise(0.2, loud_rms, seed=seed))
    quiet_noise = load_waveform(make_noise(0.2, 0.01))
    waveform = torch.cat([loud_noise, quiet_noise, loud_noise[:end_length]])
    limit_peaks(waveform)
    assert waveform.abs().max() <= MAX_PEAK + 1e-5
    assert torch.equal(waveform[4000:5600], quiet_noise[800:2400])
