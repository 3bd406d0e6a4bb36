"""Spectral envelope estimation, and resynthesis of harmonics under an envelope."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.chunking import iterate_chunks
from vchub.dsp.constants import FFT_SIZE, HOP_LENGTH, MEL_BANDS, SAMPLE_RATE
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import (
    compute_log_magnitude,
    compute_power,
    get_mel_filterbank,
    spectrum_to_mel,
    stft,
)
from vchub.dsp.retiming import interpolate_frames
from vchub.utils.progress import ProgressCallback

MIN_SMOOTHING_HZ = 100  # Also the smoothing width of unvoiced frames.
MAX_APERIODICITY = 0.6  # In the highest band.
PITCH_SHIFT_NOISE_FLOOR = 0.05
PITCH_SHIFT_CHUNK_FRAMES = 2000
PITCH_SHIFT_CONTEXT_FRAMES = 4


def compute_spectral_envelope(spectrum: Tensor, f0_hz: Tensor, formant_ratio: float = 1) -> Tensor:
    """Remove the harmonics from a spectrum, by averaging its power over a bandwidth of one F0.

    Args:
        spectrum: Complex, (..., frames, bins).
        f0_hz: (..., frames), with 0 where unvoiced.
        formant_ratio: Scales the frequency axis. A value above 1 raises the formants.

    Returns:
        Linear mel magnitudes, (..., frames, MEL_BANDS).
    """
    bin_count = spectrum.shape[-1]
    centers = torch.arange(bin_count, device=f0_hz.device) / formant_ratio + 0.5
    half_width = (f0_hz.clamp_min(MIN_SMOOTHING_HZ) * FFT_SIZE / SAMPLE_RATE / 2)[..., None]
    # The sum starts at the top bin, so that rounding in the strong low bins spares the weak ones.
    cumulative_power = F.pad(compute_power(spectrum).flip(-1).cumsum(-1).flip(-1), (0, 1))

    def get_power_above(position: Tensor) -> Tensor:
        position = position.clamp(0, bin_count - 1e-3)
        index = position.long()
        next_power = cumulative_power.gather(-1, index + 1)
        return cumulative_power.gather(-1, index).lerp(next_power, position - index)

    band_power = get_power_above(centers - half_width) - get_power_above(centers + half_width)
    magnitudes = (band_power / (2 * half_width)).clamp_min(0).sqrt()
    return magnitudes @ get_mel_filterbank(MEL_BANDS, FFT_SIZE, f0_hz.device)


def add_harmonics(log_envelope: Tensor, harmonic_template: Tensor) -> Tensor:
    """Combine an envelope and a template, both (..., frames, MEL_BANDS), into a log-mel.

    As in natural speech, aspiration noise fills the gaps between the higher harmonics.
    """
    band_positions = torch.linspace(0, 1, MEL_BANDS, device=harmonic_template.device)
    aperiodicity = band_positions.square() * MAX_APERIODICITY
    return log_envelope + (harmonic_template.exp() * (1 - aperiodicity) + aperiodicity).log()


def shift_pitch(
    waveform: Tensor,
    source_f0_hz: Tensor,
    target_f0_hz: Tensor,
    source_positions: Tensor,
    progress: ProgressCallback,
    formant_ratio: float = 1,
) -> Tensor:
    """Give a recording a new F0 contour and timing, under its own spectral envelope.

    Args:
        waveform: The source, (samples,).
        source_f0_hz: Its F0, (source_frames,).
        target_f0_hz: The new F0, (frames,). Unvoiced frames keep the source's spectrum.
        source_positions: The fractional source frame of each output frame, (frames,).
        progress: Called before each chunk.
        formant_ratio: Scales the formant frequencies of voiced frames.

    Returns:
        A log-mel, (frames, MEL_BANDS).
    """
    frame_count = len(source_positions)
    log_mel = waveform.new_empty(frame_count, MEL_BANDS)
    for chunk in iterate_chunks(frame_count, PITCH_SHIFT_CHUNK_FRAMES, PITCH_SHIFT_CONTEXT_FRAMES):
        progress(chunk.span.start / frame_count, "Shifting the pitch")
        positions = source_positions[chunk.padded_span]
        f0_hz = target_f0_hz[chunk.padded_span]
        start, stop = int(positions[0]), math.ceil(positions[-1]) + 1
        spectrum = stft(waveform[start * HOP_LENGTH : stop * HOP_LENGTH])
        envelope = compute_spectral_envelope(spectrum, source_f0_hz[start:stop], formant_ratio)
        harmonics = compute_harmonic_template(f0_hz).exp() + PITCH_SHIFT_NOISE_FLOOR
        voiced_mel = interpolate_frames(envelope, positions - start) * harmonics
        unvoiced_mel = interpolate_frames(spectrum_to_mel(spectrum), positions - start)
        mel = torch.where(f0_hz[:, None] > 0, voiced_mel, unvoiced_mel)
        log_mel[chunk.span] = compute_log_magnitude(mel)[chunk.valid_slice]
    return log_mel
