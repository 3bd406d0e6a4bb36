"""The STFT, and the log-mel spectrogram that every built-in system predicts."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from vchub.dsp.banded_matrix import BandedMatrix
from vchub.dsp.constants import (
    FFT_SIZE,
    HOP_LENGTH,
    INAUDIBLE_LOG_MEL,
    MEL_BANDS,
    MIN_MEL_MAGNITUDE,
    SAMPLE_RATE,
    WINDOW_LENGTH,
)

HOPS_PER_WINDOW = WINDOW_LENGTH // HOP_LENGTH
MIN_POWER = 1e-14

# Slaney's mel scale is linear up to this point, and logarithmic above it.
SLANEY_BREAK_HZ = 1000
SLANEY_BREAK_MEL = 15
SLANEY_LOG_STEP = math.log(6.4) / 27

LOG_MAGNITUDE_LOSS_WEIGHT = 0.6
COMPRESSED_MAGNITUDE_LOSS_WEIGHT = 0.8


class StftConfig(NamedTuple):
    """The sizes of an STFT, in samples. Its Hann window spans `HOPS_PER_WINDOW` hops."""

    hop_length: int
    fft_size: int

    @property
    def window_length(self) -> int:
        """The length of the window, which is centered in `fft_size` samples."""
        return HOPS_PER_WINDOW * self.hop_length


ANALYSIS_STFT = StftConfig(HOP_LENGTH, FFT_SIZE)


def compute_mel_edges(band_count: int, max_hz: float) -> Tensor:
    """Return the `band_count + 2` edges in Hz of bands on Slaney's mel scale, as float64."""
    max_mel = SLANEY_BREAK_MEL + math.log(max_hz / SLANEY_BREAK_HZ) / SLANEY_LOG_STEP
    mels = torch.linspace(0, max_mel, band_count + 2).double()
    return torch.where(
        mels < SLANEY_BREAK_MEL,
        mels * SLANEY_BREAK_HZ / SLANEY_BREAK_MEL,
        SLANEY_BREAK_HZ * ((mels - SLANEY_BREAK_MEL) * SLANEY_LOG_STEP).exp(),
    )


def build_filterbank(edges_hz: Tensor, fft_size: int, sample_rate: int) -> Tensor:
    """Return (bins, len(edges_hz) - 2) triangular filters of unit area, on the CPU."""
    lower_hz, center_hz, upper_hz = edges_hz[:-2], edges_hz[1:-1], edges_hz[2:]
    bin_frequencies_hz = torch.fft.rfftfreq(fft_size, 1 / sample_rate)[:, None]
    rising_slopes = (bin_frequencies_hz - lower_hz) / (center_hz - lower_hz)
    falling_slopes = (upper_hz - bin_frequencies_hz) / (upper_hz - center_hz)
    triangles = torch.minimum(rising_slopes, falling_slopes).clamp_min(0)
    return (triangles * 2 / (upper_hz - lower_hz)).float()


@cache
def get_mel_filterbank(band_count: int, fft_size: int, device: torch.device) -> Tensor:
    """Return the (bins, band_count) mel filters for audio at `SAMPLE_RATE`."""
    edges_hz = compute_mel_edges(band_count, SAMPLE_RATE / 2)
    return build_filterbank(edges_hz, fft_size, SAMPLE_RATE).to(device)


def stft(waveform: Tensor, config: StftConfig = ANALYSIS_STFT) -> Tensor:
    """Transform (..., samples) to a complex spectrum, (..., samples // hop_length, bins).

    Frame `i` is centered on sample `i * hop_length`.
    """
    spectrum = torch.stft(
        waveform.reshape(math.prod(waveform.shape[:-1]), -1),
        config.fft_size,
        config.hop_length,
        config.window_length,
        torch.hann_window(config.window_length, device=waveform.device),
        pad_mode="constant",
        return_complex=True,
    ).mT
    return spectrum.reshape(waveform.shape[:-1] + spectrum.shape[1:])[..., :-1, :]


def istft(spectrum: Tensor, config: StftConfig = ANALYSIS_STFT) -> Tensor:
    """Invert `stft`: (..., frames, bins) to (..., frames * hop_length).

    This equals `torch.istft` and takes half the time.
    """
    window = torch.hann_window(config.window_length, device=spectrum.device)
    window_start = (config.fft_size - len(window)) // 2
    frames = torch.fft.irfft(spectrum, config.fft_size).narrow(-1, window_start, len(window))
    window_sum = _overlap_add(window.expand(frames.shape[-2], -1), window)
    return _overlap_add(frames, window) / window_sum


def _overlap_add(frames: Tensor, window: Tensor) -> Tensor:
    """Window and sum (..., frames, window_length), each centered on its multiple of the hop."""
    frame_count = frames.shape[-2]
    hop_length = frames.shape[-1] // HOPS_PER_WINDOW
    hops = frames.new_zeros(*frames.shape[:-2], frame_count + HOPS_PER_WINDOW - 1, hop_length)
    for offset in reversed(range(HOPS_PER_WINDOW)):
        segment = slice(offset * hop_length, (offset + 1) * hop_length)
        hops.narrow(-2, offset, frame_count).addcmul_(frames[..., segment], window[segment])
    return hops.narrow(-2, HOPS_PER_WINDOW // 2, frame_count).flatten(-2)


def compute_power(spectrum: Tensor) -> Tensor:
    """Return the squared magnitude. The complex `abs` guards against overflow, and is slower."""
    squares = torch.view_as_real(spectrum).square()
    return squares[..., 0] + squares[..., 1]


def compute_magnitude(spectrum: Tensor) -> Tensor:
    """Return the magnitude, floored so that its gradient and logarithm are finite in silence."""
    return compute_power(spectrum).add_(MIN_POWER).sqrt_()


def spectrum_to_mel(spectrum: Tensor) -> Tensor:
    """Map a complex spectrum, (..., frames, bins), to magnitudes, (..., frames, MEL_BANDS)."""
    return _get_banded_filterbank(spectrum.device).project(compute_power(spectrum).sqrt())


def bands_to_bins(band_values: Tensor) -> Tensor:
    """Interpolate values such as gains from mel bands, (..., MEL_BANDS), to FFT bins."""
    return _get_interpolation_matrix(band_values.device).project(band_values)


@cache
def _get_banded_filterbank(device: torch.device) -> BandedMatrix:
    return BandedMatrix(get_mel_filterbank(MEL_BANDS, FFT_SIZE, device))


@cache
def _get_interpolation_matrix(device: torch.device) -> BandedMatrix:
    filterbank = get_mel_filterbank(MEL_BANDS, FFT_SIZE, device)
    return BandedMatrix((filterbank / filterbank.sum(1, keepdim=True).clamp_min(1e-8)).T)


def compute_log_magnitude(magnitudes: Tensor) -> Tensor:
    """Return the natural logarithm of `magnitudes`, floored at `MIN_MEL_MAGNITUDE`."""
    return magnitudes.clamp_min(MIN_MEL_MAGNITUDE).log()


def compute_log_mel(waveform: Tensor) -> Tensor:
    """Map (..., samples) to natural logarithms of mel magnitudes, (..., frames, MEL_BANDS)."""
    return compute_log_magnitude(spectrum_to_mel(stft(waveform)))


def compute_mel_loss(predicted_mel: Tensor, target_mel: Tensor) -> Tensor:
    """Return the reconstruction loss between two log-mels.

    It sums an L1 loss on log magnitudes, which weights all bins equally, and a relative L1 loss on
    the square roots of magnitudes, which emphasizes formant peaks.
    """
    log_error = (predicted_mel - target_mel.clamp_min(INAUDIBLE_LOG_MEL)).abs().mean()
    compressed_target = (0.5 * target_mel).exp()
    log_loss = LOG_MAGNITUDE_LOSS_WEIGHT * log_error
    compressed_error = ((0.5 * predicted_mel).exp() - compressed_target).abs().mean()
    return log_loss + COMPRESSED_MAGNITUDE_LOSS_WEIGHT * compressed_error / compressed_target.mean()
