"""The DualVC 2 model: a streaming recognizer, and a dual-mode Conformer encoder and decoder."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.harmonics import get_stationary_harmonic_template
from vchub.dsp.prosody import compute_prosody_features, stack_frame_pairs
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.models.postnet import Postnet
from vchub.models.speaker_encoder import SPEAKER_VECTOR_SIZE, get_mean_spectrum
from vchub.nn.attention import HEAD_SIZE, compute_attention, validate_attention_width
from vchub.nn.blocks import (
    ResidualBlock,
    apply_depthwise_convolution,
    apply_layer_norm,
    create_near_identity_kernel,
)
from vchub.nn.conformer import (
    CONFORMER_KERNEL_SIZE,
    ConformerLayer,
    ConvolutionModule,
    SelfAttention,
)
from vchub.nn.streaming import StreamingState
from vchub.systems.dualvc.features import FEATURE_SIZE, LEVEL_HISTORY_FRAMES, FrontEndFeatures

SYSTEM_NAME = "dualvc2"
ATTENTION_LEFT_CONTEXT_FRAMES = 40  # Before the start of a query's chunk: 0.8 s.
ALIBI_LOG10_SLOPE_RANGE = (-0.5, -1.7)  # From the first head to the last.
TRAINING_PEAK_LEVEL = -1.0  # The front end's peak level for RMS-normalized speech.
F0_FEATURE_SIZE = 3  # Voicing, log F0 and delta log F0.
F0_DELTA_SCALE = 20
MAX_F0_DELTA = 2  # After scaling.
FILM_HIDDEN_SIZE = 256


@dataclass(frozen=True)
class DualVcConfig:
    """Architecture hyperparameters. `width` is that of the Conformer layers."""

    recogniser_width: int = 320
    recogniser_blocks: int = 6
    width: int = 192
    encoder_layers: int = 1
    decoder_layers: int = 3
    postnet_blocks: int = 2

    def __post_init__(self) -> None:
        validate_attention_width(self.width)


class SpeakerConditioning(NamedTuple):
    """A speaker's mean spectrum, and a FiLM shift and scale for each decoder layer and the postnet.

    Each tensor is (..., 1, size), to broadcast over the frames.
    """

    mean_spectrum: Tensor
    shifts: tuple[Tensor, ...]
    scales: tuple[Tensor, ...]

    def apply_film(self, x: Tensor, layer_index: int) -> Tensor:
        """Return `x * (1 + scale) + shift`, with the parameters of one layer."""
        return (x + self.shifts[layer_index]).addcmul(x, self.scales[layer_index])


class QuietAttention(SelfAttention):
    """Self-attention with an extra all-zero key and value, so that a frame can attend to nothing.

    The weights are then exp(w_i) / (1 + sum(exp(w_n))), which keeps noise out of pauses.
    """

    @override
    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        frame_count, width = x.shape[-2:]
        query, key_value = self.qkv_projection(x).split([width, 2 * width], -1)
        if state.chunk_frames:
            key_value = state.prepend_left_context(self, key_value, ATTENTION_LEFT_CONTEXT_FRAMES)
        key, value = F.pad(key_value, (0, 0, 0, 1)).chunk(2, -1)
        bias = _get_attention_bias(frame_count, state.chunk_frames, width // HEAD_SIZE, x.device)
        return self.output_projection(compute_attention(query, key, value, bias))


@lru_cache(maxsize=64)
def _get_attention_bias(
    frame_count: int, chunk_frames: int | None, head_count: int, device: torch.device
) -> Tensor:
    """Return the (heads, queries, keys + 1) ALiBi bias, with the chunk mask in streaming mode."""
    query_positions = torch.arange(frame_count)[:, None]
    first_key_position = -ATTENTION_LEFT_CONTEXT_FRAMES if chunk_frames else 0
    key_positions = torch.arange(first_key_position, frame_count)
    slopes = torch.logspace(*ALIBI_LOG10_SLOPE_RANGE, head_count)[:, None, None]
    bias = -slopes * (query_positions - key_positions).abs()
    if chunk_frames:
        chunk_starts = query_positions // chunk_frames * chunk_frames
        is_after_chunk = key_positions >= chunk_starts + chunk_frames
        is_before_context = key_positions < chunk_starts - ATTENTION_LEFT_CONTEXT_FRAMES
        bias = bias.masked_fill(is_after_chunk | is_before_context, -torch.inf)
    return F.pad(bias, (0, 1)).to(device)


class DualModeConvolution(ConvolutionModule):
    """A Conformer convolution with one kernel for non-streaming mode and one for streaming.

    The streaming kernel is non-causal, but is masked at the end of the chunk. In training, it is a
    dynamic masked convolution: each position also loses a random number of its future taps.
    """

    FORMAT_1_NAMES: ClassVar = {"streaming_taps": "streaming_kernel"}

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.streaming_kernel = create_near_identity_kernel(
            CONFORMER_KERNEL_SIZE, width, CONFORMER_KERNEL_SIZE // 2
        )

    @override
    def convolve(self, x: Tensor, state: StreamingState) -> Tensor:
        if not state.chunk_frames:
            return super().convolve(x, state)
        radius = CONFORMER_KERNEL_SIZE // 2
        padded = state.prepend_left_context(self, x, radius)
        look_ahead = min(radius, state.chunk_frames - 1)
        kernel = self.streaming_kernel[: radius + 1 + look_ahead]
        if look_ahead == 0:
            return apply_depthwise_convolution(padded, kernel)
        positions_in_chunk = torch.arange(x.shape[-2], device=x.device) % state.chunk_frames
        future_tap_counts = state.chunk_frames - 1 - positions_in_chunk
        if self.training:
            masked_tap_counts = torch.randint(radius + 1, x.shape[:-1], device=x.device)
            future_tap_counts = future_tap_counts.minimum(radius - masked_tap_counts)
        tap_offsets = torch.arange(-radius, look_ahead + 1, device=x.device)
        tap_mask = tap_offsets <= future_tap_counts[..., None]
        padded = F.pad(padded, (0, 0, 0, look_ahead))
        return apply_depthwise_convolution(padded, kernel, tap_mask.to(x.dtype))


class DualVcModel(nn.Module):
    """The recognizer, the encoder and the decoder, as separately callable stages.

    Each stage keeps its left context in a `StreamingState`. Only the Conformer layers depend on
    its chunk size: the recognizer and the postnet are causal in both modes.
    """

    FORMAT_1_NAMES: ClassVar = {
        "features_in": "feature_projection",
        "recogniser": "recognizer",
        "bottleneck": "bottleneck_head",
        "bottleneck_in": "encoder_projection",
        "pitch_in": "f0_projection",
        "voice_in": "film_generator",
    }

    def __init__(self, config: DualVcConfig) -> None:
        super().__init__()
        width = config.width
        self.feature_projection = nn.Linear(FEATURE_SIZE, config.recogniser_width)
        self.recognizer = nn.ModuleList(
            ResidualBlock(config.recogniser_width, 2, is_causal=True)
            for _ in range(config.recogniser_blocks)
        )
        self.bottleneck_head = nn.Linear(config.recogniser_width, BOTTLENECK_SIZE)
        self.encoder_projection = nn.Linear(BOTTLENECK_SIZE + LEVEL_HISTORY_FRAMES, width)
        self.encoder = _create_dual_mode_layers(width, config.encoder_layers)
        self.f0_projection = nn.Linear(2 * F0_FEATURE_SIZE, width)
        self.film_generator = nn.Sequential(
            nn.Linear(SPEAKER_VECTOR_SIZE, FILM_HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(FILM_HIDDEN_SIZE, 2 * width * (config.decoder_layers + 1)),
        )
        self.decoder = _create_dual_mode_layers(width, config.decoder_layers)
        self.postnet = Postnet(width, config.postnet_blocks, F0_FEATURE_SIZE, is_causal=True)

    def run_recognizer(self, features: FrontEndFeatures, state: StreamingState) -> Tensor:
        """Return the recognizer's last hidden state, which is the input of `bottleneck_head`."""
        x = self.feature_projection(features.recognizer_input)
        for block in self.recognizer:
            x = block(x, state=state)
        return apply_layer_norm(x)

    def encode(self, bottleneck: Tensor, levels: Tensor, state: StreamingState) -> Tensor:
        """Encode the bottleneck features and the front end's `levels` as (..., frames, width)."""
        x = self.encoder_projection(torch.cat([bottleneck, levels], -1))
        for layer in self.encoder:
            x = layer(x, state)
        return x

    def compute_conditioning(self, speaker_vector: Tensor) -> SpeakerConditioning:
        """Compute the decoder's conditioning from a (..., SPEAKER_VECTOR_SIZE) speaker vector."""
        film_output = self.film_generator(speaker_vector[..., None, :])
        film_parameters = film_output.chunk(2 * (len(self.decoder) + 1), -1)
        return SpeakerConditioning(
            mean_spectrum=get_mean_spectrum(speaker_vector)[..., None, :],
            shifts=film_parameters[0::2],
            scales=film_parameters[1::2],
        )

    def decode(
        self,
        encoder_output: Tensor,
        f0_hz: Tensor,
        peak_level: Tensor,
        speaker: SpeakerConditioning,
        state: StreamingState,
    ) -> Tensor:
        """Return two log-mel frames per frame of `encoder_output`, at the level of the input."""
        previous_f0_hz = state.prepend_left_context("f0", f0_hz[..., None], 1)[..., :-1, 0]
        are_both_voiced = previous_f0_hz * f0_hz > 0
        f0_delta = torch.where(are_both_voiced, F0_DELTA_SCALE * (f0_hz / previous_f0_hz).log(), 0)
        f0_delta = f0_delta.clamp(-MAX_F0_DELTA, MAX_F0_DELTA)
        f0_features = compute_prosody_features(f0_hz, f0_delta[..., None])
        x = encoder_output + self.f0_projection(stack_frame_pairs(f0_features))
        for layer_index, layer in enumerate(self.decoder):
            x = layer(speaker.apply_film(x, layer_index), state)
        x = speaker.apply_film(x, len(self.decoder))
        harmonic_template = get_stationary_harmonic_template(f0_hz)
        mel = speaker.mean_spectrum + self.postnet(x, harmonic_template, f0_features, state)
        return mel + (peak_level - TRAINING_PEAK_LEVEL).repeat_interleave(2, -2)


def _create_dual_mode_layers(width: int, layer_count: int) -> nn.ModuleList:
    return nn.ModuleList(
        ConformerLayer(width, QuietAttention, DualModeConvolution) for _ in range(layer_count)
    )
