"""The bundled emotion classifier: a linear probe on the lower layers of wav2vec 2.0.

It does not use Whisper, so that it shares no backbone with the systems that it judges.
"""

import json
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parametrize
from transformers import Wav2Vec2Model

from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.loudness import compute_frame_power, detect_active_frames
from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.hub_models import load_pretrained_network
from vchub.nn.checkpoints import read_tensors

BACKBONE_LAYER_COUNT = 8
TRIM_MARGIN_FRAMES = 8
LENGTH_MULTIPLE_SAMPLES = SAMPLE_RATE // 10


class Wav2Vec2FeatureExtractor:
    """Utterance-level statistics of the first `BACKBONE_LAYER_COUNT` layers of wav2vec 2.0."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        self.network = load_pretrained_network(
            Wav2Vec2Model, model, num_hidden_layers=BACKBONE_LAYER_COUNT
        )
        # Weight normalization would otherwise be recomputed for each clip.
        parametrize.remove_parametrizations(self.network.encoder.pos_conv_embed.conv, "weight")
        self.network.to(device, dtype)

    def __call__(self, waveform: Tensor) -> Tensor:
        """Return each hidden state's mean and standard deviation over time, as one vector.

        The result does not depend on the level, or on silence before and after the speech.
        """
        waveform = _trim_silence(waveform)
        waveform = F.layer_norm(waveform, waveform.shape, eps=1e-12)
        waveform = F.pad(waveform, (0, -len(waveform) % LENGTH_MULTIPLE_SAMPLES))
        output = self.network(waveform[None].to(self.network.dtype), output_hidden_states=True)
        hidden_states = torch.cat(output.hidden_states).float()
        return torch.cat([hidden_states.mean(1), hidden_states.std(1)], 1).flatten()


class EmotionJudge(Judge):
    """Predicts class probabilities (`chances`), and reports its own held-out `accuracy`."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        weights, metadata = read_tensors(resolve_weights_path(model, "model.safetensors"))
        self.head_weights = {key: tensor.to(device) for key, tensor in weights.items()}
        self.labels = json.loads(metadata["labels"])
        self.accuracy = float(metadata["accuracy"])
        self.feature_extractor = Wav2Vec2FeatureExtractor(metadata["backbone"], device, dtype)

    @override
    def observe(self, clip: Clip) -> Prediction:
        probabilities = self.average_over_windows(clip, self._compute_probabilities)
        return {
            "chances": dict(zip(self.labels, probabilities, strict=True)),
            "accuracy": self.accuracy,
        }

    def _compute_probabilities(self, waveform: Tensor) -> Tensor:
        class_scores = F.linear(self.feature_extractor(waveform), **self.head_weights)
        return F.normalize(class_scores.relu(), p=1, dim=0)


def _trim_silence(waveform: Tensor) -> Tensor:
    active_frames = detect_active_frames(compute_frame_power(waveform)).nonzero()[:, 0]
    start_frame = max(0, int(active_frames[0]) - TRIM_MARGIN_FRAMES)
    end_frame = int(active_frames[-1]) + TRIM_MARGIN_FRAMES
    return waveform[start_frame * HOP_LENGTH : end_frame * HOP_LENGTH]
