import math

import numpy as np
import pytest
import soxr
import torch

from vchub.dsp.bandwidth import estimate_bandwidth_hz, limit_bandwidth
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE


def make_upsampled_noise(sample_rate):
    """Return 16-bit noise that was recorded at `sample_rate`, at the output rate."""
    noise = 0.05 * np.random.default_rng(0).standard_normal(sample_rate, np.float32)
    upsampled = torch.from_numpy(soxr.resample(noise, sample_rate, OUTPUT_SAMPLE_RATE))
    return (upsampled * 2**15).round() / 2**15


@pytest.mark.parametrize("sample_rate", [8_000, 11_025, 16_000, 22_050, 48_000])
def test_estimate_is_just_below_the_original_nyquist_frequency(sample_rate):
    nyquist_hz = min(sample_rate, OUTPUT_SAMPLE_RATE) / 2
    assert 0.9 * nyquist_hz <= estimate_bandwidth_hz(make_upsampled_noise(sample_rate)) < nyquist_hz


def test_image_of_a_16_khz_recording_is_not_content():
    image = limit_bandwidth(make_upsampled_noise(48_000)[None], torch.tensor([9_300]))[0]
    assert estimate_bandwidth_hz(make_upsampled_noise(16_000) + 0.3 * image) == 7_500


def test_each_row_is_limited_to_its_own_bandwidth():
    seconds = torch.arange(2400, dtype=torch.float64) / OUTPUT_SAMPLE_RATE
    low, high = ((2 * math.pi * hz * seconds).sin().float() for hz in (7_000, 9_000))
    actual = limit_bandwidth((low + high).expand(2, -1), torch.tensor([7_500, 11_000]))
    torch.testing.assert_close(actual, torch.stack([low, low + high]), rtol=0, atol=1e-4)
