"""The DreamVoice diffusion models: DreamVG generates a speaker vector, and DreamVC a mel."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import INAUDIBLE_LOG_MEL, LOG_MEL_SCALE, MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.envelope import compute_spectral_envelope
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.mel import compute_log_magnitude
from vchub.dsp.prosody import PROSODY_SIZE, stack_frame_pairs
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.models.postnet import Postnet
from vchub.models.speaker_encoder import SPEAKER_VECTOR_SIZE, normalize_speaker_vector
from vchub.nn.attention import compute_attention, validate_attention_width
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.diffusion import (
    TIME_EMBEDDING_SIZE,
    apply_classifier_free_guidance,
    embed_time,
    predict_clean_data,
    sample_ddim,
)
from vchub.systems.dream.text_encoder import (
    TEXT_EMBEDDING_SIZE,
    load_text_encoder,
    validate_description_language,
)

DREAMVG_NAME = "dreamvg"
DREAMVC_NAME = "dreamvc"
TEXT_CONDITIONING_SIZE = 192

# A voice vector is the median log2 F0, the log2 of its range in octaves, and a speaker vector.
F0_STATS_SIZE = 2
VOICE_VECTOR_SIZE = F0_STATS_SIZE + SPEAKER_VECTOR_SIZE
F0_LATENT_STD = 2.5  # F0 is 2 of the latent dimensions, but is perceptually the most salient.
QUERY_COUNT = 4  # So that a layer can attend to several words at once.
DREAMVG_SAMPLING_STEPS = 24
DREAMVG_TEMPERATURE = 0.7  # Below 1, the voices are more typical and cleaner.
MEDIAN_F0_LIMITS_HZ = (70, 330)
F0_RANGE_LIMITS_OCTAVES = (0.1, 0.9)

COARSE_BANDS = MEL_BANDS // 2
FILM_CONDITIONING_SIZE = 128
BLOCKS_PER_CROSS_ATTENTION = 3
# Offset noise is constant over time, so it selects the voice and keeps it across segments.
OFFSET_NOISE_STD = 0.5
POSTNET_TIME = 0.3  # The diffusion time at which sampling stops and the postnet adds detail.


@dataclass(frozen=True)
class DreamVgConfig:
    """Architecture hyperparameters. `components` counts the speaker vector's PCA components."""

    width: int = 256
    layers: int = 3
    components: int = 62

    def __post_init__(self) -> None:
        validate_attention_width(self.width)


@dataclass(frozen=True)
class DreamVcConfig:
    """Architecture hyperparameters."""

    width: int = 192
    blocks: int = 6
    postnet_blocks: int = 2

    def __post_init__(self) -> None:
        validate_attention_width(self.width)


class TextConditioning(NamedTuple):
    """Encoded descriptions for cross-attention.

    Attributes:
        tokens: (batch, tokens, TEXT_CONDITIONING_SIZE). The first is the learned null token.
        attention_bias: (batch, 1, 1, tokens): 0, or minus infinity for a masked token.
    """

    tokens: Tensor
    attention_bias: Tensor

    def drop_text(self, row_mask: Tensor | bool = True) -> TextConditioning:
        """Make the rows in `row_mask` unconditional, by masking all but the null token."""
        device = self.attention_bias.device
        is_text_token = torch.arange(self.attention_bias.shape[-1], device=device) > 0
        is_dropped_row = torch.as_tensor(row_mask, device=device).view(-1, 1, 1, 1)
        bias = self.attention_bias.masked_fill(is_dropped_row & is_text_token, -torch.inf)
        return TextConditioning(self.tokens, bias)


class TextCrossAttention(nn.Module):
    """Residual cross-attention to a description."""

    FORMAT_1_NAMES: ClassVar = {
        "query": "query_projection",
        "out": "output_projection",
        "key_value": "key_value_projection",
    }

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_projection = nn.Linear(width, TEXT_CONDITIONING_SIZE)
        self.output_projection = nn.Linear(TEXT_CONDITIONING_SIZE, width)
        self.key_value_projection = nn.Linear(TEXT_CONDITIONING_SIZE, 2 * TEXT_CONDITIONING_SIZE)

    def forward(self, x: Tensor, text: TextConditioning) -> Tensor:
        """Add the attention output to `x`, of shape (batch, queries, width)."""
        key, value = self.key_value_projection(text.tokens).chunk(2, -1)
        query = self.query_projection(apply_layer_norm(x))
        return x + self.output_projection(compute_attention(query, key, value, text.attention_bias))


class DreamVgModel(nn.Module):
    """Text-conditioned diffusion over F0 statistics and a speaker vector's PCA coefficients."""

    FORMAT_1_NAMES: ClassVar = {
        "text_in": "text_projection",
        "reader": "text_blocks",
        "nothing": "null_token",
        "voice_in": "input_projection",
        "slots": "query_embeddings",
        "attention": "cross_attention",
        "mixers": "feed_forward",
        "out": "output_projection",
        "mean": "voice_mean",
        "axes": "latent_basis",
        "scales": "latent_scales",
    }

    voice_mean: Tensor
    latent_basis: Tensor
    latent_scales: Tensor

    def __init__(self, config: DreamVgConfig) -> None:
        super().__init__()
        width = config.width
        latent_size = F0_STATS_SIZE + config.components
        self.text_projection = nn.Linear(TEXT_EMBEDDING_SIZE, TEXT_CONDITIONING_SIZE)
        self.text_blocks = nn.ModuleList(ResidualBlock(TEXT_CONDITIONING_SIZE, 2) for _ in range(2))
        self.null_token = nn.Parameter(torch.randn(TEXT_CONDITIONING_SIZE))
        self.input_projection = nn.Linear(latent_size + TIME_EMBEDDING_SIZE, width)
        self.query_embeddings = nn.Parameter(torch.randn(QUERY_COUNT, width))
        self.cross_attention = nn.ModuleList(
            TextCrossAttention(width) for _ in range(config.layers)
        )
        self.feed_forward = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width + TIME_EMBEDDING_SIZE, 2 * width),
                nn.SiLU(),
                nn.Linear(2 * width, width),
            )
            for _ in range(config.layers)
        )
        self.output_projection = nn.Linear(width, latent_size)
        self.register_buffer("voice_mean", torch.zeros(VOICE_VECTOR_SIZE))
        self.register_buffer("latent_basis", torch.zeros(latent_size, VOICE_VECTOR_SIZE))
        self.register_buffer("latent_scales", torch.ones(latent_size))

    def encode_tokens(self, token_embeddings: Tensor, token_mask: Tensor) -> TextConditioning:
        """Project the text encoder's output. `token_mask` is False for padding."""
        x = self.text_projection(apply_layer_norm(token_embeddings)) * token_mask[..., None]
        for block in self.text_blocks:
            x = block(x) * token_mask[..., None]
        tokens = torch.cat([self.null_token.expand(len(x), 1, -1), apply_layer_norm(x)], 1)
        attention_bias = F.pad(token_mask.float().log(), (1, 0))[:, None, None]
        return TextConditioning(tokens, attention_bias)

    def encode_description(self, description: str) -> TextConditioning:
        """Encode one description.

        Raises:
            VchubError: If it is too long, or in an unsupported script or language.
        """
        text_encoder = load_text_encoder()
        token_ids = text_encoder.tokenize(description)
        validate_description_language(description)
        token_embeddings = text_encoder.encode([token_ids]).to(self.voice_mean.device)
        return self.encode_tokens(token_embeddings, token_embeddings.any(-1))

    def forward(self, noisy_latents: Tensor, time: Tensor, text: TextConditioning) -> Tensor:
        """Predict the velocity of (batch, latent size) `noisy_latents` at diffusion `time`."""
        time_embedding = embed_time(time)
        x = self.input_projection(torch.cat([noisy_latents, time_embedding], 1)).float()
        for attention, feed_forward in zip(self.cross_attention, self.feed_forward, strict=True):
            queries = x[:, None] + self.query_embeddings
            x = x + (attention(queries, text) - queries).sum(1)
            x = x + feed_forward(torch.cat([apply_layer_norm(x), time_embedding], 1))
        return self.output_projection(x).float()

    def fit_latent_space(self, voice_vectors: Tensor) -> None:
        """Fit the PCA basis and the scales to (voices, VOICE_VECTOR_SIZE) `voice_vectors`."""
        component_count = len(self.latent_basis) - F0_STATS_SIZE
        self.voice_mean = voice_vectors.mean(0)
        _, eigenvectors = torch.linalg.eigh(voice_vectors[:, F0_STATS_SIZE:].T.cov())
        self.latent_basis = torch.block_diag(
            torch.eye(F0_STATS_SIZE, device=eigenvectors.device),
            eigenvectors.T.flip(0)[:component_count],
        )
        coefficients = (voice_vectors - self.voice_mean) @ self.latent_basis.T
        coefficient_std = coefficients.std(0).clamp_min(1e-3)
        f0_std, component_std = coefficient_std.split([F0_STATS_SIZE, component_count])
        # Whitening is partial: the minor components are mostly noise, and would dominate the loss.
        component_scales = (component_std * component_std.mean()).sqrt()
        self.latent_scales = torch.cat([f0_std / F0_LATENT_STD, component_scales])

    def project_to_latents(self, voice_vectors: Tensor) -> Tensor:
        """Map voice vectors to the space in which diffusion runs."""
        return (voice_vectors - self.voice_mean) @ self.latent_basis.T / self.latent_scales

    @torch.no_grad()
    def sample_voice(
        self, text: TextConditioning, guidance: float, seed: int
    ) -> tuple[Tensor, F0Stats]:
        """Sample a speaker vector and F0 statistics, with classifier-free guidance."""
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(1, len(self.latent_basis), generator=generator)
        null_text = text.drop_text()

        def predict_velocity(x: Tensor, time: Tensor) -> Tensor:
            conditional = self(x, time, text)
            unconditional = self(x, time, null_text)
            return apply_classifier_free_guidance(conditional, unconditional, guidance)

        noise = DREAMVG_TEMPERATURE * noise.to(self.voice_mean.device)
        latent = sample_ddim(predict_velocity, noise, DREAMVG_SAMPLING_STEPS)[0]
        voice_vector = (latent * self.latent_scales) @ self.latent_basis + self.voice_mean
        median_log_f0 = voice_vector[0].clamp(*map(math.log2, MEDIAN_F0_LIMITS_HZ))
        range_octaves = voice_vector[1].exp2().clamp(*F0_RANGE_LIMITS_OCTAVES)
        speaker_vector = normalize_speaker_vector(voice_vector[F0_STATS_SIZE:])
        return speaker_vector, F0Stats(float(median_log_f0), float(range_octaves))


class DenoiserOutput(NamedTuple):
    """The predicted velocity, and the last hidden state, which is the postnet's input."""

    velocity: Tensor
    hidden_state: Tensor


class DreamVcModel(nn.Module):
    """Diffusion over a coarse spectral envelope, given content features and a description.

    It contains a frozen DreamVG, which encodes the description and supplies the F0 statistics.
    """

    FORMAT_1_NAMES: ClassVar = {
        "generator": "dreamvg",
        "content": "content_encoder",
        "noisy_in": "input_projection",
        "overall": "global_projection",
        "attention": "cross_attention",
        "steering": "conditioning_mlp",
        "out": "output_projection",
        "passing": "skip_gate",
    }

    def __init__(self, config: DreamVcConfig) -> None:
        super().__init__()
        width = config.width
        self.dreamvg = DreamVgModel(DreamVgConfig()).requires_grad_(False)
        self.content_encoder = nn.Sequential(
            nn.Linear(BOTTLENECK_SIZE + 2 * PROSODY_SIZE, width),
            ResidualBlock(width, 2),
            ResidualBlock(width, 2),
        )
        self.input_projection = nn.Linear(COARSE_BANDS, width)
        self.global_projection = nn.Linear(width + COARSE_BANDS + TIME_EMBEDDING_SIZE, width)
        # The first one attends from the utterance mean, and the others from each frame.
        self.cross_attention = nn.ModuleList(
            TextCrossAttention(width)
            for _ in range(1 + config.blocks // BLOCKS_PER_CROSS_ATTENTION)
        )
        self.conditioning_mlp = nn.Sequential(
            nn.Linear(width + TIME_EMBEDDING_SIZE, FILM_CONDITIONING_SIZE), nn.SiLU()
        )
        self.blocks = nn.ModuleList(
            ResidualBlock(width, 2, FILM_CONDITIONING_SIZE) for _ in range(config.blocks)
        )
        self.output_projection = nn.Linear(width, COARSE_BANDS)
        self.skip_gate = nn.Linear(TIME_EMBEDDING_SIZE, COARSE_BANDS)
        self.postnet = Postnet(width, config.postnet_blocks, PROSODY_SIZE)

    def encode_content(self, bottleneck: Tensor, prosody: Tensor) -> Tensor:
        """Return the (batch, content frames, width) input that every diffusion step shares."""
        return self.content_encoder(torch.cat([bottleneck, stack_frame_pairs(prosody)], -1))

    def forward(
        self, noisy_envelope: Tensor, time: Tensor, content: Tensor, text: TextConditioning
    ) -> DenoiserOutput:
        """Predict the velocity of (batch, content frames, COARSE_BANDS) `noisy_envelope`."""
        time_embedding = embed_time(time)[:, None]
        x = content + self.input_projection(noisy_envelope)
        mean_hidden = F.silu(apply_layer_norm(x)).mean(1, keepdim=True)
        mean_envelope = noisy_envelope.mean(1, keepdim=True)
        global_query = self.global_projection(
            torch.cat([mean_hidden, mean_envelope, time_embedding], -1)
        )
        global_state = apply_layer_norm(self.cross_attention[0](global_query, text))
        conditioning = self.conditioning_mlp(torch.cat([global_state, time_embedding], -1))
        for block_number, block in enumerate(self.blocks, start=1):
            if block_number % BLOCKS_PER_CROSS_ATTENTION == 0:
                x = self.cross_attention[block_number // BLOCKS_PER_CROSS_ATTENTION](x, text)
            x = block(x, conditioning)
        velocity = self.output_projection(x).float()
        return DenoiserOutput(velocity + self.skip_gate(time_embedding) * noisy_envelope, x)

    def decode_mel(
        self,
        noisy_envelope: Tensor,
        time: Tensor,
        denoiser_output: DenoiserOutput,
        harmonic_template: Tensor,
        prosody: Tensor,
    ) -> Tensor:
        """Return the full-resolution log-mel, from one denoising step near `POSTNET_TIME`."""
        coarse_envelope = predict_clean_data(noisy_envelope, denoiser_output.velocity, time)
        coarse_envelope = coarse_envelope * LOG_MEL_SCALE + TYPICAL_LOG_MEL
        envelope = F.interpolate(coarse_envelope[:, None], scale_factor=2, mode="bilinear")[:, 0]
        return envelope + self.postnet(denoiser_output.hidden_state, harmonic_template, prosody)


def compute_coarse_envelope(spectrum: Tensor, f0_hz: Tensor) -> Tensor:
    """Return DreamVC's diffusion target: the log envelope at half resolution and unit scale."""
    envelope = compute_log_magnitude(compute_spectral_envelope(spectrum, f0_hz))
    coarse_envelope = F.avg_pool2d(envelope.clamp_min(INAUDIBLE_LOG_MEL), 2)
    return (coarse_envelope - TYPICAL_LOG_MEL) / LOG_MEL_SCALE
