"""Log-frequency spectrograms with an F0 overlay, as responsive HTML.

The functions import torch lazily, so that the app's first page loads without it.
"""

import base64
import html
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from vchub.api.selection import Selection
from vchub.audio import Audio, Recording, Samples
from vchub.dsp.constants import OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE, SAMPLE_RATE

type TimeRanges = Sequence[tuple[float, float]]  # In seconds, sorted and disjoint.

MAX_DISPLAY_SECONDS = 20
MIN_RANGE_SECONDS = 0.01
MAX_DISPLAY_CLIPS = 10
MIN_FREQUENCY_HZ = 55
MAX_FREQUENCY_HZ = OUTPUT_SAMPLE_RATE // 2
FREQUENCY_TICK_LABELS = {100: "100 Hz", 300: "300", 1000: "1k", 3000: "3k", 8000: "8k"}
IMAGE_HEIGHT = 256
JPEG_QUALITY = 88
POWER_FLOOR = 1e-10
COLORMAP_RANGE_DB = (-38.5, 33.5)
COLORMAP = np.array([(8, 8, 28), (70, 18, 110), (175, 50, 120), (248, 135, 95), (252, 245, 190)])


def render_spectrogram(
    title: str,
    path: Path,
    ranges: TimeRanges = (),
    channel: int | None = None,
    audio_track: int | str | None = None,
) -> str:
    """Draw the first MAX_DISPLAY_SECONDS of what `ranges` and `channel` select, as in `convert`."""
    ranges = _truncate_ranges(ranges or [(0, math.inf)])
    samples = _read_samples(Recording(path, audio_track=audio_track), ranges, channel)
    return _render_figure(title, samples, ranges)


def render_voice_spectrogram(clip_paths: Sequence[Path]) -> str:
    """Draw the starts of the clips, concatenated. Beyond MAX_DISPLAY_CLIPS, draw an even subset."""
    displayed_paths = clip_paths[:: math.ceil(len(clip_paths) / MAX_DISPLAY_CLIPS)]
    ranges = [(0, MAX_DISPLAY_SECONDS / len(displayed_paths))]
    samples = np.concatenate(
        [_read_samples(Recording(path), ranges, None) for path in displayed_paths]
    )
    title = "Voice"
    if len(clip_paths) > 1:
        title += f", from {len(displayed_paths)} of {len(clip_paths)} clips"
    return _render_figure(title, samples, [(0, MAX_DISPLAY_SECONDS)])


def _truncate_ranges(ranges: TimeRanges) -> TimeRanges:
    """Keep the first MAX_DISPLAY_SECONDS of `ranges`."""
    truncated_ranges = []
    remaining_seconds = float(MAX_DISPLAY_SECONDS)
    for start, end in ranges:
        truncated_ranges.append((start, min(end, start + remaining_seconds)))
        remaining_seconds -= end - start
        if remaining_seconds < MIN_RANGE_SECONDS:
            break
    return truncated_ranges


def _get_file_time(offset_seconds: float, ranges: TimeRanges) -> float:
    """Map a time in the concatenated `ranges` to the time in their file."""
    for start, end in ranges[:-1]:
        if offset_seconds <= end - start:
            return start + offset_seconds
        offset_seconds -= end - start
    return ranges[-1][0] + offset_seconds


def _read_samples(recording: Recording, ranges: TimeRanges, channel: int | None) -> Samples:
    return Selection(recording, ranges, channel).read_mono(OUTPUT_SAMPLE_RATE).samples


def _render_figure(title: str, samples: Samples, ranges: TimeRanges) -> str:
    f0_hz, spectrogram_db = _analyze_samples(samples)
    caption = f"median pitch {np.median(f0_hz[f0_hz > 0]):.0f} Hz" if f0_hz.any() else "no pitch"
    frequency_axis = "".join(
        f'<span style="top:{_get_top_percent(frequency_hz):.0f}%">{label}</span>'
        for frequency_hz, label in FREQUENCY_TICK_LABELS.items()
    )
    duration_seconds = len(samples) / OUTPUT_SAMPLE_RATE
    time_axis = "".join(
        f"<span>{_get_file_time(fraction * duration_seconds, ranges):.1f} s</span>"
        for fraction in (0, 0.5, 1)
    )
    title = html.escape(title)
    return (
        f'<figure class="spectrogram"><figcaption><b>{title}</b><span>{caption}</span></figcaption>'
        f'<div class="plot"><img alt="Spectrogram: {title}" src="{_encode_image(spectrogram_db)}">'
        f'<svg viewBox="0 0 {len(f0_hz)} 100" preserveAspectRatio="none">'
        f'<path d="{_format_svg_path(f0_hz)}"/></svg>'
        f'{frequency_axis}</div><div class="time-axis">{time_axis}</div></figure>'
    )


def _format_svg_path(f0_hz: np.ndarray) -> str:
    """Return SVG path data with one subpath for each run of voiced frames."""
    commands = []
    for frame in np.flatnonzero(f0_hz):
        command = "L" if frame > 0 and f0_hz[frame - 1] > 0 else "M"
        commands.append(f"{command}{frame + 0.5} {_get_top_percent(f0_hz[frame]):.1f}")
    return "".join(commands)


def _get_top_percent(frequency_hz: float) -> float:
    """Return a position on the logarithmic frequency axis, in percent from its top."""
    axis_span = math.log(MAX_FREQUENCY_HZ / MIN_FREQUENCY_HZ)
    return 100 * math.log(MAX_FREQUENCY_HZ / frequency_hz) / axis_span


def _analyze_samples(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return F0 in Hz, shape (frames,), and power in dB, shape (IMAGE_HEIGHT, frames)."""
    import torch

    from vchub.dsp.f0_tracking import track_f0
    from vchub.dsp.full_band import OUTPUT_STFT
    from vchub.dsp.loudness import normalize_rms
    from vchub.dsp.mel import compute_power, stft

    waveform = normalize_rms(torch.from_numpy(np.pad(samples, (0, OUTPUT_HOP_LENGTH))))
    power_db = 10 * np.log10(compute_power(stft(waveform, OUTPUT_STFT)).numpy() + POWER_FLOOR)
    row_frequencies_hz = np.geomspace(MAX_FREQUENCY_HZ, MIN_FREQUENCY_HZ, IMAGE_HEIGHT)
    row_bins = row_frequencies_hz * OUTPUT_STFT.fft_size / OUTPUT_SAMPLE_RATE
    columns = [np.interp(row_bins, range(len(frame)), frame) for frame in power_db]
    f0_input = Audio(waveform.numpy(), OUTPUT_SAMPLE_RATE).resample(SAMPLE_RATE).samples
    f0_hz = track_f0(torch.from_numpy(f0_input)).numpy()[: len(columns)]
    return f0_hz, np.stack(columns, axis=1)


def _encode_image(spectrogram_db: np.ndarray) -> str:
    """Return the data URL of a JPEG image."""
    stops_db = np.linspace(*COLORMAP_RANGE_DB, len(COLORMAP))
    channels = [np.interp(spectrogram_db, stops_db, levels) for levels in COLORMAP.T]
    buffer = io.BytesIO()
    image = Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
