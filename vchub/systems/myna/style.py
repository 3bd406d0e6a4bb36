"""Transferring the reference's speaking style, as statistics, to converted speech.

The network copies how the source's F0 and loudness move. These filters give that movement the
target speaker's distribution, and keep its timing. Estimates from little speech describe the words
more than the speaker, so each filter weakens as the source or the reference gets shorter.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.constants import MAX_F0_HZ, MIN_F0_HZ
from vchub.dsp.modulation import match_modulation, measure_modulation
from vchub.dsp.postfilter import detect_speech_frames
from vchub.dsp.prosody import compute_log_level
from vchub.dsp.smoothing import compute_moving_average

RELIABLE_FRAME_RANGE = (50, 200)  # From no effect to the full effect, in voiced or speech frames.
F0_QUANTILES = np.linspace(0.05, 0.95, 7)
F0_INTERVAL_RATIO_RANGE = (0.5, 2.0)  # Bounds the effect of creak and of tracking errors.
F0_MODULATION_STD_FRAMES = (2, 6, 18)
LEVEL_MODULATION_STD_FRAMES = (1.5, 4, 12)
LEVEL_SMOOTHING_FRAMES = 3


class SpeakingStyle(NamedTuple):
    """A reference's statistics.

    Attributes:
        f0_quantiles: The `F0_QUANTILES` of log F0.
        f0_modulation: Of log F0, from `measure_modulation`.
        f0_reliability: From 0 to 1.
        level_modulation: Of the log level.
        level_reliability: From 0 to 1.
    """

    f0_quantiles: np.ndarray
    f0_modulation: Tensor
    f0_reliability: float
    level_modulation: Tensor
    level_reliability: float

    @classmethod
    def from_reference(cls, log_mel: Tensor, f0_hz: Tensor) -> Self:
        """Measure a reference's log-mel, (frames, MEL_BANDS), and its F0."""
        log_f0, is_voiced = f0_hz.clamp_min(1).log(), f0_hz > 0
        is_speech = detect_speech_frames(log_mel)
        levels = compute_log_level(log_mel)
        return cls(
            f0_quantiles=_compute_quantiles(log_f0[is_voiced] if is_voiced.any() else log_f0),
            f0_modulation=measure_modulation(log_f0, is_voiced, F0_MODULATION_STD_FRAMES),
            f0_reliability=_compute_reliability(is_voiced),
            level_modulation=measure_modulation(levels, is_speech, LEVEL_MODULATION_STD_FRAMES),
            level_reliability=_compute_reliability(is_speech),
        )

    def apply_to_f0(self, f0_hz: Tensor) -> Tensor:
        """Restyle a whole contour that has the reference's median. That median is kept."""
        log_f0, is_voiced = f0_hz.clamp_min(1).log(), f0_hz > 0
        weight = min(self.f0_reliability, _compute_reliability(is_voiced))
        if not weight:
            return f0_hz
        styled = match_modulation(log_f0, is_voiced, F0_MODULATION_STD_FRAMES, self.f0_modulation)
        quantiles = _compute_quantiles(styled[is_voiced])
        intervals = np.diff(self.f0_quantiles).clip(
            *np.outer(F0_INTERVAL_RATIO_RANGE, np.diff(quantiles))
        )
        targets = np.r_[0, intervals.cumsum()]
        targets += np.median(_compute_quantiles(log_f0[is_voiced])) - np.median(targets)
        offsets = np.interp(styled.cpu().numpy(), quantiles, targets - quantiles)
        styled += torch.from_numpy(offsets).float().to(styled.device)
        return log_f0.lerp(styled, weight).exp().clamp(MIN_F0_HZ, MAX_F0_HZ) * is_voiced

    def apply_to_level(self, log_mel: Tensor) -> Tensor:
        """Restyle the loudness of a converted segment, (frames, MEL_BANDS)."""
        levels, is_speech = compute_log_level(log_mel), detect_speech_frames(log_mel)
        weight = min(self.level_reliability, _compute_reliability(is_speech))
        styled = match_modulation(
            levels, is_speech, LEVEL_MODULATION_STD_FRAMES, self.level_modulation
        )
        log_gains = compute_moving_average(styled - levels, LEVEL_SMOOTHING_FRAMES)
        return log_mel + weight * log_gains[:, None]


def _compute_quantiles(log_f0: Tensor) -> np.ndarray:
    return np.quantile(log_f0.cpu().numpy(), F0_QUANTILES)


def _compute_reliability(mask: Tensor) -> float:
    return float(np.interp(int(mask.sum()), RELIABLE_FRAME_RANGE, (0, 1)))
