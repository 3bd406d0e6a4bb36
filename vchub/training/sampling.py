"""Sampling speakers and crops from the feature cache. Crop lengths count content frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.augmentation import sample_smooth_curve
from vchub.dsp.chunking import sample_crop_starts
from vchub.dsp.constants import CONTENT_HOP_LENGTH, MEL_BANDS
from vchub.dsp.retiming import interpolate_f0, interpolate_frames
from vchub.dsp.speaker_perturbation import change_speed
from vchub.training.feature_cache import CachedSpeaker

# Below 1, so that speakers with little speech are oversampled: diversity matters more than amount.
SPEAKER_WEIGHT_EXPONENT = 0.65
SPEED_PERTURBATION_PROBABILITY = 0.4
MAX_SPEED_RATIO = 1.15
CLEAN_CONTENT_PROBABILITY = 0.25
MAX_CROP_SPAN_FRAMES = 1000  # A speaker's crops lie within 20 s, so they share a room and a style.
EQ_PROBABILITY = 0.5
EQ_KNOT_COUNT = 12
EQ_LOG_GAIN_STD = 0.3


class Crops(NamedTuple):
    """Aligned crops, each tensor of shape (speakers, crops, time, ...) at its own frame rate."""

    waveform: Tensor
    f0_hz: Tensor
    content: Tensor


def sample_crops(
    speakers: Sequence[CachedSpeaker],
    rng: np.random.Generator,
    speaker_count: int,
    crop_count: int,
    crop_frames: int,
) -> Crops:
    """Apply `sample_speakers`, and then `sample_speaker_crops`."""
    sampled_speakers = sample_speakers(speakers, rng, speaker_count, crop_count * crop_frames)
    return sample_speaker_crops(sampled_speakers, rng, crop_count, crop_frames)


def sample_speakers(
    speakers: Sequence[CachedSpeaker], rng: np.random.Generator, count: int, min_frames: int
) -> list[CachedSpeaker]:
    """Sample `count` of the speakers that have `min_frames`, with replacement."""
    eligible_speakers = [speaker for speaker in speakers if speaker.frame_count >= min_frames]
    frame_counts = np.array([speaker.frame_count for speaker in eligible_speakers])
    indices = sample_weighted_indices(frame_counts**SPEAKER_WEIGHT_EXPONENT, count, rng)
    return [eligible_speakers[index] for index in indices]


def sample_weighted_indices(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` indices into `weights`, in proportion to them and with replacement."""
    return rng.choice(len(weights), count, p=weights / weights.sum())


def sample_speaker_crops(
    speakers: Sequence[CachedSpeaker], rng: np.random.Generator, crop_count: int, crop_frames: int
) -> Crops:
    """Sample `crop_count` non-overlapping crops from each of `speakers`.

    The content features are usually a speaker-perturbed variant. Some speakers get one speed change
    for all their crops, which makes them a new speaker.
    """
    crops = [
        crop
        for speaker in speakers
        for crop in _sample_single_speaker(speaker, crop_count, crop_frames, rng)
    ]
    stacked_tensors = (torch.stack(tensors) for tensors in zip(*crops, strict=True))
    return Crops(*(tensor.unflatten(0, (-1, crop_count)) for tensor in stacked_tensors))


def sample_speed_ratio(rng: np.random.Generator) -> float:
    """Return 1, or sometimes a speed change that turns a speaker into a new one."""
    if rng.random() < SPEED_PERTURBATION_PROBABILITY:
        return MAX_SPEED_RATIO ** rng.uniform(-1, 1)
    return 1


def _sample_single_speaker(
    speaker: CachedSpeaker, crop_count: int, crop_frames: int, rng: np.random.Generator
) -> list[Crops]:
    source_frames = round(crop_frames * sample_speed_ratio(rng))
    source_frames = min(source_frames, speaker.frame_count // crop_count)
    span_frames = min(speaker.frame_count, max(MAX_CROP_SPAN_FRAMES, crop_count * source_frames))
    span_start = rng.integers(speaker.frame_count - span_frames + 1)
    crops = []
    for start in span_start + sample_crop_starts(span_frames, crop_count, source_frames, rng):
        variant_index = 0
        if rng.random() >= CLEAN_CONTENT_PROBABILITY:
            variant_index = int(rng.integers(1, speaker.content_variant_count))
        crop = Crops(*speaker.read_crop(int(start), source_frames, variant_index))
        crops.append(crop if source_frames == crop_frames else _resample_crop(crop, crop_frames))
    return crops


def resample_speech(waveform: Tensor, f0_hz: Tensor, frame_count: int) -> tuple[Tensor, Tensor]:
    """Change a crop's speed, and with it the F0, so that it lasts `frame_count`."""
    source_frames = len(waveform) // CONTENT_HOP_LENGTH
    speed_ratio = source_frames / frame_count
    waveform = pad_to_frames(change_speed(waveform, speed_ratio), frame_count)
    f0_hz = interpolate_f0(f0_hz, torch.arange(2 * frame_count) * speed_ratio)
    return waveform, f0_hz * source_frames / frame_count


def pad_to_frames(waveform: Tensor, frame_count: int) -> Tensor:
    """Append zeros to `waveform`, or truncate it, so that it lasts `frame_count`."""
    return F.pad(waveform, (0, frame_count * CONTENT_HOP_LENGTH - len(waveform)))


def _resample_crop(crop: Crops, frame_count: int) -> Crops:
    """Apply `resample_speech` to a single crop, and realign its content features."""
    positions = torch.arange(frame_count) * (len(crop.content) / frame_count)
    waveform, f0_hz = resample_speech(crop.waveform, crop.f0_hz, frame_count)
    return Crops(waveform, f0_hz, interpolate_frames(crop.content, positions))


def sample_waveform(speaker: CachedSpeaker, frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return the samples of a crop at a uniformly random position."""
    start = int(rng.integers(speaker.frame_count - frame_count + 1))
    return speaker.read_waveform(start, frame_count)


def limit_crop_frames(
    speakers: Sequence[CachedSpeaker], crop_count: int, requested_frames: int
) -> int:
    """Return `requested_frames`, or fewer if no speaker has `crop_count` crops of that length."""
    return min(requested_frames, max(speaker.frame_count for speaker in speakers) // crop_count)


def sample_eq_curves(count: int, rng: np.random.Generator) -> Tensor:
    """Return (count, MEL_BANDS) log gains that simulate microphones. About half are flat."""
    curves = []
    for _ in range(count):
        curve = sample_smooth_curve(rng, EQ_KNOT_COUNT, MEL_BANDS)
        curves.append(curve * (EQ_LOG_GAIN_STD if rng.random() < EQ_PROBABILITY else 0))
    return torch.stack(curves)
