"""A piano roll of the sung pitch over a score's notes or a source's pitch. It imports torch."""

import html
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import torch

from vchub.audio import Recording
from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_singing_f0
from vchub.dsp.loudness import normalize_rms
from vchub.music.contour import F0_FRAME_RATE, hz_to_midi
from vchub.music.song import SYLLABLE_PLACEHOLDER, Note, Song, format_pitch
from vchub.ui.components.charts import BASELINE_COLOR, PRIMARY_COLOR, create_figure

MAX_DISPLAY_SECONDS = 60
INITIAL_VIEW_SECONDS = 12
PITCH_RANGE_QUANTILES = (0.005, 0.995)
MARGIN_SEMITONES = 2.5
MIDDLE_C = 60


def plot_pitch_over_notes(output_path: Path, song: Song) -> go.Figure:
    """Plot the output's pitch over the notes and lyrics of `song`, transposed to match it."""
    sung_pitches = _track_midi_pitches(output_path)
    notes = [note for note in song.notes if note.start < MAX_DISPLAY_SECONDS]
    score_pitches = np.full_like(sung_pitches, np.nan)
    for note in notes:
        frames = slice(round(note.start * F0_FRAME_RATE), round(note.end * F0_FRAME_RATE))
        score_pitches[frames] = note.pitch
    semitones = _estimate_transposition(sung_pitches, score_pitches)
    note_pitches = np.array([note.pitch + semitones for note in notes])
    note_bars = go.Bar(
        name="Notes",
        orientation="h",
        base=[note.start for note in notes],
        x=[note.end - note.start for note in notes],
        y=note_pitches,
        width=0.9,
        marker={"color": BASELINE_COLOR, "opacity": 0.45},
        hoverinfo="skip",
    )
    lyrics = _create_lyrics_trace(notes, note_pitches)
    return _create_piano_roll([note_bars, lyrics], sung_pitches, semitones)


def plot_pitch_over_source(output_path: Path, source_path: Path) -> go.Figure:
    """Plot the output's pitch over the source's, transposed to match it."""
    sung_pitches = _track_midi_pitches(output_path)
    source_pitches = _track_midi_pitches(source_path)
    semitones = _estimate_transposition(sung_pitches, source_pitches)
    source_trace = _create_pitch_trace("Recording", source_pitches + semitones, BASELINE_COLOR, 8)
    return _create_piano_roll([source_trace], sung_pitches, semitones)


def _track_midi_pitches(path: Path) -> np.ndarray:
    """Return a fractional MIDI pitch for each frame, or NaN where it is unvoiced."""
    recording = Recording(path)
    excerpt = recording.select_spans([(0, MAX_DISPLAY_SECONDS * recording.sample_rate)])
    samples = np.pad(excerpt.read_mono(SAMPLE_RATE).samples, (0, HOP_LENGTH))
    return hz_to_midi(track_singing_f0(normalize_rms(torch.from_numpy(samples))).numpy())


def _estimate_transposition(sung_pitches: np.ndarray, reference_pitches: np.ndarray) -> int:
    """Return the median pitch difference, rounded to whole semitones."""
    frame_count = min(len(sung_pitches), len(reference_pitches))
    differences = sung_pitches[:frame_count] - reference_pitches[:frame_count]
    return 0 if np.isnan(differences).all() else round(float(np.nanmedian(differences)))


def _create_lyrics_trace(notes: Sequence[Note], note_pitches: np.ndarray) -> go.Scatter:
    is_below = np.zeros(len(notes), bool)  # On a repeated pitch, syllables alternate sides.
    for index in np.flatnonzero(np.diff(note_pitches) == 0):
        is_below[index + 1] = not is_below[index]
    syllables = [note.syllable.rstrip("-").strip(SYLLABLE_PLACEHOLDER) for note in notes]
    return go.Scatter(
        x=[note.start for note in notes],
        y=note_pitches + np.where(is_below, -0.5, 0.5),
        text=[html.escape(syllable, quote=False) for syllable in syllables],
        mode="text",
        textposition=np.where(is_below, "bottom right", "top right"),
        showlegend=False,
        hoverinfo="skip",
    )


def _create_pitch_trace(name: str, pitches: np.ndarray, color: str, width: int) -> go.Scatter:
    line = {"color": color, "width": width}
    return go.Scatter(name=name, y=pitches, dx=1 / F0_FRAME_RATE, line=line, hoverinfo="skip")


def _create_piano_roll(
    background_traces: list[go.Bar | go.Scatter], sung_pitches: np.ndarray, semitones: int
) -> go.Figure:
    title = "Pitch"
    if semitones != 0:
        title += f", moved {abs(semitones)} semitones {'up' if semitones > 0 else 'down'}"
    duration_seconds = len(sung_pitches) / F0_FRAME_RATE
    x_title = "Seconds"
    if duration_seconds > INITIAL_VIEW_SECONDS:
        x_title += f". Drag to see up to {MAX_DISPLAY_SECONDS} s"
    sung_trace = _create_pitch_trace("Sung", sung_pitches, PRIMARY_COLOR, 2)
    figure = create_figure([*background_traces, sung_trace], title, x_title)
    figure.update_layout(height=400, dragmode="pan")
    figure.update_xaxes(range=(0, min(duration_seconds, INITIAL_VIEW_SECONDS)))

    min_pitch, max_pitch = _compute_pitch_range(np.r_[background_traces[0].y, sung_pitches])
    names = {pitch: format_pitch(pitch) for pitch in range(int(min_pitch), int(max_pitch) + 1)}
    # White keys only: their names have no accidental, as in "C4".
    ticks = {pitch: name for pitch, name in names.items() if len(name) == len("C4")}
    return figure.update_yaxes(
        range=(min_pitch, max_pitch), tickvals=list(ticks), ticktext=list(ticks.values())
    )


def _compute_pitch_range(pitches: np.ndarray) -> tuple[float, float]:
    """Return the y axis range, without outliers and with a margin."""
    if np.isnan(pitches).all():
        pitches = np.array([MIDDLE_C])
    min_pitch, max_pitch = np.nanquantile(pitches, PITCH_RANGE_QUANTILES)
    return min_pitch - MARGIN_SEMITONES, max_pitch + MARGIN_SEMITONES
