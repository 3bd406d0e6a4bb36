"""The vocoder's spectral bands: the shared mel, followed by linear bands from 8 to 12 kHz.

Waveforms are at `OUTPUT_SAMPLE_RATE`. Their STFT has the frame rate and the bin spacing of the
shared mel's, so the first `MEL_BANDS` bands equal the mel of the same audio at `SAMPLE_RATE`.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.banded_matrix import BandedMatrix
from vchub.dsp.constants import (
    FFT_SIZE,
    MEL_BANDS,
    OUTPUT_HOP_LENGTH,
    OUTPUT_SAMPLE_RATE,
    SAMPLE_RATE,
)
from vchub.dsp.harmonics import HANN_MEAN_SQUARE, TEMPLATE_FLOOR
from vchub.dsp.mel import (
    StftConfig,
    build_filterbank,
    compute_magnitude,
    compute_mel_edges,
    stft,
)

OUTPUT_STFT = StftConfig(OUTPUT_HOP_LENGTH, FFT_SIZE * OUTPUT_SAMPLE_RATE // SAMPLE_RATE)
HIGH_BANDS = 24
BAND_COUNT = MEL_BANDS + HIGH_BANDS
HIGH_BANDS_START_HZ = 7840  # The first high band's center is then at 8 kHz.
MIN_BAND_MAGNITUDE = 1e-7


def compute_log_bands(spectrum: Tensor) -> Tensor:
    """Map an `OUTPUT_STFT` spectrum to natural log magnitudes, (..., frames, BAND_COUNT)."""
    magnitudes = _get_filterbank(spectrum.device).project(compute_magnitude(spectrum))
    return (magnitudes + MIN_BAND_MAGNITUDE).log()


def interpolate_bands(band_values: Tensor) -> Tensor:
    """Interpolate (..., BAND_COUNT) linearly between the bands' centers, to (..., bins)."""
    return _get_interpolation_matrix(band_values.device).project(band_values)


def compute_pulse_template(pulses: Tensor) -> Tensor:
    """Map a pulse train of unit power to its harmonic template, (..., frames, MEL_BANDS)."""
    filterbank = _get_filterbank(pulses.device)
    band_gains = filterbank.dense[:, :MEL_BANDS].sum(0)
    flat_mel = band_gains * math.sqrt(OUTPUT_STFT.window_length * HANN_MEAN_SQUARE)
    mel = filterbank.project(compute_magnitude(stft(pulses, OUTPUT_STFT)))[..., :MEL_BANDS]
    return (mel / flat_mel + TEMPLATE_FLOOR).log()


def compute_band_centers() -> Tensor:
    """Return the center of each band in Hz, (BAND_COUNT,), as float64 on the CPU."""
    return torch.cat([edges_hz[1:-1] for edges_hz in _compute_band_edges()])


def _compute_band_edges() -> tuple[Tensor, Tensor]:
    high_edges_hz = torch.linspace(HIGH_BANDS_START_HZ, OUTPUT_SAMPLE_RATE / 2, HIGH_BANDS + 2)
    return compute_mel_edges(MEL_BANDS, SAMPLE_RATE / 2), high_edges_hz.double()


@cache
def _get_filterbank(device: torch.device) -> BandedMatrix:
    filterbanks = [
        build_filterbank(edges_hz, OUTPUT_STFT.fft_size, OUTPUT_SAMPLE_RATE)
        for edges_hz in _compute_band_edges()
    ]
    # Magnitudes grow with the number of samples in a window.
    return BandedMatrix((torch.cat(filterbanks, 1) * SAMPLE_RATE / OUTPUT_SAMPLE_RATE).to(device))


@cache
def _get_interpolation_matrix(device: torch.device) -> BandedMatrix:
    centers_hz = compute_band_centers()
    bin_frequencies_hz = torch.fft.rfftfreq(OUTPUT_STFT.fft_size, 1 / OUTPUT_SAMPLE_RATE).double()
    bin_frequencies_hz = bin_frequencies_hz.clamp(centers_hz[0], centers_hz[-1])
    upper = torch.bucketize(bin_frequencies_hz, centers_hz).clamp(1, BAND_COUNT - 1)
    lower_hz, upper_hz = centers_hz[upper - 1], centers_hz[upper]
    fractions = ((bin_frequencies_hz - lower_hz) / (upper_hz - lower_hz))[:, None]
    weights = F.one_hot(upper - 1, BAND_COUNT) * (1 - fractions)
    weights += F.one_hot(upper, BAND_COUNT) * fractions
    return BandedMatrix(weights.T.float().contiguous().to(device))
