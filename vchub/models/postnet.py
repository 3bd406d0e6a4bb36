"""The postnet, which upsamples a decoder's output to the mel frame rate and adds harmonics."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.streaming import StreamingState


class Postnet(nn.Module):
    """Predicts an envelope correction, and the depth at which to apply a harmonic template.

    Args:
        width: The decoder's number of channels.
        block_count: The number of residual blocks.
        prosody_size: The number of frame-level prosody features.
        is_causal: Whether the blocks are causal. If so, `forward` needs a `state`.
    """

    FORMAT_1_NAMES: ClassVar = {
        "detail_in": "harmonic_projection",
        "out": "output_projection",
        "ripple_depth": "harmonic_depth",
    }

    def __init__(
        self, width: int, block_count: int, prosody_size: int, is_causal: bool = False
    ) -> None:
        super().__init__()
        self.upsample = nn.Linear(width, 2 * width)
        self.harmonic_projection = nn.Linear(MEL_BANDS + prosody_size, width)
        self.blocks = nn.ModuleList(
            ResidualBlock(width, expansion=2, is_causal=is_causal) for _ in range(block_count)
        )
        self.output_projection = nn.Linear(width, 2 * MEL_BANDS)
        self.harmonic_depth = nn.Parameter(torch.linspace(0.9, 0.2, MEL_BANDS))
        nn.init.zeros_(self.output_projection.weight)

    def forward(
        self,
        hidden: Tensor,
        harmonic_template: Tensor,
        prosody: Tensor,
        state: StreamingState | None = None,
    ) -> Tensor:
        """Return the residual to add to a coarse log envelope, (..., frames, MEL_BANDS).

        Args:
            hidden: The decoder's output, (..., frames / 2, width).
            harmonic_template: (..., frames, MEL_BANDS).
            prosody: (..., frames, prosody_size).
            state: The stream's state, for a causal postnet.
        """
        x = self.upsample(apply_layer_norm(hidden)).view(*harmonic_template.shape[:-1], -1)
        x = x + self.harmonic_projection(torch.cat([harmonic_template, prosody], -1))
        for block in self.blocks:
            x = block(x, state=state)
        envelope, depth = self.output_projection(apply_layer_norm(x)).float().chunk(2, -1)
        return envelope + (self.harmonic_depth + 0.5 * depth) * harmonic_template
