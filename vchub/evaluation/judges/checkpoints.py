"""Inference from third-party checkpoints, without the toolkits that wrote them."""

import re
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.nn.checkpoints import filter_state_dict

# Substitutions from fairseq's parameter names to those of transformers, applied in order.
FAIRSEQ_KEY_PATTERNS = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2\.(1\.)?": r"\1.layer_norm.",
    r"^layer_norm": "feature_projection.layer_norm",
    r"^post_extract_proj": "feature_projection.projection",
    r"pos_conv\.0": "pos_conv_embed.conv",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
    r"self_attn_layer_norm": "layer_norm",
    r"self_attn\.": "attention.",
    r"fc1": "feed_forward.intermediate_dense",
    r"fc2": "feed_forward.output_dense",
    r"grep_linear": "gru_rel_pos_linear",
    r"grep_a$": "gru_rel_pos_const",
    r"relative_attention_bias": "rel_attn_embed",
}
WAV2VEC2_HEAD_SIZE = 64
WAV2VEC2_CONVOLUTION_COUNT = 7


class CheckpointLayers:
    """The layers that ECAPA-TDNN and RawNet3 share, applied by their key prefix in a state dict.

    Activations are (batch, channels, frames).
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def apply_convolution(self, x: Tensor, name: str, dilation: int = 1) -> Tensor:
        """Apply a 1-D convolution with "same" padding."""
        weight = self.weights[f"{name}.weight"]
        bias = self.weights.get(f"{name}.bias")
        return F.conv1d(x, weight, bias, padding="same", dilation=dilation)

    def apply_linear(self, x: Tensor, name: str) -> Tensor:
        """Apply a linear layer to (batch, channels)."""
        return F.linear(x, **filter_state_dict(self.weights, f"{name}."))

    def apply_batch_norm(self, x: Tensor, name: str) -> Tensor:
        """Apply batch normalization with its running statistics."""
        keys = ("running_mean", "running_var", "weight", "bias")
        mean, variance, weight, bias = (self.weights[f"{name}.{key}"] for key in keys)
        return F.batch_norm(x, mean, variance, weight, bias)

    def apply_tdnn(
        self, x: Tensor, convolution_name: str, norm_name: str, dilation: int = 1
    ) -> Tensor:
        """Apply a TDNN layer: convolution, ReLU and batch normalization."""
        hidden = self.apply_convolution(x, convolution_name, dilation).relu()
        return self.apply_batch_norm(hidden, norm_name)

    def apply_res2net(self, x: Tensor, name: str, dilation: int) -> Tensor:
        """Convolve each channel group but the last, adding the previous group's output first."""
        groups = list(x.split(len(self.weights[f"{name}.convs.0.weight"]), 1))
        for index in range(len(groups) - 1):
            inputs = groups[index] + groups[index - 1] if index else groups[0]
            layer_names = f"{name}.convs.{index}", f"{name}.bns.{index}"
            groups[index] = self.apply_tdnn(inputs, *layer_names, dilation)
        return torch.cat(groups, 1)


def pool_statistics(x: Tensor, frame_weights: Tensor, min_variance: float) -> Tensor:
    """Concatenate each channel's weighted mean and standard deviation over frames."""
    mean = (frame_weights * x).sum(2)
    variance = (frame_weights * x.square()).sum(2) - mean.square()
    return torch.cat([mean, variance.clamp_min(min_variance).sqrt()], 1)


def load_fairseq_encoder(
    model_class: Any, weights: Mapping[str, Tensor], **config_options: Any
) -> Any:
    """Load a wav2vec 2.0 or WavLM state dict in fairseq's naming into a transformers class.

    The model's size is inferred from `weights`, which must hold every parameter.
    """
    hidden_size, convolution_channels = weights["post_extract_proj.weight"].shape
    config = model_class.config_class(
        hidden_size=hidden_size,
        num_attention_heads=hidden_size // WAV2VEC2_HEAD_SIZE,
        num_hidden_layers=sum(key.endswith("fc1.weight") for key in weights),
        intermediate_size=len(weights["encoder.layers.0.fc1.bias"]),
        conv_dim=(convolution_channels,) * WAV2VEC2_CONVOLUTION_COUNT,
        mask_time_prob=0.0,
        **config_options,
    )
    encoder = model_class(config).eval()
    encoder.load_state_dict(
        {_convert_fairseq_key(key): tensor for key, tensor in weights.items() if key != "mask_emb"}
    )
    return encoder


def _convert_fairseq_key(key: str) -> str:
    for pattern, replacement in FAIRSEQ_KEY_PATTERNS.items():
        key = re.sub(pattern, replacement, key)
    return key
