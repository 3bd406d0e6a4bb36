"""Speech enhancement: denoising and dereverberation by a learned gain mask on the mel bands.

It keeps a recording's noise and room from being copied as part of the voice. Its weights and its
training command go by the name `restorer`.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS
from vchub.dsp.mel import bands_to_bins, compute_log_magnitude, istft, spectrum_to_mel, stft
from vchub.dsp.prosody import stack_frame_pairs
from vchub.dsp.smoothing import compute_moving_average
from vchub.models.weights import load_bundled_network
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.utils.model_cache import cache_model

ENHANCER_NAME = "restorer"
SUMMARY_SIZE = 64
MIN_LOG_MEL = -10.0
PEAK_RADIUS_BANDS = 3


@dataclass(frozen=True)
class EnhancerConfig:
    """The enhancer's number of channels, and of residual blocks in both stages together."""

    width: int = 192
    blocks: int = 6


class SpeechEnhancer(nn.Module):
    """Two stages of residual blocks. An utterance-level summary drives the second one's FiLM."""

    FORMAT_1_NAMES: ClassVar = {
        "frames_in": "input_projection",
        "floor_in": "noise_floor_projection",
        "first": "local_blocks",
        "summary": "summary_projection",
        "second": "conditioned_blocks",
        "out": "output_projection",
        "over_floor": "snr_weights",
    }

    def __init__(self, config: EnhancerConfig) -> None:
        super().__init__()
        width = config.width
        local_block_count = config.blocks // 2
        self.input_projection = nn.Linear(2 * MEL_BANDS, width)
        self.noise_floor_projection = nn.Linear(MEL_BANDS, width)
        self.local_blocks = nn.ModuleList(
            ResidualBlock(width, expansion=2) for _ in range(local_block_count)
        )
        self.summary_projection = nn.Linear(width, SUMMARY_SIZE)
        self.conditioned_blocks = nn.ModuleList(
            ResidualBlock(width, expansion=2, conditioning_size=SUMMARY_SIZE)
            for _ in range(config.blocks - local_block_count)
        )
        self.output_projection = nn.Linear(width, 4 * MEL_BANDS)
        self.snr_weights = nn.Parameter(torch.zeros(MEL_BANDS))
        nn.init.zeros_(self.output_projection.weight)

    def forward(self, log_mel: Tensor) -> Tensor:
        """Map RMS-normalized speech, (..., frames, MEL_BANDS), to log gains of at most 0."""
        frame_count = log_mel.shape[-2]
        even_padding = (0, 0, 0, frame_count % 2)
        log_mel = F.pad(log_mel.clamp_min(MIN_LOG_MEL), even_padding, value=MIN_LOG_MEL)
        noise_floor = log_mel.kthvalue(1 + frame_count // 8, -2, keepdim=True).values
        # The offsets and scales bring both inputs to about zero mean and unit variance.
        x = self.input_projection(stack_frame_pairs(log_mel / 2 + 2.5))
        x = x + self.noise_floor_projection(noise_floor / 2 + 3.5)
        for block in self.local_blocks:
            x = block(x)
        # The amount of reverberation is evident only over the whole recording.
        summary = F.silu(self.summary_projection(apply_layer_norm(x))).mean(-2, keepdim=True)
        for block in self.conditioned_blocks:
            x = block(x, summary)
        output = self.output_projection(apply_layer_norm(x)).float()
        bias, peak_weights = output.view(*log_mel.shape[:-1], -1).chunk(2, -1)
        # The network cannot resolve single harmonics, so it predicts how much to favor any peak.
        local_mean = compute_moving_average(log_mel, 2 * PEAK_RADIUS_BANDS + 1)
        logits = 2 + 3 * bias + 2 * peak_weights * (log_mel - local_mean)
        logits = logits + self.snr_weights * (log_mel - noise_floor)
        return F.logsigmoid(logits)[..., :frame_count, :]


@cache_model
def _load_enhancer(device: torch.device) -> SpeechEnhancer:
    return load_bundled_network(ENHANCER_NAME, SpeechEnhancer, EnhancerConfig, device)


def enhance_speech(waveform: Tensor) -> Tensor:
    """Reduce noise and reverberation in up to 30 s of RMS-normalized speech, (samples,).

    The result is truncated to a multiple of `HOP_LENGTH`.
    """
    spectrum = stft(waveform)
    log_mel = compute_log_magnitude(spectrum_to_mel(spectrum))
    with autocast_if_fast(waveform.device):
        log_gains = _load_enhancer(waveform.device)(log_mel)
    return istft(spectrum * bands_to_bins(log_gains.exp()))
