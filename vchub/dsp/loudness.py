"""Active speech level, RMS normalization and peak limiting, for waveforms of shape (samples,)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.audio.samples import MAX_PEAK
from vchub.dsp.constants import HOP_LENGTH, OUTPUT_HOP_LENGTH

SPEECH_RMS = 0.06  # The active speech level at which the models were trained.
SILENT_RMS = 5e-5  # Just above the dither of a silent 16-bit file.
ACTIVITY_POWER_RATIO = 10**-2.5  # -25 dB.
MIN_LOUDEST_FRAMES = 30
FRAMES_PER_BLOCK = 10_000  # Bounds the size of temporary tensors.


def compute_frame_power(waveform: Tensor, hop_length: int = HOP_LENGTH) -> Tensor:
    """Return the variance of each whole 10 ms frame, so that a DC offset counts as silence."""
    frames = waveform[: len(waveform) // hop_length * hop_length].view(-1, hop_length)
    # `Tensor.var` is not vectorized on a CPU, and takes 8 times as long.
    blocks = frames.split(FRAMES_PER_BLOCK)
    return torch.cat([(block - block.mean(1, keepdim=True)).square().mean(1) for block in blocks])


def detect_active_frames(frame_power: Tensor) -> Tensor:
    """Return a mask of the frames within 25 dB of the 95th percentile of the audible frames."""
    # Audibility is relative to the loudest 0.3 s, so neither a click nor long noise determines it.
    loudest_count = min(len(frame_power), max(MIN_LOUDEST_FRAMES, len(frame_power) // 500))
    loudest_power = frame_power.topk(loudest_count).values
    audibility_threshold = max(loudest_power[-1] * 1e-3, loudest_power[0] * 1e-6)
    audible_power = frame_power[frame_power >= audibility_threshold]
    reference_power = audible_power.kthvalue(1 + int(0.95 * (len(audible_power) - 1))).values
    return frame_power >= reference_power * ACTIVITY_POWER_RATIO


def compute_speech_rms(waveform: Tensor) -> float:
    """Return the RMS of the active frames, which does not depend on the length of the pauses."""
    frame_power = compute_frame_power(waveform)
    return float(frame_power[detect_active_frames(frame_power)].mean().sqrt())


def normalize_rms(waveform: Tensor) -> Tensor:
    """Return a copy without its DC offset, scaled to an active speech level of `SPEECH_RMS`."""
    gain = SPEECH_RMS / max(compute_speech_rms(waveform), 1e-9)
    return (waveform - waveform.mean()).mul_(gain)


def match_loudness(waveform: Tensor, target: Tensor) -> None:
    """Scale `waveform` in place to the power of `target`, over the frames where that is active.

    `waveform` is at `OUTPUT_SAMPLE_RATE`, and `target` at `SAMPLE_RATE`.
    """
    target_power = compute_frame_power(target)
    is_active = detect_active_frames(target_power)
    power = compute_frame_power(waveform, OUTPUT_HOP_LENGTH)[: len(target_power)]
    waveform *= (target_power[is_active].mean() / power[is_active].mean().clamp_min(1e-18)).sqrt()


def limit_peaks(waveform: Tensor) -> None:
    """Attenuate in place only the frames that exceed `MAX_PEAK`, with linear gain ramps."""
    frame_count, tail_length = divmod(len(waveform), OUTPUT_HOP_LENGTH)
    frames = waveform[: len(waveform) - tail_length].view(frame_count, OUTPUT_HOP_LENGTH)
    tail = waveform[len(waveform) - tail_length :]
    tail_peak = F.pad(tail, (0, 1)).abs().amax(0, keepdim=True)
    peaks = torch.cat([torch.maximum(frames.amax(1), -frames.amin(1)), tail_peak])
    edge_gains = 1 / F.max_pool1d((peaks / MAX_PEAK).clamp_min(1)[None], 3, 1, 1)[0]
    limited_indices = (edge_gains[:-1] * edge_gains[1:] < 1).nonzero()[:, 0]
    ramp = torch.arange(OUTPUT_HOP_LENGTH) / OUTPUT_HOP_LENGTH
    for indices in limited_indices.split(FRAMES_PER_BLOCK):
        frames[indices] *= edge_gains[indices, None].lerp(edge_gains[indices + 1, None], ramp)
    tail *= edge_gains[-1]
