"""F0 tracking by window-corrected autocorrelation and Viterbi search (Boersma, 1993).

Praat, the reference implementation, is under the GPL, and the bundled weights were trained on this
tracker's output. `vchub.dsp.streaming_f0` reuses its stages. F0 is in Hz, with 0 where unvoiced.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.mel import compute_power

MIN_TRACKED_F0_HZ = 55
MAX_SPEECH_F0_HZ = 800
F0_WINDOW_LENGTH = 768
F0_FFT_SIZE = 1152  # The window plus the longest period, so the autocorrelation does not wrap.
HIGHPASS_HZ = 40
LOWPASS_HZ = 3000
CANDIDATE_COUNT = 5
FRAMES_PER_BLOCK = 300  # A block fits in the CPU cache.

VOICING_THRESHOLD = 0.45
SILENCE_THRESHOLD = 0.03
OCTAVE_BONUS = 0.01
OCTAVE_JUMP_COST = 0.35
VOICING_CHANGE_COST = 0.14
OUTLIER_COST = 0.3  # Per octave of distance from the speaker's median F0, beyond the tolerance.
OUTLIER_TOLERANCE_OCTAVES = 0.7

# A whisper's resonances resemble a high F0, but their correlation does not persist to long lags.
LONG_LAG_HZ = 220
MAX_WHISPER_STRENGTH = 0.57
MIN_NON_WHISPER_FRAMES = 10


class F0SearchConfig(NamedTuple):
    """The highest F0 to consider, and the autocorrelation's number of lags per sample."""

    max_f0_hz: int
    lag_oversampling: int


SPEECH_SEARCH = F0SearchConfig(MAX_SPEECH_F0_HZ, 1)
SINGING_SEARCH = F0SearchConfig(1150, 4)  # Whole lags are too coarse for a period of 15 samples.


def track_f0(waveform: Tensor) -> Tensor:
    """Return the F0 of speech, (samples,), for each mel frame. A whisper is unvoiced throughout."""
    candidates_hz, strengths, relative_peaks = _analyze_waveform(waveform, SPEECH_SEARCH)
    long_lag_strengths = (strengths * (candidates_hz < LONG_LAG_HZ)).amax(1)
    if _is_whisper(long_lag_strengths, relative_peaks):
        return torch.zeros(len(candidates_hz), device=waveform.device)
    is_reliable = (strengths[:, 0] > 0.7) & (relative_peaks > 0.1)
    median_f0_hz = float(candidates_hz[is_reliable, 0].median()) if is_reliable.any() else None
    states = build_viterbi_states(candidates_hz, strengths, relative_peaks, median_f0_hz)
    return _decode_viterbi(*states).to(waveform.device)


def track_singing_f0(waveform: Tensor) -> Tensor:
    """Return the F0 of singing for each mel frame, up to C6 and without a bias to the median."""
    states = build_viterbi_states(*_analyze_waveform(waveform, SINGING_SEARCH), median_f0_hz=None)
    return _decode_viterbi(*states).to(waveform.device)


def _analyze_waveform(waveform: Tensor, search: F0SearchConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Run `find_f0_candidates` on each frame, with peaks relative to their 99th percentile."""
    padded = F.pad(waveform.cpu(), (F0_WINDOW_LENGTH // 2, F0_WINDOW_LENGTH // 2))
    frames = padded.unfold(0, F0_WINDOW_LENGTH, HOP_LENGTH)[:-1]
    block_results = [find_f0_candidates(block, search) for block in frames.split(FRAMES_PER_BLOCK)]
    candidates_hz, strengths, peaks = map(torch.cat, zip(*block_results, strict=True))
    return candidates_hz, strengths, peaks / peaks.quantile(0.99).clamp_min(1e-9)


def _is_whisper(long_lag_strengths: Tensor, relative_peaks: Tensor) -> bool:
    """Return whether the loud frames are aperiodic, and hardly any frame is clearly voiced.

    The second condition keeps speech under loud noise, such as applause, from being a whisper.
    """
    loud_strengths = long_lag_strengths[relative_peaks > 0.3]
    if not len(loud_strengths):
        return False
    is_clearly_voiced = (long_lag_strengths > 0.8) & (relative_peaks > 0.05)
    is_aperiodic = loud_strengths.quantile(0.85) < MAX_WHISPER_STRENGTH
    return bool(is_aperiodic and is_clearly_voiced.sum() < MIN_NON_WHISPER_FRAMES)


def find_f0_candidates(
    frames: Tensor, search: F0SearchConfig = SPEECH_SEARCH
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the strongest autocorrelation peaks of `frames`, (frames, F0_WINDOW_LENGTH).

    Returns:
        The candidates in Hz and their strengths, both (frames, CANDIDATE_COUNT) with the strongest
        first, and each frame's peak amplitude.
    """
    oversampling = search.lag_oversampling
    lag_rate = oversampling * SAMPLE_RATE
    lags = slice(lag_rate // search.max_f0_hz - 1, lag_rate // MIN_TRACKED_F0_HZ + 2)
    window, passband, window_correlation = _get_analysis_constants(oversampling)
    frames = (frames - frames.mean(1, keepdim=True)) * window
    power = compute_power(torch.fft.rfft(frames, F0_FFT_SIZE))
    correlation = oversampling * torch.fft.irfft(power * passband, oversampling * F0_FFT_SIZE)
    # Including some of the energy above the passband keeps fricatives unvoiced.
    energy = 0.8 * correlation[:, :1] + 0.2 * frames.square().sum(1, keepdim=True)
    correlation = correlation[:, lags] / (energy + 1e-12) / window_correlation[lags]

    # Parabolic interpolation refines the lag and the height of each peak.
    left, center, right = correlation[:, :-2], correlation[:, 1:-1], correlation[:, 2:]
    is_peak = (center > left) & (center >= right)
    offset = (0.5 * (right - left) / (2 * center - left - right).clamp_min(1e-9)).clamp(-1, 1)
    f0_hz = lag_rate / (torch.arange(lags.start + 1, lags.stop - 1) + offset)
    height = center + 0.25 * (right - left) * offset
    height = torch.where(height > 1, 1 / height, height)  # A change of level can exceed 1.
    strengths = torch.where(is_peak, height + OCTAVE_BONUS * (f0_hz / MAX_SPEECH_F0_HZ).log2(), -1)
    strengths, lag_indices = strengths.topk(CANDIDATE_COUNT)
    return f0_hz.gather(1, lag_indices), strengths, frames.abs().amax(1)


@cache
def _get_analysis_constants(oversampling: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the window, the passband's gains, and the window's normalized autocorrelation."""
    window = torch.hann_window(F0_WINDOW_LENGTH)
    window_power = compute_power(torch.fft.rfft(window, F0_FFT_SIZE))
    window_correlation = torch.fft.irfft(window_power, oversampling * F0_FFT_SIZE)
    frequencies_hz = torch.fft.rfftfreq(F0_FFT_SIZE, 1 / SAMPLE_RATE)
    passband = 1 / (1 + (frequencies_hz / LOWPASS_HZ) ** 4) * (frequencies_hz > HIGHPASS_HZ)
    return window, passband, window_correlation / window_correlation[0]


def build_viterbi_states(
    candidates_hz: Tensor, strengths: Tensor, relative_peaks: Tensor, median_f0_hz: float | None
) -> tuple[Tensor, Tensor]:
    """Prepend the unvoiced state to each frame's candidates.

    Args:
        candidates_hz: (frames, CANDIDATE_COUNT).
        strengths: (frames, CANDIDATE_COUNT).
        relative_peaks: Each frame's peak amplitude, where 1 is the loudest.
        median_f0_hz: If given, candidates far from it are penalized, since fricatives and creak
            resemble such an F0.

    Returns:
        The F0 and the score of each state, both (frames, CANDIDATE_COUNT + 1).
    """
    silence_bonus = (2 - relative_peaks * (1 + VOICING_THRESHOLD) / SILENCE_THRESHOLD).clamp_min(0)
    if median_f0_hz:
        octaves = (candidates_hz / median_f0_hz).log2().abs()
        strengths = strengths - OUTLIER_COST * (octaves - OUTLIER_TOLERANCE_OCTAVES).clamp(0, 1)
    unvoiced_scores = VOICING_THRESHOLD + silence_bonus[:, None]
    return F.pad(candidates_hz, (1, 0)), torch.cat([unvoiced_scores, strengths], 1)


def compute_transition_scores(states_hz: Tensor, state_scores: Tensor) -> np.ndarray:
    """Return (frames, state, previous state): each state's score minus the transition's cost.

    `states_hz` starts one frame earlier than `state_scores`.
    """
    log_f0 = states_hz.clamp_min(1).log2()
    costs = OCTAVE_JUMP_COST * (log_f0[1:, :, None] - log_f0[:-1, None, :]).abs()
    costs[:, 0, 1:] = VOICING_CHANGE_COST
    costs[:, 1:, 0] = VOICING_CHANGE_COST
    return (state_scores[:, :, None] - costs).double().numpy()


def _decode_viterbi(states_hz: Tensor, state_scores: Tensor) -> Tensor:
    """Return the F0 along the path with the highest total score."""
    transition_scores = compute_transition_scores(states_hz, state_scores[1:])
    path_scores = np.empty(tuple(states_hz.shape))
    path_scores[0] = state_scores[0].numpy()
    steps = zip(transition_scores, path_scores[:-1], path_scores[1:], strict=True)
    for frame_scores, previous_scores, current_scores in steps:
        np.maximum.reduce(frame_scores + previous_scores, 1, out=current_scores)
    backpointers = (transition_scores + path_scores[:-1, None]).argmax(2)
    reversed_path = [int(path_scores[-1].argmax())]
    for previous_states in backpointers[::-1].tolist():
        reversed_path.append(previous_states[reversed_path[-1]])
    return states_hz.gather(1, torch.tensor(reversed_path[::-1])[:, None])[:, 0]
