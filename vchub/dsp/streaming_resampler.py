"""A polyphase resampler with a short, fixed delay, for live streams."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vchub.audio import Samples

DELAY_SECONDS = 0.0015
PHASE_COUNT = 256
PASSBAND_FRACTION = 0.94  # Of the lower Nyquist frequency.
KAISER_BETA = 7


class StreamingResampler:
    """A windowed-sinc resampler whose every output lasts as long as its input.

    Resamplers that are designed for files buffer tens of milliseconds.

    Attributes:
        delay_seconds: The filter's group delay, which is 0 if the sample rates are equal.
    """

    def __init__(self, input_sample_rate: int, output_sample_rate: int) -> None:
        self.input_sample_rate = input_sample_rate
        self.output_sample_rate = output_sample_rate
        self.delay_seconds = 0 if input_sample_rate == output_sample_rate else DELAY_SECONDS
        self._filters = _design_filters(input_sample_rate, output_sample_rate)
        self._left_context = np.zeros(self._filters.shape[1] - 1, np.float32)
        self._input_count = 0
        self._output_count = 0

    def push(self, samples: Samples) -> Samples:
        """Resample the next mono samples."""
        if not self.delay_seconds or not len(samples):
            return samples
        padded = np.concatenate([self._left_context, samples])
        self._left_context = padded[len(samples) :]
        input_start, output_start = self._input_count, self._output_count
        self._input_count += len(samples)
        # Integer ceiling division, which stays exact in a stream of any length.
        self._output_count = -(
            -self._input_count * self.output_sample_rate // self.input_sample_rate
        )
        output_indices = np.arange(output_start, self._output_count)
        input_indices, remainders = np.divmod(
            output_indices * self.input_sample_rate, self.output_sample_rate
        )
        windows = sliding_window_view(padded, self._filters.shape[1])[input_indices - input_start]
        phases = remainders * PHASE_COUNT // self.output_sample_rate
        return (windows * self._filters[phases]).sum(1)


def _design_filters(input_sample_rate: int, output_sample_rate: int) -> np.ndarray:
    """Return (PHASE_COUNT, taps) low-pass filters with unit DC gain, oldest sample first."""
    half_width = DELAY_SECONDS * input_sample_rate
    tap_count = int(2 * half_width) + 1
    cutoff = PASSBAND_FRACTION * min(1, output_sample_rate / input_sample_rate)
    phase_offsets = np.arange(PHASE_COUNT)[:, None] / PHASE_COUNT
    # The distance from each tap to the output's position, in input samples.
    distances = np.arange(tap_count - 1, -1, -1) + phase_offsets - half_width
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(0, 1 - (distances / half_width) ** 2))) - 1
    filters = np.sinc(cutoff * distances) * window
    return (filters / filters.sum(1, keepdims=True)).astype(np.float32)
