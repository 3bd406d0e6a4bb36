import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import SOURCE_PATH, load_waveform, make_noise
from vchub.dsp.augmentation import (
    add_noise,
    apply_random_degradation,
    apply_reverb,
    apply_telephone_channel,
)
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import compute_speech_rms


def test_noise_is_added_at_the_requested_snr():
    speech = load_waveform(SOURCE_PATH)
    noise = add_noise(speech, load_waveform(make_noise(1)), 10) - speech
    snr_db = 20 * np.log10(compute_speech_rms(speech) / noise.std().item())
    assert snr_db == pytest.approx(10, abs=0.01)


def test_reverb_compensates_for_the_direct_path_delay():
    noise = load_waveform(make_noise(2))
    delayed_impulse = torch.eye(99)[40]
    torch.testing.assert_close(apply_reverb(noise, delayed_impulse), noise)


def test_telephone_channel_is_band_limited():
    power = torch.fft.rfft(apply_telephone_channel(load_waveform(make_noise(2)))).abs().square()
    bins_per_hz = 2
    assert power[250 * bins_per_hz : 3700 * bins_per_hz].sum() > 0.99 * power.sum()


@given(st.integers(0, 1000), st.integers(8000, 20_000), st.sampled_from([0, 0.1]))
def test_random_degradation_keeps_the_length_and_is_finite(seed, length, rms):
    waveform = load_waveform(make_noise(length / SAMPLE_RATE, rms))
    degraded = apply_random_degradation(waveform, np.random.default_rng(seed))
    assert degraded.shape == (length,)
    assert degraded.isfinite().all()
