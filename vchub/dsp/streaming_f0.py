"""Streaming F0 tracking by fixed-lag Viterbi search, with running speaker statistics."""

import math

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.constants import HOP_LENGTH, MIN_F0_HZ
from vchub.dsp.f0_tracking import (
    CANDIDATE_COUNT,
    F0_WINDOW_LENGTH,
    build_viterbi_states,
    compute_transition_scores,
    find_f0_candidates,
)
from vchub.dsp.f0_transform import F0_QUANTILES, F0Stats, transform_f0

F0_DELAY_FRAMES = 3  # How far the output, and therefore a streaming log-mel, lags the input.
VITERBI_LAG_FRAMES = 2
# Zeros replace the end of the newest analysis window, where its weight is nearly 0.
WINDOW_PADDING_SAMPLES = F0_WINDOW_LENGTH // 2 - 2 * HOP_LENGTH
PEAK_DECAY_PER_FRAME = 0.998

HISTOGRAM_BINS_PER_OCTAVE = 48
HISTOGRAM_OCTAVES = 5
HISTOGRAM_TIME_CONSTANT_FRAMES = 2000  # Counts voiced frames only.
HISTOGRAM_RESET_PEAK_RATIO = 10  # Periodic input before such a rise in level was hum, not speech.
MIN_FRAMES_FOR_MEDIAN = 30
RANGE_PRIOR_FRAMES = 150
# Speakers begin slightly above their median F0. The correction for that decays with more speech.
ONSET_BIAS_OCTAVES = 0.1
ONSET_BIAS_FRAMES = 60


class StreamingF0Tracker:
    """The causal form of `track_f0`. F0 is in Hz, with 0 where unvoiced.

    Each input must be a CPU tensor whose length is a multiple of `HOP_LENGTH`. Each hop yields one
    frame, which is `F0_DELAY_FRAMES` late.
    """

    def __init__(self) -> None:
        state_count = CANDIDATE_COUNT + 1
        self._left_context = torch.zeros(F0_WINDOW_LENGTH - WINDOW_PADDING_SAMPLES - HOP_LENGTH)
        self._pending_states_hz = torch.zeros(VITERBI_LAG_FRAMES, state_count)
        self._pending_backpointers = np.zeros((VITERBI_LAG_FRAMES, state_count), int)
        self._path_scores = np.zeros(state_count)
        self._peak = 1e-9
        self._peak_at_reset = 1e-9
        self._histogram = np.zeros(HISTOGRAM_OCTAVES * HISTOGRAM_BINS_PER_OCTAVE)
        self._stats: F0Stats | None = None

    def push(self, waveform: Tensor, target: F0Stats | None, semitones: float) -> Tensor:
        """Track the next samples, and map their F0 from the running statistics to `target`."""
        f0_hz = self.track(waveform)
        if self._stats is None or target is None:
            return transform_f0(f0_hz, None, None, semitones)
        voiced_frames = self._histogram.sum()
        # A few syllables give an unreliable range, so the estimate is shrunk towards the target's.
        weight = voiced_frames / (voiced_frames + RANGE_PRIOR_FRAMES)
        f0_range = self._stats.percentile_range**weight * target.percentile_range ** (1 - weight)
        onset_bias = ONSET_BIAS_OCTAVES * ONSET_BIAS_FRAMES / (voiced_frames + ONSET_BIAS_FRAMES)
        source = F0Stats(self._stats.median - onset_bias, f0_range)
        return transform_f0(f0_hz, source, target, semitones)

    def track(self, waveform: Tensor) -> Tensor:
        """Return the speaker's F0 for the next samples, and update the running statistics."""
        padding = waveform.new_zeros(WINDOW_PADDING_SAMPLES)
        padded = torch.cat([self._left_context, waveform, padding])
        self._left_context = padded[len(waveform) : -WINDOW_PADDING_SAMPLES]
        frames = padded.unfold(0, F0_WINDOW_LENGTH, HOP_LENGTH)
        candidates_hz, strengths, peaks = find_f0_candidates(frames)
        self._update_peak(peaks)
        median_f0_hz = None
        if self._stats is not None and self._histogram.sum() > MIN_FRAMES_FOR_MEDIAN:
            median_f0_hz = 2**self._stats.median
        states = build_viterbi_states(candidates_hz, strengths, peaks / self._peak, median_f0_hz)
        f0_hz = self._decode_viterbi(*states)
        self._update_stats([value for value in f0_hz.tolist() if value > 0])
        return f0_hz

    def _update_peak(self, peaks: Tensor) -> None:
        decayed_peak = self._peak * PEAK_DECAY_PER_FRAME ** len(peaks)
        self._peak = max(decayed_peak, float(peaks.max()), 1e-9)
        if self._peak > HISTOGRAM_RESET_PEAK_RATIO * self._peak_at_reset:
            self._peak_at_reset = self._peak
            self._histogram[:] = 0
            self._stats = None

    def _decode_viterbi(self, states_hz: Tensor, state_scores: Tensor) -> Tensor:
        """Extend the search, and return the F0 of the frames that leave its lag window."""
        frame_count = len(states_hz)
        states_hz = torch.cat([self._pending_states_hz, states_hz])
        backpointers = list(self._pending_backpointers)
        for scores in compute_transition_scores(states_hz[VITERBI_LAG_FRAMES - 1 :], state_scores):
            totals = scores + self._path_scores
            backpointers.append(totals.argmax(1))
            self._path_scores = totals.max(1) - totals.max()
        reversed_path = [int(self._path_scores.argmax())]
        for previous_states in reversed(backpointers[1:]):
            reversed_path.append(previous_states[reversed_path[-1]])
        self._pending_states_hz = states_hz[-VITERBI_LAG_FRAMES:]
        self._pending_backpointers = np.array(backpointers[-VITERBI_LAG_FRAMES:])
        return states_hz[range(frame_count), reversed_path[::-1][:frame_count]]

    def _update_stats(self, voiced_f0_hz: list[float]) -> None:
        if not voiced_f0_hz:
            return
        self._histogram *= (1 - 1 / HISTOGRAM_TIME_CONSTANT_FRAMES) ** len(voiced_f0_hz)
        for f0_hz in voiced_f0_hz:
            self._histogram[int(math.log2(f0_hz / MIN_F0_HZ) * HISTOGRAM_BINS_PER_OCTAVE)] += 1
        distribution = self._histogram.cumsum() / self._histogram.sum()
        quantile_bins = np.interp(F0_QUANTILES, distribution, np.arange(1, len(distribution) + 1))
        quantiles = quantile_bins / HISTOGRAM_BINS_PER_OCTAVE + math.log2(MIN_F0_HZ)
        self._stats = F0Stats.from_quantiles(*quantiles.tolist())
