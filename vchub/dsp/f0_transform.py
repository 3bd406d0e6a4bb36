"""Mapping an F0 contour into a target speaker's range. F0 is in Hz, with 0 where unvoiced."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import MAX_F0_HZ, MIN_F0_HZ

F0_QUANTILES = (0.2, 0.5, 0.8)
MIN_VOICED_FRAMES = 5
MIN_RANGE_OCTAVES = 0.01
MIN_RANGE_RATIO = 0.6
MAX_RANGE_RATIO = 1.5

MIN_SINGING_F0_HZ = 80  # A song is never transposed down past a bass singer's lowest note.
SINGING_OFFSET_OCTAVES = 0.35  # How far a person's median F0 is higher in singing than in speech.
MAX_VIBRATO_PERIOD_FRAMES = 20
MAX_VIBRATO_RATIO = 2 ** (2 / 12)


class F0Stats(NamedTuple):
    """A speaker's distribution of log2(F0 in Hz), so differences are in octaves.

    Attributes:
        median: The 50th percentile.
        percentile_range: The distance from the 20th to the 80th percentile.
    """

    median: float
    percentile_range: float

    @staticmethod
    def from_quantiles(low: float, median: float, high: float) -> F0Stats:
        """Build the statistics from the `F0_QUANTILES` of log2(F0)."""
        return F0Stats(median, max(high - low, MIN_RANGE_OCTAVES))

    @staticmethod
    def from_f0(f0_hz: Tensor) -> F0Stats | None:
        """Measure a contour. Return None if too few frames are voiced, as in a whisper."""
        voiced_f0_hz = f0_hz[f0_hz > 0].cpu()
        if len(voiced_f0_hz) < MIN_VOICED_FRAMES:
            return None
        quantiles = voiced_f0_hz.log2().quantile(torch.tensor(F0_QUANTILES))
        return F0Stats.from_quantiles(*quantiles.tolist())


def convert_f0(f0_hz: Tensor, target: F0Stats | None, semitones: float = 0) -> Tensor:
    """Apply `transform_f0`, with the source statistics measured from `f0_hz` itself."""
    source = F0Stats.from_f0(f0_hz)
    if source is None and target is not None:
        source = F0Stats(float(f0_hz.max().clamp_min(1).log2()), target.percentile_range)
    return transform_f0(f0_hz, source, target, semitones)


def transform_f0(
    f0_hz: Tensor, source: F0Stats | None, target: F0Stats | None, semitones: float
) -> Tensor:
    """Map `f0_hz` from `source` to `target` statistics, linearly in log2, and add `semitones`.

    If either is None, only `semitones` applies. The result is clamped to the synthesizable range.
    """
    log_f0 = f0_hz.clamp_min(1).log2()
    if source is not None and target is not None:
        range_ratio = target.percentile_range / source.percentile_range
        scale = min(max(range_ratio, MIN_RANGE_RATIO), MAX_RANGE_RATIO)
        log_f0 = (log_f0 - source.median) * scale + target.median
    return (log_f0 + semitones / 12).exp2().clamp(MIN_F0_HZ, MAX_F0_HZ) * (f0_hz > 0)


def select_octave_shift(
    lowest_hz: float, median_hz: float, highest_hz: float, target: F0Stats | None
) -> int:
    """Return the whole octaves that bring a song nearest to the `target` speaker's singing range.

    The shift keeps `highest_hz` at or below `MAX_F0_HZ`. Within that limit, it does not lower
    `lowest_hz` past `MIN_SINGING_F0_HZ`.
    """
    ideal_shift = 0.0
    if target is not None:
        ideal_shift = target.median + SINGING_OFFSET_OCTAVES - math.log2(median_hz)
    min_shift = min(0, math.ceil(math.log2(MIN_SINGING_F0_HZ / lowest_hz)))
    max_shift = math.floor(math.log2(MAX_F0_HZ / highest_hz))
    return min(max(round(ideal_shift), min_shift), max_shift)


def transpose_singing_f0(f0_hz: Tensor, target: F0Stats | None, semitones: float) -> Tensor:
    """Transpose a sung contour, (frames,), by whole octaves towards `target`, plus `semitones`.

    Intervals are unchanged, except that a note outside the synthesizable range moves by further
    octaves, which keeps it in key.
    """
    if not f0_hz.any():
        return f0_hz
    lowest_hz, median_hz, highest_hz = np.quantile(f0_hz[f0_hz > 0].cpu(), (0.02, 0.5, 0.98))
    octave_shift = select_octave_shift(lowest_hz, median_hz, highest_hz, target)
    transposed_hz = f0_hz * 2 ** (octave_shift + semitones / 12)
    # The vibrato's peaks decide the octave. Otherwise, a note at the limit would alternate.
    radius = MAX_VIBRATO_PERIOD_FRAMES
    local_max_hz = F.max_pool1d(transposed_hz[None], 2 * radius + 1, 1, radius)[0]
    vibrato_peaks_hz = local_max_hz.minimum(transposed_hz * MAX_VIBRATO_RATIO)
    octaves_down = (vibrato_peaks_hz / MAX_F0_HZ).log2().ceil().clamp_min(0)
    octaves_up = (MIN_F0_HZ / transposed_hz.clamp_min(1)).log2().ceil().clamp_min(0)
    return transposed_hz * (octaves_up - octaves_down).exp2()
