"""The Make-A-Voice model: condition encoders, the multiscale Transformer and the unit vocoder."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.prosody import (
    PROSODY_SIZE,
    compute_loudness,
    compute_prosody_features,
    stack_frame_pairs,
)
from vchub.models.postnet import Postnet
from vchub.models.speaker_encoder import SPEAKER_VECTOR_SIZE, get_mean_spectrum
from vchub.nn.attention import validate_attention_width
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.systems.make_a_voice.phones import PHONE_FEATURE_SIZE, POSITION_FEATURE_SIZE
from vchub.systems.make_a_voice.tokenizer import (
    FRAME_SIZE,
    ResidualQuantizer,
    TokenType,
    decode_envelope,
)
from vchub.systems.make_a_voice.transformer import EMBEDDING_INIT_STD, MultiscaleTransformer
from vchub.text.languages import SYNTHESIS_LANGUAGES

SYSTEM_NAME = "make-a-voice"
LANGUAGES = ("any", *SYNTHESIS_LANGUAGES)  # The positions index embeddings in the weights.
ANY_LANGUAGE_INDEX = LANGUAGES.index("any")
MAX_LANGUAGES = 32
ENCODER_WIDTH = 192
FILM_CONDITIONING_SIZE = 96
F0_FEATURE_SIZE = 2  # Voicing and log F0.

# Gains that bring each input to a comparable norm, and each output to about unit scale.
PHONE_INPUT_SCALE = 8.0
POSITION_INPUT_SCALE = 3
F0_INPUT_SCALE = 2
F0_OUTPUT_SCALE = 4
LOG_DURATION_OFFSET = 1


@dataclass(frozen=True)
class MakeAVoiceConfig:
    """Architecture hyperparameters.

    Attributes:
        width: The global Transformer's width. `layers` is its depth.
        expansion: The feed-forward width, as a multiple of the model width.
        codebooks: Tokens per frame, for each token type.
        codes: Entries per codebook.
    """

    width: int = 192
    layers: int = 3
    local_width: int = 128
    local_layers: int = 1
    expansion: int = 2
    codebooks: int = 5
    codes: int = 256

    def __post_init__(self) -> None:
        validate_attention_width(self.width)
        validate_attention_width(self.local_width)


class UnitVocoder(nn.Module):
    """A decoder from acoustic tokens and F0 to the log-mel that the shared vocoder takes."""

    FORMAT_1_NAMES: ClassVar = {
        "tables": "code_embeddings",
        "frames_in": "input_projection",
        "voice_in": "conditioning_mlp",
    }

    def __init__(self, config: MakeAVoiceConfig) -> None:
        super().__init__()
        self.code_embeddings = nn.Parameter(
            torch.zeros(config.codebooks, config.codes, ENCODER_WIDTH)
        )
        self.input_projection = nn.Linear(FRAME_SIZE + 2 * PROSODY_SIZE, ENCODER_WIDTH)
        self.conditioning_mlp = nn.Sequential(
            nn.Linear(SPEAKER_VECTOR_SIZE, FILM_CONDITIONING_SIZE), nn.SiLU()
        )
        self.blocks = nn.ModuleList(
            ResidualBlock(ENCODER_WIDTH, 2, FILM_CONDITIONING_SIZE) for _ in range(3)
        )
        self.postnet = Postnet(ENCODER_WIDTH, 2, PROSODY_SIZE)

    def forward(
        self, tokens: Tensor, acoustic_frames: Tensor, f0_hz: Tensor, speaker_vectors: Tensor
    ) -> Tensor:
        """Return (batch, mel frames, MEL_BANDS). `acoustic_frames` are the dequantized `tokens`."""
        with torch.autocast(f0_hz.device.type, enabled=False):
            envelope = decode_envelope(acoustic_frames, get_mean_spectrum(speaker_vectors))
            harmonic_template = compute_harmonic_template(f0_hz)
            prosody = compute_prosody_features(f0_hz, compute_loudness(envelope))
        token_embeddings = self._embed_tokens(tokens)
        x = self.input_projection(torch.cat([acoustic_frames, stack_frame_pairs(prosody)], -1))
        x = x + token_embeddings.to(x.dtype)
        conditioning = self.conditioning_mlp(speaker_vectors)[:, None]
        for block in self.blocks:
            x = block(x, conditioning)
        return envelope + self.postnet(x, harmonic_template, prosody)

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        """Return each frame's mean embedding over the codebooks."""
        codebook_count, codebook_size, _ = self.code_embeddings.shape
        codebook_offsets = codebook_size * torch.arange(codebook_count, device=tokens.device)
        indices = tokens.flatten(0, 1) + codebook_offsets
        embeddings = F.embedding_bag(indices, self.code_embeddings.flatten(0, 1))
        return embeddings.view(*tokens.shape[:2], -1)


class MakeAVoiceModel(nn.Module):
    """Two stages that share one Transformer: text to semantic tokens, then to acoustic tokens.

    Attributes:
        trained_languages: 1 for each of `LANGUAGES` that the training data included.
    """

    FORMAT_1_NAMES: ClassVar = {
        "semantic": "semantic_quantizer",
        "acoustic": "acoustic_quantizer",
        "language_tags": "language_embeddings",
        "task_tags": "task_embeddings",
        "phones_in": "phone_projection",
        "phones": "phone_encoder",
        "duration": "duration_predictor",
        "tune": "f0_predictor",
        "place_in": "position_projection",
        "timed_phones": "text_condition_encoder",
        "pitched_tokens": "semantic_condition_encoder",
        "prompt_in": "prompt_projection",
        "model": "transformer",
        "vocoder": "unit_vocoder",
        "spoken": "trained_languages",
    }

    trained_languages: Tensor

    def __init__(self, config: MakeAVoiceConfig) -> None:
        super().__init__()
        width = config.width
        self.semantic_quantizer = ResidualQuantizer(config.codebooks, config.codes)
        self.acoustic_quantizer = ResidualQuantizer(config.codebooks, config.codes)
        self.language_embeddings = nn.Parameter(
            EMBEDDING_INIT_STD * torch.randn(MAX_LANGUAGES, width)
        )
        # Indexed by the token type, then by speech (0) or singing (1).
        self.task_embeddings = nn.Parameter(
            EMBEDDING_INIT_STD * torch.randn(len(TokenType), 2, width)
        )
        self.phone_projection = nn.Linear(PHONE_FEATURE_SIZE + MAX_LANGUAGES, ENCODER_WIDTH)
        self.phone_encoder = nn.Sequential(*_create_blocks(4))
        self.duration_predictor = nn.Linear(ENCODER_WIDTH, 1)
        self.f0_predictor = nn.Linear(width, 1)
        self.position_projection = nn.Linear(POSITION_FEATURE_SIZE, ENCODER_WIDTH)
        self.text_condition_encoder = nn.Sequential(
            *_create_blocks(2), nn.Linear(ENCODER_WIDTH, width)
        )
        self.semantic_condition_encoder = nn.Sequential(
            nn.Linear(FRAME_SIZE + 2 * F0_FEATURE_SIZE, ENCODER_WIDTH),
            *_create_blocks(2),
            nn.Linear(ENCODER_WIDTH, width),
        )
        self.prompt_projection = nn.Linear(FRAME_SIZE, width)
        self.transformer = MultiscaleTransformer(
            width,
            config.layers,
            config.local_width,
            config.local_layers,
            config.expansion,
            config.codebooks,
        )
        self.unit_vocoder = UnitVocoder(config)
        self.register_buffer("trained_languages", torch.zeros(MAX_LANGUAGES))

    def get_quantizer(self, token_type: TokenType) -> ResidualQuantizer:
        """Return the quantizer of `token_type`."""
        if token_type is TokenType.SEMANTIC:
            return self.semantic_quantizer
        return self.acoustic_quantizer

    def embed_tags(
        self, language_indices: Tensor, token_type: TokenType, singing_flags: Tensor
    ) -> Tensor:
        """Return the language and task tags, (batch, 2, width), from (batch,) integer tensors."""
        language_tags = self.language_embeddings[language_indices]
        return torch.stack([language_tags, self.task_embeddings[token_type, singing_flags]], 1)

    def encode_phones(
        self, phone_features: Tensor, language_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (batch, phones, ENCODER_WIDTH) states, and each phone's log duration in speech."""
        languages = F.one_hot(language_indices, MAX_LANGUAGES)
        languages = languages[:, None].expand(-1, phone_features.shape[1], -1)
        x = self.phone_projection(torch.cat([PHONE_INPUT_SCALE * phone_features, languages], -1))
        phone_states = apply_layer_norm(self.phone_encoder(x))
        log_durations = self.duration_predictor(phone_states)[..., 0].float() + LOG_DURATION_OFFSET
        return phone_states, log_durations

    def encode_text_conditions(
        self, phone_states: Tensor, phone_indices: Tensor, position_features: Tensor
    ) -> Tensor:
        """Return the first stage's (batch, frames, width) conditions. See `expand_durations`."""
        frame_states = phone_states.gather(
            1, phone_indices[..., None].expand(-1, -1, ENCODER_WIDTH)
        )
        positions = self.position_projection(POSITION_INPUT_SCALE * position_features)
        return self.text_condition_encoder(frame_states + positions)

    def predict_log_f0(self, text_conditions: Tensor) -> Tensor:
        """Return the (batch, frames) F0 contour of speech, in octaves from its median."""
        return self.f0_predictor(text_conditions)[..., 0] / F0_OUTPUT_SCALE

    def encode_semantic_conditions(self, semantic_tokens: Tensor, f0_hz: Tensor) -> Tensor:
        """Return the second stage's (batch, frames, width) conditions."""
        no_dynamics = f0_hz.new_empty(*f0_hz.shape, 0)
        f0_features = stack_frame_pairs(compute_prosody_features(f0_hz, no_dynamics))
        semantic_frames = self.semantic_quantizer.decode(semantic_tokens)
        return self.semantic_condition_encoder(
            torch.cat([semantic_frames, F0_INPUT_SCALE * f0_features], -1)
        )

    def encode_prompt(
        self, semantic_tokens: Tensor, f0_hz: Tensor, acoustic_tokens: Tensor
    ) -> Tensor:
        """Return the (batch, frames, width) acoustic prompt for the tokens of a reference."""
        conditions = self.encode_semantic_conditions(semantic_tokens, f0_hz)
        return conditions + self.prompt_projection(self.acoustic_quantizer.decode(acoustic_tokens))

    def decode_mel(self, acoustic_tokens: Tensor, f0_hz: Tensor, speaker_vectors: Tensor) -> Tensor:
        """Run the unit vocoder on (batch, frames, codebooks) `acoustic_tokens`."""
        acoustic_frames = self.acoustic_quantizer.decode(acoustic_tokens)
        return self.unit_vocoder(acoustic_tokens, acoustic_frames, f0_hz, speaker_vectors)


def _create_blocks(block_count: int) -> list[nn.Module]:
    return [ResidualBlock(ENCODER_WIDTH, 2) for _ in range(block_count)]
