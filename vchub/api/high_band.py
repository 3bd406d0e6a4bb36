"""Estimating a voice's spectrum above 8 kHz from its reference clips, which no system receives.

Importing this module imports torch.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from vchub.api.reference import compute_clip_digest, extract_reference_speech
from vchub.audio import Audio, Recording, collect_warnings
from vchub.dsp.bandwidth import detect_image_source_rate, estimate_bandwidth_hz
from vchub.dsp.chunking import iterate_chunks
from vchub.dsp.constants import MEL_BANDS, OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.full_band import OUTPUT_STFT, compute_log_bands
from vchub.dsp.high_band import FRICATIVE_BANDS, MIN_FULL_BAND_FRAMES, HighBandCorrection
from vchub.dsp.loudness import limit_peaks, normalize_rms
from vchub.dsp.mel import stft
from vchub.models.vocoder import vocode
from vchub.utils.model_cache import ModelCache

MAX_CACHED_CORRECTIONS = 64
# At most 8 s of a reference is vocoded, in blocks of 0.5 s.
BLOCK_FRAMES = 50
MAX_BLOCKS = 16
MIN_EXCERPT_SAMPLES = MIN_FULL_BAND_FRAMES * OUTPUT_HOP_LENGTH

_correction_cache = ModelCache(budget_bytes=math.inf, max_entries=MAX_CACHED_CORRECTIONS)


def load_high_band_correction(
    clips: Sequence[Path | Audio], check_cancelled: Callable[[], None]
) -> HighBandCorrection | None:
    """Return the cached correction for a voice's `clips`, or None if they have no high band."""
    return _correction_cache.get_or_load(
        tuple(map(compute_clip_digest, clips)), lambda: _estimate_from_clips(clips, check_cancelled)
    )


def correct_high_band(
    output: Audio, clips: Sequence[Path | Audio], check_cancelled: Callable[[], None]
) -> None:
    """Apply the correction for `clips` in place to mono `output`, if the vocoder produced it."""
    if output.rate != OUTPUT_SAMPLE_RATE:
        return
    if correction := load_high_band_correction(clips, check_cancelled):
        waveform = torch.from_numpy(output.samples)
        correction.apply(waveform)
        limit_peaks(waveform)


def _estimate_from_clips(
    clips: Sequence[Path | Audio], check_cancelled: Callable[[], None]
) -> HighBandCorrection | None:
    with collect_warnings():  # Preparing the voice has reported them.
        if all(Recording(clip).sample_rate <= SAMPLE_RATE for clip in clips):
            return None
        speech = extract_reference_speech(clips, check_cancelled).resample(OUTPUT_SAMPLE_RATE)
    waveform = _select_excerpt(normalize_rms(torch.from_numpy(speech.samples)))
    bandwidth_hz = estimate_bandwidth_hz(waveform) if len(waveform) >= MIN_EXCERPT_SAMPLES else 0
    if bandwidth_hz <= SAMPLE_RATE / 2:
        return None
    recorded = compute_log_bands(stft(waveform, OUTPUT_STFT))
    analysis_audio = Audio(waveform.numpy(), OUTPUT_SAMPLE_RATE).resample(SAMPLE_RATE)
    f0_hz = track_f0(torch.from_numpy(analysis_audio.samples))
    vocoded = torch.cat(list(vocode(recorded[:, :MEL_BANDS], f0_hz)))
    return HighBandCorrection.from_log_bands(
        recorded, compute_log_bands(stft(vocoded, OUTPUT_STFT)), bandwidth_hz
    )


def _select_excerpt(waveform: Tensor) -> Tensor:
    """Join, in order, the blocks with the most energy in `FRICATIVE_BANDS`.

    Blocks whose high band is a spectral image are excluded, so the result can be empty.
    """
    log_bands = compute_log_bands(stft(waveform, OUTPUT_STFT))
    blocks = list(iterate_chunks(len(log_bands), BLOCK_FRAMES, 0))
    levels = torch.stack(
        [log_bands[block.span, FRICATIVE_BANDS].logsumexp((0, 1)) for block in blocks]
    )
    block_samples = [waveform[block.scale(OUTPUT_HOP_LENGTH).span] for block in blocks]
    ranked_indices = (
        index
        for index in levels.argsort(descending=True).tolist()
        if detect_image_source_rate(block_samples[index]) is None
    )
    indices = sorted(islice(ranked_indices, MAX_BLOCKS))
    return torch.cat([waveform[:0], *(block_samples[index] for index in indices)])
