"""Training the speaker encoder by classification, with an additive margin softmax (AM-Softmax)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.augmentation import apply_random_degradation, sample_smooth_curve
from vchub.dsp.constants import CONTENT_HOP_LENGTH, MEL_BANDS
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.speaker_perturbation import change_speed
from vchub.errors import VchubError
from vchub.models.speaker_encoder import (
    SPEAKER_EMBEDDING_SIZE,
    SpeakerEncoder,
    SpeakerEncoderConfig,
)
from vchub.nn.devices import autocast_if_fast
from vchub.nn.optimizers import ADAMW_BETAS, create_muon_optimizers
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import Objective
from vchub.training.sampling import sample_waveform, sample_weighted_indices

SPEED_RATIOS = (0.82, 0.91, 1.0, 1.1, 1.21)  # Each speaker at each speed is a class of its own.
CROP_FRAMES = 80  # 1.6 s.
DEGRADATION_PROBABILITY = 0.25
LOGIT_SCALE = 24
MARGIN = 0.2  # Reached halfway through the training.
SAME_SPEAKER_PAIR_WEIGHT = 10


@dataclass(frozen=True)
class SpeakerEncoderTrainingConfig(SpeakerEncoderConfig):
    """The settings of `vchub train speaker-encoder`.

    Attributes:
        batch: The number of crops in a step.
        most_speakers: The maximum number of training speakers, which sizes the classifier.
    """

    steps: int = 2500
    batch: int = 64
    learning_rate: float = 3e-3
    most_speakers: int = 1000


class SpeakerBatch(NamedTuple):
    """Log-mels, (crops, frames, MEL_BANDS), and each one's class index."""

    log_mels: Tensor
    labels: Tensor


class SpeakerEncoderObjective(Objective[SpeakerBatch]):
    """AM-Softmax in training, and a pairwise cosine loss on the held-out speakers."""

    FORMAT_1_NAMES: ClassVar = {"centres": "class_centers"}

    config_type = SpeakerEncoderTrainingConfig
    content_variant_count = 0
    supports_prefetch = True

    def __init__(self, config: SpeakerEncoderTrainingConfig) -> None:
        super().__init__(config, SpeakerEncoderConfig, SpeakerEncoder)
        class_count = config.most_speakers * len(SPEED_RATIOS)
        self.class_centers = nn.Parameter(0.03 * torch.randn(class_count, SPEAKER_EMBEDDING_SIZE))

    @override
    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.config.learning_rate
        classifier_optimizer = torch.optim.AdamW(
            [self.class_centers], 2 * learning_rate, ADAMW_BETAS, weight_decay=0.1, fused=True
        )
        return [*create_muon_optimizers(self.network, learning_rate), classifier_optimizer]

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> SpeakerBatch:
        if len(speakers) > self.config.most_speakers:
            raise VchubError(
                f"Cannot train on {len(speakers)} speakers with "
                f"most_speakers={self.config.most_speakers}. Raise that setting."
            )
        weights = np.sqrt([speaker.frame_count for speaker in speakers])
        speaker_indices = sample_weighted_indices(weights, self.config.batch, rng)
        speed_indices = rng.integers(len(SPEED_RATIOS), size=len(speaker_indices))
        crops = [
            _sample_crop(speakers[speaker_index], SPEED_RATIOS[speed_index], rng)
            for speaker_index, speed_index in zip(speaker_indices, speed_indices, strict=True)
        ]
        # Each crop gets a random equalizer curve and gain.
        log_gains = [
            0.3 * sample_smooth_curve(rng, 8, MEL_BANDS) + rng.normal(0, 0.25) for _ in crops
        ]
        return SpeakerBatch(
            log_mels=compute_log_mel(torch.stack(crops)) + torch.stack(log_gains)[:, None],
            labels=torch.from_numpy(speaker_indices * len(SPEED_RATIOS) + speed_indices),
        )

    @override
    def forward(self, batch: SpeakerBatch, training_progress: float) -> dict[str, Tensor]:
        with autocast_if_fast(batch.log_mels.device):
            embeddings = self.network(batch.log_mels)
        if not self.training:  # Held-out speakers have no class centers.
            return {"pairs": _compute_pairwise_loss(embeddings, batch.labels)}
        cosines = embeddings @ F.normalize(self.class_centers).T
        one_hot_labels = F.one_hot(batch.labels, len(self.class_centers))
        margins = one_hot_labels * MARGIN * min(1, 2 * training_progress)
        return {"speakers": F.cross_entropy(LOGIT_SCALE * (cosines - margins), batch.labels)}


def _compute_pairwise_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the squared error of all cosines, from 1 within a class and from 0 between classes."""
    is_same_class = labels[:, None] == labels
    squared_errors = (embeddings @ embeddings.T - is_same_class.float()).square()
    return (squared_errors * torch.where(is_same_class, SAME_SPEAKER_PAIR_WEIGHT, 1)).mean()


def _sample_crop(speaker: CachedSpeaker, speed_ratio: float, rng: np.random.Generator) -> Tensor:
    source_frames = round(CROP_FRAMES * speed_ratio)
    waveform = sample_waveform(speaker, source_frames, rng)
    if speed_ratio != 1:
        waveform = change_speed(waveform, source_frames / CROP_FRAMES)
    waveform = F.pad(waveform, (0, CROP_FRAMES * CONTENT_HOP_LENGTH - len(waveform)))
    if rng.random() < DEGRADATION_PROBABILITY:
        waveform = apply_random_degradation(waveform, rng)
    return waveform
