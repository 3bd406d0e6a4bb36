"""The vocoder's training batches: augmented crops, with mels that resemble predicted ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.augmentation import sample_smooth_curve, sample_white_noise
from vchub.dsp.constants import MEL_BANDS, OUTPUT_HOP_LENGTH
from vchub.dsp.full_band import OUTPUT_STFT, compute_log_bands
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import stft
from vchub.dsp.retiming import interpolate_f0
from vchub.dsp.speaker_perturbation import change_speed
from vchub.models.vocoder_network import MIN_LOG_MEL
from vchub.training.feature_cache import CachedSpeaker

CROP_FRAMES = 36  # In content frames: 0.72 s.
MAX_SOURCE_FRAMES = 2 * CROP_FRAMES  # What a crop at the highest speed consumes.

SPEED_PROBABILITY = 0.6
SPEED_RANGE_OCTAVES = (-0.17, 0.29)
HIGH_SPEED_PROBABILITY = 0.06  # These crops cover the F0 of children and singers.
HIGH_SPEED_RANGE_OCTAVES = (0.29, 1)
EQ_KNOT_COUNT = 8
MAX_EQ_LOG_GAIN_STD = 0.4
LOG_GAIN_RANGE = (-0.6, 0.5)

DEGRADATION_PROBABILITY = 0.5
MAX_HARMONIC_DEPTH = 1.3  # Relative to the harmonic template of a pulse train.
TEMPLATE_POWER_FLOOR = 0.02
SHARPNESS_IN_TIME_RANGE = (0.2, 1)
RESIDUAL_DETAIL_RANGE = (0, 0.7)
MEL_NOISE_STD_RANGE = (0, 0.5)


class VocoderBatch(NamedTuple):
    """The vocoder's inputs and target. Samples are at `OUTPUT_SAMPLE_RATE`.

    Attributes:
        log_mel: (crops, frames, MEL_BANDS).
        f0_hz: (crops, frames), with 0 where unvoiced.
        noise: The noise excitation, (crops, samples).
        waveform: The target, (crops, samples).
        bandwidth_hz: (crops,). The target says nothing about the frequencies above it.
    """

    log_mel: Tensor
    f0_hz: Tensor
    noise: Tensor
    waveform: Tensor
    bandwidth_hz: Tensor


def sample_vocoder_batch(
    speakers: Sequence[CachedSpeaker], rng: np.random.Generator
) -> VocoderBatch:
    """Sample a crop from each of `speakers`, which are full-band and have `MAX_SOURCE_FRAMES`."""
    crops = [_sample_crop(speaker, rng) for speaker in speakers]
    waveform, f0_hz, bandwidth_hz = (torch.stack(tensors) for tensors in zip(*crops, strict=True))
    log_mel = compute_log_bands(stft(waveform, OUTPUT_STFT))[..., :MEL_BANDS].clamp_min(MIN_LOG_MEL)
    is_degraded = torch.from_numpy(rng.random((len(crops), 1, 1)) < DEGRADATION_PROBABILITY)
    log_mel = torch.where(is_degraded, degrade_mel(log_mel, f0_hz, rng), log_mel)
    noise = sample_white_noise(waveform.numel(), rng).view_as(waveform)
    return VocoderBatch(log_mel, f0_hz, noise, waveform, bandwidth_hz)


def _sample_crop(speaker: CachedSpeaker, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Return the waveform, F0 and bandwidth of a crop with a random speed and equalization."""
    source_frames = round(CROP_FRAMES * 2 ** _sample_speed_octaves(rng))
    speed_ratio = source_frames / CROP_FRAMES
    start = int(rng.integers(speaker.frame_count - source_frames + 1))
    waveform = speaker.read_waveform(start, source_frames)
    f0_hz = speaker.read_f0(start, source_frames)
    if source_frames != CROP_FRAMES:
        waveform = change_speed(waveform, speed_ratio)
        waveform = F.pad(waveform, (0, 2 * CROP_FRAMES * OUTPUT_HOP_LENGTH - len(waveform)))
        f0_hz = interpolate_f0(f0_hz, torch.arange(2 * CROP_FRAMES) * speed_ratio) * speed_ratio
    bandwidth_hz = speaker.read_bandwidths(start, source_frames).min() * speed_ratio
    return _apply_random_equalizer(waveform, rng), f0_hz, bandwidth_hz


def _sample_speed_octaves(rng: np.random.Generator) -> float:
    if rng.random() < HIGH_SPEED_PROBABILITY:
        return rng.uniform(*HIGH_SPEED_RANGE_OCTAVES)
    return rng.uniform(*SPEED_RANGE_OCTAVES) if rng.random() < SPEED_PROBABILITY else 0


def _apply_random_equalizer(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random gain, and a smooth curve whose knots are densest at low frequencies."""
    spectrum = torch.fft.rfft(waveform)
    curve_indices = (torch.linspace(0, 1, len(spectrum)).sqrt() * (len(spectrum) - 1)).long()
    curve = sample_smooth_curve(rng, EQ_KNOT_COUNT, len(spectrum))[curve_indices]
    log_gains = rng.uniform(0, MAX_EQ_LOG_GAIN_STD) * curve + rng.uniform(*LOG_GAIN_RANGE)
    return torch.fft.irfft(spectrum * log_gains.exp(), len(waveform))


def degrade_mel(log_mel: Tensor, f0_hz: Tensor, rng: np.random.Generator) -> Tensor:
    """Imitate a system's prediction: keep the harmonics, smooth the rest, and add some error.

    Args:
        log_mel: (crops, frames, MEL_BANDS).
        f0_hz: (crops, frames).
        rng: Draws the strength of each effect for each crop.
    """
    template = compute_harmonic_template(f0_hz)
    template_detail = template - _blur(template, 1, 5)
    mel_detail = log_mel - _blur(log_mel, 1, 5)
    # A local least-squares fit of the template finds how deep the harmonics are.
    template_power = _blur(template_detail.square(), 3, 11) + TEMPLATE_POWER_FLOOR
    depth = _blur(mel_detail * template_detail, 3, 11) / template_power
    harmonics = depth.clamp(0, MAX_HARMONIC_DEPTH) * template_detail
    envelope = log_mel - harmonics

    crop_count = len(log_mel)
    sharpness_in_time = _sample_per_crop(SHARPNESS_IN_TIME_RANGE, crop_count, rng)
    smoothed = _blur(envelope, 3, 3).lerp(_blur(envelope, 1, 3), sharpness_in_time)
    smoothed = smoothed.lerp(envelope, _sample_per_crop(RESIDUAL_DETAIL_RANGE, crop_count, rng))
    error = _blur(sample_white_noise(log_mel.numel(), rng).view(log_mel.shape), 3, 3)
    return smoothed + harmonics + error * _sample_per_crop(MEL_NOISE_STD_RANGE, crop_count, rng)


def _sample_per_crop(
    value_range: tuple[float, float], crop_count: int, rng: np.random.Generator
) -> Tensor:
    """Return uniform values of shape (crop_count, 1, 1)."""
    return torch.from_numpy(rng.uniform(*value_range, (crop_count, 1, 1))).float()


def _blur(values: Tensor, frame_count: int, band_count: int) -> Tensor:
    """Apply a moving average of odd sizes twice to (crops, frames, bands)."""
    kernel_size, padding = (frame_count, band_count), (frame_count // 2, band_count // 2)
    for _ in range(2):
        values = F.avg_pool2d(values, kernel_size, 1, padding, count_include_pad=False)
    return values
