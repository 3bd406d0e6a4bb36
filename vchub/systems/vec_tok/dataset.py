"""Batches for Vec-Tok-VC+'s dual-mode training: real speech, and the kNN teacher's conversions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.prosody import compute_loudness, compute_prosody_features
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.knn_matching import MatchingSet
from vchub.systems.vec_tok.model import PROMPT_FRAMES, TARGET_FRAMES, InputFeatures
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.sampling import limit_crop_frames, sample_crops, sample_eq_curves

SPEAKERS_PER_POOL_MEMBER = 10
MAX_POOL_SIZE = 100
MAX_MATCHING_SET_FRAMES = 9000  # 3 minutes of content frames.


class VecTokBatch(NamedTuple):
    """Crops with their target log-mels: `real_count` real ones, then the teacher's."""

    features: InputFeatures
    mel: Tensor
    real_count: int


class KnnTeacher:
    """A kNN converter that generates parallel training targets.

    Its speaker pool is the tenth of `speakers` with the most speech.
    """

    def __init__(self, speakers: Sequence[CachedSpeaker]) -> None:
        longest_first = sorted(speakers, key=lambda speaker: -speaker.frame_count)
        pool_size = min(MAX_POOL_SIZE, max(1, len(speakers) // SPEAKERS_PER_POOL_MEMBER))
        self.pool: list[tuple[MatchingSet, F0Stats | None]] = []
        for speaker in longest_first[:pool_size]:
            frame_count = min(speaker.frame_count, MAX_MATCHING_SET_FRAMES)
            waveform, f0_hz, content = speaker.read_crop(0, frame_count, 0)
            bottleneck = extract_bottleneck_features(content)
            matching_set = MatchingSet.from_reference(bottleneck, waveform, f0_hz)
            self.pool.append((matching_set, F0Stats.from_f0(f0_hz)))

    def convert(
        self, bottleneck: Tensor, f0_hz: Tensor, mel: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Convert one crop to a random speaker of the pool, and return its F0 and log-mel."""
        matching_set, f0_stats = self.pool[rng.integers(len(self.pool))]
        target_f0_hz = convert_f0(f0_hz, f0_stats)
        harmonic_template = compute_harmonic_template(target_f0_hz)
        return target_f0_hz, matching_set.convert(bottleneck, target_f0_hz, mel, harmonic_template)


def sample_dual_mode_batch(
    speakers: Sequence[CachedSpeaker],
    rng: np.random.Generator,
    batch_size: int,
    teacher: KnnTeacher | None,
    teacher_fraction: float | None,
) -> VecTokBatch:
    """Sample crops that are long enough for a prompt and a target.

    On average, `teacher` converts `teacher_fraction` of them, which is None in validation. Their
    bottleneck features and loudness remain the source's.
    """
    frame_count = limit_crop_frames(speakers, 1, PROMPT_FRAMES + TARGET_FRAMES)
    crops = sample_crops(speakers, rng, batch_size, 1, frame_count)
    f0_hz = crops.f0_hz[:, 0]
    bottleneck = extract_bottleneck_features(crops.content[:, 0])
    mel = compute_log_mel(crops.waveform[:, 0])
    loudness = compute_loudness(mel)
    real_count = batch_size
    if teacher_fraction is not None:
        teacher_count = int(batch_size * teacher_fraction + rng.random())  # Stochastic rounding.
        real_count = max(0, batch_size - teacher_count)
    if teacher is not None:
        for index in range(real_count, batch_size):
            f0_hz[index], mel[index] = teacher.convert(
                bottleneck[index], f0_hz[index], mel[index], rng
            )
    mel += sample_eq_curves(batch_size, rng)[:, None]
    features = InputFeatures(
        bottleneck, compute_prosody_features(f0_hz, loudness), compute_harmonic_template(f0_hz)
    )
    return VecTokBatch(features, mel, real_count)
