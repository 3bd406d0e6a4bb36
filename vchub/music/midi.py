"""Parsing of Standard MIDI Files, with lyric events and karaoke (.kar) text events."""

import io
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import mido

from vchub.errors import VchubError
from vchub.music.melody import Part, apply_tempo_map
from vchub.music.song import WORD_CONTINUATION, Note

type Event = tuple[float, mido.Message]  # The time in beats, and the message.
type Key = tuple[int, int]  # A channel and a note number.

PERCUSSION_CHANNEL = 9
MICROSECONDS_PER_MINUTE = 6e7
KARAOKE_TAG_PREFIX = "@"
MAX_ONSET_MISMATCH_BEATS = 0.26  # Between a syllable and the onset that it counts as matching.
MAX_LYRIC_DISTANCE_BEATS = 1  # A text that is farther from every note is a title or a credit.
MAX_SYLLABLES_PER_WORD = 5  # On average, in a file that separates words with spaces.
# mido decodes a variable-length quantity in time that is quadratic in its length.
OVERLONG_QUANTITY = re.compile(rb"(?<![\x80-\xff])[\x80-\xff]{2000}")
# A GBK, Big5, EUC-KR, cp1251 or Shift JIS syllable read as cp1252: consecutive non-ASCII
# characters with no ASCII letter, or one of Shift JIS's lead bytes for kana.
MISDECODED_SYLLABLE = re.compile(r"^(?!.*[A-Za-z]).*[\xa1-\xff]{2}|[\u201a\u0192\ufffd]", re.S)
MAX_MISDECODED_FRACTION = 0.1  # Western lyrics can have a few such syllables, as French has "çà".


class TextEvent(NamedTuple):
    """A lyric or text meta event."""

    beat: float
    text: str


def parse_midi(contents: bytes, score_name: str, check_encoding: bool = True) -> list[Part]:
    """Return a part for each channel of each track, timed in seconds.

    Raises:
        ValueError: If the file is malformed. mido also raises `OSError` and `EOFError`.
        VchubError: If `check_encoding` is set and the lyrics are in an unsupported encoding.
    """
    file = _load_midi_file(contents)
    tempo_map: dict[float, float] = {}
    parts: list[Part] = []
    text_events: list[TextEvent] = []
    all_lyrics: list[TextEvent] = []
    unassigned_lyrics: list[TextEvent] = []  # From tracks without notes.
    for track in file.tracks:
        ticks = accumulate(message.time for message in track)
        events = [
            (tick / file.ticks_per_beat, message)
            for tick, message in zip(ticks, track, strict=True)
        ]
        for beat, message in events:
            if message.type == "set_tempo":
                tempo_map[beat] = MICROSECONDS_PER_MINUTE / message.tempo
        lyrics = _list_text_events(events, "lyrics")
        all_lyrics += lyrics
        text_events += _list_text_events(events, "text")
        track_name = _decode_text(track.name).strip()
        track_parts = [Part(track_name, notes) for notes in _read_notes_by_channel(events)]
        if track_parts:
            _attach_lyrics(track_parts, lyrics)
            parts += track_parts
        else:
            unassigned_lyrics += lyrics
    if not any(part.has_lyrics for part in parts):
        unassigned_lyrics = unassigned_lyrics or _select_karaoke_lyrics(text_events)
        _attach_lyrics(parts, sorted(unassigned_lyrics, key=lambda event: event.beat))
    if check_encoding:
        _check_lyric_encoding(all_lyrics or unassigned_lyrics, score_name)
    return apply_tempo_map(parts, tempo_map)


def _load_midi_file(contents: bytes) -> mido.MidiFile:
    if OVERLONG_QUANTITY.search(contents):
        raise ValueError("A variable-length quantity is too long.")
    try:
        file = mido.MidiFile(file=io.BytesIO(contents), clip=True)
    except mido.KeySignatureError as error:
        raise ValueError(error) from error
    if file.ticks_per_beat <= 0:
        raise ValueError("SMPTE time division is not supported.")
    return file


def _list_text_events(events: Sequence[Event], message_type: str) -> list[TextEvent]:
    return [
        TextEvent(beat, _decode_text(message.text))
        for beat, message in events
        if message.type == message_type
    ]


def _decode_text(text: str) -> str:
    """Decode as UTF-8, or else cp1252, a text that mido has decoded as Latin-1."""
    encoded = text.encode("latin-1")
    try:
        return encoded.decode().strip("\0")
    except UnicodeDecodeError:
        return encoded.decode("cp1252", "replace").strip("\0")


def _select_karaoke_lyrics(text_events: Sequence[TextEvent]) -> list[TextEvent]:
    """Return the text events that are not tags. A file without tags is not a karaoke file."""
    lyrics = [event for event in text_events if not event.text.startswith(KARAOKE_TAG_PREFIX)]
    return lyrics if len(lyrics) < len(text_events) else []


def _check_lyric_encoding(lyrics: Sequence[TextEvent], score_name: str) -> None:
    """Raise if the syllables were in a legacy non-Western encoding. MIDI files declare none."""
    syllables = [event.text for event in lyrics if event.text.strip()]
    misdecoded = list(filter(MISDECODED_SYLLABLE.search, syllables))
    if len(misdecoded) > MAX_MISDECODED_FRACTION * len(syllables):
        raise VchubError(
            f"Cannot sing {score_name}: its lyrics are in an encoding other than UTF-8 or Latin-1, "
            "such as GBK or Shift JIS. Give lyrics in the Latin alphabet to replace them."
        )


def _read_notes_by_channel(events: Sequence[Event]) -> list[list[Note]]:
    """Pair note-on with note-off messages, and return the sorted notes of each pitched channel."""
    notes_by_channel: dict[int, list[Note]] = defaultdict(list)
    onsets: dict[Key, float] = {}  # Of the keys that are down.
    retriggered_keys: set[Key] = set()  # Their next note-off belongs to the previous note.

    def release_key(key: Key, beat: float) -> None:
        channel, pitch = key
        onset = onsets.pop(key, beat)
        if onset < beat:
            notes_by_channel[channel].append(Note(onset, beat, pitch))

    for beat, message in events:
        if message.type not in ("note_on", "note_off") or message.channel == PERCUSSION_CHANNEL:
            continue
        key = (message.channel, message.note)
        if message.type == "note_on" and message.velocity:
            if key in onsets:
                retriggered_keys.add(key)
            release_key(key, beat)
            onsets[key] = beat
        elif key in retriggered_keys:
            retriggered_keys.remove(key)
        else:
            release_key(key, beat)
    for key in list(onsets):
        release_key(key, events[-1][0])
    return [sorted(notes) for _, notes in sorted(notes_by_channel.items())]


def _attach_lyrics(parts: Sequence[Part], lyrics: Sequence[TextEvent]) -> None:
    """Set the syllables, in place, on the notes of the part whose onsets match `lyrics` best."""
    syllables = _normalize_word_boundaries(_drop_stacked_verses(lyrics))
    if not syllables or not parts:
        return
    syllable_beats = [syllable.beat for syllable in syllables]
    notes = max(parts, key=lambda part: _score_onset_match(part.notes, syllable_beats)).notes
    onsets = [note.start for note in notes]
    for beat, text in syllables:
        # All of a chord's syllables go to its first note.
        index = bisect_left(onsets, _find_nearest(onsets, beat))
        note = notes[index]
        if note.start - MAX_LYRIC_DISTANCE_BEATS <= beat <= note.end + MAX_LYRIC_DISTANCE_BEATS:
            notes[index] = note._replace(syllable=note.syllable.rstrip(WORD_CONTINUATION) + text)


def _score_onset_match(notes: Sequence[Note], syllable_beats: Sequence[float]) -> float:
    """Return the fraction, from 0 to 1, of the notes and syllables that coincide."""
    match_count = sum(
        abs(_find_nearest(syllable_beats, onset) - onset) < MAX_ONSET_MISMATCH_BEATS
        for onset in {note.start for note in notes}
    )
    return match_count / max(len(notes), len(syllable_beats))


def _find_nearest(sorted_beats: Sequence[float], beat: float) -> float:
    index = min(bisect_left(sorted_beats, beat), len(sorted_beats) - 1)
    neighbors = (sorted_beats[max(index - 1, 0)], sorted_beats[index])
    return min(neighbors, key=lambda neighbor: abs(neighbor - beat))


def _drop_stacked_verses(lyrics: Sequence[TextEvent]) -> list[TextEvent]:
    """Keep the first syllable on each beat. Notation programs export every verse's at once."""
    first_syllables = {beat: text for beat, text in reversed(lyrics) if _is_syllable(text)}
    return [
        event
        for event in dict.fromkeys(lyrics)
        if event.text == first_syllables.get(event.beat) or not _is_syllable(event.text)
    ]


def _normalize_word_boundaries(lyrics: Sequence[TextEvent]) -> list[TextEvent]:
    """Return the syllables, with `WORD_CONTINUATION` on each that does not end its word.

    Files mark words either with hyphens inside them, or with spaces between them.
    """
    texts = [re.sub(r"[\\/\r\n]", " ", event.text) for event in lyrics]  # Karaoke line breaks.
    space_count = sum(event.text != event.text.strip(" ") for event in lyrics)
    hyphen_count = sum(text.strip().endswith(WORD_CONTINUATION) for text in texts)
    uses_spaces = space_count > hyphen_count and space_count >= len(texts) / MAX_SYLLABLES_PER_WORD
    syllables: list[TextEvent] = []
    follows_space = True
    for event, text in zip(lyrics, texts, strict=True):
        syllable = text.strip()
        if _is_syllable(syllable):
            is_adjacent = uses_spaces and not follows_space and not text[0].isspace()
            if syllables and (is_adjacent or syllable.startswith(WORD_CONTINUATION)):
                previous_text = syllables[-1].text.rstrip(WORD_CONTINUATION)
                syllables[-1] = syllables[-1]._replace(text=previous_text + WORD_CONTINUATION)
            syllables.append(TextEvent(event.beat, syllable.lstrip(WORD_CONTINUATION).rstrip("_")))
        follows_space = text[-1:].isspace()
    return syllables


def _is_syllable(text: str) -> bool:
    return any(map(str.isalnum, text))
