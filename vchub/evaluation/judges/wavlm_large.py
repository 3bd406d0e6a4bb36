"""UniSpeech's speaker verifier: an ECAPA-TDNN over a weighted sum of WavLM-large's layers."""

from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import WavLMModel

from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path
from vchub.evaluation.judges.checkpoints import (
    CheckpointLayers,
    load_fairseq_encoder,
    pool_statistics,
)
from vchub.evaluation.judges.clip import Clip
from vchub.nn.checkpoints import filter_state_dict

BLOCK_DILATIONS = {"layer2": 2, "layer3": 3, "layer4": 4}


class EcapaTdnn(CheckpointLayers):
    """Three SE-Res2Net blocks and attentive statistics pooling."""

    def compute_embedding(self, features: Tensor) -> Tensor:
        """Return the (batch, embedding size) embeddings of (batch, channels, frames) features."""
        x = self.apply_tdnn(F.instance_norm(features), "layer1.conv", "layer1.bn")
        block_outputs = []
        for name, dilation in BLOCK_DILATIONS.items():
            x = self._apply_block(x, name, dilation)
            block_outputs.append(x)
        x = self.apply_convolution(torch.cat(block_outputs, 1), "conv").relu()

        hidden = self.apply_convolution(x, "pooling.linear1").tanh()
        attention = self.apply_convolution(hidden, "pooling.linear2").softmax(2)
        statistics = pool_statistics(x, attention, min_variance=1e-9)
        return self.apply_linear(self.apply_batch_norm(statistics, "bn"), "linear")

    def _apply_block(self, x: Tensor, name: str, dilation: int) -> Tensor:
        hidden = self.apply_tdnn(x, f"{name}.Conv1dReluBn1.conv", f"{name}.Conv1dReluBn1.bn")
        hidden = self.apply_res2net(hidden, f"{name}.Res2Conv1dReluBn", dilation)
        hidden = self.apply_tdnn(hidden, f"{name}.Conv1dReluBn2.conv", f"{name}.Conv1dReluBn2.bn")
        squeezed = self.apply_linear(hidden.mean(2), f"{name}.SE_Connect.linear1").relu()
        gate = self.apply_linear(squeezed, f"{name}.SE_Connect.linear2").sigmoid()
        return x + hidden * gate[..., None]


class WavLmLargeJudge(Judge):
    """Predicts a speaker `embedding`."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        path = resolve_weights_path(model, "wavlm_large_finetune.pth")
        weights = torch.load(path, device, weights_only=True)["model"]
        self.encoder = load_fairseq_encoder(
            WavLMModel,
            filter_state_dict(weights, "feature_extract.model."),
            feat_extract_norm="layer",
            do_stable_layer_norm=True,
        ).to(device)
        self.layer_weights = weights["feature_weight"].softmax(0)
        self.head = EcapaTdnn(
            {key: tensor for key, tensor in weights.items() if "feature_extract." not in key}
        )

    @override
    def observe(self, clip: Clip) -> Prediction:
        return {"embedding": self.average_over_windows(clip, self._compute_embedding)}

    def _compute_embedding(self, waveform: Tensor) -> Tensor:
        normalized = F.layer_norm(waveform, waveform.shape)
        output = self.encoder(normalized[None], output_hidden_states=True)
        hidden_states = torch.stack([*output.hidden_states[:-1], output.last_hidden_state], -1)
        return self.head.compute_embedding((hidden_states @ self.layer_weights).mT)
