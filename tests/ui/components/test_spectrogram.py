"""Spectrograms of a time range, of a channel, and of several reference clips."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import make_harmonic_tone
from vchub import Audio
from vchub.api.selection import parse_time_ranges
from vchub.audio import Recording
from vchub.ui.components.spectrogram import (
    MAX_DISPLAY_SECONDS,
    _analyze_samples,
    _get_file_time,
    _get_top_percent,
    _read_samples,
    _truncate_ranges,
    render_spectrogram,
    render_voice_spectrogram,
)


def test_spectrogram_shows_only_the_selection(tmp_path):
    selected = make_harmonic_tone(120, 1).samples
    unselected = make_harmonic_tone(300, 4).samples
    left = np.r_[unselected, selected, unselected, selected, unselected]
    right = np.resize(unselected, len(left))
    path = Audio(np.c_[left, right], 16_000).save(tmp_path / "tones.wav")
    figure_html = render_spectrogram("Converted", path, [(4, 5), (9, 9.5)], channel=1)
    assert "median pitch 120 Hz" in figure_html
    assert re.findall(r"<span>([\d.]+) s<", figure_html) == ["4.0", "4.8", "9.5"]


def test_voice_spectrogram_shows_every_clip(tmp_path):
    clip_paths = [
        make_harmonic_tone(f0_hz, 21).save(tmp_path / f"{f0_hz}.wav") for f0_hz in (100, 200, 300)
    ]
    figure_html = render_voice_spectrogram(clip_paths)
    assert "median pitch 200 Hz" in figure_html
    assert "from 3 of 3 clips" in figure_html


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0.01, 30)), min_size=1), st.floats(0, 1))
def test_axis_times_lie_in_the_selected_ranges(starts_and_lengths, fraction):
    ranges = parse_time_ranges((start, start + length) for start, length in starts_and_lengths)
    displayed_ranges = _truncate_ranges(ranges)
    displayed_seconds = sum(end - start for start, end in displayed_ranges)
    total_seconds = sum(end - start for start, end in ranges)
    assert displayed_seconds == pytest.approx(min(total_seconds, MAX_DISPLAY_SECONDS), abs=0.011)
    file_time = _get_file_time(fraction * displayed_seconds, displayed_ranges)
    assert any(start - 1e-6 <= file_time <= end + 1e-6 for start, end in ranges)


def test_spectrogram_shows_sound_above_8_khz():
    row_frequency_hz = np.geomspace(12_000, 55, 256)[9]  # About 10 kHz.
    tone = Audio(0.1 * np.sin(2 * np.pi * row_frequency_hz * np.arange(48_000) / 48_000), 48_000)
    _, power_db = _analyze_samples(_read_samples(Recording(tone), [(0, 1)], None))
    peak_row = power_db.mean(1).argmax()
    assert peak_row / 255 * 100 == pytest.approx(_get_top_percent(row_frequency_hz))
    assert power_db[peak_row].mean() > 20
