"""The training objectives of DreamVG and DreamVC: velocity prediction with text dropout."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import compute_log_magnitude, compute_mel_loss, spectrum_to_mel, stft
from vchub.dsp.prosody import compute_loudness, compute_prosody_features
from vchub.errors import VchubError
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.weights import read_weights
from vchub.nn.blocks import apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.nn.diffusion import add_diffusion_noise
from vchub.systems.dream.dataset import PromptDataset, TextBatch, extract_voice_features
from vchub.systems.dream.model import (
    DREAMVG_NAME,
    OFFSET_NOISE_STD,
    POSTNET_TIME,
    DenoiserOutput,
    DreamVcConfig,
    DreamVcModel,
    DreamVgConfig,
    DreamVgModel,
    compute_coarse_envelope,
)
from vchub.training.digests import digest_keywords, digest_weights
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import AdversarialObjective, AuxiliaryData, Objective
from vchub.training.sampling import limit_crop_frames, sample_speaker_crops, sample_speakers
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY

TEXT_DROPOUT_PROBABILITY = 0.12  # Trains the unconditional branch of classifier-free guidance.
TIME_EXPONENT = 0.6  # Favors high noise levels, where the description matters most.

# Some rows get only the pooled sentence embedding, which transfers best across languages.
POOLED_ONLY_PROBABILITY = 0.15
TEXT_NOISE_STD = 0.6  # Generalizes to words whose embeddings are near those in training.
MAX_MIXUP_WEIGHT = 0.35
VALIDATION_PROMPT_INTERVAL = 30  # Every 30th prompt is held out.
LENGTH_BUCKET_COUNT = 4

DREAMVC_CROP_FRAMES = 150
CROPS_PER_POSTNET_CROP = 3
# The postnet's training times are uniform in an interval of this width around POSTNET_TIME.
POSTNET_TIME_WIDTH = 0.3
POSTNET_TIME_FRACTION_BELOW = 0.4
VELOCITY_LOSS_WEIGHT = 3


@dataclass(frozen=True)
class DreamVgTrainingConfig(DreamVgConfig):
    """Training hyperparameters. `voices` and `sentences` size the dataset, not a batch."""

    steps: int = 1600
    batch: int = 192
    learning_rate: float = 3e-3
    voices: int = 4000
    sentences: int = 16_000


class DreamVgBatch(NamedTuple):
    """Prompts, each with a matching voice vector."""

    text: TextBatch
    voice_vectors: Tensor


class DreamVgObjective(Objective[DreamVgBatch]):
    """The diffusion loss on voice vectors. Validation holds out prompts, but not voices."""

    config_type = DreamVgTrainingConfig
    auxiliary_digest_functions: ClassVar = {"descriptions": digest_keywords}

    def __init__(self, config: DreamVgTrainingConfig) -> None:
        super().__init__(config, DreamVgConfig, DreamVgModel)

    @override
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        self.dataset = PromptDataset(
            speakers, auxiliary_data, self.config.voices, self.config.sentences
        )
        if not self.network.latent_basis.any():  # Resumed and `init` weights have their basis.
            device = self.network.latent_basis.device
            self.network.fit_latent_space(self.dataset.voices.vectors.to(device))

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> DreamVgBatch:
        lengths = [len(embeddings) for embeddings in self.dataset.prompt_embeddings]
        indices_by_length = np.argsort(lengths, kind="stable")
        is_validation = np.arange(len(lengths)) % VALIDATION_PROMPT_INTERVAL == 0
        candidates = indices_by_length[~is_validation if self.training else is_validation]
        # Length bucketing minimizes the padding.
        bucket_start = rng.integers(len(candidates))
        offsets = rng.integers(len(candidates) // LENGTH_BUCKET_COUNT + 1, size=self.config.batch)
        prompt_indices = torch.from_numpy(candidates[(bucket_start + offsets) % len(candidates)])
        # Mixup of two matching voices creates new speakers, which prevents memorization.
        first_vectors = self.dataset.sample_voice_vectors(prompt_indices)
        second_vectors = self.dataset.sample_voice_vectors(prompt_indices)
        mixup_weights = MAX_MIXUP_WEIGHT * torch.rand(len(first_vectors), 1)
        return DreamVgBatch(
            self.dataset.collate_prompts(prompt_indices),
            first_vectors.lerp(second_vectors, mixup_weights),
        )

    @override
    def forward(self, batch: DreamVgBatch, training_progress: float) -> dict[str, Tensor]:
        token_embeddings, token_mask = batch.text
        latents = self.network.project_to_latents(batch.voice_vectors)
        time_draws, dropout_draws, pooling_draws = torch.rand(
            3, len(latents), device=latents.device
        )
        time = time_draws**TIME_EXPONENT
        noisy_latents, target_velocity = add_diffusion_noise(
            latents, torch.randn_like(latents), time
        )
        token_mask = token_mask.clone()
        token_mask[pooling_draws < POOLED_ONLY_PROBABILITY, 1:] = False
        with autocast_if_fast(latents.device):
            text_noise = TEXT_NOISE_STD * torch.randn_like(token_embeddings)
            text = self.network.encode_tokens(
                apply_layer_norm(token_embeddings) + text_noise, token_mask
            )
            text = text.drop_text(dropout_draws < TEXT_DROPOUT_PROBABILITY)
            predicted_velocity = self.network(noisy_latents, time, text)
        return {"velocity": F.mse_loss(predicted_velocity, target_velocity)}


@dataclass(frozen=True)
class DreamVcTrainingConfig(DreamVcConfig):
    """Training hyperparameters. `voices` and `sentences` size the dataset, not a batch."""

    steps: int = 3000
    batch: int = 15
    learning_rate: float = 3e-3
    adversarial_from: float = 0.3
    adversarial_weight: float = 0.3
    voices: int = 1400
    sentences: int = 6000


class DreamVcBatch(NamedTuple):
    """Crops, each with a matching prompt.

    `harmonic_template` and `mel` cover only the first rows, which also train the postnet.
    """

    text: TextBatch
    bottleneck: Tensor
    prosody: Tensor
    coarse_envelope: Tensor
    harmonic_template: Tensor
    mel: Tensor


class DreamVcObjective(AdversarialObjective[DreamVcBatch]):
    """The diffusion loss on the coarse envelope, and mel and adversarial losses on the postnet."""

    config_type = DreamVcTrainingConfig
    auxiliary_digest_functions: ClassVar = {
        "descriptions": digest_keywords,
        "dreamvg": digest_weights,
    }

    def __init__(self, config: DreamVcTrainingConfig) -> None:
        super().__init__(config, DreamVcConfig, DreamVcModel)
        self.discriminator = Discriminator(is_conditional=False, schedule=config)

    @override
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        if not self.network.dreamvg.latent_basis.any():  # Resumed and `init` weights include it.
            dreamvg_path = auxiliary_data.get("dreamvg", BUNDLED_WEIGHTS_DIRECTORY / DREAMVG_NAME)
            self._load_dreamvg(os.fspath(dreamvg_path))
        self.dataset = PromptDataset(
            speakers, auxiliary_data, self.config.voices, self.config.sentences
        )

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> DreamVcBatch:
        frame_count = limit_crop_frames(speakers, 1, DREAMVC_CROP_FRAMES)
        batch_speakers = sample_speakers(speakers, rng, self.config.batch, frame_count)
        crops = sample_speaker_crops(batch_speakers, rng, 1, frame_count)
        f0_hz = crops.f0_hz[:, 0]
        spectrum = stft(crops.waveform[:, 0])
        mel = compute_log_magnitude(spectrum_to_mel(spectrum))
        voices = extract_voice_features(batch_speakers, mel, f0_hz)
        postnet_rows = slice(math.ceil(self.config.batch / CROPS_PER_POSTNET_CROP))
        return DreamVcBatch(
            text=self.dataset.collate_prompts(self.dataset.sample_prompt_indices(voices)),
            bottleneck=extract_bottleneck_features(crops.content[:, 0]),
            prosody=compute_prosody_features(f0_hz, compute_loudness(mel)),
            coarse_envelope=compute_coarse_envelope(spectrum, f0_hz),
            harmonic_template=compute_harmonic_template(f0_hz[postnet_rows]),
            mel=mel[postnet_rows],
        )

    @override
    def forward(self, batch: DreamVcBatch, training_progress: float) -> dict[str, Tensor]:
        network = self.network
        envelope = batch.coarse_envelope
        postnet_rows = slice(len(batch.mel))
        time_draws, dropout_draws = torch.rand(2, len(envelope), device=envelope.device)
        time = _compute_training_times(time_draws, len(batch.mel))
        noise = torch.randn_like(envelope) + OFFSET_NOISE_STD * torch.randn_like(envelope[:, :1])
        noisy_envelope, target_velocity = add_diffusion_noise(envelope, noise, time)
        with autocast_if_fast(envelope.device):
            text = network.dreamvg.encode_tokens(*batch.text)
            text = text.drop_text(dropout_draws < TEXT_DROPOUT_PROBABILITY)
            content = network.encode_content(batch.bottleneck, batch.prosody)
            output = network(noisy_envelope, time, content, text)
            postnet_input = DenoiserOutput(
                output.velocity[postnet_rows].detach(), output.hidden_state[postnet_rows]
            )
            predicted_mel = network.decode_mel(
                noisy_envelope[postnet_rows],
                time[postnet_rows],
                postnet_input,
                batch.harmonic_template,
                batch.prosody[postnet_rows],
            )
            losses = {
                "velocity": VELOCITY_LOSS_WEIGHT * F.mse_loss(output.velocity, target_velocity),
                "mel": compute_mel_loss(predicted_mel, batch.mel),
            }
            return losses | self.discriminator.compute_losses(
                predicted_mel, batch.mel, None, training_progress
            )

    def _load_dreamvg(self, weights: str) -> None:
        stored_weights = read_weights(weights, DREAMVG_NAME)
        config = DreamVgConfig(**stored_weights.config)
        if config != DreamVgConfig():
            raise VchubError(
                f"Cannot use dreamvg={weights}: DreamVC needs the default architecture, "
                f"{DreamVgConfig()}, but these weights have {config}."
            )
        stored_weights.load_into(self.network.dreamvg)


def _compute_training_times(uniform_draws: Tensor, postnet_row_count: int) -> Tensor:
    """Map uniform draws to diffusion times: near `POSTNET_TIME` for the first rows, then above."""
    postnet_draws, other_draws = uniform_draws.tensor_split([postnet_row_count])
    offsets = POSTNET_TIME_WIDTH * (postnet_draws - POSTNET_TIME_FRACTION_BELOW)
    other_times = POSTNET_TIME + (1 - POSTNET_TIME) * other_draws**TIME_EXPONENT
    return torch.cat([POSTNET_TIME + offsets, other_times])
