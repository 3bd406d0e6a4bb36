"""Block-wise resampling of outputs: duration, accuracy and peak limiting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub.audio.resampling import resample_output_blocks

SAMPLE_RATES = st.sampled_from([8000, 11_025, 16_000, 24_000, 44_100, 47_999, 96_000])


def resample_samples(samples, source_rate, target_rate, split_indices=()):
    blocks = np.split(samples.astype(np.float32), sorted(split_indices))
    output_blocks = resample_output_blocks(blocks, source_rate, target_rate, samples.shape[1])
    return np.concatenate([samples[:0], *output_blocks])


def make_sine(frequency_hz, sample_rate):
    return 0.5 * np.sin(2 * np.pi * frequency_hz * np.arange(sample_rate) / sample_rate)[:, None]


@given(
    SAMPLE_RATES,
    SAMPLE_RATES,
    st.integers(1, 3000),
    st.integers(1, 3),
    st.lists(st.integers(0, 3000), max_size=5),
)
def test_full_scale_noise_keeps_its_duration_and_never_clips(
    source_rate, target_rate, frame_count, channel_count, split_indices
):
    samples = np.random.default_rng(0).choice([-0.98, 0.98], (frame_count, channel_count))
    output = resample_samples(samples, source_rate, target_rate, split_indices)
    assert abs(len(output) - frame_count * target_rate / source_rate) <= 0.5
    assert np.abs(output).max(initial=0) < 32_767 / 32_768
    assert output == pytest.approx(resample_samples(samples, source_rate, target_rate), abs=1e-5)


@pytest.mark.parametrize("target_rate", [16_000, 44_100])
def test_passband_keeps_its_level_and_phase(target_rate):
    output = resample_samples(make_sine(7000, 24_000), 24_000, target_rate)
    assert np.abs(output - make_sine(7000, target_rate))[1000:-1000].max() < 1e-3


def test_downsampling_does_not_alias():
    output = resample_samples(make_sine(8200, 24_000), 24_000, 16_000)
    assert np.abs(output[1000:-1000]).max() < 1e-5


def test_limiter_changes_only_the_vicinity_of_a_peak():
    samples = make_sine(200, 24_000)
    samples[12_000:12_004, 0] = [0.98, 0.98, -0.98, -0.98]
    output = resample_samples(samples, 24_000, 48_000)
    unlimited_output = 2 * resample_samples(samples / 2, 24_000, 48_000)
    assert np.abs(unlimited_output).max() > 1.2
    changed_indices = np.flatnonzero(np.abs(output - unlimited_output) > 1e-5)
    assert np.abs(changed_indices - 24_000).max() < 0.005 * 48_000
