"""Semantic and acoustic tokens: residual k-means codes of two kinds of 20 ms frame."""

from enum import IntEnum
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor, nn

from vchub.dsp.constants import INAUDIBLE_LOG_MEL, MEL_BANDS
from vchub.dsp.envelope import compute_spectral_envelope
from vchub.dsp.mel import compute_log_magnitude
from vchub.dsp.prosody import compute_loudness, stack_frame_pairs
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.nn.kmeans import encode_residual, fit_residual_codebooks

FRAME_SIZE = BOTTLENECK_SIZE + 4  # Equal for both token types, so that one model predicts either.
# A semantic frame ends with the voicing and the loudness of its two mel frames.
VOICING_CHANNELS = slice(-4, -2)
LOUDNESS_CHANNELS = slice(-2, None)
PROSODY_SCALE = 2.5
# An acoustic frame ends with DCT coefficients of the difference between its two mel frames.
DELTA_COEFFICIENT_COUNT = 6
ACOUSTIC_SCALE = 4.0


class TokenType(IntEnum):
    """The output of a generation stage. The values index embeddings in the weights."""

    SEMANTIC = 0
    ACOUSTIC = 1


class ResidualQuantizer(nn.Module):
    """Residual vector quantization (RVQ) with k-means codebooks."""

    FORMAT_1_NAMES: ClassVar = {"books": "codebooks"}

    codebooks: Tensor

    def __init__(self, codebook_count: int, codebook_size: int) -> None:
        super().__init__()
        self.register_buffer("codebooks", torch.zeros(codebook_count, codebook_size, FRAME_SIZE))

    def fit_codebooks(self, frames: Tensor) -> None:
        """Fit the codebooks to `frames`, of shape (frames, FRAME_SIZE)."""
        codebook_sizes = [len(codebook) for codebook in self.codebooks]
        self.codebooks.copy_(torch.stack(fit_residual_codebooks(frames, codebook_sizes)))

    def encode(self, frames: Tensor) -> Tensor:
        """Quantize (..., FRAME_SIZE) `frames` to (..., codebooks) tokens."""
        return encode_residual(frames, self.codebooks)

    def decode(self, tokens: Tensor) -> Tensor:
        """Reconstruct (..., FRAME_SIZE) frames from (..., codebooks) `tokens`."""
        return self.get_code_vectors(tokens).sum(-2)

    def get_code_vectors(self, tokens: Tensor) -> Tensor:
        """Return the (..., codebooks, FRAME_SIZE) centroids of `tokens`."""
        return self.codebooks[torch.arange(len(self.codebooks), device=tokens.device), tokens]


def compute_semantic_frames(bottleneck: Tensor, f0_hz: Tensor, log_mel: Tensor) -> Tensor:
    """Append voicing and loudness to `bottleneck`, which lacks them, so that text predicts them."""
    voicing = stack_frame_pairs((f0_hz > 0).float()[..., None])
    loudness = stack_frame_pairs(compute_loudness(log_mel))
    return torch.cat([bottleneck, PROSODY_SCALE * voicing, PROSODY_SCALE * loudness], -1)


def decode_voicing(semantic_frames: Tensor) -> Tensor:
    """Return the (..., mel frames) mask of the voiced frames."""
    return semantic_frames[..., VOICING_CHANNELS].flatten(-2) > PROSODY_SCALE / 2


def compute_acoustic_frames(spectrum: Tensor, f0_hz: Tensor, mean_spectrum: Tensor) -> Tensor:
    """Return DCT coefficients of the log envelope, relative to the speaker's `mean_spectrum`."""
    envelope = compute_log_magnitude(compute_spectral_envelope(spectrum, f0_hz))
    relative_envelope = envelope.clamp_min(INAUDIBLE_LOG_MEL) - mean_spectrum[..., None, :]
    return stack_frame_pairs(relative_envelope) @ _get_dct_basis(f0_hz.device) / ACOUSTIC_SCALE


def decode_envelope(acoustic_frames: Tensor, mean_spectrum: Tensor) -> Tensor:
    """Invert `compute_acoustic_frames`, to a (..., mel frames, MEL_BANDS) log envelope."""
    with torch.autocast(acoustic_frames.device.type, enabled=False):
        frame_pairs = acoustic_frames @ _get_dct_basis(acoustic_frames.device).T * ACOUSTIC_SCALE
    return frame_pairs.reshape(*frame_pairs.shape[:-2], -1, MEL_BANDS) + mean_spectrum[..., None, :]


@cache
def _get_dct_basis(device: torch.device) -> Tensor:
    """Return an orthonormal (2 * MEL_BANDS, FRAME_SIZE) basis for a pair of mel frames."""
    band_centers = torch.arange(MEL_BANDS) + 0.5
    cosines = (torch.outer(band_centers, torch.arange(FRAME_SIZE)) * torch.pi / MEL_BANDS).cos()
    static = cosines[:, : FRAME_SIZE - DELTA_COEFFICIENT_COUNT]
    delta = cosines[:, :DELTA_COEFFICIENT_COUNT]
    basis = torch.cat([torch.cat([static, static]), torch.cat([-delta, delta])], 1)
    return (basis / basis.norm(dim=0)).to(device)
