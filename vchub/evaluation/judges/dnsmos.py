"""DNSMOS P.835 and P.808 quality prediction, from the ONNX models in the speechmos package.

The package's own class imports librosa and Numba, which lags NumPy's releases, and cannot be
cancelled between windows.
"""

from dataclasses import replace
from typing import override

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.mel import compute_power, get_mel_filterbank
from vchub.evaluation.judges.base import Judge, Prediction
from vchub.evaluation.judges.clip import Clip
from vchub.utils.hub import fetch_model_file

WINDOW_SECONDS = 9.01
WINDOW_SAMPLES = int(WINDOW_SECONDS * SAMPLE_RATE)
FFT_SIZE = 321
BAND_COUNT = 120
DYNAMIC_RANGE_DB = 80
# The published quadratic from each raw P.835 output to MOS, in the model's output order.
CALIBRATION_POLYNOMIALS = {
    "dnsmos_sig": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_bak": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos": (-0.06766283, 1.11546468, 0.04602535),
}


class DnsmosJudge(Judge):
    """Predicts signal, background, overall and P.808 MOS, averaged over windows, on the CPU."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self.p835_session = _create_session(model, "sig_bak_ovr.onnx")
        self.p808_session = _create_session(model, "model_v8.onnx")

    @override
    def observe(self, clip: Clip) -> Prediction:
        window_scores = []
        for window in _split_windows(clip.wave):
            clip.checkpoint()
            window_scores.append(self._score_window(window))
        return {
            column: float(np.mean([scores[column] for scores in window_scores]))
            for column in window_scores[0]
        }

    def _score_window(self, window: Tensor) -> dict[str, float]:
        raw_scores = self.p835_session.run(None, {"input_1": window[None].numpy()})[0][0]
        scores = {
            column: float(np.polyval(coefficients, raw_score))
            for (column, coefficients), raw_score in zip(
                CALIBRATION_POLYNOMIALS.items(), raw_scores, strict=True
            )
        }
        log_mel = _compute_log_mel(window[:-HOP_LENGTH])[None].numpy()
        scores["dnsmos_p808"] = self.p808_session.run(None, {"input_1": log_mel})[0].item()
        return scores


class PeakNormalizedDnsmosJudge(DnsmosJudge):
    """DNSMOS for protocols that scale each clip to a peak of 1. Its scores depend on the level."""

    @override
    def observe(self, clip: Clip) -> Prediction:
        return super().observe(replace(clip, wave=clip.wave / clip.wave.abs().max()))


def _create_session(model: str, filename: str) -> onnxruntime.InferenceSession:
    path = fetch_model_file(model, filename)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def _split_windows(waveform: Tensor) -> list[Tensor]:
    """Return the windows that the reference implementation scores, 1 s apart.

    It doubles a short clip until a window fits, and skips each window that floating-point
    truncation leaves one sample short. Published scores depend on both.
    """
    while len(waveform) < WINDOW_SAMPLES:
        waveform = waveform.repeat(2)
    window_count = int(len(waveform) // SAMPLE_RATE - WINDOW_SECONDS) + 1
    windows = (
        waveform[start_seconds * SAMPLE_RATE : int((start_seconds + WINDOW_SECONDS) * SAMPLE_RATE)]
        for start_seconds in range(window_count)
    )
    return [window for window in windows if len(window) == WINDOW_SAMPLES]


def _compute_log_mel(waveform: Tensor) -> Tensor:
    """Return (frames, BAND_COUNT) levels, scaled so that 1 is the peak and 0 is 40 dB below it."""
    window = torch.hann_window(FFT_SIZE)
    spectrum = torch.stft(
        waveform, FFT_SIZE, HOP_LENGTH, window=window, pad_mode="constant", return_complex=True
    )
    mel = compute_power(spectrum.T) @ get_mel_filterbank(BAND_COUNT, FFT_SIZE, waveform.device)
    mel_db = 10 * mel.clamp_min(1e-10).log10()
    return (mel_db - mel_db.max()).clamp_min(-DYNAMIC_RANGE_DB) / 40 + 1
