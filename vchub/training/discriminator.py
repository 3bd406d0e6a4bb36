"""A least-squares GAN discriminator on log-mels, against the over-smoothing of regression."""

from typing import ClassVar, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from vchub.dsp.constants import MEL_BANDS
from vchub.models.speaker_encoder import SPEAKER_EMBEDDING_SIZE

HIDDEN_SIZE = 192
LEAKY_RELU_SLOPE = 0.2
MIN_LOG_MEL = -9.5
# For each patch discriminator: a patch's frames, its bands, and the stride between bands.
PATCH_SHAPES = ((8, 32, 24), (16, 16, 16), (6, MEL_BANDS, MEL_BANDS))
DISCRIMINATOR_BETAS = (0.6, 0.99)
DISCRIMINATOR_LEARNING_RATE_SCALE = 0.4  # The usual ratio to the generator's learning rate.
ADVERSARIAL_RAMP_SLOPE = 25  # The generator's loss reaches its weight in 4% of the training.


class AdversarialSchedule(Protocol):
    """The settings of a training configuration that schedule the adversarial loss."""

    @property
    def adversarial_from(self) -> float:
        """The fraction of the training after which the discriminator is active."""

    @property
    def adversarial_weight(self) -> float:
        """The weight of the generator's adversarial loss, after its ramp."""


class PatchDiscriminator(nn.Module):
    """Scores time-frequency patches with linear layers, which on a CPU beat convolutions in speed.

    If `is_conditional`, it is a projection discriminator on the speaker embedding.
    """

    FORMAT_1_NAMES: ClassVar = {
        "first": "patch_projection",
        "place": "position_embedding",
        "second": "hidden_layer",
        "across_time": "temporal_layer",
        "verdict": "output_layer",
        "expects": "speaker_projection",
    }

    def __init__(
        self, patch_frames: int, patch_bands: int, band_stride: int, is_conditional: bool
    ) -> None:
        super().__init__()
        self.patch_frames = patch_frames
        self.patch_bands = patch_bands
        self.band_stride = band_stride
        position_count = (MEL_BANDS - patch_bands) // band_stride + 1
        self.patch_projection = nn.Linear(patch_frames * patch_bands, HIDDEN_SIZE)
        self.position_embedding = nn.Parameter(torch.zeros(position_count, HIDDEN_SIZE))
        self.hidden_layer = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.temporal_layer = nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE)
        self.output_layer = nn.Linear(HIDDEN_SIZE, 1)
        self.speaker_projection: nn.Linear | None = None
        if is_conditional:
            self.speaker_projection = nn.Linear(
                SPEAKER_EMBEDDING_SIZE, position_count * HIDDEN_SIZE
            )

    def forward(self, log_mel: Tensor, speaker_embeddings: Tensor | None) -> Tensor:
        """Score (batch, frames, MEL_BANDS), giving (batch, time, band positions, 1)."""
        patches = log_mel.unfold(1, self.patch_frames, self.patch_frames // 2)
        patches = patches.unfold(2, self.patch_bands, self.band_stride).flatten(3)
        x = self.patch_projection(patches - 0.9 * patches.mean(-1, keepdim=True))
        x = F.leaky_relu(x + self.position_embedding.to(x.dtype), LEAKY_RELU_SLOPE)
        x = F.leaky_relu(self.hidden_layer(x), LEAKY_RELU_SLOPE)
        adjacent_pairs = x.unfold(1, 2, 2).mT.flatten(3)
        features = F.leaky_relu(self.temporal_layer(adjacent_pairs), LEAKY_RELU_SLOPE)
        scores = self.output_layer(features).float()
        if self.speaker_projection is None:
            return scores
        speaker_features = self.speaker_projection(speaker_embeddings)
        speaker_features = speaker_features.view(len(features), 1, -1, HIDDEN_SIZE)
        return scores + (features * speaker_features).sum(-1, keepdim=True).float()


class Discriminator(nn.Module):
    """Patch discriminators at three resolutions, with the schedule of the adversarial loss.

    Args:
        is_conditional: Whether it receives the target speaker's embedding, and so also penalizes
            the wrong voice.
        schedule: The objective's training configuration.
    """

    FORMAT_1_NAMES: ClassVar = {"members": "patch_discriminators"}

    def __init__(self, is_conditional: bool, schedule: AdversarialSchedule) -> None:
        super().__init__()
        self.schedule = schedule
        self.patch_discriminators = nn.ModuleList(
            PatchDiscriminator(*patch_shape, is_conditional) for patch_shape in PATCH_SHAPES
        )

    def forward(self, log_mel: Tensor, speaker_embeddings: Tensor | None) -> list[Tensor]:
        """Return each patch discriminator's scores: 1 means real, and 0 generated."""
        return [
            discriminator(log_mel.clamp_min(MIN_LOG_MEL), speaker_embeddings)
            for discriminator in self.patch_discriminators
        ]

    def create_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        """Create the discriminator's own AdamW optimizer."""
        return torch.optim.AdamW(self.parameters(), learning_rate, DISCRIMINATOR_BETAS, fused=True)

    def is_active(self, training_progress: float) -> bool:
        """Return whether the adversarial losses apply. They never do in validation."""
        return self.training and training_progress > self.schedule.adversarial_from

    def compute_losses(
        self,
        generated_mel: Tensor,
        real_mel: Tensor,
        speaker_embeddings: Tensor | None,
        training_progress: float,
        stride: int = 1,
    ) -> dict[str, Tensor]:
        """Return the discriminator's loss, `critic`, and the generator's, `adversarial`.

        Each loss has gradients only for its own network, so one backward pass trains both. The
        result is empty unless `is_active(training_progress)`.

        Args:
            generated_mel: (batch, frames, MEL_BANDS).
            real_mel: (batch, frames, MEL_BANDS).
            speaker_embeddings: (batch, SPEAKER_EMBEDDING_SIZE), or None if not conditional.
            training_progress: The fraction of the steps that are complete.
            stride: The discriminator trains on every `stride`th row of the batch.
        """
        if not self.is_active(training_progress):
            return {}
        strided_embeddings = None if speaker_embeddings is None else speaker_embeddings[::stride]
        real_scores = self(real_mel[::stride], strided_embeddings)
        fake_scores = self(generated_mel[::stride].detach(), strided_embeddings)
        frozen_parameters = {name: value.detach() for name, value in self.named_parameters()}
        generator_scores = functional_call(
            self, frozen_parameters, (generated_mel, speaker_embeddings)
        )
        adversarial_progress = training_progress - self.schedule.adversarial_from
        ramp = min(1, adversarial_progress * ADVERSARIAL_RAMP_SLOPE)
        weight = self.schedule.adversarial_weight * ramp
        return {
            "critic": _compute_lsgan_loss(real_scores, 1) + _compute_lsgan_loss(fake_scores, 0),
            "adversarial": weight * _compute_lsgan_loss(generator_scores, 1),
        }


def _compute_lsgan_loss(score_maps: list[Tensor], label: float) -> Tensor:
    return torch.stack([(scores - label).square().mean() for scores in score_maps]).mean()
