"""DualVC 2's training objective, which trains both modes jointly with the recognizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.augmentation import NoiseAndRirSampler
from vchub.dsp.mel import compute_mel_loss
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.models.content_encoder import CONTENT_SIZE
from vchub.models.speaker_encoder import get_speaker_embedding
from vchub.nn.blocks import apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.nn.optimizers import create_muon_optimizers
from vchub.nn.streaming import StreamingState
from vchub.systems.dualvc.dataset import CROPS_PER_SPEAKER, DualVcBatch, sample_dynamic_chunk_batch
from vchub.systems.dualvc.model import DualVcConfig, DualVcModel
from vchub.training.digests import digest_audio_directory
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.losses import compute_speaker_loss
from vchub.training.objective import AdversarialObjective, AuxiliaryData

# Noise on the bottleneck keeps speaker identity from leaking through small deviations.
BOTTLENECK_NOISE_STD = 0.2
PREDICTION_OFFSET_FRAMES = 3  # 60 ms.


@dataclass(frozen=True)
class DualVcTrainingConfig(DualVcConfig):
    """Training hyperparameters.

    Attributes:
        voices: Speakers per batch.
        streaming_share: Probability that a batch is in streaming mode.
        distillation_weight: Weight of the loss that pulls the streaming encoder's output toward
            the non-streaming encoder's.
        predictive_weight: Weight of the hybrid predictive coding loss.
    """

    steps: int = 5000
    voices: int = 8
    learning_rate: float = 3e-3
    streaming_share: float = 0.5
    recogniser_weight: float = 1.0
    distillation_weight: float = 0.1
    predictive_weight: float = 0.02
    adversarial_from: float = 0.4
    adversarial_weight: float = 0.3
    speaker_weight: float = 0.4


class DualVcObjective(AdversarialObjective[DualVcBatch]):
    """Dynamic chunk training, with a recognizer that is distilled from the content encoder."""

    FORMAT_1_NAMES: ClassVar = {
        "content_out": "content_head",
        "contrastive": "contrastive_head",
        "autoregressive": "autoregressive_head",
    }

    config_type = DualVcTrainingConfig
    auxiliary_digest_functions: ClassVar = {"rooms": digest_audio_directory}

    def __init__(self, config: DualVcTrainingConfig) -> None:
        super().__init__(config, DualVcConfig, DualVcModel)
        self.content_head = nn.Linear(config.recogniser_width, CONTENT_SIZE)
        self.contrastive_head = nn.Linear(config.width, BOTTLENECK_SIZE)
        self.autoregressive_head = nn.Linear(config.width, BOTTLENECK_SIZE)
        self.discriminator = Discriminator(is_conditional=True, schedule=config)

    @override
    def create_generator_optimizers(self) -> list[torch.optim.Optimizer]:
        generator_modules = nn.ModuleList(
            [self.network, self.content_head, self.contrastive_head, self.autoregressive_head]
        )
        return create_muon_optimizers(generator_modules, self.config.learning_rate)

    @override
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        self.noise_sampler = NoiseAndRirSampler(auxiliary_data.get("rooms"))

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> DualVcBatch:
        return sample_dynamic_chunk_batch(
            speakers, rng, self.config.voices, self.noise_sampler, self.config.streaming_share
        )

    @override
    def forward(self, batch: DualVcBatch, training_progress: float) -> dict[str, Tensor]:
        config = self.config
        levels = batch.features.levels
        state = StreamingState(batch.chunk_frames or None)
        with autocast_if_fast(batch.mel.device):
            recognizer_output = self.network.run_recognizer(batch.features, state)
            bottleneck = self.network.bottleneck_head(recognizer_output).float()
            recognizer_loss = self._compute_recognizer_loss(recognizer_output, bottleneck, batch)
            losses = {"recogniser": config.recogniser_weight * recognizer_loss}

            noisy_bottleneck = bottleneck + BOTTLENECK_NOISE_STD * torch.randn_like(bottleneck)
            encoder_output = self.network.encode(noisy_bottleneck, levels, state)
            if batch.chunk_frames and self.training:
                with torch.no_grad():
                    offline_output = self.network.encode(noisy_bottleneck, levels, StreamingState())
                distillation_loss = F.smooth_l1_loss(
                    apply_layer_norm(encoder_output), apply_layer_norm(offline_output)
                )
                losses["distillation"] = config.distillation_weight * distillation_loss
                predictive_loss = self._compute_predictive_loss(encoder_output, batch.bottleneck)
                losses["predictive"] = config.predictive_weight * predictive_loss

            if self.discriminator.is_active(training_progress):
                return losses | self._compute_conversion_losses(
                    encoder_output, batch, state, training_progress
                )
            conditioning = self.network.compute_conditioning(batch.speaker_vectors)
            predicted_mel = self.network.decode(
                encoder_output, batch.f0_hz, batch.features.peak_level, conditioning, state
            )
            return losses | {"mel": compute_mel_loss(predicted_mel, batch.mel)}

    def _compute_recognizer_loss(
        self, recognizer_output: Tensor, bottleneck: Tensor, batch: DualVcBatch
    ) -> Tensor:
        """Return the masked MSE against the shared bottleneck and content features."""
        bottleneck_error = (bottleneck - batch.bottleneck).square().mean(-1, keepdim=True)
        content = self.content_head(recognizer_output)
        content_error = (content - batch.content).square().mean(-1, keepdim=True)
        return ((bottleneck_error + content_error) * batch.content_mask).mean()

    def _compute_predictive_loss(self, encoder_output: Tensor, bottleneck: Tensor) -> Tensor:
        """Return the hybrid predictive coding loss on a future frame: contrastive plus L1.

        The other frames of the same crop are the negatives of the contrastive (InfoNCE) term.
        """
        context = apply_layer_norm(encoder_output[:, :-PREDICTION_OFFSET_FRAMES])
        future_frames = bottleneck[:, PREDICTION_OFFSET_FRAMES:]
        logits = self.contrastive_head(context) @ future_frames.mT * BOTTLENECK_SIZE**-0.5
        contrastive_loss = -logits.float().log_softmax(-1).diagonal(0, 1, 2).mean()
        prediction = self.autoregressive_head(context).float()
        return contrastive_loss + F.l1_loss(prediction, future_frames)

    def _compute_conversion_losses(
        self,
        encoder_output: Tensor,
        batch: DualVcBatch,
        state: StreamingState,
        training_progress: float,
    ) -> dict[str, Tensor]:
        """Return the mel, speaker and adversarial losses.

        Besides reconstructing every crop, the decoder converts each speaker's first crop to the
        preceding speaker. These conversions have no target mel, only a target speaker.
        """
        first_crops = slice(0, None, CROPS_PER_SPEAKER)
        second_crops = slice(1, None, CROPS_PER_SPEAKER)
        peak_level = batch.features.peak_level
        target_vectors = batch.speaker_vectors[first_crops].roll(1, 0)
        predicted_mel = self.network.decode(
            torch.cat([encoder_output, encoder_output[first_crops]]),
            torch.cat([batch.f0_hz, batch.cross_speaker_f0_hz]),
            torch.cat([peak_level, peak_level[first_crops]]),
            self.network.compute_conditioning(torch.cat([batch.speaker_vectors, target_vectors])),
            state,
        )
        crop_count = len(encoder_output)
        losses = {"mel": compute_mel_loss(predicted_mel[:crop_count], batch.mel)}
        converted_mel = predicted_mel[crop_count:]
        target_embeddings = get_speaker_embedding(target_vectors)
        losses["speaker"] = compute_speaker_loss(
            converted_mel, target_embeddings, self.config.speaker_weight
        )

        # The discriminator gets conversions in even rows, and reconstructions in odd rows.
        real_mel = batch.mel[second_crops].roll(1, 0)
        reconstructed_mel = predicted_mel[1:crop_count:CROPS_PER_SPEAKER].roll(1, 0)
        is_even_row = torch.arange(len(real_mel), device=real_mel.device) % 2 == 0
        generated_mel = torch.where(is_even_row[:, None, None], converted_mel, reconstructed_mel)
        return losses | self.discriminator.compute_losses(
            generated_mel, real_mel, target_embeddings, training_progress
        )
