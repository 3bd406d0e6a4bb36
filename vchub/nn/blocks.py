"""A ConvNeXt-style residual block with optional FiLM conditioning, and its operations."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.nn.streaming import StreamingState

KERNEL_SIZE = 5
MAX_UNFOLDED_FRAMES = 31  # Up to this length, one product over `unfold` is the fastest convolution.


class ResidualBlock(nn.Module):
    """A depthwise convolution over time, layer normalization, FiLM and a feed-forward network.

    Args:
        width: The number of channels.
        expansion: The feed-forward network's hidden size, as a multiple of `width`.
        conditioning_size: The size of the vector that drives FiLM. 0 omits FiLM.
        is_causal: Whether the kernel ends at the current frame. If so, `forward` needs a `state`.
    """

    FORMAT_1_NAMES: ClassVar = {
        "taps": "kernel",
        "steer": "film",
        "widen": "up_projection",
        "narrow": "down_projection",
    }

    def __init__(
        self, width: int, expansion: int, conditioning_size: int = 0, is_causal: bool = False
    ) -> None:
        super().__init__()
        current_frame_index = KERNEL_SIZE - 1 if is_causal else KERNEL_SIZE // 2
        self.kernel = create_near_identity_kernel(KERNEL_SIZE, width, current_frame_index)
        self.film = nn.Linear(conditioning_size, 2 * width) if conditioning_size else None
        self.up_projection = nn.Linear(width, expansion * width)
        self.down_projection = nn.Linear(expansion * width, width)

    def forward(
        self, x: Tensor, conditioning: Tensor | None = None, state: StreamingState | None = None
    ) -> Tensor:
        """Transform `x`, (..., time, width). `conditioning` must broadcast over its time axis."""
        if state is None:
            padded = F.pad(x, (0, 0, KERNEL_SIZE // 2, KERNEL_SIZE // 2))
        else:
            padded = state.prepend_left_context(self, x, KERNEL_SIZE - 1)
        hidden = apply_layer_norm(apply_depthwise_convolution(padded, self.kernel))
        if self.film is not None:
            scale, shift = self.film(conditioning).chunk(2, -1)
            hidden = shift.addcmul(hidden, 1 + scale)
        return x + self.down_projection(F.silu(self.up_projection(hidden)))


def create_near_identity_kernel(kernel_size: int, width: int, identity_index: int) -> nn.Parameter:
    """Create a (kernel_size, width) depthwise kernel: 1 at `identity_index`, plus noise."""
    noise = 0.2 * torch.randn(kernel_size, width)
    return nn.Parameter(noise + torch.eye(kernel_size)[identity_index, :, None])


def apply_layer_norm(x: Tensor) -> Tensor:
    """Normalize the last axis to zero mean and unit variance, without learned parameters."""
    return F.layer_norm(x, x.shape[-1:])


def apply_depthwise_convolution(
    padded: Tensor, kernel: Tensor, tap_mask: Tensor | None = None
) -> Tensor:
    """Filter each channel over time with its own kernel.

    Args:
        padded: (..., time + kernel_size - 1, width).
        kernel: (kernel_size, width).
        tap_mask: (..., time, kernel_size), with 0 for the taps that a frame may not use, and 1 for
            the others. The first tap must never be masked.

    Returns:
        (..., time, width).
    """
    kernel_size = len(kernel)
    frame_count = padded.shape[-2] - kernel_size + 1
    kernel = kernel.to(padded.dtype)
    if frame_count <= MAX_UNFOLDED_FRAMES:
        weights = kernel if tap_mask is None else kernel * tap_mask[..., None]
        return (padded.unfold(-2, kernel_size, 1).mT * weights).sum(-2)
    # On a CPU, the backward pass of shifted sums is much faster than that of a grouped `conv1d`.
    output = padded.narrow(-2, 0, frame_count) * kernel[0]
    for tap in range(1, kernel_size):
        shifted = padded.narrow(-2, tap, frame_count)
        if tap_mask is not None:
            shifted = shifted * tap_mask[..., tap, None]
        output = output.addcmul(shifted, kernel[tap])
    return output
