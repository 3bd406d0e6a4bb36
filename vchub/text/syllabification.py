"""Syllabification of lyrics: which syllable, and which phones, each note is sung on."""

# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from vchub.errors import VchubError
from vchub.music.song import (
    MAX_SYLLABLE_CHARACTERS,
    SYLLABLE_PLACEHOLDER,
    WORD_CONTINUATION,
    Note,
    Song,
    join_syllables,
)
from vchub.text.g2p import (
    MODIFIER_MARKS,
    STRESS_MARKS,
    VOWELS,
    ZERO_DURATION_SYMBOLS,
    check_readable,
    phonemize_sung_word,
)
from vchub.utils.strings import format_count

MELISMA_MARK = "_"  # Extends the previous syllable over one more note.
MAX_WORD_LETTERS = 100
LETTERS_PER_DIGIT = 10  # The approximate length of a verbalized digit or symbol.
MARKED_VOWEL = re.compile(f"(?P<stress>[{STRESS_MARKS}]?)(?P<vowel>[{VOWELS}])[{MODIFIER_MARKS}]*")
FINAL_CONSONANT = re.compile(f"([td][ʃʒ]|[^{VOWELS}{ZERO_DURATION_SYMBOLS}])[{MODIFIER_MARKS}]*$")
FRENCH_MUTE_E = re.compile(r"[^aeiouéè](u?es?)\W*$")
DIPHTHONG_STARTS = "aeoɔɐɛ"
OFFGLIDES = "ɪʊ"
REDUCED_VOWELS = "əᵻ"


class NucleusRank(IntEnum):
    """How likely a vowel is to be the nucleus of a syllable of its own."""

    OFFGLIDE = 0  # The end of a diphthong. It is never a nucleus.
    HIATUS = 1  # Next to another vowel.
    REDUCED = 2
    UNSTRESSED = 3
    STRESSED = 4


class RankedVowel(NamedTuple):
    """A match of `MARKED_VOWEL` in a word's symbols."""

    rank: NucleusRank
    match: re.Match[str]


class Syllable(NamedTuple):
    """The symbols of a syllable. `nucleus` is one vowel with its stress and modifier marks."""

    onset: str
    nucleus: str
    coda: str


class SungNote(NamedTuple):
    """A note with its symbols. The nucleus starts on the beat, and is sustained."""

    note: Note
    onset: str  # It starts with a space at the start of a word.
    nucleus: str
    coda: str


def assign_lyrics(song: Song, lyrics: str, language: str) -> Song:
    """Return `song` with one syllable of `lyrics` on each note, replacing any that it had.

    Hyphens split a word, and a word without them is split by its pronunciation. Each
    `MELISMA_MARK` extends a syllable over one more note. A single syllable is sung on every note.

    Raises:
        VchubError: If `lyrics` is unreadable, or its syllables cannot match the number of notes.
    """
    note_count = len(song.notes)
    if len(lyrics) > MAX_SYLLABLE_CHARACTERS * note_count:
        raise VchubError(
            f"The lyrics have {len(lyrics):,} characters for {format_count(note_count, 'note')}; "
            f"the limit is {MAX_SYLLABLE_CHARACTERS} per note. Shorten them."
        )
    words = _parse_lyrics(lyrics)
    bounds = [_count_unwritten_syllables(word, language) for word in words]
    if len(words) == len(words[0]) == 1 and bounds[0][0] == 0:
        words *= note_count
        bounds *= note_count
    written_count = sum(map(len, words))
    min_count = written_count + sum(minimum for minimum, _ in bounds)
    max_count = written_count + sum(maximum for _, maximum in bounds)
    _check_syllable_count(min_count, max_count, note_count)

    spare_note_count = note_count - min_count
    syllables = []
    for word, (minimum, maximum) in zip(words, bounds, strict=True):
        optional_count = min(spare_note_count, maximum - minimum)
        spare_note_count -= optional_count
        syllables += _insert_placeholders(word, minimum + optional_count)
    notes = (
        note._replace(syllable=syllable)
        for note, syllable in zip(song.notes, syllables, strict=True)
    )
    return replace(song, notes=tuple(notes))


def check_lyrics(song: Song) -> None:
    """Raise `VchubError` if `song` has no lyrics, or has a word that cannot be phonemized."""
    if not any(map(str.isalnum, song.lyrics)):
        raise VchubError(
            f"Cannot sing {song.name}: it has no lyrics. Give a syllable for each note, or 'la'."
        )
    check_readable(song.lyrics)
    for word_notes in song.group_notes_by_word():
        _check_word_length(join_syllables(word_notes))


def phonemize_song(song: Song, language: str) -> list[SungNote]:
    """Return the symbols of each note. Notes before the first word are sung on "ah"."""
    sung_notes = []
    for notes in song.group_notes_by_word():
        syllable_count = max(1, sum(bool(note.syllable) for note in notes))
        symbols = phonemize_sung_word(join_syllables(notes), language)
        syllables = iter(_syllabify_symbols(symbols, syllable_count, language))
        for index, note in enumerate(notes):
            if index == 0:
                syllable = next(syllables)
                onset = " " + syllable.onset
            elif note.syllable:
                syllable = next(syllables)
                onset = syllable.onset
            else:
                onset = ""
            is_extended = index + 1 < len(notes) and not notes[index + 1].syllable
            coda = "" if is_extended else syllable.coda
            sung_notes.append(SungNote(note, onset, syllable.nucleus, coda))
    return sung_notes


def _parse_lyrics(lyrics: str) -> list[list[str]]:
    """Return the written syllables of each word."""
    text = unicodedata.normalize("NFC", lyrics)
    text = " ".join(re.sub("[|\u2013\u2014]", " ", text).split())
    text = re.sub(r"(?<=[^\W_]) ?-+ ?(?=\w)", WORD_CONTINUATION, text)
    words = [_split_written_syllables(word) for word in text.split() if re.search(r"\w", word)]
    if not any(map(any, words)):
        raise VchubError("The lyrics have no words. Give a syllable for each note, or just 'la'.")
    check_readable(text.replace(MELISMA_MARK, "a"))
    if not words[0][0]:
        raise VchubError(
            f"The lyrics start with {MELISMA_MARK}, which extends the previous syllable. "
            "Put a syllable before it."
        )
    return words


def _split_written_syllables(word: str) -> list[str]:
    """Split `word` into values of `Note.syllable`, with "" for each `MELISMA_MARK`."""
    tokens = re.findall(f"[^-{MELISMA_MARK}]+|{MELISMA_MARK}", word)
    syllables = [token.replace(MELISMA_MARK, "") for token in tokens if re.search(r"\w", token)]
    written_indices = [index for index, syllable in enumerate(syllables) if syllable]
    for index in written_indices[:-1]:
        syllables[index] += WORD_CONTINUATION
    return syllables


def _count_unwritten_syllables(word: Sequence[str], language: str) -> tuple[int, int]:
    """Return the minimum and maximum number of syllables that `word` has beyond those written."""
    spelling = "".join(syllable.rstrip(WORD_CONTINUATION) for syllable in word)
    _check_word_length(spelling)
    if not word[0]:
        return 0, 0
    symbols = phonemize_sung_word(spelling, language)
    ranks = [vowel.rank for vowel in _rank_vowels(symbols)]
    min_count = sum(rank >= NucleusRank.REDUCED for rank in ranks)
    max_count = sum(rank >= NucleusRank.HIATUS for rank in ranks)
    if language == "fr" and FRENCH_MUTE_E.search(spelling) and _ends_in_consonant(symbols):
        max_count += 1
    written_count = sum(map(bool, word))
    # Hyphens set the minimum. They may be orthographic, as in mother-in-law, so more can follow.
    min_unwritten = max(0, min_count - 1) if written_count == 1 else 0
    return min_unwritten, max(0, max_count - written_count)


def _check_syllable_count(min_count: int, max_count: int, note_count: int) -> None:
    if min_count <= note_count <= max_count:
        return
    if note_count > min_count:
        syllable_count = max_count
        advice = f"Add syllables, or {MELISMA_MARK} to extend one"
    else:
        syllable_count = min_count
        advice = "Add notes, or remove words"
    raise VchubError(
        f"The lyrics have {format_count(syllable_count, 'syllable')} for "
        f"{format_count(note_count, 'note')}. {advice}; "
        "hyphens show where a word divides, as in twin-kle."
    )


def _insert_placeholders(word: Sequence[str], count: int) -> list[str]:
    """Insert `count` placeholders after the first syllable: "twinkle" becomes "twinkle-", "+"."""
    if count == 0:
        return list(word)
    first_text = word[0].rstrip(WORD_CONTINUATION)
    inner_placeholders = [SYLLABLE_PLACEHOLDER + WORD_CONTINUATION] * (count - 1)
    last_placeholder = SYLLABLE_PLACEHOLDER + word[0].removeprefix(first_text)
    return [first_text + WORD_CONTINUATION, *inner_placeholders, last_placeholder, *word[1:]]


def _check_word_length(word: str) -> None:
    non_letter_count = sum(not character.isalpha() for character in word)
    if len(word) + LETTERS_PER_DIGIT * non_letter_count > MAX_WORD_LETTERS:
        raise VchubError(
            f"The word {word[:20]}... is too long to sing (over {MAX_WORD_LETTERS} letters when "
            "written out). Put spaces in it."
        )


def _ends_in_consonant(symbols: str) -> bool:
    return symbols.rstrip(MODIFIER_MARKS)[-1:] not in VOWELS


def _rank_vowels(symbols: str) -> list[RankedVowel]:
    vowels: list[RankedVowel] = []
    for match in MARKED_VOWEL.finditer(symbols):
        follows_vowel = bool(vowels) and vowels[-1].match.end() == match.start()
        if match["stress"]:
            rank = NucleusRank.STRESSED
            if follows_vowel and vowels[-1].rank is NucleusRank.UNSTRESSED:
                vowels[-1] = vowels[-1]._replace(rank=NucleusRank.HIATUS)
        elif not follows_vowel:
            is_reduced = match["vowel"] in REDUCED_VOWELS
            rank = NucleusRank.REDUCED if is_reduced else NucleusRank.UNSTRESSED
        elif symbols.startswith("ɪŋ", match.start()):  # The suffix -ing is always a syllable.
            rank = NucleusRank.REDUCED
        elif match["vowel"] in OFFGLIDES and vowels[-1].match["vowel"] in DIPHTHONG_STARTS:
            rank = NucleusRank.OFFGLIDE
        else:
            rank = NucleusRank.HIATUS
        vowels.append(RankedVowel(rank, match))
    return vowels


def _syllabify_symbols(symbols: str, syllable_count: int, language: str) -> list[Syllable]:
    """Split `symbols` into exactly `syllable_count` syllables around the highest-ranked vowels.

    Surplus vowels join an onset or a coda. If there are too few, the last vowel is repeated.
    """
    vowel_count = len(_rank_vowels(symbols))
    if vowel_count == 0:
        symbols += "ɑː"
    elif language == "fr" and vowel_count < syllable_count and _ends_in_consonant(symbols):
        symbols += "ə"  # A mute e is sung.
    best_vowels = sorted(_rank_vowels(symbols), key=lambda vowel: -vowel.rank)[:syllable_count]
    nuclei = [vowel.match for vowel in best_vowels if vowel.rank is not NucleusRank.OFFGLIDE]
    nuclei.sort(key=re.Match.start)
    boundaries = [0]
    for nucleus, next_nucleus in pairwise(nuclei):
        cluster = symbols[nucleus.end() : next_nucleus.start()]
        next_onset = FINAL_CONSONANT.search(cluster)
        boundaries.append(nucleus.end() + (next_onset.start() if next_onset else len(cluster)))
    boundaries.append(len(symbols))
    syllables = [
        Syllable(symbols[start : nucleus.start()], nucleus[0], symbols[nucleus.end() : stop])
        for nucleus, (start, stop) in zip(nuclei, pairwise(boundaries), strict=True)
    ]
    while len(syllables) < syllable_count:
        last_syllable = syllables.pop()
        syllables += [last_syllable._replace(coda=""), last_syllable._replace(onset="")]
    return syllables
