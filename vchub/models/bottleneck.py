"""Bottleneck features: a low-dimensional projection of the content features.

It is trained to predict the spectral envelope, so the distance between two frames reflects their
phonetic difference, and little of the speaker remains.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from vchub.models.content_encoder import CONTENT_SIZE
from vchub.models.weights import load_bundled_network
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.utils.model_cache import cache_model

BOTTLENECK_NAME = "bottleneck"
BOTTLENECK_SIZE = 48


@dataclass(frozen=True)
class BottleneckConfig:
    """The bottleneck encoder's number of channels, and of residual blocks."""

    width: int = 192
    blocks: int = 2


class BottleneckEncoder(nn.Module):
    """Residual blocks that reduce content features to `BOTTLENECK_SIZE` channels."""

    FORMAT_1_NAMES: ClassVar = {"content_in": "input_projection", "out": "output_projection"}

    def __init__(self, config: BottleneckConfig) -> None:
        super().__init__()
        self.input_projection = nn.Linear(CONTENT_SIZE, config.width)
        self.blocks = nn.Sequential(
            *(ResidualBlock(config.width, expansion=2) for _ in range(config.blocks))
        )
        self.output_projection = nn.Linear(config.width, BOTTLENECK_SIZE)

    def forward(self, content: Tensor) -> Tensor:
        """Map (..., frames, CONTENT_SIZE) to layer-normalized (..., frames, BOTTLENECK_SIZE)."""
        hidden = apply_layer_norm(self.blocks(self.input_projection(content)))
        return apply_layer_norm(self.output_projection(hidden).float())


@cache_model
def _load_bottleneck_encoder(device: torch.device) -> BottleneckEncoder:
    return load_bundled_network(BOTTLENECK_NAME, BottleneckEncoder, BottleneckConfig, device)


def extract_bottleneck_features(content: Tensor) -> Tensor:
    """Apply the bundled `BottleneckEncoder` to `content`, (..., frames, CONTENT_SIZE)."""
    with autocast_if_fast(content.device):
        return _load_bottleneck_encoder(content.device)(content)
