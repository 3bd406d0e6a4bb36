"""The multiscale Transformer: a global model over frames, and a local one over a frame's codes."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.nn.attention import HEAD_SIZE, attend_heads, split_heads
from vchub.nn.blocks import apply_layer_norm
from vchub.systems.make_a_voice.tokenizer import FRAME_SIZE, ResidualQuantizer, TokenType

TAG_COUNT = 2  # The language and the task, at the start of the sequence.
TRAINING_PROMPT_FRAMES = 110
# One patch in this many gets the previous frame as input. With every frame, the model copies it.
FEEDBACK_INTERVAL = 6
MAX_ALIBI_SLOPE = 0.6
MIN_ALIBI_SLOPE = 0.05
QUERY_INIT_GAIN = 1.5
EMBEDDING_INIT_STD = 0.5


class KvCache:
    """One layer's KV cache, preallocated for `capacity` positions."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0

    def append(self, key_value: Tensor) -> Tensor:
        """Store (..., 2 * heads, positions, HEAD_SIZE), and return every position so far."""
        if self.length == 0:
            self._buffer = key_value.new_empty(*key_value.shape[:-2], self.capacity, HEAD_SIZE)
        start = self.length
        self.length += key_value.shape[-2]
        self._buffer[..., start : self.length, :] = key_value
        return self._buffer[..., : self.length, :]


class TransformerLayer(nn.Module):
    """A pre-norm layer of self-attention and a feed-forward network."""

    FORMAT_1_NAMES: ClassVar = {
        "parts": "qkv_projection",
        "out": "output_projection",
        "widen": "up_projection",
        "narrow": "down_projection",
    }

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.qkv_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        self.up_projection = nn.Linear(width, expansion * width)
        self.down_projection = nn.Linear(expansion * width, width)
        # With keys initialized equal to queries, attention retrieves similar frames from the
        # prompt from the first step of training.
        with torch.no_grad():
            self.qkv_projection.weight[:width] *= QUERY_INIT_GAIN
            self.qkv_projection.weight[width : 2 * width] = self.qkv_projection.weight[:width]

    def forward(self, x: Tensor, bias: Tensor | None, cache: KvCache | None) -> Tensor:
        """Transform (batch, positions, width) `x`. `bias` is added to the attention scores."""
        heads = split_heads(self.qkv_projection(apply_layer_norm(x)))
        query, key_value = heads.tensor_split([heads.shape[-3] // 3], -3)
        if cache is not None:
            key_value = cache.append(key_value)
        key, value = key_value.chunk(2, -3)
        x = x + self.output_projection(attend_heads(query, key, value, bias))
        return x + self.down_projection(F.silu(self.up_projection(apply_layer_norm(x))))


class TransformerStack(nn.ModuleList):
    """A sequence of `TransformerLayer`, followed by layer normalization."""

    def forward(
        self, x: Tensor, bias: Tensor | None, caches: list[KvCache] | None = None
    ) -> Tensor:
        """Run every layer. With `caches`, `x` holds only the new positions."""
        for index, layer in enumerate(self):
            x = layer(x, bias, caches[index] if caches else None)
        return apply_layer_norm(x)

    def create_caches(self, capacity: int) -> list[KvCache]:
        """Return an empty KV cache for each layer."""
        return [KvCache(capacity) for _ in self]


class MultiscaleTransformer(nn.Module):
    """A decoder-only model of RVQ tokens.

    The global model's input is a prefix of tags and an optional prompt, then one patch of aligned
    conditions per output frame. It regresses each frame, and the local model quantizes that
    estimate one codebook at a time.
    """

    FORMAT_1_NAMES: ClassVar = {
        "over_frames": "global_transformer",
        "over_codes": "local_transformer",
        "last_patch": "previous_frame_projection",
        "outline": "frame_predictor",
        "handed": "global_to_local",
        "codes_so_far": "residual_projection",
        "slots": "codebook_embeddings",
        "correction": "output_head",
    }

    def __init__(
        self,
        width: int,
        layer_count: int,
        local_width: int,
        local_layer_count: int,
        expansion: int,
        codebook_count: int,
    ) -> None:
        super().__init__()
        self.head_count = width // HEAD_SIZE
        self.global_transformer = TransformerStack(
            TransformerLayer(width, expansion) for _ in range(layer_count)
        )
        self.local_transformer = TransformerStack(
            TransformerLayer(local_width, expansion) for _ in range(local_layer_count)
        )
        self.previous_frame_projection = nn.Linear(FRAME_SIZE, width, bias=False)
        self.frame_predictor = nn.Linear(width, len(TokenType) * FRAME_SIZE)
        self.global_to_local = nn.Linear(width, local_width)
        self.residual_projection = nn.Linear(FRAME_SIZE, local_width)
        self.codebook_embeddings = nn.Parameter(
            EMBEDDING_INIT_STD * torch.randn(len(TokenType), codebook_count, local_width)
        )
        self.output_head = nn.Linear(local_width, FRAME_SIZE + 1)
        nn.init.zeros_(self.output_head.weight)

    def forward(self, prefix: Tensor, conditions: Tensor, previous_frames: Tensor) -> Tensor:
        """Return the (batch, frames, width) global states, with teacher forcing.

        Args:
            prefix: (batch, prefix length, width).
            conditions: (batch, frames, width).
            previous_frames: (batch, frames, FRAME_SIZE): the frame before each patch, or zeros.
        """
        prefix_length = prefix.shape[1]
        x = torch.cat([prefix, conditions + self.previous_frame_projection(previous_frames)], 1)
        positions = torch.arange(x.shape[1], device=x.device)
        bias = self._compute_attention_bias(positions, len(positions), prefix_length)
        return self.global_transformer(x, bias)[:, prefix_length:]

    def predict_frames(self, states: Tensor, token_type: TokenType) -> Tensor:
        """Return the global model's unquantized (..., FRAME_SIZE) estimate of each frame."""
        return self.frame_predictor(states).float().chunk(len(TokenType), -1)[token_type]

    def compute_logits(
        self, states: Tensor, token_type: TokenType, quantizer: ResidualQuantizer, tokens: Tensor
    ) -> Tensor:
        """Return (frames, codebooks, codes) logits, each given the preceding true `tokens`."""
        code_vectors = quantizer.get_code_vectors(tokens)
        preceding_sums = code_vectors.cumsum(1) - code_vectors
        residuals = self.predict_frames(states, token_type)[:, None] - preceding_sums
        x = (
            self.global_to_local(states)[:, None]
            + self.codebook_embeddings[token_type]
            + self.residual_projection(residuals)
        )
        codebook_count = len(quantizer.codebooks)
        causal_mask = torch.full((codebook_count, codebook_count), -math.inf, device=x.device)
        hidden_states = self.local_transformer(x, causal_mask.triu(1))
        logits = self._compute_distance_logits(
            hidden_states.transpose(0, 1), residuals.transpose(0, 1), quantizer.codebooks
        )
        return logits.transpose(0, 1)

    def decode_greedy(
        self, states: Tensor, token_type: TokenType, quantizer: ResidualQuantizer
    ) -> Tensor:
        """Decode (frames, width) global `states` to (frames, codebooks) tokens."""
        caches = self.local_transformer.create_caches(len(quantizer.codebooks))
        context = self.global_to_local(states)
        residuals = self.predict_frames(states, token_type)
        tokens = []
        embeddings = self.codebook_embeddings[token_type]
        for embedding, codebook in zip(embeddings, quantizer.codebooks, strict=True):
            x = context + embedding + self.residual_projection(residuals)
            hidden_states = self.local_transformer(x[:, None], None, caches)[:, 0]
            codes = self._compute_distance_logits(hidden_states, residuals, codebook).argmax(-1)
            tokens.append(codes)
            residuals = residuals - codebook[codes]
        return torch.stack(tokens, 1)

    def generate_tokens(
        self,
        prefix: Tensor,
        conditions: Tensor,
        token_type: TokenType,
        quantizer: ResidualQuantizer,
    ) -> Tensor:
        """Generate (frames, codebooks) tokens from an unbatched `prefix` and `conditions`.

        There is exactly one output frame per frame of `conditions`, so no stop token is needed.
        """
        prefix_length = len(prefix)
        positions = torch.arange(prefix_length + len(conditions), device=prefix.device)
        caches = self.global_transformer.create_caches(len(positions))
        bias = self._compute_attention_bias(positions[:prefix_length], prefix_length, prefix_length)
        self.global_transformer(prefix[None], bias, caches)  # Prefill.
        previous_frame = prefix.new_zeros(1, FRAME_SIZE)
        tokens = []
        # Only a group's first patch depends on generated tokens, so a group takes one step.
        for group_positions, group_conditions in zip(
            positions[prefix_length:].split(FEEDBACK_INTERVAL),
            conditions.split(FEEDBACK_INTERVAL),
            strict=True,
        ):
            feedback = self.previous_frame_projection(previous_frame)
            x = group_conditions + F.pad(feedback, (0, 0, 0, len(group_conditions) - 1))
            key_count = caches[0].length + len(group_positions)
            bias = self._compute_attention_bias(group_positions, key_count, prefix_length)
            states = self.global_transformer(x[None], bias, caches)[0]
            group_tokens = self.decode_greedy(states, token_type, quantizer)
            tokens.append(group_tokens)
            previous_frame = quantizer.decode(group_tokens[-1:])
        return torch.cat(tokens)

    def _compute_distance_logits(
        self, hidden_states: Tensor, residuals: Tensor, codebooks: Tensor
    ) -> Tensor:
        """Score each code by its negative squared distance to the corrected residual.

        With logits tied to the codebook, what is learned for a code generalizes to its neighbors.
        """
        correction, log_precision = self.output_head(hidden_states).float().split(FRAME_SIZE, -1)
        with torch.autocast(hidden_states.device.type, enabled=False):
            half_squared_norms = 0.5 * codebooks.square().sum(-1)[..., None, :]
            scores = (residuals + correction) @ codebooks.mT - half_squared_norms
            return scores * log_precision.exp()

    def _compute_attention_bias(
        self, query_positions: Tensor, key_count: int, prefix_length: int
    ) -> Tensor:
        """Return a causal (heads, queries, keys) ALiBi bias, with no decay toward the prefix."""
        key_positions = torch.arange(key_count, device=query_positions.device)
        slopes = torch.logspace(
            math.log10(MAX_ALIBI_SLOPE), math.log10(MIN_ALIBI_SLOPE), self.head_count
        )
        distances = query_positions[:, None] - key_positions
        bias = -slopes.to(key_positions.device)[:, None, None] * distances
        # A prompt longer than in training gets no more attention in total.
        length_penalty = math.log(max(1, (prefix_length - TAG_COUNT) / TRAINING_PROMPT_FRAMES))
        is_output_query = query_positions[:, None] >= prefix_length
        bias = bias.masked_fill(is_output_query & (key_positions < prefix_length), -length_penalty)
        bias = bias.masked_fill(key_positions < TAG_COUNT, 0)
        return bias.masked_fill(distances < 0, -math.inf)
