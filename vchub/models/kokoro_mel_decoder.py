"""A small mel decoder that replaces Kokoro's waveform generator, which takes 90% of its time.

It predicts a log-mel from the generator's inputs, with enough quality for a converter to recover
the words. Its weights go by the name `kokoro-sketcher`.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS, TYPICAL_LOG_MEL
from vchub.nn.blocks import ResidualBlock, apply_layer_norm

MEL_DECODER_NAME = "kokoro-sketcher"
KOKORO_FEATURE_SIZE = 512
ACOUSTIC_STYLE_SIZE = 128  # The first half of Kokoro's style vector. The second half is prosodic.
MAX_HARMONIC_DEPTH = 1.5


@dataclass(frozen=True)
class KokoroMelDecoderConfig:
    """The mel decoder's number of channels, and of residual blocks."""

    width: int = 192
    blocks: int = 5


class KokoroMelDecoder(nn.Module):
    """Residual blocks with FiLM from Kokoro's acoustic style vector."""

    FORMAT_1_NAMES: ClassVar = {"features_in": "input_projection", "out": "output_projection"}

    def __init__(self, config: KokoroMelDecoderConfig) -> None:
        super().__init__()
        self.input_projection = nn.Linear(KOKORO_FEATURE_SIZE, config.width)
        self.blocks = nn.ModuleList(
            ResidualBlock(config.width, expansion=3, conditioning_size=ACOUSTIC_STYLE_SIZE)
            for _ in range(config.blocks)
        )
        self.output_projection = nn.Linear(config.width, 2 * MEL_BANDS + 1)
        nn.init.zeros_(self.output_projection.weight)

    def forward(
        self, features: Tensor, harmonic_template: Tensor, acoustic_style: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return a log-mel, (..., frames, MEL_BANDS), and voicing logits, (..., frames).

        Args:
            features: (..., frames, KOKORO_FEATURE_SIZE), at the mel frame rate.
            harmonic_template: Of an F0 contour that is interpolated through unvoiced frames.
            acoustic_style: (..., ACOUSTIC_STYLE_SIZE).
        """
        x = self.input_projection(apply_layer_norm(features))
        for block in self.blocks:
            x = block(x, acoustic_style[..., None, :])
        output = self.output_projection(apply_layer_norm(x)).float()
        envelope, depth_logits, voicing_logits = output.split(MEL_BANDS, -1)
        log_envelope = TYPICAL_LOG_MEL + 2 * envelope
        harmonics = torch.sigmoid(depth_logits) * MAX_HARMONIC_DEPTH * harmonic_template
        return log_envelope + harmonics, voicing_logits[..., 0]
