"""Diffusion with v-prediction (Salimans and Ho, 2022) and rescaled guidance (Lin et al., 2024).

Time runs from 0 (clean data) to 1 (pure noise), on a cosine schedule. A `time` tensor has one
value for each row of the batch.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

TIME_EMBEDDING_SIZE = 32
GUIDANCE_RESCALE = 0.7

type VelocityFunction = Callable[[Tensor, Tensor], Tensor]  # (noisy data, time) to velocity.


def add_diffusion_noise(data: Tensor, noise: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Return the noisy data at `time`, and the velocity that a network should predict from it."""
    alpha, sigma = _get_schedule(time, data.ndim)
    return alpha * data + sigma * noise, alpha * noise - sigma * data


def predict_clean_data(noisy: Tensor, velocity: Tensor, time: Tensor) -> Tensor:
    """Return the clean data that a predicted `velocity` implies."""
    alpha, sigma = _get_schedule(time, noisy.ndim)
    return alpha * noisy - sigma * velocity


def apply_classifier_free_guidance(positive: Tensor, negative: Tensor, strength: float) -> Tensor:
    """Extrapolate from the `negative` prediction through the `positive` one.

    A `strength` of 1 gives `positive`. Each row's standard deviation is then moved back towards
    that of `positive`, by the fraction `GUIDANCE_RESCALE`.
    """
    guided = negative.lerp(positive, strength)
    axes = tuple(range(1, guided.ndim))
    std_ratio = positive.std(axes, keepdim=True) / guided.std(axes, keepdim=True).clamp_min(1e-6)
    return guided * (GUIDANCE_RESCALE * std_ratio + 1 - GUIDANCE_RESCALE)


def sample_ddim(
    predict_velocity: VelocityFunction, noise: Tensor, step_count: int, end_time: float = 0
) -> Tensor:
    """Denoise `noise` from time 1 to `end_time`, in `step_count` deterministic DDIM steps."""
    x = noise
    for time, next_time in pairwise(torch.linspace(1, end_time, step_count + 1).tolist()):
        angle = (time - next_time) * math.pi / 2
        velocity = predict_velocity(x, x.new_full(x.shape[:1], time))
        x = math.cos(angle) * x - math.sin(angle) * velocity
    return x


def embed_time(time: Tensor) -> Tensor:
    """Map `time`, (batch,), to a sinusoidal embedding, (batch, TIME_EMBEDDING_SIZE)."""
    angles = time[:, None] * torch.logspace(0, 1.5, TIME_EMBEDDING_SIZE // 2).to(time.device)
    return torch.cat([angles.sin(), angles.cos()], 1)


def _get_schedule(time: Tensor, data_ndim: int) -> tuple[Tensor, Tensor]:
    """Return the signal's scale (alpha) and the noise's (sigma), broadcastable to the data."""
    angle = time.view(-1, *[1] * (data_ndim - 1)) * math.pi / 2
    return angle.cos(), angle.sin()
