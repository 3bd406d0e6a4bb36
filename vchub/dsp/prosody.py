"""Frame-level voicing, log F0 and loudness features, scaled as network inputs."""

import torch
from torch import Tensor

from vchub.dsp.constants import FFT_SIZE, MEL_BANDS
from vchub.dsp.mel import get_mel_filterbank

# About 35 dB below speech. All quieter frames count as pauses, whatever their noise floor.
MIN_LOG_AMPLITUDE = -7.5
MIN_FRAME_POWER = torch.tensor(2 * MIN_LOG_AMPLITUDE).exp().item()
LOG_AMPLITUDE_MEAN = -5
LOG_AMPLITUDE_SCALE = 1.5
REFERENCE_F0_HZ = 150
PROSODY_SIZE = 3  # Voicing, log F0 and loudness.


def compute_loudness(log_mel: Tensor) -> Tensor:
    """Map (..., frames, bands) to log amplitude, (..., frames, 1).

    For RMS-normalized speech, the result has about zero mean and unit scale.
    """
    log_amplitude = 0.5 * ((2 * log_mel).exp().mean(-1, keepdim=True) + MIN_FRAME_POWER).log()
    return (log_amplitude - LOG_AMPLITUDE_MEAN) / LOG_AMPLITUDE_SCALE


def compute_log_level(log_mel: Tensor) -> Tensor:
    """Map (frames, bands) to the logarithm of each frame's Euclidean norm, (frames,)."""
    return 0.5 * (2 * log_mel).logsumexp(1)


def compute_perceived_level(log_mel: Tensor) -> Tensor:
    """Map (frames, MEL_BANDS) to log amplitude, (frames,), weighting bands by their bandwidth.

    This emphasizes high frequencies: a fricative with the power of a sung note sounds louder.
    """
    bandwidths = 1 / get_mel_filterbank(MEL_BANDS, FFT_SIZE, log_mel.device).amax(0)
    return compute_log_level(log_mel + bandwidths.log())


def compute_prosody_features(f0_hz: Tensor, dynamics: Tensor) -> Tensor:
    """Concatenate a voicing flag, log F0 (0 where unvoiced) and `dynamics`, such as loudness.

    `f0_hz` is (..., frames) and `dynamics` (..., frames, size). The result has 2 + size channels.
    """
    voicing = (f0_hz > 0).float()
    log_f0 = 2 * voicing * (f0_hz.clamp_min(1) / REFERENCE_F0_HZ).log()
    return torch.cat([voicing[..., None], log_f0[..., None], dynamics], -1)


def stack_frame_pairs(x: Tensor) -> Tensor:
    """Halve the frame rate: reshape (..., frames, size) to (..., frames / 2, 2 * size)."""
    return x.reshape(*x.shape[:-2], -1, 2 * x.shape[-1])
