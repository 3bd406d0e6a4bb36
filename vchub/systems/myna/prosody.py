"""Smoothing the source's F0 and loudness, and predicting F0's detail in the target's style.

A speaker shows in how F0 and loudness move within a syllable, and in where voicing starts and
ends. Smoothing removes that, and keeps the intonation and the stress.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import MAX_F0_HZ, MIN_F0_HZ
from vchub.dsp.prosody import stack_frame_pairs
from vchub.dsp.smoothing import apply_gaussian_filter
from vchub.nn.blocks import ResidualBlock, apply_layer_norm

SMOOTHING_STD_FRAMES = 6
MIN_SMOOTHED_VOICING = 0.1  # Frames further from the source's voiced frames stay unvoiced.
MAX_LOG_F0_OFFSET = 0.5
F0_PREDICTOR_WIDTH = 128
LOG_F0_LOSS_WEIGHT = 2.0
VOICING_LOSS_WEIGHT = 0.3


def smooth_contours(contours: Tensor) -> Tensor:
    """Remove the changes within a syllable from (..., frames, size)."""
    return apply_gaussian_filter(contours, SMOOTHING_STD_FRAMES)


class F0Prediction(NamedTuple):
    """A predicted contour. Each tensor is (..., frames).

    Attributes:
        log_f0: The natural logarithm of F0 in Hz, meaningful where `can_be_voiced`.
        voicing_logits: Positive where a frame is voiced.
        can_be_voiced: Whether the source has voiced frames nearby.
    """

    log_f0: Tensor
    voicing_logits: Tensor
    can_be_voiced: Tensor

    def to_hz(self) -> Tensor:
        """Return F0 in Hz, with 0 where unvoiced, without gradients."""
        is_voiced = self.can_be_voiced & (self.voicing_logits > 0)
        return self.log_f0.detach().exp().clamp(MIN_F0_HZ, MAX_F0_HZ) * is_voiced

    def compute_loss(self, f0_hz: Tensor) -> Tensor:
        """Return the error of log F0 on the voiced frames of `f0_hz`, plus that of the voicing."""
        voicing = (f0_hz > 0).float()
        errors = (self.log_f0 - f0_hz.clamp_min(1).log()).abs() * voicing
        voicing_loss = F.binary_cross_entropy_with_logits(self.voicing_logits, voicing)
        log_f0_loss = errors.sum() / voicing.sum().clamp_min(1)
        return LOG_F0_LOSS_WEIGHT * log_f0_loss + VOICING_LOSS_WEIGHT * voicing_loss


class F0Predictor(nn.Module):
    """Predicts voicing, and F0's offset from the smoothed contour, from the decoder's output."""

    def __init__(self, width: int, block_count: int) -> None:
        super().__init__()
        self.hidden_projection = nn.Linear(width, F0_PREDICTOR_WIDTH)
        self.contour_projection = nn.Linear(4, F0_PREDICTOR_WIDTH)
        self.blocks = nn.Sequential(
            *(ResidualBlock(F0_PREDICTOR_WIDTH, expansion=2) for _ in range(block_count))
        )
        self.output_projection = nn.Linear(F0_PREDICTOR_WIDTH, 4)
        nn.init.zeros_(self.output_projection.weight)

    def forward(self, hidden: Tensor, f0_hz: Tensor) -> F0Prediction:
        """Predict from `hidden`, (..., frames / 2, width), and the smoothed `f0_hz`."""
        contours = torch.stack([(f0_hz > 0).float(), f0_hz.clamp_min(1).log()], -1)
        voicing, weighted_log_f0 = smooth_contours(contours).unbind(-1)
        log_f0 = weighted_log_f0 / voicing.clamp_min(1e-6)
        can_be_voiced = voicing > MIN_SMOOTHED_VOICING
        slope = log_f0.diff(prepend=log_f0[..., :1]).clamp(-0.05, 0.05) * can_be_voiced
        features = stack_frame_pairs(torch.stack([2 * voicing - 1, 100 * slope], -1))
        x = self.hidden_projection(apply_layer_norm(hidden)) + self.contour_projection(features)
        output = self.output_projection(apply_layer_norm(self.blocks(x))).float()
        offsets, voicing_logits = output.view(*f0_hz.shape, 2).unbind(-1)
        offsets = MAX_LOG_F0_OFFSET * (0.2 * offsets).tanh()
        return F0Prediction(log_f0 + offsets, 2 * voicing_logits, can_be_voiced)
