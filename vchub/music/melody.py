"""Melody extraction: selection of a score's vocal part, and its reduction to monophony."""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from vchub.errors import VchubError, format_name_list
from vchub.music.song import Note, Song, TempoMap, convert_beats_to_seconds

VOCAL_KEYWORDS = ("melod", "vocal", "voice", "vox", "sing")
BACKING_KEYWORDS = ("back", "harm")
VOICE_SEPARATOR = ", line "  # Between a staff's name and the number of one of its voices.
MAX_LEGATO_OVERLAP = 0.5  # Of the shorter note. Notes that overlap more form a chord.
CHORD_ONSET_SECONDS = 0.08  # The notes of a performed chord start within this interval.


class Part(NamedTuple):
    """A MIDI channel or a MusicXML voice. `notes` are sorted by onset, and may overlap."""

    name: str
    notes: list[Note]
    verse_count: int = 1

    @property
    def has_lyrics(self) -> bool:
        """Whether any note has a syllable."""
        return any(note.syllable for note in self.notes)


def apply_tempo_map(parts: Sequence[Part], tempo_map: TempoMap) -> list[Part]:
    """Convert the times of all notes from beats to seconds."""
    # One call, because a call per part would take O(parts * tempo changes) time.
    all_notes = (note for part in parts for note in part.notes)
    timed_notes = iter(convert_beats_to_seconds(all_notes, tempo_map))
    return [part._replace(notes=list(islice(timed_notes, len(part.notes)))) for part in parts]


def extract_melody(
    parts: Sequence[Part], track: int | str | None, score_name: str, verse: int | None = None
) -> Song:
    """Select one of `parts` and reduce it to one note at a time.

    Args:
        parts: All parts of the score, timed in seconds.
        track: A part's name, or its number from 1 among the parts that have notes. None selects
            the most likely vocal part.
        score_name: Identifies the score in error messages.
        verse: The requested verse, which the part must have.

    Raises:
        VchubError: If no part or several parts match, or `verse` does not exist.
    """
    parts = [part for part in parts if part.notes]
    if not parts:
        return Song.from_notes([], score_name)
    candidates = _find_vocal_parts(parts) if track is None else _find_parts(parts, track)
    if len(candidates) != 1:
        reason = "no track is clearly the melody"
        if track is not None:
            reason = f"track={track!r} does not match exactly one track"
        labels = [f"{number} ({part.name or 'unnamed'})" for number, part in enumerate(parts, 1)]
        raise VchubError(
            f"Cannot sing {score_name}: {reason}. Choose a track: {format_name_list(labels)}."
        )
    (melody_part,) = candidates
    check_verse(verse, melody_part.verse_count, score_name)
    notes = _select_top_notes(melody_part.notes)
    trimmed_notes = [
        note._replace(end=min(note.end, next_note.start)) for note, next_note in pairwise(notes)
    ]
    return Song.from_notes([*trimmed_notes, notes[-1]], score_name)


def check_verse(verse: int | None, verse_count: int, score_name: str) -> None:
    """Raise `VchubError` if `verse`, counted from 1, exceeds `verse_count`."""
    if verse is not None and verse > verse_count:
        raise VchubError(
            f"Cannot sing verse={verse} of {score_name}: its last verse is {verse_count}. "
            "Verses are the stacked lyric lines of a MusicXML score."
        )


def _find_parts(parts: Sequence[Part], track: int | str) -> list[Part]:
    """Return the parts with the number or the name `track`. A staff's name selects its voice 1."""
    query = str(track).strip().casefold()
    by_number = [part for number, part in enumerate(parts, 1) if query == str(number)]
    by_name = [part for part in parts if part.name.casefold() == query]
    by_staff = [part for part in parts if part.name.casefold() == f"{query}{VOICE_SEPARATOR}1"]
    return by_number or by_name or by_staff


def _find_vocal_parts(parts: Sequence[Part]) -> list[Part]:
    """Narrow `parts` by lyrics, then by name, then by monophony, until one remains."""
    candidates = [part for part in parts if part.has_lyrics] or list(parts)
    named_parts = [
        part
        for part in candidates
        if _has_keyword(part, VOCAL_KEYWORDS) and not _has_keyword(part, BACKING_KEYWORDS)
    ]
    monophonic_parts = [part for part in candidates if not _has_chord(part.notes)]
    for subset in (named_parts, monophonic_parts):
        if len(subset) == 1:
            return subset
    return candidates


def _has_keyword(part: Part, keywords: Sequence[str]) -> bool:
    return any(keyword in part.name.lower() for keyword in keywords)


def _select_top_notes(notes: Sequence[Note]) -> list[Note]:
    """Reduce each chord to its top note (the skyline algorithm), which takes the chord's syllable.

    A note that starts under a sustained higher one is dropped, unless it has a syllable.
    """
    chords: list[list[Note]] = []
    for note in notes:
        first = chords[-1][0] if chords else None
        if first and note.start - first.start < CHORD_ONSET_SECONDS and _is_chord(first, note):
            chords[-1].append(note)
        else:
            chords.append([note])
    top_notes: list[Note] = []
    for chord in chords:
        chord.sort(key=lambda note: (note.pitch, note.end), reverse=True)
        syllable = next((note.syllable for note in chord if note.syllable), "")
        top_note = chord[0]._replace(syllable=syllable)
        previous = top_notes[-1] if top_notes else top_note
        if syllable or top_note.pitch >= previous.pitch or not _is_chord(previous, top_note):
            top_notes.append(top_note)
    return top_notes


def _has_chord(notes: Sequence[Note]) -> bool:
    return any(_is_chord(note, next_note) for note, next_note in pairwise(notes))


def _is_chord(earlier: Note, later: Note) -> bool:
    overlap = min(earlier.end, later.end) - later.start
    return overlap > MAX_LEGATO_OVERLAP * min(earlier.duration, later.duration)
