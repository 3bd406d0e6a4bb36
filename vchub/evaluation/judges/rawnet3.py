"""The RawNet3 speaker encoder (Jung et al., 2022), from an ESPnet-SPK checkpoint.

ESPnet's releases lag Python's and PyTorch's, so its default speaker encoder runs without it.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.judges.checkpoints import CheckpointLayers, pool_statistics
from vchub.nn.checkpoints import filter_state_dict

# The entries of ESPnet's training configuration that this module implements.
ARCHITECTURE = {
    "frontend": "asteroid_frontend",
    "normalize": None,
    "encoder": "rawnet3",
    "pooling": "chn_attn_stat",
    "projector": "rawnet3",
}
MIN_CUTOFF_HZ = 50
MIN_BANDWIDTH_HZ = 50
MAX_STANDARD_DEVIATION = 100


def is_rawnet3(config: Mapping[str, Any]) -> bool:
    """Return whether an ESPnet training configuration describes `ARCHITECTURE`."""
    return all(config.get(key) == value for key, value in ARCHITECTURE.items())


class RawNet3(CheckpointLayers):
    """A sinc filterbank, three Res2Net blocks and attentive statistics pooling."""

    def __init__(self, weights: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        super().__init__(weights)
        frontend_config = config.get("frontend_conf") or {}
        self.stride = frontend_config.get("sinc_stride", 16)
        self.log_floor = float(frontend_config.get("log_term", 1e-6))
        self.filters = _build_sinc_filters(filter_state_dict(weights, "frontend.conv.filterbank."))

    def compute_embedding(self, waveform: Tensor) -> Tensor:
        """Return the (1, embedding size) speaker embedding of a (samples,) waveform at 16 kHz."""
        features = self._compute_features(waveform)
        layer1 = self._apply_block(features, "encoder.layer1", dilation=2, pool_size=5)
        layer2 = self._apply_block(layer1, "encoder.layer2", dilation=3, pool_size=3)
        layer1 = F.max_pool1d(layer1, 3)
        layer3 = self._apply_block(layer1 + layer2, "encoder.layer3", dilation=4, pool_size=1)
        x = self.apply_convolution(torch.cat([layer1, layer2, layer3], 1), "encoder.layer4").relu()
        statistics = self._pool_frames(x)
        return self.apply_linear(self.apply_batch_norm(statistics, "projector.bn"), "projector.fc")

    def _compute_features(self, waveform: Tensor) -> Tensor:
        """Apply pre-emphasis and the sinc filterbank, and return mean-normalized log magnitudes."""
        padded = F.pad(waveform[None, None], (1, 0), "reflect")
        emphasized = F.conv1d(padded, self.weights["frontend.flipped_filter"])
        normalized = F.instance_norm(
            emphasized,
            weight=self.weights["frontend.norm.weight"],
            bias=self.weights["frontend.norm.bias"],
            eps=1e-4,
        )
        x = (F.conv1d(normalized, self.filters, stride=self.stride).abs() + self.log_floor).log()
        return x - x.mean(2, keepdim=True)

    def _apply_block(self, x: Tensor, name: str, dilation: int, pool_size: int) -> Tensor:
        """Apply a residual Res2Net block, max pooling and alpha feature map scaling (AFMS)."""
        hidden = self.apply_tdnn(x, f"{name}.conv1", f"{name}.bn1")
        hidden = self.apply_res2net(hidden, name, dilation)
        hidden = self.apply_tdnn(hidden, f"{name}.conv3", f"{name}.bn3")
        if x.shape != hidden.shape:
            x = self.apply_convolution(x, f"{name}.residual.0")
        pooled = F.max_pool1d(x + hidden, pool_size)
        gate = self.apply_linear(pooled.mean(2), f"{name}.afms.fc").sigmoid()
        return (pooled + self.weights[f"{name}.afms.alpha"]) * gate[..., None]

    def _pool_frames(self, x: Tensor) -> Tensor:
        """Apply channel-wise attentive statistics pooling, with global context."""
        std, mean = torch.std_mean(x, 2, correction=0, keepdim=True)
        std = std.clamp(torch.finfo(x.dtype).eps ** 0.5, MAX_STANDARD_DEVIATION)
        context = torch.cat([x, mean.expand_as(x), std.expand_as(x)], 1)
        hidden = self.apply_tdnn(context, "pooling.attention.0", "pooling.attention.2")
        attention = self.apply_convolution(hidden, "pooling.attention.3").softmax(2)
        statistics = pool_statistics(x, attention, min_variance=1e-4)
        statistics[:, x.shape[1] :].clamp_max_(MAX_STANDARD_DEVIATION)
        return statistics


def _build_sinc_filters(weights: Mapping[str, Tensor]) -> Tensor:
    """Return (filters, 1, taps): each learned band's even filter, then each one's odd filter."""
    low_hz = MIN_CUTOFF_HZ + weights["low_hz_"].abs()
    high_hz = (low_hz + MIN_BANDWIDTH_HZ + weights["band_hz_"].abs()).clamp_max(SAMPLE_RATE / 2)
    radians_per_hz = weights["n_"]  # At each tap before the center.
    low_phase = low_hz * radians_per_hz
    high_phase = high_hz * radians_per_hz
    envelope = weights["window_"] / (radians_per_hz * (high_hz - low_hz))
    even = (high_phase.sin() - low_phase.sin()) * envelope
    odd = (low_phase.cos() - high_phase.cos()) * envelope
    even = torch.cat([even, torch.ones_like(low_hz), even.flip(1)], 1)
    odd = torch.cat([odd, torch.zeros_like(low_hz), -odd.flip(1)], 1)
    return torch.cat([even, odd])[:, None]
