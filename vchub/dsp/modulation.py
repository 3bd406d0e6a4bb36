"""Matching how strongly a contour, such as log F0 or loudness, fluctuates at each time scale.

This is a modulation spectrum postfilter (Takamichi et al., 2016) with a few broad bands, each the
difference of two Gaussian filters. A contour and its mask of valid frames are both (frames,).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from vchub.dsp.smoothing import apply_gaussian_filter

GAIN_RANGE = (0.6, 1.6)


def measure_modulation(contour: Tensor, mask: Tensor, std_frames: Sequence[float]) -> Tensor:
    """Return the mean magnitude in each band. `std_frames` has the filters' ascending widths."""
    return _measure_bands(_split_bands(contour, mask, std_frames), mask)


def match_modulation(
    contour: Tensor, mask: Tensor, std_frames: Sequence[float], target: Tensor
) -> Tensor:
    """Scale each band towards `target`, from `measure_modulation`, by a gain in `GAIN_RANGE`.

    Changes that are slower than the widest filter, such as intonation, are kept.
    """
    bands = _split_bands(contour, mask, std_frames)
    gains = (target / _measure_bands(bands, mask).clamp_min(1e-6)).clamp(*GAIN_RANGE)
    return contour + bands @ (gains - 1)


def _split_bands(contour: Tensor, mask: Tensor, std_frames: Sequence[float]) -> Tensor:
    """Return (frames, bands). Only valid frames enter the filters, and the others are 0."""
    weighted = torch.stack([contour * mask, mask.float()], 1)
    levels = [contour]
    for std in std_frames:
        total, weight = apply_gaussian_filter(weighted, std).unbind(1)
        levels.append(total / weight.clamp_min(1e-6))
    return torch.stack([fine - coarse for fine, coarse in pairwise(levels)], 1) * mask[:, None]


def _measure_bands(bands: Tensor, mask: Tensor) -> Tensor:
    return bands.abs().sum(0) / mask.sum().clamp_min(1)
