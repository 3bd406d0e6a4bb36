"""F0 tracking by SwiftF0. The systems use another tracker, so the judge cannot share its errors."""

from pathlib import Path
from typing import override

import numpy as np
import onnxruntime
import torch
from swift_f0 import SwiftF0

from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import normalize_rms
from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path
from vchub.evaluation.judges.clip import Clip

VOICING_THRESHOLD = 0.5  # SwiftF0's confidence is calibrated for this value.


class SingleThreadedSwiftF0(SwiftF0):
    """SwiftF0 with the model at `model_path`. The base constructor only loads the packaged one."""

    def __init__(self, model_path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])


class PitchJudge(Judge):
    """Predicts F0 (`hz`, 0 where unvoiced) and level (`db`) per 16 ms frame, and `seconds`."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self.tracker = SingleThreadedSwiftF0(resolve_weights_path(model, "model.onnx"))

    @override
    def observe(self, clip: Clip) -> Prediction:
        track = self.tracker.detect(normalize_rms(clip.wave).numpy(), SAMPLE_RATE)
        f0_hz = np.where(track.confidence >= VOICING_THRESHOLD, track.pitch_hz, 0)
        return {
            "hz": f0_hz.round(1).tolist(),
            "db": track.loudness_db.round(1).tolist(),
            "seconds": len(clip.wave) / SAMPLE_RATE,
        }
