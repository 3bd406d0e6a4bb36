"""The Vec-Tok-VC+ model: a residual k-means decoupler and a prompt-based Conformer."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from vchub.dsp.constants import INAUDIBLE_LOG_MEL, LOG_MEL_SCALE, MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.prosody import PROSODY_SIZE, stack_frame_pairs
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.models.postnet import Postnet
from vchub.models.speaker_encoder import compute_mean_spectrum
from vchub.nn.attention import validate_attention_width
from vchub.nn.blocks import apply_layer_norm
from vchub.nn.conformer import ConformerLayer
from vchub.nn.kmeans import encode_residual, fit_residual_codebooks

SYSTEM_NAME = "vec-tok-vc-plus"
# In content frames: a 3 s prompt, followed by a 4 s target.
PROMPT_FRAMES = 150
TARGET_FRAMES = 200


@dataclass(frozen=True)
class VecTokConfig:
    """Architecture hyperparameters. `codes` and `residual_codes` are the two codebook sizes."""

    width: int = 192
    layers: int = 6
    postnet_blocks: int = 2
    codes: int = 1024
    residual_codes: int = 256

    def __post_init__(self) -> None:
        validate_attention_width(self.width)


class InputFeatures(NamedTuple):
    """Model inputs, each (batch, frames, size).

    `bottleneck` has 50 frames per second, and the other two have 100.
    """

    bottleneck: Tensor
    prosody: Tensor
    harmonic_template: Tensor

    def slice_frames(self, start: int, stop: int) -> InputFeatures:
        """Return the features of the content frames from `start` to `stop`."""
        mel_frames = slice(2 * start, 2 * stop)
        return InputFeatures(
            self.bottleneck[:, start:stop],
            self.prosody[:, mel_frames],
            self.harmonic_template[:, mel_frames],
        )


class ResidualKMeansDecoupler(nn.Module):
    """Two-stage quantization that separates content from speaker.

    The first codebook removes speaker information from a frame. The second quantizes the residual,
    which restores lost content. With `residual_code_count=0` there is no second stage.
    """

    codebook: Tensor
    residual_codebook: Tensor

    def __init__(self, code_count: int, residual_code_count: int) -> None:
        super().__init__()
        self.register_buffer("codebook", torch.zeros(code_count, BOTTLENECK_SIZE))
        self.register_buffer("residual_codebook", torch.zeros(residual_code_count, BOTTLENECK_SIZE))

    def fit_codebooks(self, frames: Tensor) -> None:
        """Fit the codebooks to `frames`, of shape (frames, BOTTLENECK_SIZE)."""
        codebooks = self._get_codebooks()
        fitted_codebooks = fit_residual_codebooks(frames, map(len, codebooks))
        for codebook, centroids in zip(codebooks, fitted_codebooks, strict=True):
            codebook.copy_(centroids)

    def forward(self, frames: Tensor) -> Tensor:
        """Replace each of (..., BOTTLENECK_SIZE) `frames` by the sum of its centroids."""
        codes = encode_residual(frames, self._get_codebooks())
        quantized = self.codebook[codes[..., 0]]
        if len(self.residual_codebook) == 0:
            return quantized
        return quantized + self.residual_codebook[codes[..., 1]]

    def _get_codebooks(self) -> list[Tensor]:
        if len(self.residual_codebook) == 0:
            return [self.codebook]
        return [self.codebook, self.residual_codebook]


class VecTokModel(nn.Module):
    """Conformer layers over a speaker prompt that is concatenated in time before the content."""

    FORMAT_1_NAMES: ClassVar = {
        "content_in": "content_projection",
        "prompt_in": "prompt_encoder",
        "summary": "global_prompt_encoder",
        "envelope": "envelope_projection",
    }

    def __init__(self, config: VecTokConfig) -> None:
        super().__init__()
        width = config.width
        self.decoupler = ResidualKMeansDecoupler(config.codes, config.residual_codes)
        self.content_projection = nn.Linear(BOTTLENECK_SIZE + 2 * PROSODY_SIZE, width)
        self.prompt_encoder = nn.Sequential(
            nn.Linear(width + 2 * MEL_BANDS, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.global_prompt_encoder = nn.Sequential(
            nn.Linear(width + MEL_BANDS, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.layers = nn.ModuleList(ConformerLayer(width) for _ in range(config.layers))
        self.envelope_projection = nn.Linear(width, MEL_BANDS)
        self.postnet = Postnet(width, config.postnet_blocks, PROSODY_SIZE)
        nn.init.zeros_(self.envelope_projection.weight)

    def forward(
        self, source: InputFeatures, prompt: InputFeatures, prompt_mel: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Predict the log-mel of `source` in the voice of `prompt`.

        Returns:
            The log-mel, (batch, mel frames, MEL_BANDS), and each layer's hidden states for the
            frames of `source`, (batch, content frames, width).
        """
        prompt_envelope = (
            prompt_mel.clamp_min(INAUDIBLE_LOG_MEL)
            - self.postnet.harmonic_depth * prompt.harmonic_template
        )
        prompt_loudness = prompt.prosody[..., -1:]
        mean_spectrum = compute_mean_spectrum(prompt_envelope, prompt_loudness)[:, None]
        prompt_content = self._embed_content(prompt)
        relative_envelope = stack_frame_pairs(prompt_envelope - mean_spectrum) / LOG_MEL_SCALE
        prompt_acoustics = self.prompt_encoder(torch.cat([prompt_content, relative_envelope], -1))
        pooled_acoustics = apply_layer_norm(prompt_acoustics.mean(1, keepdim=True))
        global_features = torch.cat([pooled_acoustics, mean_spectrum - TYPICAL_LOG_MEL], -1)

        x = torch.cat([prompt_content + prompt_acoustics, self._embed_content(source)], 1)
        x = x + self.global_prompt_encoder(global_features)
        prompt_length = prompt_content.shape[1]
        hidden_states = []
        for layer in self.layers:
            x = layer(x)
            hidden_states.append(x[:, prompt_length:])
        envelope_offset = self.envelope_projection(apply_layer_norm(hidden_states[-1])).float()
        envelope = mean_spectrum + envelope_offset.repeat_interleave(2, 1)
        mel = envelope + self.postnet(hidden_states[-1], source.harmonic_template, source.prosody)
        return mel, hidden_states

    def _embed_content(self, features: InputFeatures) -> Tensor:
        content = self.decoupler(features.bottleneck)
        prosody = stack_frame_pairs(features.prosody)
        return self.content_projection(torch.cat([content, prosody], -1))
