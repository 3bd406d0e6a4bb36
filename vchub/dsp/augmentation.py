"""Data augmentation with additive noise, reverberation and a telephone channel.

Waveforms are CPU tensors of shape (samples,) at `SAMPLE_RATE`, and keep their length. RIR stands
for room impulse response.
"""

import math
from pathlib import Path

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from cachetools import LRUCache, cachedmethod
from torch import Tensor

from vchub.audio import Recording, list_audio_files
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import compute_speech_rms
from vchub.errors import VchubError

TELEPHONE_SAMPLE_RATE = 8_000
TELEPHONE_PASSBAND_HZ = (300, 3_400)
TELEPHONE_FILTER_TAIL_SAMPLES = 400
MU_LAW_MU = 255
MU_LAW_LEVELS = 127  # For each sign, in 8 bits.

SNR_RANGE_DB = (4, 25)
RT60_RANGE_SECONDS = (0.25, 1.6)
DIRECT_TO_REVERBERANT_RANGE_DB = (-12, 6)
DEFAULT_RT60_SECONDS = 0.7
DEFAULT_DIRECT_TO_REVERBERANT_DB = -5
HIGH_FREQUENCY_DECAY_RATIO = 1.7
DEGRADATION_PROBABILITIES = {"noise": 0.35, "room": 0.45, "telephone": 0.2}
EXTRA_NOISE_PROBABILITY = 0.2
MAX_CACHED_SAMPLES = 3600 * SAMPLE_RATE


def sample_smooth_curve(rng: np.random.Generator, knot_count: int, length: int) -> Tensor:
    """Return `length` points, interpolated linearly between standard normal, equidistant knots."""
    knots = rng.standard_normal(knot_count)
    curve = np.interp(np.linspace(0, knot_count - 1, length), range(knot_count), knots)
    return torch.from_numpy(curve).float()


def sample_white_noise(length: int, rng: np.random.Generator) -> Tensor:
    """Return `length` samples of Gaussian noise with unit variance."""
    return torch.from_numpy(rng.standard_normal(length, np.float32))


def add_noise(waveform: Tensor, noise: Tensor, snr_db: float) -> Tensor:
    """Add `noise`, looped or truncated to fit, at `snr_db` below the active speech level."""
    noise = noise.repeat(math.ceil(len(waveform) / len(noise)))[: len(waveform)]
    gain = compute_speech_rms(waveform) / noise.std().clamp_min(1e-9) * 10 ** (-snr_db / 20)
    return waveform + noise * gain


def apply_reverb(waveform: Tensor, rir: Tensor) -> Tensor:
    """Convolve with `rir`, keeping the waveform's level and the timing of the direct sound."""
    fft_size = _round_up_to_power_of_two(len(waveform) + len(rir))
    spectrum = torch.fft.rfft(waveform, fft_size) * torch.fft.rfft(rir, fft_size)
    delay = int(rir.abs().argmax())
    reverberant = torch.fft.irfft(spectrum, fft_size)[delay : delay + len(waveform)]
    return reverberant * (waveform.std() / reverberant.std().clamp_min(1e-9))


def apply_telephone_channel(waveform: Tensor) -> Tensor:
    """Band-limit to 300-3,400 Hz, encode as 8-bit mu-law at 8 kHz, and resample back."""
    narrowband = torch.from_numpy(
        soxr.resample(waveform.numpy(), SAMPLE_RATE, TELEPHONE_SAMPLE_RATE)
    )
    fft_size = _round_up_to_power_of_two(len(narrowband) + TELEPHONE_FILTER_TAIL_SAMPLES)
    frequencies_hz = torch.fft.rfftfreq(fft_size, 1 / TELEPHONE_SAMPLE_RATE)
    low_hz, high_hz = TELEPHONE_PASSBAND_HZ
    # The magnitude response of Butterworth filters of order 4 (high-pass) and 16 (low-pass).
    gains = ((1 + (low_hz / frequencies_hz) ** 8) * (1 + (frequencies_hz / high_hz) ** 32)) ** -0.5
    spectrum = torch.fft.rfft(narrowband, fft_size) * gains
    narrowband = _quantize_mu_law(torch.fft.irfft(spectrum, fft_size)[: len(narrowband)])
    wideband = torch.from_numpy(
        soxr.resample(narrowband.numpy(), TELEPHONE_SAMPLE_RATE, SAMPLE_RATE)
    )
    return F.pad(wideband, (0, len(waveform) - len(wideband)))


def _quantize_mu_law(waveform: Tensor) -> Tensor:
    peak = waveform.abs().max().clamp_min(1e-9)
    log_range = math.log1p(MU_LAW_MU)
    codes = (MU_LAW_LEVELS * (MU_LAW_MU * waveform.abs() / peak).log1p() / log_range).round()
    return waveform.sign() * (codes / MU_LAW_LEVELS * log_range).expm1() / MU_LAW_MU * peak


def synthesize_noise(length: int, rng: np.random.Generator) -> Tensor:
    """Return noise with a random spectrum, and optionally amplitude modulation and transients."""
    fft_size = _round_up_to_power_of_two(length)
    bin_count = fft_size // 2 + 1
    broad_resonances = 0.7 * sample_smooth_curve(rng, 10, bin_count)
    narrow_resonances = rng.uniform(0, 0.9) * sample_smooth_curve(rng, 120, bin_count)
    spectral_tilt = torch.linspace(0.01, 1, bin_count) ** -rng.uniform(-0.3, 1)
    gains = spectral_tilt * (broad_resonances + narrow_resonances).exp()
    spectrum = torch.fft.rfft(sample_white_noise(fft_size, rng)) * gains
    noise = torch.fft.irfft(spectrum, fft_size)[:length]

    modulation_knot_count = 2 + int(length / SAMPLE_RATE * rng.uniform(1, 20))
    modulation = sample_smooth_curve(rng, modulation_knot_count, length)
    modulation_depth = float(rng.choice([0, 0.2, 0.6]))
    amplitude = (modulation_depth * modulation).exp()
    transients_per_second = int(rng.choice([0, 0, 2, 6]))
    for onset in rng.integers(length, size=length * transients_per_second // SAMPLE_RATE):
        transient = amplitude[onset : onset + SAMPLE_RATE // 4]
        peak = rng.lognormal(1.5, 0.8)
        decay_samples = rng.uniform(60, 900)
        transient += peak * (-torch.arange(len(transient)) / decay_samples).exp()
    return noise * amplitude


def synthesize_rir(
    rng: np.random.Generator, rt60_seconds: float, direct_to_reverberant_db: float
) -> Tensor:
    """Return a unit impulse followed by about 1 s, at most, of exponentially decaying noise.

    Args:
        rng: Draws the tail's spectrum and pre-delay.
        rt60_seconds: The time in which low frequencies decay by 60 dB. High ones decay faster.
        direct_to_reverberant_db: The impulse's energy relative to the tail's.
    """
    length = _round_up_to_power_of_two(int(min(rt60_seconds, 1) * SAMPLE_RATE))
    time_seconds = torch.arange(length) / SAMPLE_RATE
    spectrum = torch.fft.rfft(sample_white_noise(length, rng))
    spectrum = spectrum * (0.4 * sample_smooth_curve(rng, 10, len(spectrum))).exp()
    crossover_hz = rng.uniform(1500, 5000)
    lowpass = 1 / (1 + (torch.linspace(0, SAMPLE_RATE / 2, len(spectrum)) / crossover_hz) ** 2)

    def synthesize_band(gains: Tensor, decay_ratio: float) -> Tensor:
        decay = 1e-3 ** (time_seconds / rt60_seconds * decay_ratio)
        return torch.fft.irfft(spectrum * gains, length) * decay

    tail = synthesize_band(lowpass, 1) + synthesize_band(1 - lowpass, HIGH_FREQUENCY_DECAY_RATIO)
    predelay_seconds = rng.uniform(0.002, 0.015)
    tail = tail * (time_seconds > predelay_seconds)
    rir = tail / tail.norm() * 10 ** (-direct_to_reverberant_db / 20)
    rir[0] = 1
    return rir


def apply_random_reverb(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a synthetic RIR with a random RT60 and direct-to-reverberant ratio."""
    rt60_seconds = rng.uniform(*RT60_RANGE_SECONDS)
    direct_to_reverberant_db = rng.uniform(*DIRECT_TO_REVERBERANT_RANGE_DB)
    return apply_reverb(waveform, synthesize_rir(rng, rt60_seconds, direct_to_reverberant_db))


def add_random_noise(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Add synthetic noise at a random SNR."""
    noise = synthesize_noise(len(waveform), rng)
    return add_noise(waveform, noise, rng.uniform(*SNR_RANGE_DB))


def apply_random_degradation(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply noise, reverberation or a telephone channel. The last two sometimes get noise too."""
    degradation = rng.choice(
        list(DEGRADATION_PROBABILITIES), p=list(DEGRADATION_PROBABILITIES.values())
    )
    if degradation == "room":
        waveform = apply_random_reverb(waveform, rng)
    if degradation == "noise" or rng.random() < EXTRA_NOISE_PROBABILITY:
        waveform = add_random_noise(waveform, rng)
    if degradation == "telephone":
        waveform = apply_telephone_channel(waveform)
    return waveform


def _round_up_to_power_of_two(length: int) -> int:
    return 1 << (length - 1).bit_length()


class NoiseAndRirSampler:
    """Draws recorded noise and RIRs from a directory, or synthetic ones if there is none.

    Args:
        directory: Has the subdirectories `noise` and `rir`.

    Raises:
        VchubError: One of the subdirectories has no audio files.
    """

    def __init__(self, directory: Path | None) -> None:
        self.noise_paths = list_audio_files(directory / "noise") if directory else []
        self.rir_paths = list_audio_files(directory / "rir") if directory else []
        if directory and not (self.noise_paths and self.rir_paths):
            raise VchubError(f"Cannot use {directory}: it needs recordings in noise/ and in rir/.")
        self._cache: LRUCache[object, Tensor] = LRUCache(MAX_CACHED_SAMPLES, getsizeof=len)

    def sample_noise(self, length: int, rng: np.random.Generator) -> Tensor:
        """Return `length` samples of noise. A recording is looped, from a random offset."""
        if not self.noise_paths:
            return synthesize_noise(length, rng)
        noise = self._read_waveform(self.noise_paths[rng.integers(len(self.noise_paths))])
        offset = int(rng.integers(len(noise)))
        return noise[(torch.arange(length) - offset) % len(noise)]

    def sample_rir(self, rng: np.random.Generator) -> Tensor:
        """Return a room impulse response."""
        if not self.rir_paths:
            return synthesize_rir(rng, DEFAULT_RT60_SECONDS, DEFAULT_DIRECT_TO_REVERBERANT_DB)
        return self._read_waveform(self.rir_paths[rng.integers(len(self.rir_paths))])

    @cachedmethod(lambda self: self._cache)
    def _read_waveform(self, path: Path) -> Tensor:
        return torch.from_numpy(Recording(path).read_mono(SAMPLE_RATE).samples)
