"""Rule-based F0 contours for singing, and conversion between Hz and MIDI note numbers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from vchub.music.song import CENTS_PER_SEMITONE, SEMITONES_PER_OCTAVE, Note

F0_FRAME_RATE = 100  # Frames per second.
A4_HZ = 440
A4_MIDI_NUMBER = 69
# A transition between notes takes at most this long, and at most these fractions of the two notes.
MAX_TRANSITION_SECONDS = 0.08
MAX_FRACTION_OF_NOTE = 0.4
MAX_FRACTION_OF_NEXT_NOTE = 0.8
ANTICIPATION_FRACTION = 0.75  # The part of a transition that precedes the beat.
GLISSANDO_FRACTION = 0.5  # The part of a note that a marked glissando takes.
VIBRATO_RATE_HZ = 5.5
VIBRATO_FADE_IN_SECONDS = (0.25, 0.6)  # Start and end, after the note's onset.


def synthesize_f0_contour(
    notes: Sequence[Note], start_seconds: float, frame_count: int, vibrato_cents: float
) -> np.ndarray:
    """Return the F0 of `notes` with smooth transitions and vibrato.

    Args:
        notes: At least one, in order and not overlapping.
        start_seconds: The time of the first frame.
        frame_count: The length of the result, at `F0_FRAME_RATE`.
        vibrato_cents: The peak deviation of the vibrato.

    Returns:
        F0 in Hz, shaped (frame_count,). A rest holds the pitch of a neighboring note.
    """
    times = start_seconds + np.arange(frame_count) / F0_FRAME_RATE
    pitch = np.full(frame_count, float(notes[0].pitch))
    for note, next_note in pairwise(notes):
        transition_seconds = min(
            MAX_TRANSITION_SECONDS,
            MAX_FRACTION_OF_NOTE * note.duration,
            MAX_FRACTION_OF_NEXT_NOTE * next_note.duration,
        )
        # In a rest, the transition ends before the next note's consonants.
        transition_end = min(
            next_note.start + (1 - ANTICIPATION_FRACTION) * transition_seconds,
            note.end + transition_seconds,
        )
        if note.glides:
            transition_start = note.end - GLISSANDO_FRACTION * note.duration
        else:
            transition_start = transition_end - transition_seconds
        ramp = _compute_cosine_ramp(times, transition_start, transition_end)
        pitch += (next_note.pitch - note.pitch) * ramp
    for note in notes:
        seconds_since_onset = times - note.start
        fade_in = _compute_cosine_ramp(seconds_since_onset, *VIBRATO_FADE_IN_SECONDS)
        fade_out = _compute_cosine_ramp(note.end - times, 0, MAX_TRANSITION_SECONDS)
        depth_semitones = vibrato_cents / CENTS_PER_SEMITONE * (fade_in * fade_out)
        pitch += depth_semitones * np.sin(2 * np.pi * VIBRATO_RATE_HZ * seconds_since_onset)
    return midi_to_hz(pitch).astype(np.float32)


def midi_to_hz(pitch: np.ndarray | float) -> np.ndarray:
    """Convert MIDI note numbers to Hz, in equal temperament."""
    return A4_HZ * np.exp2((np.asarray(pitch) - A4_MIDI_NUMBER) / SEMITONES_PER_OCTAVE)


def hz_to_midi(f0_hz: np.ndarray) -> np.ndarray:
    """Convert Hz to fractional MIDI note numbers. Unvoiced frames (0 Hz) give NaN."""
    voiced_f0_hz = np.where(f0_hz > 0, f0_hz, np.nan)
    return A4_MIDI_NUMBER + SEMITONES_PER_OCTAVE * np.log2(voiced_f0_hz / A4_HZ)


def _compute_cosine_ramp(times: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return a raised cosine that rises from 0 at `start` to 1 at `end`."""
    return 0.5 - 0.5 * np.cos(np.pi * ((times - start) / max(end - start, 1e-6)).clip(0, 1))
