"""The `Song` type, a monophonic melody with lyrics, and helpers for pitches, ties and tempos."""

import statistics
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from vchub.errors import VchubError
from vchub.utils.strings import format_against_limit

type TempoMap = Mapping[float, float]  # Quarter notes per minute, by the beat at which they start.

SEMITONES_PER_OCTAVE = 12
CENTS_PER_SEMITONE = 100
MIDI_PITCH_COUNT = 128
MIN_SUNG_PITCH = 36  # C2
MAX_SUNG_PITCH = 84  # C6
MAX_NOTE_COUNT = 10_000
MAX_SONG_MINUTES = 30
MAX_NOTE_SECONDS = 30
MAX_SYLLABLE_CHARACTERS = 40
LEAD_IN_SECONDS = 0.5  # Consonants precede their note's onset, also for the first note.
DEFAULT_TEMPO_BPM = 120.0
TIE_TOLERANCE = 1e-6
PITCH_CLASS_NAMES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")
NATURAL_PITCH_CLASSES = {
    name: pitch_class for pitch_class, name in enumerate(PITCH_CLASS_NAMES) if len(name) == 1
}
WORD_CONTINUATION = "-"  # Ends a syllable that is not the last of its word.
SYLLABLE_PLACEHOLDER = "+"  # A further syllable of a word that is written whole on its first note.


class Note(NamedTuple):
    """A sung note. Times are in seconds in a `Song`, and in beats while a score is parsed.

    Attributes:
        start: The onset.
        end: The offset.
        pitch: A MIDI note number; 60 is middle C.
        syllable: Empty if the note extends the previous syllable (a melisma).
        glides: Whether a glissando leads to the next note.
    """

    start: float
    end: float
    pitch: float
    syllable: str = ""
    glides: bool = False

    @property
    def duration(self) -> float:
        """The time from `start` to `end`."""
        return self.end - self.start


@dataclass(frozen=True)
class Song:
    """A monophonic melody with its lyrics.

    Attributes:
        notes: In order, on the same timeline as the synthesized audio.
        name: Identifies the score in error messages.
    """

    notes: tuple[Note, ...]
    name: str = "the score"

    @staticmethod
    def from_notes(notes: Sequence[Note], name: str) -> Song:
        """Validate `notes`, and delay them by `LEAD_IN_SECONDS` if they start before that time.

        Raises:
            VchubError: If there are no notes, or they exceed one of this module's limits.
        """
        if not notes:
            raise VchubError(f"Cannot sing {name}: it has no notes. Give a score with a melody.")
        check_note_count(len(notes), name)
        if not notes[-1].end <= MAX_SONG_MINUTES * 60:  # The negation also rejects NaN.
            raise VchubError(
                f"Cannot sing {name}: it lasts over {MAX_SONG_MINUTES} minutes. "
                "Split it into parts."
            )
        for note in notes:
            _check_note(note, name)
        delay = LEAD_IN_SECONDS if notes[0].start < LEAD_IN_SECONDS else 0.0
        delayed_notes = (
            note._replace(start=note.start + delay, end=note.end + delay) for note in notes
        )
        return Song(tuple(delayed_notes), name)

    @property
    def seconds(self) -> float:
        """The duration, to the end of the last note."""
        return self.notes[-1].end

    @property
    def median_pitch(self) -> float:
        """The median MIDI note number."""
        return statistics.median(note.pitch for note in self.notes)

    @property
    def lyrics(self) -> str:
        """The syllables, joined into words."""
        return " ".join(filter(None, map(join_syllables, self.group_notes_by_word())))

    def group_notes_by_word(self) -> list[list[Note]]:
        """Return the notes of each word. Notes before the first syllable form their own group."""
        words: list[list[Note]] = []
        is_inside_word = False
        for note in self.notes:
            if not words or (note.syllable and not is_inside_word):
                words.append([])
            words[-1].append(note)
            if note.syllable:
                is_inside_word = note.syllable.endswith(WORD_CONTINUATION)
        return words

    def transpose(self, semitones: float) -> Song:
        """Return the song shifted by `semitones`."""
        return replace(
            self, notes=tuple(note._replace(pitch=note.pitch + semitones) for note in self.notes)
        )

    def check_range(self) -> None:
        """Raise `VchubError` if a pitch is outside `MIN_SUNG_PITCH` to `MAX_SUNG_PITCH`."""
        min_pitch = min(note.pitch for note in self.notes)
        max_pitch = max(note.pitch for note in self.notes)
        if min_pitch >= MIN_SUNG_PITCH and max_pitch <= MAX_SUNG_PITCH:
            return
        if max_pitch - min_pitch > MAX_SUNG_PITCH - MIN_SUNG_PITCH:
            advice = "Reduce the interval between its lowest and highest notes."
        elif max_pitch > MAX_SUNG_PITCH:
            advice = f"Lower it by {max_pitch - MAX_SUNG_PITCH:g} semitones or more."
        else:
            advice = f"Raise it by {MIN_SUNG_PITCH - min_pitch:g} semitones or more."
        raise VchubError(
            f"Cannot sing {self.name}: it would go from {_format_exact_pitch(min_pitch)} to "
            f"{_format_exact_pitch(max_pitch)}, and the range is {format_pitch(MIN_SUNG_PITCH)} to "
            f"{format_pitch(MAX_SUNG_PITCH)}. {advice}"
        )


def check_note_count(note_count: int, score_name: str) -> None:
    """Raise `VchubError` if `note_count` exceeds `MAX_NOTE_COUNT`."""
    if note_count > MAX_NOTE_COUNT:
        raise VchubError(
            f"Cannot sing {score_name}: it has over {MAX_NOTE_COUNT:,} notes. Split it into parts."
        )


def _check_note(note: Note, score_name: str) -> None:
    prefix = f"Cannot sing {score_name}: the note at {note.start:.1f} s"
    if note.duration > MAX_NOTE_SECONDS:
        raise VchubError(
            f"{prefix} lasts over {MAX_NOTE_SECONDS} s. Shorten it, or raise the tempo."
        )
    if not 0 <= note.pitch < MIDI_PITCH_COUNT:
        raise VchubError(
            f"{prefix} has the MIDI pitch {note.pitch}, outside 0 to {MIDI_PITCH_COUNT - 1}. "
            "Check its octave."
        )
    if len(note.syllable) > MAX_SYLLABLE_CHARACTERS:
        raise VchubError(
            f"{prefix} has over {MAX_SYLLABLE_CHARACTERS} letters. Give each note one syllable."
        )


def join_syllables(notes: Iterable[Note]) -> str:
    """Return the word that the syllables of `notes` spell."""
    return "".join(note.syllable.rstrip(WORD_CONTINUATION + SYLLABLE_PLACEHOLDER) for note in notes)


def format_pitch(pitch: float) -> str:
    """Return the scientific pitch notation of a MIDI note number: 60 is "C4"."""
    octave, pitch_class = divmod(round(pitch), SEMITONES_PER_OCTAVE)
    return f"{PITCH_CLASS_NAMES[pitch_class]}{octave - 1}"


def _format_exact_pitch(pitch: float) -> str:
    """Return `format_pitch` with any deviation from that note: 60.3 is "C4 + 30 cents"."""
    cents = CENTS_PER_SEMITONE * (pitch - round(pitch))
    if not cents:
        return format_pitch(pitch)
    cents_text = format_against_limit(abs(cents), 0, min_decimals=0)
    return f"{format_pitch(pitch)} {'+' if cents > 0 else '-'} {cents_text} cents"


def compute_midi_pitch(letter: str, alteration_semitones: float, octave: int) -> float:
    """Return the MIDI note number of a notated pitch: ("F", 1, 4) is F#4, or 66."""
    pitch_class = NATURAL_PITCH_CLASSES[letter.upper()]
    return SEMITONES_PER_OCTAVE * (octave + 1) + pitch_class + alteration_semitones


def merge_tied_notes(notes: Sequence[Note], tie_flags: Sequence[bool]) -> list[Note]:
    """Merge each note whose flag is set with the next of its pitch, unless that has a syllable."""
    merged: list[Note] = []
    open_ties: dict[float, int] = {}  # Indices into `merged`, by pitch. A chord has several.
    for note, is_tied in zip(notes, tie_flags, strict=True):
        index = open_ties.pop(note.pitch, None)
        if (
            index is not None
            and abs(note.start - merged[index].end) < TIE_TOLERANCE
            and not note.syllable
        ):
            merged[index] = merged[index]._replace(end=note.end, glides=note.glides)
        else:
            index = len(merged)
            merged.append(note)
        if is_tied:
            open_ties[note.pitch] = index
    return merged


def convert_beats_to_seconds(notes: Iterable[Note], tempo_map: TempoMap) -> list[Note]:
    """Convert the times of `notes`. `DEFAULT_TEMPO_BPM` applies before the first tempo."""
    changes = sorted({0.0: DEFAULT_TEMPO_BPM, **tempo_map}.items())
    segment_seconds = (
        60 * (end_beat - start_beat) / tempo
        for (start_beat, tempo), (end_beat, _) in pairwise(changes)
    )
    change_seconds = list(accumulate(segment_seconds, initial=0.0))

    def convert_beat(beat: float) -> float:
        index = max(0, bisect_right(changes, beat, key=lambda change: change[0]) - 1)
        change_beat, tempo = changes[index]
        return change_seconds[index] + 60 * (beat - change_beat) / tempo

    return [
        note._replace(start=convert_beat(note.start), end=convert_beat(note.end)) for note in notes
    ]
