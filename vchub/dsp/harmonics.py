"""Band-limited pulse trains, and the harmonic templates that they give in the log-mel domain.

A harmonic template is the log-mel of a flat-spectrum pulse train: the fine structure of speech at
that F0, without any envelope. A network that receives it need not learn where the harmonics lie.
F0 is in Hz at the mel frame rate, with 0 where unvoiced.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import (
    FFT_SIZE,
    HOP_LENGTH,
    MAX_F0_HZ,
    MEL_BANDS,
    MIN_F0_HZ,
    SAMPLE_RATE,
    WINDOW_LENGTH,
)
from vchub.dsp.mel import get_mel_filterbank, spectrum_to_mel, stft

UNVOICED_PLACEHOLDER_HZ = 20  # Keeps the oscillator finite where its amplitude is 0.
DEFAULT_F0_HZ = 120.0
TEMPLATE_FLOOR = 0.05  # The magnitude between harmonics, relative to a flat spectrum.
TEMPLATES_PER_OCTAVE = 240
HANN_MEAN_SQUARE = 3 / 8


def _get_frame_endpoints(f0_hz: Tensor) -> tuple[Tensor, Tensor]:
    """Return F0 at each frame's start and end, held constant across a voicing boundary."""
    next_f0_hz = F.pad(f0_hz[..., 1:], (0, 1))
    start_hz = torch.where(f0_hz > 0, f0_hz, next_f0_hz)
    end_hz = torch.where(next_f0_hz > 0, next_f0_hz, f0_hz)
    return start_hz.clamp_min(UNVOICED_PLACEHOLDER_HZ), end_hz.clamp_min(UNVOICED_PLACEHOLDER_HZ)


def fill_unvoiced(f0_hz: Tensor) -> Tensor:
    """Replace each 0 in (..., frames) by the nearest voiced value, or `DEFAULT_F0_HZ` if none."""
    frame_count = f0_hz.shape[-1]
    indices = torch.arange(frame_count, device=f0_hz.device)
    previous = torch.where(f0_hz > 0, indices, -4 * frame_count).cummax(-1).values
    following = torch.where(f0_hz > 0, indices, 4 * frame_count).flip(-1).cummin(-1).values.flip(-1)
    nearest = torch.where(indices - previous <= following - indices, previous, following)
    filled_hz = f0_hz.gather(-1, nearest.clamp(0, frame_count - 1))
    return torch.where(filled_hz > 0, filled_hz, DEFAULT_F0_HZ)


def compute_frame_phases(f0_hz: Tensor, sample_rate: int = SAMPLE_RATE) -> Tensor:
    """Return the oscillator's phase at the start of each frame, in cycles from 0 to 1."""
    hop_length = _get_hop_length(sample_rate)
    # The cumulative sum needs float64, which Apple's GPUs lack.
    start_hz, end_hz = (endpoint.cpu().double() for endpoint in _get_frame_endpoints(f0_hz))
    cycles = (hop_length * start_hz + (hop_length - 1) / 2 * (end_hz - start_hz)) / sample_rate
    return ((cycles.cumsum(-1) - cycles) % 1).float().to(f0_hz.device)


def run_oscillator(f0_hz: Tensor, phases: Tensor, sample_rate: int) -> tuple[Tensor, Tensor]:
    """Synthesize all harmonics below the Nyquist frequency, at equal amplitude and unit power.

    Args:
        f0_hz: (..., frames).
        phases: (..., frames), from `compute_frame_phases` for the same `sample_rate`.
        sample_rate: In Hz.

    Returns:
        The pulse train, and its phase in radians from -pi to pi, both (..., samples).
    """
    sample_f0_hz = _interpolate_steps(*_get_frame_endpoints(f0_hz), _get_hop_length(sample_rate))
    cycles = (sample_f0_hz / sample_rate).cumsum(-1) + phases[..., None]
    # The Dirichlet kernel sums the harmonics in closed form.
    half_angle = math.pi * (cycles - cycles.round())
    half_angle = torch.where(half_angle.abs() < 1e-6, 1e-6, half_angle)
    harmonic_count = (sample_rate / 2 / sample_f0_hz).floor()
    pulses = ((2 * harmonic_count + 1) * half_angle).sin() / (2 * half_angle.sin()) - 0.5
    return (pulses * (2 / harmonic_count).sqrt()).flatten(-2), 2 * half_angle.flatten(-2)


def generate_pulse_train(f0_hz: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
    """Apply `run_oscillator` at `SAMPLE_RATE`, and fade the pulses out where `f0_hz` is 0.

    Returns:
        The pulse train, and its voicing gain from 0 to 1, both (..., frames * HOP_LENGTH).
    """
    frame_voicing = (f0_hz > 0).float()
    next_frame_voicing = F.pad(frame_voicing[..., 1:], (0, 1))
    voicing = _interpolate_steps(frame_voicing, next_frame_voicing, HOP_LENGTH).flatten(-2)
    pulses, _ = run_oscillator(f0_hz, phases, SAMPLE_RATE)
    return pulses * voicing, voicing


def upsample_linear(values: Tensor, factor: int) -> Tensor:
    """Interpolate the last axis, so that value `i` falls on index `i * factor` of the result."""
    next_values = torch.cat([values[..., 1:], values[..., -1:]], -1)
    return _interpolate_steps(values, next_values, factor).flatten(-2)


def _interpolate_steps(start: Tensor, end: Tensor, step_count: int) -> Tensor:
    """Return (..., step_count) linear ramps from `start` up to, and excluding, `end`."""
    ramp = torch.arange(step_count, device=start.device) / step_count
    return start[..., None].lerp(end[..., None], ramp)


def _get_hop_length(sample_rate: int) -> int:
    return HOP_LENGTH * sample_rate // SAMPLE_RATE


def compute_harmonic_template(f0_hz: Tensor) -> Tensor:
    """Map (..., frames) to a template, (..., frames, MEL_BANDS), which is near 0 where unvoiced."""
    pulses, voicing = generate_pulse_train(f0_hz, compute_frame_phases(f0_hz))
    band_gains = get_mel_filterbank(MEL_BANDS, FFT_SIZE, f0_hz.device).sum(0)
    flat_mel = band_gains * math.sqrt(WINDOW_LENGTH * HANN_MEAN_SQUARE)
    frame_voicing = F.avg_pool1d(voicing[..., None, :], 2 * HOP_LENGTH, HOP_LENGTH, HOP_LENGTH)
    unvoiced_fraction = 1 - frame_voicing[..., 0, :-1, None]
    return (spectrum_to_mel(stft(pulses)) / flat_mel + unvoiced_fraction + TEMPLATE_FLOOR).log()


def get_stationary_harmonic_template(f0_hz: Tensor) -> Tensor:
    """Look up each frame's template as if its F0 were constant, which needs no look-ahead."""
    indices = ((f0_hz.clamp_min(1) / MIN_F0_HZ).log2() * TEMPLATES_PER_OCTAVE).round().long()
    table = _get_template_table(f0_hz.device)
    return table[indices.clamp(0, len(table) - 1)] * (f0_hz > 0)[..., None]


@cache
def _get_template_table(device: torch.device) -> Tensor:
    octaves = torch.arange(0, math.log2(MAX_F0_HZ / MIN_F0_HZ), 1 / TEMPLATES_PER_OCTAVE)
    with torch.autocast("cpu", enabled=False):
        templates = compute_harmonic_template((MIN_F0_HZ * octaves.exp2())[:, None].expand(-1, 10))
    return templates[:, 2:7].mean(1).to(device)  # The frames that the edges do not affect.
