"""Myna's training objective: reconstruction, speaker consistency and adversarial losses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import compute_log_mel, compute_mel_loss
from vchub.dsp.retiming import interpolate_frames
from vchub.models.content_encoder import load_content_encoder
from vchub.models.speaker_encoder import load_speaker_encoder
from vchub.nn.devices import autocast_if_fast
from vchub.systems.myna.conditioning import ConditioningFeatures, get_onset_scale, scale_onsets
from vchub.systems.myna.dataset import MynaBatch, sample_myna_batch
from vchub.systems.myna.model import MynaConfig, MynaModel, Prompt
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import AdversarialObjective

DISCRIMINATOR_BATCH_STRIDE = 2


@dataclass(frozen=True)
class MynaTrainingConfig(MynaConfig):
    """The settings of `vchub train myna`.

    Attributes:
        batch_seconds: The duration of the speech in a batch.
        adversarial_from: The fraction of the steps after which the discriminator is active.
        speaker_weight: Of the speaker loss on cross-speaker conversions. Above 0, it also makes
            the discriminator speaker-conditional.
        leak_weight: Of the penalty on a conversion that is more similar to the source speaker than
            the target speaker is. It needs a `speaker_weight`.
        articulation_strength: Of the random changes to each kind of phone in the content's source.
        onset_dropout: The probability that a speaker's onset features are set to 0.
        rough_share: The probability that a speaker's inputs come from degraded audio.
    """

    steps: int = 8000
    batch_seconds: float = 56.0
    learning_rate: float = 2e-3
    adversarial_from: float = 0.35
    adversarial_weight: float = 0.3
    speaker_weight: float = 0.0
    leak_weight: float = 0.0
    articulation_strength: float = 0.0
    onset_dropout: float = 0.0
    rough_share: float = 0.0


class MynaObjective(AdversarialObjective[MynaBatch]):
    """Trains `MynaModel` to reconstruct a crop from perturbed content and the speaker's prompt."""

    config_type = MynaTrainingConfig
    inference_setting_names = ("onset_dropout",)
    content_variant_count = 0
    requires_f0 = True
    supports_prefetch = True
    discriminator_learning_rate_scale = 0.6

    def __init__(self, config: MynaTrainingConfig) -> None:
        super().__init__(config, MynaConfig, MynaModel)
        self.discriminator = Discriminator(config.speaker_weight > 0, schedule=config)

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> MynaBatch:
        config = self.config
        batch = sample_myna_batch(
            speakers, rng, config.batch_seconds, config.rough_share, config.articulation_strength
        )
        has_onsets = torch.from_numpy(rng.random((len(batch.target), 1, 1)) >= config.onset_dropout)
        return batch._replace(dynamics=scale_onsets(batch.dynamics, has_onsets))

    @override
    def forward(self, batch: MynaBatch, training_progress: float) -> dict[str, Tensor]:
        device = batch.target.device
        prompt_mel = compute_log_mel(batch.prompt) + batch.log_gains[:, None]
        target_mel = compute_log_mel(batch.target) + batch.log_gains[:, None]
        prompt_features, features = self._extract_features(batch, prompt_mel)
        noise = batch.noise[:, None]
        with autocast_if_fast(device):
            prompt = self.network.encode_prompt(prompt_features, prompt_mel[:, None])
            reconstruction = self.network.synthesize(features, prompt, noise)
        generated_mel = reconstruction.log_mel[:, 0]
        losses = {"mel": compute_mel_loss(generated_mel, target_mel)}
        if reconstruction.f0_prediction is not None:
            losses["f0"] = reconstruction.f0_prediction.compute_loss(features.f0_hz)
        speaker_embeddings = None
        if self.config.speaker_weight and self.training:
            converted_mel = self._convert_previous_speakers(batch, features, prompt, noise)
            with autocast_if_fast(device):
                speaker_embeddings = load_speaker_encoder(device)(prompt_mel)
                losses |= self._compute_speaker_losses(converted_mel, speaker_embeddings)
            # For the discriminator, the conversions replace as many reconstructions.
            generated_mel = torch.cat([converted_mel, generated_mel[len(converted_mel) :]])
        with autocast_if_fast(device):
            return losses | self.discriminator.compute_losses(
                generated_mel,
                target_mel,
                speaker_embeddings,
                training_progress,
                stride=DISCRIMINATOR_BATCH_STRIDE,
            )

    @torch.no_grad()
    def _extract_features(
        self, batch: MynaBatch, prompt_mel: Tensor
    ) -> tuple[ConditioningFeatures, ConditioningFeatures]:
        """Return the features of the prompts and of the targets, as one crop for each speaker."""
        encoder = load_content_encoder(prompt_mel.device)
        prompt_features = ConditioningFeatures.from_segment(
            encoder.extract_batch(batch.prompt, batch.is_prompt_speech),
            batch.prompt_f0_hz,
            prompt_mel,
        ).scale_onsets(get_onset_scale(self.config.onset_dropout))
        source_content = encoder.extract_batch(batch.source, batch.is_source_speech)
        features = ConditioningFeatures(
            content=torch.vmap(interpolate_frames)(source_content, batch.source_positions),
            f0_hz=batch.target_f0_hz,
            harmonic_template=compute_harmonic_template(batch.target_f0_hz),
            dynamics=batch.dynamics,
        )
        return (
            prompt_features.map_tensors(lambda tensor: tensor[:, None]),
            features.map_tensors(lambda tensor: tensor[:, None]),
        )

    def _convert_previous_speakers(
        self, batch: MynaBatch, features: ConditioningFeatures, prompt: Prompt, noise: Tensor
    ) -> Tensor:
        """Convert the previous speaker's words to each voice of the first half of the batch."""
        count = len(noise) // 2
        sources = features.map_tensors(lambda tensor: tensor.roll(1, 0)[:count])
        sources = sources.replace_f0(batch.converted_f0_hz[:count, None])
        prompt = Prompt(*(tensor[:count] for tensor in prompt))
        with autocast_if_fast(noise.device):
            conversion = self.network.synthesize(
                sources, prompt, noise[:count], should_predict_f0=True
            )
        return conversion.log_mel[:, 0]

    def _compute_speaker_losses(
        self, converted_mel: Tensor, prompt_embeddings: Tensor
    ) -> dict[str, Tensor]:
        """Penalize distance from the target, and more similarity to the source than it has."""
        count = len(converted_mel)
        target, source = prompt_embeddings[:count], prompt_embeddings.roll(1, 0)[:count]
        converted = load_speaker_encoder(converted_mel.device)(converted_mel)
        return {
            "speaker": self.config.speaker_weight * (1 - (converted * target).sum(1)).mean(),
            "leak": self.config.leak_weight * ((converted - target) * source).sum(1).relu().mean(),
        }
