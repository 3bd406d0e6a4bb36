"""The accuracy, delay and anti-aliasing of the streaming resampler."""

import numpy as np
import pytest

from vchub.dsp.streaming_resampler import StreamingResampler

TRANSIENT_SAMPLES = 200


def make_sine(frequency_hz, sample_rate, delay_seconds=0):
    """Return one second of a full-scale sine."""
    seconds = np.arange(sample_rate) / sample_rate - delay_seconds
    return np.sin(2 * np.pi * frequency_hz * seconds).astype(np.float32)


@pytest.mark.parametrize(
    ("input_rate", "output_rate"), [(48_000, 16_000), (16_000, 44_100), (8000, 16_000)]
)
def test_output_is_the_input_at_the_reported_delay(input_rate, output_rate):
    resampler = StreamingResampler(input_rate, output_rate)
    actual = resampler.push(make_sine(1000, input_rate))
    expected = make_sine(1000, output_rate, resampler.delay_seconds)
    np.testing.assert_allclose(actual[TRANSIENT_SAMPLES:], expected[TRANSIENT_SAMPLES:], atol=0.005)


def test_tone_above_the_nyquist_frequency_does_not_alias():
    output = StreamingResampler(48_000, 16_000).push(make_sine(9500, 48_000))
    assert np.abs(output[TRANSIENT_SAMPLES:]).max() < 0.002
