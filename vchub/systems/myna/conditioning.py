"""Myna's frame-level inputs, and their augmentation for training and speaker adaptation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.augmentation import sample_smooth_curve
from vchub.dsp.constants import MEL_BANDS
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.prosody import MIN_FRAME_POWER, compute_loudness

ONSET_BAND_EDGES = (24, 46, 68, 88, 108)
ONSET_BAND_COUNT = len(ONSET_BAND_EDGES) + 1
ONSET_RADIUS_FRAMES = 4
ONSET_SCALE_WITHOUT_DROPOUT = 0.3
DYNAMICS_SIZE = 1 + ONSET_BAND_COUNT

MAX_BAND_SHIFT = 5
CONTRAST_PIVOT_LOG_MEL = -4.5
CONTRAST_RANGE = (0.85, 1.15)
DYNAMICS_NOISE_PROBABILITY = 0.4


class ConditioningFeatures(NamedTuple):
    """The description of the speech to synthesize.

    The model takes the leading axes (speakers, crops).

    Attributes:
        content: (..., frames / 2, CONTENT_SIZE).
        f0_hz: (..., frames), with 0 where unvoiced.
        harmonic_template: (..., frames, MEL_BANDS).
        dynamics: (..., frames, DYNAMICS_SIZE), from `compute_dynamics`.
    """

    content: Tensor
    f0_hz: Tensor
    harmonic_template: Tensor
    dynamics: Tensor

    @staticmethod
    def from_segment(content: Tensor, f0_hz: Tensor, log_mel: Tensor) -> ConditioningFeatures:
        """Derive the harmonic template and the dynamics of a segment, or of a batch of them."""
        template = compute_harmonic_template(f0_hz)
        return ConditioningFeatures(content, f0_hz, template, compute_dynamics(log_mel))

    def map_tensors(self, transform: Callable[[Tensor], Tensor]) -> ConditioningFeatures:
        """Apply `transform` to each tensor."""
        return ConditioningFeatures(*(transform(tensor) for tensor in self))

    def add_batch_axes(self) -> ConditioningFeatures:
        """Make a single segment a batch of one speaker with one crop."""
        return self.map_tensors(lambda tensor: tensor[None, None])

    def replace_f0(self, f0_hz: Tensor) -> ConditioningFeatures:
        """Substitute `f0_hz`, and its harmonic template."""
        template = compute_harmonic_template(f0_hz.flatten(0, -2)).view_as(self.harmonic_template)
        return self._replace(f0_hz=f0_hz, harmonic_template=template)

    def scale_onsets(self, scale: float | Tensor) -> ConditioningFeatures:
        """Scale the onset features, which carry the source speaker's articulation."""
        return self._replace(dynamics=scale_onsets(self.dynamics, scale))


def scale_onsets(dynamics: Tensor, scale: float | Tensor) -> Tensor:
    """Scale the onset features of `dynamics`, and keep its loudness."""
    loudness, onsets = dynamics.split([1, ONSET_BAND_COUNT], -1)
    return torch.cat([loudness, scale * onsets], -1)


def get_onset_scale(onset_dropout: float) -> float:
    """Return the scale of the onset features for a network that is trained with `onset_dropout`.

    The source's onsets carry its speaker's articulation, so they are removed if the network allows
    it, and otherwise attenuated.
    """
    return 0 if onset_dropout else ONSET_SCALE_WITHOUT_DROPOUT


def compute_dynamics(log_mel: Tensor) -> Tensor:
    """Map (..., frames, MEL_BANDS) to loudness and onset features, (..., frames, DYNAMICS_SIZE).

    An onset feature is a broad band's log level minus its moving average. It shows bursts and
    onsets, and no timbre.
    """
    band_groups = (2 * log_mel).exp().tensor_split(ONSET_BAND_EDGES, -1)
    band_power = torch.stack([group.mean(-1) for group in band_groups], -2)
    levels = 0.5 * (band_power + 0.3 * MIN_FRAME_POWER).log()
    radius = ONSET_RADIUS_FRAMES
    moving_average = F.avg_pool1d(
        levels.flatten(0, -2), 2 * radius + 1, 1, radius, count_include_pad=False
    ).view_as(levels)
    return torch.cat([compute_loudness(log_mel), 2 * (levels - moving_average).mT], -1)


def compute_perturbed_dynamics(log_mel: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply `compute_dynamics` to a perturbed copy of (speakers, crops, frames, MEL_BANDS).

    In a conversion the dynamics come from another speaker, so they must not reveal the target.
    """
    crops = torch.stack([_perturb_log_mel(crop, rng) for crop in log_mel.cpu().flatten(0, 1)])
    return compute_dynamics(crops).unflatten(0, log_mel.shape[:2]).to(log_mel.device)


def _perturb_log_mel(log_mel: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random band shift, equalizer, gain contour, contrast and noise floor."""
    band_shift = int(rng.integers(-MAX_BAND_SHIFT, MAX_BAND_SHIFT + 1))
    source_bands = (torch.arange(MEL_BANDS) + band_shift).clamp(0, MEL_BANDS - 1)
    log_mel = log_mel[:, source_bands] + 0.5 * sample_smooth_curve(rng, 7, MEL_BANDS)
    log_mel = log_mel + 0.25 * sample_smooth_curve(rng, len(log_mel) // 15, len(log_mel))[:, None]
    contrast = rng.uniform(*CONTRAST_RANGE)
    log_mel = CONTRAST_PIVOT_LOG_MEL + (log_mel - CONTRAST_PIVOT_LOG_MEL) * contrast
    if rng.random() < DYNAMICS_NOISE_PROBABILITY:
        log_mel = add_noise_floor(log_mel, rng)
    return log_mel


def add_noise_floor(log_mel: Tensor, rng: np.random.Generator) -> Tensor:
    """Add the power of stationary noise, with a random level and spectrum, to a CPU log-mel."""
    noise_spectrum = rng.uniform(-8.5, -6) + 0.6 * sample_smooth_curve(rng, 8, MEL_BANDS)
    noise_spectrum = noise_spectrum + rng.uniform(0, 1.5) * torch.linspace(1, -1, MEL_BANDS)
    # Higher bands average more FFT bins, so their noise fluctuates less.
    fluctuation = torch.from_numpy(rng.standard_normal(log_mel.shape, np.float32))
    fluctuation = fluctuation * torch.linspace(0.55, 0.2, MEL_BANDS)
    return 0.5 * torch.logaddexp(2 * log_mel, 2 * (noise_spectrum + fluctuation))
