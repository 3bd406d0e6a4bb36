"""The front end of singing synthesis: phrases with phone durations and an F0 contour."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from vchub.music.contour import F0_FRAME_RATE, synthesize_f0_contour
from vchub.music.song import Song
from vchub.text.g2p import PAUSE, VOICELESS_CONSONANTS, VOWELS, ZERO_DURATION_SYMBOLS, TimedPhone
from vchub.text.syllabification import SungNote, phonemize_song

PHONE_FRAME_RATE = 50  # Frames per second. All frame counts in this module are at this rate.
F0_FRAMES_PER_FRAME = F0_FRAME_RATE // PHONE_FRAME_RATE
BREATH_FRAMES = 20  # A rest this long ends a phrase.
CATCH_BREATH_FRAMES = 8  # Taken from the last note of a phrase that is split without a rest.
MAX_CATCH_BREATH_FRACTION = 0.25  # Of that note.
MAX_PHRASE_FRAMES = 600
MAX_PHRASE_SYMBOLS = 200
PADDING_FRAMES = 5  # The pause at each end of a phrase.
MAX_LEGATO_GAP_FRAMES = 2  # Scores detach notes with short gaps, in which phonation continues.
MAX_CONSONANT_FRACTION = 0.5  # Of a note.
DEFAULT_PHONE_FRAMES = 3
PHONE_FRAMES = (
    dict.fromkeys(VOWELS + VOICELESS_CONSONANTS, 4)
    | dict.fromkeys("sʃ", 5)
    | dict.fromkeys(ZERO_DURATION_SYMBOLS, 0)
    | {"ɾ": 2}
)


class SungPhrase(NamedTuple):
    """The input of a singing synthesizer. It lasts at most 12 s, unless one note is longer.

    Attributes:
        start_frame: The position in the song, in frames of 20 ms.
        phones: They start and end with a `PAUSE`.
        f0_hz: Two values for each frame; 0 in pauses and voiceless consonants.
        language: The code of the lyrics' language.
    """

    start_frame: int
    phones: list[TimedPhone]
    f0_hz: np.ndarray
    language: str


def plan_sung_phrases(song: Song, language: str, vibrato_cents: float) -> list[SungPhrase]:
    """Split `song`, which must have lyrics, into phrases with phone durations and F0."""
    phrases = _split_phrases(phonemize_song(song, language))
    return [_plan_phrase(sung_notes, language, vibrato_cents) for sung_notes in phrases]


def _seconds_to_frames(seconds: float) -> int:
    return round(seconds * PHONE_FRAME_RATE)


def _count_rest_frames(previous: SungNote, following: SungNote) -> int:
    return _seconds_to_frames(following.note.start) - _seconds_to_frames(previous.note.end)


def _split_phrases(sung_notes: Sequence[SungNote]) -> Iterator[list[SungNote]]:
    """Split at each rest of `BREATH_FRAMES`, and wherever else a phrase would be too long."""
    phrase: list[SungNote] = []
    for sung_note in sung_notes:
        if phrase and _count_rest_frames(phrase[-1], sung_note) >= BREATH_FRAMES:
            yield phrase
            phrase = []
        phrase.append(sung_note)
        while len(phrase) > 1 and _is_too_long(phrase):
            candidate_indices = range(len(phrase) - 1, len(phrase) // 4, -1)
            index = max(candidate_indices, key=partial(_rank_breath_position, phrase))
            yield [*phrase[: index - 1], _shorten_for_breath(phrase[index - 1], phrase[index])]
            phrase = phrase[index:]
    yield phrase


def _is_too_long(phrase: Sequence[SungNote]) -> bool:
    frame_count = _seconds_to_frames(phrase[-1].note.end - phrase[0].note.start)
    symbol_count = sum(len(onset + nucleus + coda) for _, onset, nucleus, coda in phrase)
    return frame_count > MAX_PHRASE_FRAMES - 2 * BREATH_FRAMES or symbol_count > MAX_PHRASE_SYMBOLS


def _rank_breath_position(phrase: Sequence[SungNote], index: int) -> tuple[bool, int, float]:
    """Rank a breath before `phrase[index]`: by word boundary, rest, then preceding duration."""
    previous = phrase[index - 1]
    is_word_boundary = phrase[index].onset.startswith(" ")
    rest_frames = _count_rest_frames(previous, phrase[index])
    return is_word_boundary, rest_frames, round(previous.note.duration, 2)


def _shorten_for_breath(previous: SungNote, following: SungNote) -> SungNote:
    """Shorten `previous`, so that up to `CATCH_BREATH_FRAMES` separate it from `following`."""
    note = previous.note
    missing_frames = CATCH_BREATH_FRAMES - _count_rest_frames(previous, following)
    max_seconds = note.duration * MAX_CATCH_BREATH_FRACTION
    breath_seconds = float(np.clip(missing_frames / PHONE_FRAME_RATE, 0, max_seconds))
    return previous._replace(note=note._replace(end=note.end - breath_seconds))


def _plan_phrase(phrase: Sequence[SungNote], language: str, vibrato_cents: float) -> SungPhrase:
    first_onset = _fit_durations(phrase[0].onset.lstrip(), BREATH_FRAMES - PADDING_FRAMES)
    phones = [TimedPhone(PAUSE, PADDING_FRAMES), *first_onset]
    start_frame = _seconds_to_frames(phrase[0].note.start) - _count_frames(phones)
    vowel_frames = 0  # Accumulates over the notes of a melisma.
    for current, following in zip_longest(phrase, phrase[1:]):
        note_frames = _seconds_to_frames(current.note.end) - _seconds_to_frames(current.note.start)
        rest_frames = _count_rest_frames(current, following) if following else PADDING_FRAMES
        transition = _plan_transition(current, following, note_frames, rest_frames)
        vowel_frames += note_frames + rest_frames - _count_frames(transition)
        if transition or not following or following.nucleus != current.nucleus:
            for symbol in current.nucleus:
                phones.append(TimedPhone(symbol, vowel_frames if symbol in VOWELS else 0))
            phones += transition
            vowel_frames = 0
    f0_hz = synthesize_f0_contour(
        [sung_note.note for sung_note in phrase],
        start_frame / PHONE_FRAME_RATE,
        F0_FRAMES_PER_FRAME * _count_frames(phones),
        vibrato_cents,
    )
    is_voiced = [phone.symbol not in PAUSE + VOICELESS_CONSONANTS for phone in phones]
    f0_hz *= np.repeat(is_voiced, [F0_FRAMES_PER_FRAME * phone.frame_count for phone in phones])
    return SungPhrase(start_frame, phones, f0_hz, language)


def _plan_transition(
    current: SungNote, following: SungNote | None, note_frames: int, rest_frames: int
) -> list[TimedPhone]:
    """Return the phones between two nuclei: a coda, a pause if the rest is long, and an onset."""
    next_onset = following.onset if following else ""
    max_coda_frames = int(MAX_CONSONANT_FRACTION * note_frames)
    onset_frames = _count_frames(_fit_durations(next_onset, BREATH_FRAMES))
    if following and rest_frames <= onset_frames + MAX_LEGATO_GAP_FRAMES:
        return _fit_durations(current.coda + next_onset, max_coda_frames + rest_frames)
    coda = _fit_durations(current.coda, max_coda_frames)
    onset = _fit_durations(next_onset, rest_frames)
    return [*coda, TimedPhone(PAUSE, rest_frames - _count_frames(onset)), *onset]


def _fit_durations(symbols: str, max_frames: int) -> list[TimedPhone]:
    """Give `symbols` their default durations, scaled down if they would exceed `max_frames`."""
    default_frames = (PHONE_FRAMES.get(symbol, DEFAULT_PHONE_FRAMES) for symbol in symbols)
    boundaries = np.cumsum([0, *default_frames])
    scale = min(1, max_frames / max(boundaries[-1], 1))
    frame_counts = np.diff(np.round(boundaries * scale)).astype(int)
    return list(map(TimedPhone, symbols, frame_counts.tolist(), strict=True))


def _count_frames(phones: Sequence[TimedPhone]) -> int:
    return sum(phone.frame_count for phone in phones)
