"""The live path's vocoder: source-filter synthesis at 16 kHz, refined by fast Griffin-Lim.

It is causal and has no trained parameters. Its iterations change only samples not yet emitted.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from torch import Tensor

from vchub.audio import Samples
from vchub.dsp.constants import FFT_SIZE, HOP_LENGTH, MEL_BANDS, WINDOW_LENGTH
from vchub.dsp.harmonics import compute_frame_phases, generate_pulse_train
from vchub.dsp.mel import HOPS_PER_WINDOW, bands_to_bins, get_mel_filterbank

ITERATION_COUNT = 10
GRIFFIN_LIM_MOMENTUM = 0.85
LIFTER_LENGTH = 30  # In samples of quefrency: shorter than the period of any speaking voice.
VOICED_NOISE_GAIN = 0.3
PAST_FRAMES = 2
EXTRAPOLATED_FRAMES = 2  # Copies of the last frame replace the future frames that overlap it.
EMITTED_HOPS = HOPS_PER_WINDOW - 1  # At the start of the working buffer; these may not change.
HANN_WINDOW = torch.hann_window(WINDOW_LENGTH).numpy()
MEL_FILTERBANK = get_mel_filterbank(MEL_BANDS, FFT_SIZE, torch.device("cpu")).numpy()
BANDS_TO_BINS = bands_to_bins(torch.eye(MEL_BANDS)).contiguous().numpy()


class StreamingVocoder:
    """A vocoder with no look-ahead.

    It iterates in NumPy, whose overhead per call is lower than PyTorch's on so few frames.
    """

    def __init__(self, seed: int) -> None:
        buffer_length = (EMITTED_HOPS + PAST_FRAMES + EXTRAPOLATED_FRAMES) * HOP_LENGTH
        self._rng = np.random.default_rng(seed)
        self._past_f0_hz = torch.zeros(HOPS_PER_WINDOW)
        self._past_mel = np.zeros((PAST_FRAMES, MEL_BANDS), np.float32)
        self._waveform = np.zeros(buffer_length, np.float32)
        self._noise = np.zeros(buffer_length, np.float32)
        self._phase = 0.0

    def push(self, log_mel: Tensor, f0_hz: Tensor) -> Samples:
        """Synthesize the next frames, from CPU tensors (frames, MEL_BANDS) and (frames,).

        Returns:
            `frames * HOP_LENGTH` samples, which end at the center of the last frame.
        """
        sample_count = len(f0_hz) * HOP_LENGTH
        mel = log_mel.exp().numpy()
        target_mel = np.concatenate([self._past_mel, mel, mel[[-1] * EXTRAPOLATED_FRAMES]])
        self._past_mel = mel[-PAST_FRAMES:]
        previous_estimate = np.concatenate([self._waveform, np.zeros(sample_count, np.float32)])
        waveform = _run_griffin_lim(self._advance_excitation(f0_hz), target_mel, previous_estimate)
        self._waveform = waveform[sample_count:]
        return waveform[EMITTED_HOPS * HOP_LENGTH :][:sample_count]

    def _advance_excitation(self, f0_hz: Tensor) -> Samples:
        """Return the excitation of the working buffer, with its phase and noise continued."""
        frame_count = len(f0_hz)
        new_noise = self._rng.standard_normal(frame_count * HOP_LENGTH, np.float32)
        noise = np.concatenate([self._noise, new_noise])
        f0_hz = torch.cat([self._past_f0_hz, f0_hz])
        extended_f0_hz = torch.cat([f0_hz, f0_hz[[-1] * (EXTRAPOLATED_FRAMES + 1)]])
        phases = (compute_frame_phases(extended_f0_hz) + self._phase) % 1
        self._past_f0_hz = f0_hz[-HOPS_PER_WINDOW:]
        self._phase = float(phases[frame_count])
        self._noise = noise[len(new_noise) :]
        return _generate_excitation(extended_f0_hz, phases, torch.from_numpy(noise)).numpy()


def _generate_excitation(f0_hz: Tensor, phases: Tensor, noise: Tensor) -> Tensor:
    """Mix a pulse train with attenuated `noise` where voiced, and use only `noise` elsewhere."""
    pulses, voicing = generate_pulse_train(f0_hz, phases)
    return pulses + (1 - (1 - VOICED_NOISE_GAIN) * voicing) * noise


def _compute_vocal_tract_filter(mel: Tensor) -> Tensor:
    """Map mel magnitudes, (frames, MEL_BANDS), to a complex frequency response, (frames, bins).

    The filter has the mel's smoothed envelope and minimum phase, so it rings after each pulse as a
    vocal tract does.
    """
    magnitudes = bands_to_bins(mel / get_mel_filterbank(MEL_BANDS, FFT_SIZE, mel.device).sum(0))
    # No mel band covers the DC and Nyquist bins.
    magnitudes = F.pad(magnitudes[None, :, 1:-1], (1, 1), mode="replicate")[0]
    cepstrum = torch.fft.irfft(magnitudes.clamp_min(1e-7).log())[:, :LIFTER_LENGTH]
    cepstrum[:, 1:] *= 2
    return torch.fft.rfft(cepstrum, FFT_SIZE).exp()


def _run_griffin_lim(
    excitation: Samples, target_mel: Samples, previous_estimate: Samples
) -> Samples:
    """Fit the working buffer to `target_mel`, with its emitted samples held fixed."""
    vocal_tract_filter = _compute_vocal_tract_filter(torch.from_numpy(target_mel)).numpy()
    window_gains, warm_start_weights, fixed_weights = _get_buffer_weights(len(target_mel))
    fixed_samples = previous_estimate * fixed_weights
    free_gains = window_gains * (1 - fixed_weights)
    waveform = _project(_stft(excitation) * vocal_tract_filter, target_mel) * window_gains
    waveform = waveform + warm_start_weights * (previous_estimate - waveform)
    previous = waveform
    for _ in range(ITERATION_COUNT):
        spectrum = _stft(waveform + GRIFFIN_LIM_MOMENTUM * (waveform - previous))
        previous = waveform
        waveform = _project(spectrum, target_mel) * free_gains + fixed_samples
    return waveform


@cache
def _get_buffer_weights(frame_count: int) -> tuple[Samples, Samples, Samples]:
    """Return three weights for each sample of the working buffer.

    They are the overlap-add normalization, the previous estimate's weight in the initial guess,
    and its weight in the result. The last two fall from 1 to 0 after the emitted samples.
    """
    window_sum = _overlap_add(np.tile(HANN_WINDOW**2, (frame_count, 1)))
    hops_after_emitted = np.arange(len(window_sum), dtype=np.float32) / HOP_LENGTH - EMITTED_HOPS
    return (
        (1 / np.maximum(window_sum, 0.05)).astype(np.float32),
        (1 - hops_after_emitted).clip(0, 1),
        (1 - hops_after_emitted / 0.4).clip(0, 1),
    )


def _stft(waveform: Samples) -> np.ndarray:
    shape = (len(waveform) // HOP_LENGTH - EMITTED_HOPS, WINDOW_LENGTH)
    strides = (HOP_LENGTH * waveform.itemsize, waveform.itemsize)
    frames = np.ndarray(shape, waveform.dtype, waveform, 0, strides)
    return fft.rfft(frames * HANN_WINDOW, FFT_SIZE)


def _project(spectrum: np.ndarray, target_mel: Samples) -> Samples:
    """Scale `spectrum` to the magnitudes `target_mel`, and overlap-add it without normalizing."""
    gains = (target_mel / (np.abs(spectrum) @ MEL_FILTERBANK + 1e-12)) @ BANDS_TO_BINS
    return _overlap_add(fft.irfft(spectrum * gains)[:, :WINDOW_LENGTH] * HANN_WINDOW)


def _overlap_add(frames: Samples) -> Samples:
    hops = np.zeros((len(frames) + HOPS_PER_WINDOW - 1, HOP_LENGTH), np.float32)
    for offset in range(HOPS_PER_WINDOW):
        start = offset * HOP_LENGTH
        hops[offset : offset + len(frames)] += frames[:, start : start + HOP_LENGTH]
    return hops.ravel()
