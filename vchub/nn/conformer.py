"""The Conformer layer (Gulati et al., 2020), with replaceable attention and convolution."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.nn.attention import compute_attention
from vchub.nn.blocks import (
    apply_depthwise_convolution,
    apply_layer_norm,
    create_near_identity_kernel,
)
from vchub.nn.streaming import StreamingState

CONFORMER_KERNEL_SIZE = 7
NON_STREAMING = StreamingState()


class SelfAttention(nn.Module):
    """Multi-head self-attention over the whole input."""

    FORMAT_1_NAMES: ClassVar = {"parts": "qkv_projection", "out": "output_projection"}

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        # With equal query and key weights, similar frames attend to each other from the start.
        with torch.no_grad():
            self.qkv_projection.weight[width : 2 * width] = self.qkv_projection.weight[:width]

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        """Attend within `x`, (..., time, width). Only streaming subclasses use `state`."""
        query, key, value = self.qkv_projection(x).chunk(3, -1)
        return self.output_projection(compute_attention(query, key, value))


class ConvolutionModule(nn.Module):
    """A gated linear unit, a depthwise convolution, layer normalization, SiLU and a projection."""

    FORMAT_1_NAMES: ClassVar = {
        "gated": "glu_projection",
        "taps": "kernel",
        "out": "output_projection",
    }

    def __init__(self, width: int) -> None:
        super().__init__()
        self.glu_projection = nn.Linear(width, 2 * width)
        self.kernel = create_near_identity_kernel(
            CONFORMER_KERNEL_SIZE, width, CONFORMER_KERNEL_SIZE // 2
        )
        self.output_projection = nn.Linear(width, width)

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        """Transform `x`, (..., time, width)."""
        hidden = self.convolve(F.glu(self.glu_projection(x)), state)
        return self.output_projection(F.silu(apply_layer_norm(hidden)))

    def convolve(self, x: Tensor, state: StreamingState) -> Tensor:
        """Apply the centered depthwise convolution. Streaming subclasses override this."""
        padding = CONFORMER_KERNEL_SIZE // 2
        return apply_depthwise_convolution(F.pad(x, (0, 0, padding, padding)), self.kernel)


class ConformerLayer(nn.Module):
    """Self-attention and convolution between two half-step feed-forward networks, all pre-norm."""

    FORMAT_1_NAMES: ClassVar = {"before": "first_feed_forward", "after": "second_feed_forward"}

    def __init__(
        self,
        width: int,
        attention_type: type[SelfAttention] = SelfAttention,
        convolution_type: type[ConvolutionModule] = ConvolutionModule,
    ) -> None:
        super().__init__()
        self.first_feed_forward = _create_feed_forward(width)
        self.second_feed_forward = _create_feed_forward(width)
        self.attention = attention_type(width)
        self.convolution = convolution_type(width)

    def forward(self, x: Tensor, state: StreamingState = NON_STREAMING) -> Tensor:
        """Transform `x`, (..., time, width)."""
        x = x.add(self.first_feed_forward(apply_layer_norm(x)), alpha=0.5)
        x = x + self.attention(apply_layer_norm(x), state)
        x = x + self.convolution(apply_layer_norm(x), state)
        return x.add(self.second_feed_forward(apply_layer_norm(x)), alpha=0.5)


def _create_feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
