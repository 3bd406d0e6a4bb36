"""Resemblyzer's GE2E speaker encoder, with its preprocessing.

The resemblyzer package needs a compiler to install and takes seconds to import, so this module
runs its weights directly.
"""

from typing import override

import numpy as np
import torch
import torch.nn.functional as F
import webrtcvad
from torch import Tensor, nn

from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.mel import compute_power, get_mel_filterbank
from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path, round_values
from vchub.evaluation.judges.clip import Clip
from vchub.nn.checkpoints import read_tensors

MIN_RMS = 10 ** (-30 / 20)  # Quieter clips are amplified to -30 dBFS.
VAD_AGGRESSIVENESS = 3
VAD_FRAME_SAMPLES = 480
VAD_SMOOTHING_FRAMES = 8
VAD_MARGIN_FRAMES = 3
BAND_COUNT = 40
FFT_SIZE = 400
HIDDEN_SIZE = 256
LSTM_LAYER_COUNT = 3
# The embedding is the mean over "partials": overlapping windows of the mel spectrogram.
PARTIAL_FRAMES = 160
PARTIAL_HOP_FRAMES = 77
MIN_PARTIAL_COVERAGE = 0.75  # A last partial with a smaller fraction of audio is dropped.
PARTIAL_BATCH_SIZE = 64


class ResemblyzerJudge(Judge):
    """Predicts a unit-length speaker `embedding`."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        weights, _ = read_tensors(resolve_weights_path(model, "model.safetensors"))
        self.network = nn.ModuleDict(
            {
                "lstm": nn.LSTM(BAND_COUNT, HIDDEN_SIZE, LSTM_LAYER_COUNT, batch_first=True),
                "linear": nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
            }
        )
        self.network.load_state_dict(weights)
        self.network.to(device)

    @override
    def observe(self, clip: Clip) -> Prediction:
        gain = max(1, MIN_RMS / float(clip.wave.square().mean().sqrt()))
        partials = _compute_partials(_remove_long_pauses(clip.wave * gain).to(self.device))
        final_states = []
        for batch in partials.split(PARTIAL_BATCH_SIZE):
            _, (hidden_states, _) = self.network["lstm"](batch)
            final_states.append(hidden_states[-1])
        embeddings = F.normalize(self.network["linear"](torch.cat(final_states)).relu())
        return {"embedding": round_values(F.normalize(embeddings.mean(0), dim=0))}


def _remove_long_pauses(waveform: Tensor) -> Tensor:
    """Keep the frames that WebRTC's VAD marks as speech, after a majority filter and a margin."""
    frame_count = len(waveform) // VAD_FRAME_SAMPLES
    frames = waveform[: frame_count * VAD_FRAME_SAMPLES].view(-1, VAD_FRAME_SAMPLES)
    pcm_frames = (frames * 32767).round().clamp(-32768, 32767).short().numpy()
    vad = webrtcvad.Vad(VAD_AGGRESSIVENESS)
    is_speech = [vad.is_speech(frame.tobytes(), SAMPLE_RATE) for frame in pcm_frames]

    half_width = VAD_SMOOTHING_FRAMES // 2
    speech_counts = np.convolve(is_speech, np.ones(VAD_SMOOTHING_FRAMES))[half_width:][:frame_count]
    dilated = np.convolve(speech_counts > half_width, np.ones(2 * VAD_MARGIN_FRAMES + 1))
    return frames[torch.from_numpy(dilated[VAD_MARGIN_FRAMES:-VAD_MARGIN_FRAMES] > 0)].flatten()


def _compute_partials(waveform: Tensor) -> Tensor:
    """Return (partials, PARTIAL_FRAMES, BAND_COUNT) windows of the mel power spectrogram."""
    start_limit = len(waveform) // HOP_LENGTH + 2 - PARTIAL_FRAMES + PARTIAL_HOP_FRAMES
    start_frames = range(0, max(1, start_limit), PARTIAL_HOP_FRAMES)
    last_partial_frames = len(waveform) / HOP_LENGTH - start_frames[-1]
    if len(start_frames) > 1 and last_partial_frames < MIN_PARTIAL_COVERAGE * PARTIAL_FRAMES:
        start_frames = start_frames[:-1]

    end_sample = (start_frames[-1] + PARTIAL_FRAMES) * HOP_LENGTH
    waveform = F.pad(waveform, (0, max(0, end_sample - len(waveform))))
    window = torch.hann_window(FFT_SIZE, device=waveform.device)
    spectrum = torch.stft(
        waveform, FFT_SIZE, HOP_LENGTH, window=window, pad_mode="constant", return_complex=True
    )
    mel = compute_power(spectrum.T) @ get_mel_filterbank(BAND_COUNT, FFT_SIZE, waveform.device)
    return mel.unfold(0, PARTIAL_FRAMES, PARTIAL_HOP_FRAMES)[: len(start_frames)].mT
