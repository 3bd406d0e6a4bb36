"""The two ends of the shared acoustic path: audio to F0, and a log-mel back to audio."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.chunking import iterate_chunks
from vchub.dsp.constants import (
    CONTENT_HOP_LENGTH,
    HOP_LENGTH,
    OUTPUT_HOP_LENGTH,
    OUTPUT_SAMPLE_RATE,
)
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.loudness import limit_peaks, match_loudness, normalize_rms
from vchub.models.vocoder import vocode
from vchub.utils.progress import ProgressCallback

F0_CHUNK_FRAMES = 3000
F0_CONTEXT_FRAMES = 100


def prepare_waveform(audio: Audio) -> Tensor:
    """Return mono `audio` RMS-normalized and padded to whole content frames, on the CPU."""
    waveform = normalize_rms(torch.from_numpy(audio.samples))
    return F.pad(waveform, (0, -len(waveform) % CONTENT_HOP_LENGTH))


def analyze_audio(
    audio: Audio,
    device: torch.device,
    progress: ProgressCallback,
    preprocess: Callable[[Tensor], Tensor] | None = None,
    f0_tracker: Callable[[Tensor], Tensor] = track_f0,
) -> tuple[Tensor, Tensor]:
    """Normalize a recording of any length, and track its F0 in chunks.

    Args:
        audio: Mono, at `SAMPLE_RATE`.
        device: Where to preprocess, and to return the results.
        progress: Called before each chunk.
        preprocess: Applied to each chunk for F0 tracking only, such as `enhance_speech`.
        f0_tracker: Maps a chunk to its F0.

    Returns:
        The result of `prepare_waveform`, and its F0 in Hz per mel frame.
    """
    waveform = prepare_waveform(audio)
    f0_hz = torch.empty(len(waveform) // HOP_LENGTH)
    for chunk in iterate_chunks(len(f0_hz), F0_CHUNK_FRAMES, F0_CONTEXT_FRAMES):
        progress(chunk.span.start / len(f0_hz), "Tracking the pitch")
        samples = waveform[chunk.scale(HOP_LENGTH).padded_span].to(device)
        if preprocess is not None:
            samples = preprocess(samples)
        f0_hz[chunk.span] = f0_tracker(samples).cpu()[chunk.valid_slice]
    return waveform.to(device), f0_hz.to(device)


def resynthesize_audio(
    log_mel: Tensor, f0_hz: Tensor, source: Audio, seed: int, progress: ProgressCallback
) -> Audio:
    """Vocode `log_mel` and `f0_hz` to audio with the duration and loudness of `source`.

    `source` is at `SAMPLE_RATE`, and the result at `OUTPUT_SAMPLE_RATE`. Peaks are limited.
    """
    waveform = torch.empty(len(f0_hz) * OUTPUT_HOP_LENGTH)
    offset = 0
    for samples in vocode(log_mel, f0_hz, seed):
        waveform[offset : offset + len(samples)] = samples
        offset += len(samples)
        progress(offset / len(waveform), "Synthesizing the audio")
    match_loudness(waveform, torch.from_numpy(source.samples))
    limit_peaks(waveform)
    sample_count = round(source.seconds * OUTPUT_SAMPLE_RATE)
    return Audio(waveform[:sample_count].numpy(), OUTPUT_SAMPLE_RATE, source.name)


def create_loudness_target(source: Audio, source_positions: Tensor, gain_db: float) -> Audio:
    """Build the `source` for `resynthesize_audio` when an output has its own timing and level.

    Args:
        source: The original audio.
        source_positions: The fractional source frame of each output frame.
        gain_db: The change of level. An increase is limited to the source's headroom.
    """
    waveform = torch.from_numpy(source.samples)
    max_gain = max(1, 1 / float(waveform.abs().max()))
    gain = min(10 ** (gain_db / 20), max_gain)
    padding = -len(waveform) % CONTENT_HOP_LENGTH
    frames = F.pad(waveform, (0, padding)).view(-1, HOP_LENGTH)
    sample_count = len(source_positions) * HOP_LENGTH - padding
    samples = frames[source_positions.round().long().cpu()].flatten()[:sample_count]
    return replace(source, samples=samples.mul_(gain).numpy())
