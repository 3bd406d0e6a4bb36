"""Make-A-Voice's training objective. Every batch trains both stages, on speech and on singing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.mel import compute_mel_loss
from vchub.errors import VchubError
from vchub.models.speaker_encoder import get_speaker_embedding
from vchub.nn.devices import autocast_if_fast
from vchub.systems.make_a_voice.dataset import (
    AcousticBatch,
    AlignedCorpus,
    TextBatch,
    sample_acoustic_batch,
)
from vchub.systems.make_a_voice.model import ANY_LANGUAGE_INDEX, MakeAVoiceConfig, MakeAVoiceModel
from vchub.systems.make_a_voice.tokenizer import TokenType
from vchub.training.corpus import read_corpus
from vchub.training.digests import digest_corpus, digest_label_table
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker, cache_features
from vchub.training.losses import compute_speaker_loss
from vchub.training.objective import AdversarialObjective, AuxiliaryData

KMEANS_FRAMES_PER_CODE = 200
LOCAL_TRAINING_STRIDE = 5  # The local Transformer trains on every fifth frame.
# Each row draws its feedback probability up to this. The mean is about the rate at inference.
MAX_FEEDBACK_PROBABILITY = 0.3
VOCODER_SKIPPED_ROW_FRACTION = 3 / 8
CROSS_ENTROPY_WEIGHT = 0.2
REGRESSION_WEIGHT = 0.4
DURATION_LOSS_WEIGHT = 0.3
PROMPT_INDEX, TARGET_INDEX = 0, 1  # Along the second axis of an `AcousticBatch`.


@dataclass(frozen=True)
class MakeAVoiceTrainingConfig(MakeAVoiceConfig):
    """Training hyperparameters. `sentences` and `voices` are the two stages' batch sizes."""

    steps: int = 4200
    voices: int = 8
    sentences: int = 4
    learning_rate: float = 3e-3
    adversarial_from: float = 0.3
    adversarial_weight: float = 0.3
    speaker_weight: float = 0.5


class MakeAVoiceBatch(NamedTuple):
    """One batch for each stage."""

    text: TextBatch
    acoustic: AcousticBatch


class StageOutput(NamedTuple):
    """A stage's global states, its weighted token loss, and its weighted frame regression loss."""

    states: Tensor
    token_loss: Tensor
    regression_loss: Tensor


def _create_preset(width: int, layer_count: int) -> dict[str, float]:
    return {
        "width": width,
        "layers": layer_count,
        "local_width": width,
        "local_layers": 6,
        "expansion": 4,
        "learning_rate": 5e-4,
    }


class MakeAVoiceObjective(AdversarialObjective[MakeAVoiceBatch]):
    """Joint training of the Transformer, the duration and F0 predictors, and the unit vocoder."""

    config_type = MakeAVoiceTrainingConfig
    auxiliary_digest_functions: ClassVar = {
        "readings": digest_label_table,
        "singing": digest_corpus,
    }
    content_variant_count = 2
    # The paper's 160 million, 520 million and 1.2 billion parameters.
    presets: ClassVar = {
        "base": _create_preset(768, 16),
        "medium": _create_preset(1152, 26),
        "large": _create_preset(1536, 36),
    }

    def __init__(self, config: MakeAVoiceTrainingConfig) -> None:
        super().__init__(config, MakeAVoiceConfig, MakeAVoiceModel)
        self.discriminator = Discriminator(is_conditional=True, schedule=config)

    @override
    @torch.no_grad()
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        for name in self.auxiliary_digest_functions:
            if name not in auxiliary_data:
                raise VchubError(f"Training make-a-voice needs --with {name}=TABLE.")
        cache_directory = speakers[0].path.parent
        device = self.network.trained_languages.device
        self.corpus = AlignedCorpus(auxiliary_data["readings"], cache_directory, device)
        singing_corpus = read_corpus(auxiliary_data["singing"])
        self.singers = cache_features(
            singing_corpus, cache_directory, device, self.content_variant_count
        )
        singer_names = [singer.name for singer in self.singers]
        self.auxiliary_speakers = [*self.corpus.speaker_names, *singer_names]
        self.network.trained_languages[list(self.corpus.sentences_by_language)] = 1
        # Resumed and `init` weights include codebooks.
        if not self.network.semantic_quantizer.codebooks.any():
            self._fit_codebooks(speakers, device)

    @override
    @torch.no_grad()
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> MakeAVoiceBatch:
        acoustic_batch = sample_acoustic_batch(speakers, self.singers, self.config.voices, rng)
        return MakeAVoiceBatch(self.corpus.sample_batch(self.config.sentences, rng), acoustic_batch)

    @override
    def forward(self, batch: MakeAVoiceBatch, training_progress: float) -> dict[str, Tensor]:
        with autocast_if_fast(batch.acoustic.mel.device):
            losses = self._compute_semantic_losses(batch.text)
            return losses | self._compute_acoustic_losses(batch.acoustic, training_progress)

    def _fit_codebooks(self, speakers: Sequence[CachedSpeaker], device: torch.device) -> None:
        rng = np.random.default_rng(0)
        semantic_frames = []
        acoustic_frames: list[Tensor] = []
        while sum(map(len, acoustic_frames)) < KMEANS_FRAMES_PER_CODE * self.config.codes:
            text_batch, acoustic_batch = self.sample_batch(speakers, rng)
            semantic_frames.append(text_batch.semantic_frames.flatten(0, 1))
            semantic_frames.append(acoustic_batch.semantic_frames[:, PROMPT_INDEX].flatten(0, 1))
            acoustic_frames.append(acoustic_batch.acoustic_frames.flatten(0, 2))
        self.network.semantic_quantizer.fit_codebooks(torch.cat(semantic_frames).to(device))
        self.network.acoustic_quantizer.fit_codebooks(torch.cat(acoustic_frames).to(device))

    def _compute_semantic_losses(self, batch: TextBatch) -> dict[str, Tensor]:
        """Return the losses of the first stage, and of the duration and F0 predictors."""
        network = self.network
        phone_states, log_durations = network.encode_phones(
            batch.phone_features, batch.language_indices
        )
        conditions = network.encode_text_conditions(
            phone_states, batch.phone_indices, batch.position_features
        )
        tags = network.embed_tags(batch.language_indices, TokenType.SEMANTIC, batch.singing_flags)
        stage = self._run_stage(TokenType.SEMANTIC, tags, conditions, batch.semantic_frames)
        log_f0 = network.predict_log_f0(conditions).float()
        duration_nll = F.poisson_nll_loss(
            log_durations, batch.durations.nan_to_num(), full=True, reduction="none"
        )
        f0_errors = (log_f0 - batch.log_f0.nan_to_num()).abs()
        return {
            "semantic": stage.token_loss,
            "semantic_outline": stage.regression_loss,
            "duration": DURATION_LOSS_WEIGHT * (duration_nll * ~batch.durations.isnan()).mean(),
            "tune": (f0_errors * ~batch.log_f0.isnan()).mean(),
        }

    def _compute_acoustic_losses(
        self, batch: AcousticBatch, training_progress: float
    ) -> dict[str, Tensor]:
        """Return the losses of the second stage and of the unit vocoder."""
        network = self.network
        semantic_tokens = network.semantic_quantizer.encode(batch.semantic_frames)
        prompt = network.encode_prompt(
            semantic_tokens[:, PROMPT_INDEX],
            batch.f0_hz[:, PROMPT_INDEX],
            network.acoustic_quantizer.encode(batch.acoustic_frames[:, PROMPT_INDEX]),
        )
        language_indices = torch.full_like(batch.singing_flags, ANY_LANGUAGE_INDEX)
        tags = network.embed_tags(language_indices, TokenType.ACOUSTIC, batch.singing_flags)
        prefix = torch.cat([tags.to(prompt.dtype), prompt], 1)
        conditions = network.encode_semantic_conditions(
            semantic_tokens[:, TARGET_INDEX], batch.f0_hz[:, TARGET_INDEX]
        )
        stage = self._run_stage(
            TokenType.ACOUSTIC, prefix, conditions, batch.acoustic_frames[:, TARGET_INDEX]
        )
        losses = {"acoustic": stage.token_loss, "acoustic_outline": stage.regression_loss}
        return losses | self._compute_vocoder_losses(stage.states, batch, training_progress)

    def _compute_vocoder_losses(
        self, states: Tensor, batch: AcousticBatch, training_progress: float
    ) -> dict[str, Tensor]:
        """Train the unit vocoder on predicted tokens, which are its input at inference."""
        network = self.network
        rows = slice(int(len(states) * VOCODER_SKIPPED_ROW_FRACTION), None)
        states = states[rows]
        speaker_vectors = batch.speaker_vectors[rows]
        target_mel = batch.mel[rows, TARGET_INDEX]
        with torch.no_grad():
            tokens = network.transformer.decode_greedy(
                states.flatten(0, 1), TokenType.ACOUSTIC, network.acoustic_quantizer
            )
        predicted_mel = network.decode_mel(
            tokens.unflatten(0, states.shape[:2]), batch.f0_hz[rows, TARGET_INDEX], speaker_vectors
        )
        losses = {"mel": compute_mel_loss(predicted_mel, target_mel)}
        if self.discriminator.is_active(training_progress):
            speaker_embeddings = get_speaker_embedding(speaker_vectors)
            losses["speaker"] = compute_speaker_loss(
                predicted_mel, speaker_embeddings, self.config.speaker_weight
            )
            losses |= self.discriminator.compute_losses(
                predicted_mel, target_mel, speaker_embeddings, training_progress
            )
        return losses

    def _run_stage(
        self, token_type: TokenType, prefix: Tensor, conditions: Tensor, target_frames: Tensor
    ) -> StageOutput:
        """Run the Transformer with teacher forcing, dropping most of the previous frames."""
        transformer = self.network.transformer
        quantizer = self.network.get_quantizer(token_type)
        tokens = quantizer.encode(target_frames)
        frame_draws = torch.rand_like(target_frames[..., :1])
        row_probabilities = MAX_FEEDBACK_PROBABILITY * torch.rand_like(target_frames[:, :1, :1])
        previous_frames = F.pad(quantizer.decode(tokens), (0, 0, 1, -1))
        previous_frames = previous_frames * (frame_draws < row_probabilities)
        states = transformer(prefix.to(conditions.dtype), conditions, previous_frames)

        first_frame = int(torch.randint(LOCAL_TRAINING_STRIDE, ()))
        local_frames = slice(first_frame, None, LOCAL_TRAINING_STRIDE)
        target_tokens = tokens[:, local_frames].flatten(0, 1)
        logits = transformer.compute_logits(
            states[:, local_frames].flatten(0, 1), token_type, quantizer, target_tokens
        )
        cross_entropy = F.cross_entropy(logits.flatten(0, 1), target_tokens.flatten())
        predicted_frames = transformer.predict_frames(states, token_type)
        mean_distance = (predicted_frames - target_frames).norm(dim=-1).mean()
        return StageOutput(
            states, CROSS_ENTROPY_WEIGHT * cross_entropy, REGRESSION_WEIGHT * mean_distance
        )
