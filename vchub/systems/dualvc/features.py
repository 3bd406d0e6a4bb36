"""The causal front end of DualVC 2's recognizer. Its features do not depend on the input gain.

A level is the natural logarithm of an amplitude, so 1 unit is 8.7 dB.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from vchub.dsp.constants import HOP_LENGTH
from vchub.dsp.mel import compute_power, get_mel_filterbank
from vchub.dsp.prosody import stack_frame_pairs
from vchub.nn.streaming import StreamingState

# The analysis window is asymmetric, with a short decay, so that the newest samples have weight.
ANALYSIS_WINDOW_LENGTH = 512
WINDOW_DECAY_LENGTH = 112
FRONT_END_BANDS = 80
RUMBLE_BANDS = 2  # The lowest bands, which are excluded from the level.
MIN_BAND_POWER = 1e-16
SILENCE_LEVEL = -20.0
DYNAMIC_RANGE = 8.0  # Below the peak level.
# Mel frames of level history. It extends back past the delayed frames that are being rendered.
LEVEL_HISTORY_FRAMES = 8
LEVEL_SCALE = 1.5
LEVEL_OFFSET = 1.5
# The peak level is held for 8 s, and decays by 2 dB per second.
PEAK_HOLD_FRAMES = 400
PEAK_DECAY_PER_FRAME = 0.005
RUNNING_MEAN_FRAMES = 100  # 2 s.
RUNNING_MEAN_PRIOR_WEIGHT = 2  # Shrinks the mean toward 0 while there is little speech.
FEATURE_SIZE = 3 * FRONT_END_BANDS + LEVEL_HISTORY_FRAMES


class FrontEndFeatures(NamedTuple):
    """Features at 50 frames per second.

    Attributes:
        recognizer_input: (..., frames, FEATURE_SIZE), relative to `peak_level`.
        levels: (..., frames, LEVEL_HISTORY_FRAMES), relative to `peak_level`.
        peak_level: (..., frames, 1), the recent maximum of the level.
    """

    recognizer_input: Tensor
    levels: Tensor
    peak_level: Tensor


def compute_causal_power_spectrum(waveform: Tensor, state: StreamingState) -> Tensor:
    """Return (..., frames, bins), where a frame ends at each multiple of `HOP_LENGTH` samples."""
    context_length = ANALYSIS_WINDOW_LENGTH - HOP_LENGTH
    padded = state.prepend_left_context("stft", waveform[..., None], context_length)[..., 0]
    frames = padded.unfold(-1, ANALYSIS_WINDOW_LENGTH, HOP_LENGTH)
    return compute_power(torch.fft.rfft(frames * _get_asymmetric_window(waveform.device)))


def extract_features(power_spectrum: Tensor, state: StreamingState) -> FrontEndFeatures:
    """Compute the recognizer's input from the output of `compute_causal_power_spectrum`."""
    filterbank = get_mel_filterbank(FRONT_END_BANDS, ANALYSIS_WINDOW_LENGTH, power_spectrum.device)
    band_power = power_spectrum @ filterbank + MIN_BAND_POWER
    # Levels are relative to silence, so that a new stream's zero left context means silence.
    level = 0.5 * band_power[..., RUMBLE_BANDS:].mean(-1, keepdim=True).log() - SILENCE_LEVEL
    peak_level = _track_peak_level(level, state)
    padded_level = state.prepend_left_context("levels", level, LEVEL_HISTORY_FRAMES - 2)
    level_history = padded_level[..., 0].unfold(-1, LEVEL_HISTORY_FRAMES, 2)
    levels = (level_history - peak_level).clamp_min(-DYNAMIC_RANGE) / LEVEL_SCALE + LEVEL_OFFSET

    relative_mel = stack_frame_pairs(0.5 * band_power.log()) - SILENCE_LEVEL - peak_level
    mel = relative_mel.clamp_min(-DYNAMIC_RANGE - 1) / 2 + 2  # To about zero mean and unit scale.
    # The running mean spectrum lets the recognizer factor out the channel and the speaker.
    frame_weights = (levels[..., -1:] - LEVEL_OFFSET).exp()
    mean_spectrum = _compute_running_mean(mel[..., FRONT_END_BANDS:], frame_weights, state)
    recognizer_input = torch.cat([mel, mean_spectrum, levels], -1)
    return FrontEndFeatures(recognizer_input, levels, peak_level + SILENCE_LEVEL)


def _track_peak_level(level: Tensor, state: StreamingState) -> Tensor:
    frame_peaks = stack_frame_pairs(level).amax(-1, keepdim=True)
    history = state.prepend_left_context("peak", frame_peaks, PEAK_HOLD_FRAMES - 1)
    ages = torch.arange(PEAK_HOLD_FRAMES - 1, -1, -1, device=level.device)
    return (history.unfold(-2, PEAK_HOLD_FRAMES, 1) - PEAK_DECAY_PER_FRAME * ages).amax(-1)


def _compute_running_mean(mel: Tensor, frame_weights: Tensor, state: StreamingState) -> Tensor:
    # The weights are appended as a last channel, so that one cumulative sum covers both.
    weighted = torch.cat([mel * frame_weights, frame_weights], -1)
    cumulative = state.prepend_left_context("mean", weighted, RUNNING_MEAN_FRAMES).cumsum(-2)
    sums = cumulative[..., RUNNING_MEAN_FRAMES:, :] - cumulative[..., :-RUNNING_MEAN_FRAMES, :]
    return sums[..., :-1] / (sums[..., -1:] + RUNNING_MEAN_PRIOR_WEIGHT)


@cache
def _get_asymmetric_window(device: torch.device) -> Tensor:
    attack_length = ANALYSIS_WINDOW_LENGTH - WINDOW_DECAY_LENGTH
    attack = torch.hann_window(2 * attack_length)[:attack_length]
    decay = torch.hann_window(2 * WINDOW_DECAY_LENGTH)[WINDOW_DECAY_LENGTH:]
    return torch.cat([attack, decay]).to(device)
