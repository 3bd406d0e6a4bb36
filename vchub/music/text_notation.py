"""A text notation for melodies.

    tempo=90 C4 D4:2 r:1/2 | E4~ E4 G4> C5
    lyrics: twin-kle lit-tle star

`:2` is a duration in beats, `r` a rest, `~` a tie and `>` a glissando. Bar lines and commas are
ignored, and so are lines that start with `#`.
"""

import re
from fractions import Fraction

from vchub.errors import VchubError
from vchub.music.song import (
    Note,
    Song,
    check_note_count,
    compute_midi_pitch,
    convert_beats_to_seconds,
    merge_tied_notes,
)

NUMBER = r"\d{1,3}/[1-9]\d?|\d{1,3}(?:\.\d{1,6})?|\.\d{1,6}"
TEMPO = re.compile(rf"tempo=({NUMBER})", re.IGNORECASE)
NOTE_OR_REST = re.compile(
    r"(?:(?P<letter>[a-g])(?P<accidental>[#♯b♭]?)(?P<octave>\d)|r|rest)"
    rf"(?::(?P<beats>{NUMBER}))?(?P<connector>[~>]?)",
    re.IGNORECASE,
)
ACCIDENTAL_SEMITONES = {"": 0, "#": 1, "♯": 1, "b": -1, "♭": -1}


def parse_text_notation(text: str, name: str = "the typed notes") -> tuple[Song, str]:
    """Return the melody without syllables, and the text of the `lyrics:` lines.

    Raises:
        VchubError: If a token is invalid. `name` identifies the score in the message.
    """
    tokens, lyrics = _split_tokens_and_lyrics(text)
    notes = []
    tie_flags = []
    tempo_map = {}
    beat = 0.0
    for token in tokens:
        tempo_match = TEMPO.fullmatch(token)
        if tempo_match and Fraction(tempo_match[1]) > 0:
            tempo_map[beat] = float(Fraction(tempo_match[1]))
            continue
        match = NOTE_OR_REST.fullmatch(token)
        duration_beats = Fraction(match["beats"] or 1) if match else 0
        if not match or duration_beats == 0:
            raise VchubError(
                f"Cannot read {token[:20]!r} in {name}. Write notes like C4, F#4:2 or Bb3:1/2, "
                "rests like r:1, and a tempo like tempo=90."
            )
        if match["letter"]:
            alteration = ACCIDENTAL_SEMITONES[match["accidental"].lower()]
            pitch = compute_midi_pitch(match["letter"], alteration, int(match["octave"]))
            notes.append(Note(beat, beat + duration_beats, pitch, glides=match["connector"] == ">"))
            tie_flags.append(match["connector"] == "~")
            check_note_count(len(notes), name)
        beat += duration_beats
    timed_notes = convert_beats_to_seconds(merge_tied_notes(notes, tie_flags), tempo_map)
    return Song.from_notes(timed_notes, name), lyrics


def _split_tokens_and_lyrics(text: str) -> tuple[list[str], str]:
    tokens = []
    lyric_lines = []
    for line in map(str.strip, text.splitlines()):
        if line.lower().startswith("lyrics:"):
            lyric_lines.append(line.partition(":")[2])
        elif not line.startswith("#"):
            single_spaced = " ".join(re.sub("[|,]", " ", line).split())
            tokens += re.sub(" ?= ?", "=", single_spaced).split()
    return tokens, " ".join(lyric_lines)
