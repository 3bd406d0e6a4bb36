"""A postfilter that gives vocoded speech a reference speaker's spectrum above 8 kHz.

The vocoder predicts that band from the mel. Its error on a reference recording is a property of the
speaker and the microphone, and differs between vowels and fricatives, so each class has its gains.
Waveforms are (samples,), on the CPU, at `OUTPUT_SAMPLE_RATE`.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.bandwidth import TRANSITION_HZ
from vchub.dsp.chunking import iterate_chunks
from vchub.dsp.constants import INAUDIBLE_LOG_MEL, MEL_BANDS, OUTPUT_HOP_LENGTH
from vchub.dsp.full_band import (
    HIGH_BANDS,
    OUTPUT_STFT,
    compute_band_centers,
    compute_log_bands,
    interpolate_bands,
)
from vchub.dsp.mel import HOPS_PER_WINDOW, istft, stft
from vchub.dsp.prosody import compute_log_level

BANDS_PER_GROUP = 3  # Gains are estimated for groups of about 500 Hz.
# A fricative has more energy in the first range, 4 to 7 kHz, than in the second, 0.1 to 2 kHz.
FRICATIVE_BANDS = slice(100, 124)
VOWEL_BANDS = slice(4, 72)
EVEN_CLASS_LOG_RATIO = -1.0
CLASS_SHARPNESS = 2

INAUDIBLE_POWER = math.exp(2 * INAUDIBLE_LOG_MEL)
MIN_FRAME_POWER_RATIO = 10**-2.5  # A frame with 25 dB less than predicted is band-limited.
BANDWIDTH_TEST_GROUP = 3  # From 9.5 to 10 kHz, above a resampler's image of a 16 kHz recording.
MIN_FULL_BAND_FRAMES = 50
NOISE_QUANTILE = 0.05
MIN_SIGNAL_TO_NOISE = 8  # A power ratio, to that quantile.
# The vocoder overpredicts the high band from a noisy mel, which biases gains downward. Negative
# gains are scaled from 0 to 1 over this range of the louder class's SNR.
MIN_ATTENUATION_SNR_DB = 20
FULL_ATTENUATION_SNR_DB = 40
PRIOR_FRAMES = 5  # A class with this many frames gets half of its estimated gain, in dB.
MAX_LOG_GAIN = 1.5  # 13 dB.
FRAMES_PER_CHUNK = 700


@dataclass(frozen=True)
class HighBandCorrection:
    """Natural log gains, (2, HIGH_BANDS), for vowel-like and for fricative-like frames."""

    log_gains: Tensor

    @classmethod
    def from_log_bands(cls, recorded: Tensor, vocoded: Tensor, bandwidth_hz: int) -> Self | None:
        """Compare a reference at `SPEECH_RMS` with its copy synthesis, both (frames, BAND_COUNT).

        Frequencies above `bandwidth_hz`, or with mostly stationary noise, get no gain.
        Negative gains shrink toward 0 as the SNR falls.

        Returns:
            None if that holds for all of them.
        """
        class_weights = _classify_frames(vocoded)
        recorded_power, vocoded_power = map(_compute_group_power, (recorded, vocoded))
        # Frames are selected one by one, since a reference can join clips of any bandwidth.
        is_full_band = (recorded_power / vocoded_power)[
            :, BANDWIDTH_TEST_GROUP
        ] > MIN_FRAME_POWER_RATIO
        if is_full_band.sum() < MIN_FULL_BAND_FRAMES:
            return None
        class_weights = class_weights[is_full_band]
        recorded_speech, recorded_noise = _separate_noise(
            recorded_power[is_full_band], class_weights
        )
        vocoded_speech, _ = _separate_noise(vocoded_power[is_full_band], class_weights)
        power_ratios = recorded_speech / vocoded_speech

        frame_counts = class_weights.sum(0)[:, None]
        upper_centers_hz = compute_band_centers()[MEL_BANDS:].view(-1, BANDS_PER_GROUP)[:, -1]
        is_in_passband = upper_centers_hz < bandwidth_hz - TRANSITION_HZ
        min_power = (MIN_SIGNAL_TO_NOISE * recorded_noise).clamp_min(INAUDIBLE_POWER)
        is_reliable = (recorded_speech > min_power) & is_in_passband
        if not is_reliable.any():
            return None
        log_gains = (0.5 * power_ratios.log()).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN) * is_reliable
        snr_db = 10 * (recorded_speech.amax(0) / recorded_noise).log10()
        attenuation_weights = (snr_db - MIN_ATTENUATION_SNR_DB) / (
            FULL_ATTENUATION_SNR_DB - MIN_ATTENUATION_SNR_DB
        )
        log_gains = torch.maximum(log_gains, log_gains * attenuation_weights.clamp(0, 1))
        log_gains = log_gains * frame_counts / (frame_counts + PRIOR_FRAMES)
        return cls(F.interpolate(log_gains[None], HIGH_BANDS, mode="linear")[0])

    def apply(self, waveform: Tensor) -> None:
        """Filter `waveform` in place. The band below 7.8 kHz does not change."""
        frame_count = math.ceil(len(waveform) / OUTPUT_HOP_LENGTH)
        bin_log_gains = interpolate_bands(F.pad(self.log_gains, (MEL_BANDS, 0)))
        pending_span, pending_samples = slice(0), waveform[:0]
        for frame_chunk in iterate_chunks(frame_count, FRAMES_PER_CHUNK, HOPS_PER_WINDOW):
            chunk = frame_chunk.scale(OUTPUT_HOP_LENGTH)
            samples = waveform[chunk.padded_span]
            spectrum = stft(F.pad(samples, (0, -len(samples) % OUTPUT_HOP_LENGTH)), OUTPUT_STFT)
            gains = (_classify_frames(compute_log_bands(spectrum)) @ bin_log_gains).exp()
            filtered = istft(spectrum * gains, OUTPUT_STFT)[: len(samples)]
            # The previous chunk is written only after it has served as this one's context.
            waveform[pending_span] = pending_samples
            pending_span, pending_samples = chunk.span, filtered[chunk.valid_slice]
        waveform[pending_span] = pending_samples


def _classify_frames(log_bands: Tensor) -> Tensor:
    """Return each frame's vowel and fricative weights, (frames, 2), which sum to 1."""
    fricative_level = compute_log_level(log_bands[:, FRICATIVE_BANDS])
    log_ratios = fricative_level - compute_log_level(log_bands[:, VOWEL_BANDS])
    fricative_weights = (CLASS_SHARPNESS * (log_ratios - EVEN_CLASS_LOG_RATIO)).sigmoid()
    return torch.stack([1 - fricative_weights, fricative_weights], 1)


def _compute_group_power(log_bands: Tensor) -> Tensor:
    return F.avg_pool1d((2 * log_bands[:, MEL_BANDS:]).exp(), BANDS_PER_GROUP)


def _separate_noise(power: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return each class's mean power above the noise floor, (2, groups), and that floor."""
    noise_power = power.quantile(NOISE_QUANTILE, 0)
    # Squaring keeps the loud frames of one class out of the other's mean.
    weights = F.normalize(class_weights.square(), p=1, dim=0)
    return (weights.T @ power - noise_power).clamp_min(1e-20), noise_power
