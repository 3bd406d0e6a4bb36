"""Normalization of transcripts for WER and CER, so that only spoken differences count."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import regex

from vchub.text.cleaning import clean_text, is_uppercase_passage
from vchub.text.lattice import Slot, align_lattices
from vchub.text.readings import Readings, combine_readings, merge_readings
from vchub.text.verbalizer import scan_text

UNSPACED_LANGUAGES = frozenset({"zh", "yue", "ja", "ko", "th", "lo", "km", "my", "bo"})
CHINESE_LANGUAGES = ("zh", "yue")
OPTIONAL_VOWEL_MARKS = ("ar", "fa", "ur", "he")
# Marks stay: in Indic scripts they are the vowels.
TOKEN = regex.compile(r"[\p{L}\p{M}\p{N}]+|[\p{Sc}%]")
WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+(?:['-][\p{L}\p{M}\p{N}]+)*")
ENGLISH_SPELLINGS = {"ok": "okay", "alright": "all right", "cannot": "can not", "ms": "miz"}
MAX_INITIALISM_LETTERS = 5
INITIALISM_HOMOGRAPHS = ("US", "IT", "WHO")  # In lowercase, each is a different English word.


def normalize_transcripts(reference: str, hypothesis: str, language: str) -> tuple[str, str]:
    """Return the tokens of both texts, separated by single spaces.

    Where a written form has several correct readings, as "8:00" does, the readings that minimize
    the edit distance between the two texts are chosen.
    """
    reference_tokens, hypothesis_tokens = align_lattices(
        list(_build_lattice(reference, language)), list(_build_lattice(hypothesis, language))
    )
    return " ".join(reference_tokens), " ".join(hypothesis_tokens)


def split_tokens(text: str, language: str) -> list[str]:
    """Split at spaces, or into graphemes if `language` is scored by character."""
    words = text.split()
    return regex.findall(r"\X", "".join(words)) if language in UNSPACED_LANGUAGES else words


def simplify_chinese(text: str) -> str:
    """Convert traditional Chinese characters to simplified ones."""
    return _load_simplifier()(text)


def _build_lattice(text: str, language: str) -> Iterator[Slot]:
    if language == "en":  # Annotations such as [laughter] and <unk> are not speech.
        text = re.sub(r"\[[^\[\]]*\]|<\|?\w+\|?>", " ", text)
        text = re.sub(r"(?i)\bper cent\b", "percent", text)
    if language in ("tr", "az"):
        text = text.replace("I", "\u0131").replace("\u0130", "i")
    if language in CHINESE_LANGUAGES:
        text = simplify_chinese(text)
    is_uppercase = is_uppercase_passage(text)
    for segment in scan_text(clean_text(text), language):
        letters = segment.written.replace(".", "").upper()
        if not segment.parts:
            for word in WORD.findall(segment.written):
                yield from _build_word_slots(word, language, is_uppercase)
        elif language == "en" and letters in INITIALISM_HOMOGRAPHS:
            yield from _build_word_slots(letters, language, is_uppercase)
        elif re.search(r"\d|^\W*$", segment.written):
            for readings in segment.parts:
                yield _build_slot(readings, language, is_number=True)
        else:  # The other text may have "Dr" or "VIII" in a case or context that no rule matches.
            readings = merge_readings(combine_readings(*segment.parts), segment.written)
            yield _build_slot(readings, language)


@lru_cache(50_000)
def _build_word_slots(word: str, language: str, is_uppercase: bool) -> tuple[Slot, ...]:
    """`is_uppercase` is true if `clean_text` lowercased the passage that contains `word`."""
    if language in UNSPACED_LANGUAGES:
        return tuple(((token,),) for token in _fold_tokens(word, language))
    readings = [word, word.replace("-", "")]
    if word.isupper() and word.isalpha() and len(word) <= MAX_INITIALISM_LETTERS:
        readings.append(" ".join(word))
    if language == "en":
        stem, _, clitic = word.lower().rpartition("'")
        if word in INITIALISM_HOMOGRAPHS:
            readings = [" ".join(word)]
        elif is_uppercase and word.upper() in INITIALISM_HOMOGRAPHS:
            readings.append(" ".join(word))
        elif stem and clitic == "s":
            readings += [f"{stem} is", f"{stem} has", f"{stem}s"]
        elif stem and clitic == "d":
            readings.append(f"{stem} had")
        elif word.lower() in ("oh", "o"):
            readings += ["oh", "zero"]
    return (_build_slot(tuple(readings), language),)


@lru_cache(50_000)
def _build_slot(readings: Readings, language: str, is_number: bool = False) -> Slot:
    if is_number and language == "en":
        readings += tuple(re.sub(r"\boh\b", "zero", reading) for reading in readings)
    default, *other_readings = ((reading, _fold_tokens(reading, language)) for reading in readings)
    # A symbol such as ° folds to nothing, which must not make its word optional.
    alternatives = (tokens for reading, tokens in other_readings if tokens or not reading)
    return tuple(dict.fromkeys([default[1], *alternatives]))


def _fold_tokens(text: str, language: str) -> tuple[str, ...]:
    """Remove the differences of case, punctuation and spelling from `text`."""
    text = unicodedata.normalize("NFKC", text.casefold())
    if language == "en":
        text = _fold_english(text)
    elif language in OPTIONAL_VOWEL_MARKS:
        text = regex.sub(r"[\p{Mn}\u0640]", "", text)
    elif language in CHINESE_LANGUAGES:
        text = simplify_chinese(text).replace("\u3007", "零").replace("两", "二")
    elif language == "ru":
        text = text.replace("\u0451", "\u0435")
    return tuple(split_tokens(" ".join(TOKEN.findall(text)), language))


def _fold_english(text: str) -> str:
    """Apply Whisper's tables of fillers, contractions and spellings, but not its number rules."""
    from whisper_normalizer.basic import remove_symbols_and_diacritics

    whisper = _load_whisper_normalizer()
    text = re.sub(whisper.ignore_patterns, "", text)
    for pattern, replacement in whisper.replacers.items():
        text = re.sub(pattern, replacement, text)
    text = remove_symbols_and_diacritics(text.replace("o'clock", "oclock"), keep="%$€£")
    words = whisper.standardize_spellings(text).split()
    return " ".join(ENGLISH_SPELLINGS.get(word, word) for word in words)


@cache
def _load_whisper_normalizer() -> Any:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


@cache
def _load_simplifier() -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC("t2s").convert
