"""UTMOS22's strong learner (Saeki et al., 2022), from the weights that SpeechMOS publishes."""

from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Wav2Vec2Model

from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path
from vchub.evaluation.judges.checkpoints import load_fairseq_encoder
from vchub.evaluation.judges.clip import Clip
from vchub.nn.checkpoints import filter_state_dict

LSTM_GATE_COUNT = 4


class UtmosJudge(Judge):
    """Predicts `utmos`: the mean of frame scores from wav2vec 2.0, a BLSTM and a two-layer head."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        path = resolve_weights_path(model, "utmos22_strong_step7459_v1.pt")
        weights = torch.load(path, device, weights_only=True)
        encoder_weights = filter_state_dict(weights, "wav2vec2.")
        self.encoder = load_fairseq_encoder(Wav2Vec2Model, encoder_weights).to(device)
        # The embeddings of the corpus and of the mean listener, whose rating is predicted.
        self.conditioning = torch.cat([weights["domain_emb"], weights["judge_emb"]], 1)
        gate_rows, input_size = weights["blstm.weight_ih_l0"].shape
        hidden_size = gate_rows // LSTM_GATE_COUNT
        self.lstm = nn.LSTM(input_size, hidden_size, bidirectional=True, device=device)
        self.lstm.load_state_dict(filter_state_dict(weights, "blstm."))
        self.hidden_weights = filter_state_dict(weights, "projection.0.")
        self.output_weights = filter_state_dict(weights, "projection.2.")

    @override
    def observe(self, clip: Clip) -> Prediction:
        return {"utmos": self.average_over_windows(clip, self._predict_mos)[0]}

    def _predict_mos(self, waveform: Tensor) -> Tensor:
        features = self.encoder(waveform[None]).last_hidden_state[0]
        conditioning = self.conditioning.expand(len(features), -1)
        lstm_output, _ = self.lstm(torch.cat([features, conditioning], 1))
        hidden = F.linear(lstm_output, **self.hidden_weights).relu()
        return 3 + 2 * F.linear(hidden, **self.output_weights).mean()  # From [-1, 1] to [1, 5].
