"""Grapheme-to-phoneme conversion (G2P) with eSpeak NG. A symbol is one IPA character."""

# ruff: noqa: RUF001

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import regex

from vchub.errors import VchubError
from vchub.text.cleaning import clean_text
from vchub.text.languages import SYNTHESIS_LANGUAGES
from vchub.text.verbalizer import verbalize_text

if TYPE_CHECKING:
    from piper_tts.phonemize_espeak import EspeakPhonemizer

PAUSE = "_"
CLAUSE_PUNCTUATION = ",;:"
PUNCTUATION = CLAUSE_PUNCTUATION + ".!?"
STRESS_MARKS = "ˈˌ"  # They precede a phone.
MODIFIER_MARKS = "ː\u0303"  # Length and nasalization. They follow a phone.
ZERO_DURATION_SYMBOLS = " " + STRESS_MARKS + MODIFIER_MARKS
VOWELS = "aeiouyɑɐɒæɔəɚɛɜɨɪøœʊʌᵻ"
VOICELESS_CONSONANTS = "fhkpstxçθʃχʔ"
VOICED_CONSONANTS = "bdjlmnrvwzβðɟɡɣɥʝŋɲɹɾʁʋʎʒ"
NON_PHONE_SYMBOLS = PAUSE + PUNCTUATION + ZERO_DURATION_SYMBOLS
# The output inventory. Trained models index it, so its order must not change.
SYMBOLS = NON_PHONE_SYMBOLS + VOWELS + VOICELESS_CONSONANTS + VOICED_CONSONANTS

MAX_SENTENCE_SYMBOLS = 250  # About 15 s of speech.
MAX_PASSAGE_CHARACTERS = 600  # In one call to eSpeak.
# Where a long text may be split, in order of preference.
BREAK_PATTERNS = (r"(?<=\w{4}[.!?]) ", r"(?<=[.!?]) ", r"(?<=[;:]) ", r"(?<=,) ", " ")
# For these isolated words, eSpeak would name a letter or give another vowel than the sung one.
SUNG_ENGLISH_LEXICON = {
    "a": "ɐ", "re": "ɹˈeɪ", "mi": "mˈiː", "ti": "tˈiː", "mmm": "ˈʌm", "shh": "ʃ",
    "la": "lˈɑː", "na": "nˈɑː", "fa": "fˈɑː",
}  # fmt: skip
REPEATED_VOCABLE = re.compile(r"([lnf]a)?([ln]a)\2+")  # As in "falala".
SYLLABIC_CONSONANT = re.compile("(?P<glottal_stop>ʔ)?(?P<consonant>.)\u0329")
LATIN_EXTENDED_LETTER = re.compile("[\u1e00-\u1ef9]")
NON_LATIN_RUN = regex.compile(r"(?:[^\P{L}\p{Latin}\p{Common}]\p{M}*)+")
GREEK_SYMBOL = regex.compile(r"(?<!\p{Greek})[α-ωΑ-Ω](?!\p{Greek})")  # eSpeak names π correctly.

_espeak_lock = threading.Lock()  # eSpeak's selected voice is global to the process.


class TimedPhone(NamedTuple):
    """One of `SYMBOLS`, with its duration in frames of 20 ms."""

    symbol: str
    frame_count: int


def check_readable(text: str) -> None:
    """Raise `VchubError` if `text` has no words, or has letters outside the Latin script."""
    text = clean_text(text)
    if not any(map(str.isalnum, text)):
        raise VchubError("The text has no words. Type something to say.")
    non_latin_runs = list(dict.fromkeys(NON_LATIN_RUN.findall(GREEK_SYMBOL.sub(" ", text))))
    if non_latin_runs:
        examples = ", ".join(run[:20] for run in non_latin_runs[:5])
        raise VchubError(
            f"Cannot read {examples}: every language that vchub speaks "
            f"({', '.join(SYNTHESIS_LANGUAGES)}) is written in the Latin alphabet. "
            "Transliterate or remove these characters."
        )


def phonemize_text(text: str, language: str, region: str = "") -> Iterator[str]:
    """Normalize `text`, and yield the `SYMBOLS` of each sentence.

    Args:
        text: Written text, which may contain numbers and abbreviations.
        language: A key of `SYNTHESIS_LANGUAGES`.
        region: A subtag such as "GB", which selects date and number conventions.

    Yields:
        At most `MAX_SENTENCE_SYMBOLS` symbols, with at least one phone and final punctuation.
        A longer sentence is split.
    """
    for passage in _split_at_breaks(verbalize_text(text, language, region), MAX_PASSAGE_CHARACTERS):
        for sentence in _run_espeak(passage, language):
            for chunk in filter(_has_phone, _split_at_breaks(sentence, MAX_SENTENCE_SYMBOLS - 1)):
                if chunk[-1] in PUNCTUATION:
                    yield chunk
                else:
                    yield chunk + ("." if sentence.endswith(chunk) else ",")


@lru_cache(10_000)
def phonemize_sung_word(word: str, language: str) -> str:
    """Return the symbols of one word of lyrics, pronounced in isolation, without punctuation."""
    word = re.sub(r"^[^\w']+|[^\w']+$", "", clean_text(word.lower()))
    if language == "en" and word in SUNG_ENGLISH_LEXICON:
        return SUNG_ENGLISH_LEXICON[word]
    if language == "en" and REPEATED_VOCABLE.fullmatch(word):
        return "".join(SUNG_ENGLISH_LEXICON[syllable] for syllable in re.findall("..", word))
    symbols = "".join(_run_espeak(verbalize_text(word, language), language))
    if language == "en":  # Singers do not flap /t/.
        symbols = symbols.replace("ɾ", "t")
    return "".join(symbol for symbol in symbols if symbol not in PUNCTUATION + " ")


def _has_phone(symbols: str) -> bool:
    return any(symbol not in NON_PHONE_SYMBOLS for symbol in symbols)


def _run_espeak(text: str, language: str) -> list[str]:
    """Return the symbols of each sentence of normalized `text`."""
    # eSpeak names the code points of these letters, which include most Vietnamese vowels.
    text = LATIN_EXTENDED_LETTER.sub(lambda match: unicodedata.normalize("NFD", match[0])[0], text)
    with _espeak_lock:
        raw_sentences = _load_espeak().phonemize(SYNTHESIS_LANGUAGES[language].espeak_voice, text)
    sentences = []
    for raw_symbols in raw_sentences:
        symbols = SYLLABIC_CONSONANT.sub(_insert_schwa, "".join(raw_symbols))
        symbols = "".join(symbol for symbol in symbols if symbol in SYMBOLS)
        sentences.append(symbols.strip(" " + CLAUSE_PUNCTUATION))
    return sentences


def _insert_schwa(match: re.Match[str]) -> str:
    """Give a syllabic consonant a vowel that a note can sustain, as in "button"."""
    onset = "t" if match["glottal_stop"] else ""
    return f"{onset}ə{match['consonant']}"


def _split_at_breaks(text: str, max_length: int) -> Iterator[str]:
    """Split `text` into chunks of at most `max_length` characters."""
    start = 0
    while len(text) - start > max_length:
        window = text[start : start + max_length + 1]
        length = _find_break(window, max_length)
        yield window[:length].strip()
        start += length
    if remainder := text[start:].strip():
        yield remainder


def _find_break(window: str, max_length: int) -> int:
    """Return the last break of the most preferred kind after the first third of `window`."""
    for pattern in BREAK_PATTERNS:
        offsets = [match.start() for match in re.finditer(pattern, window)]
        if offsets and offsets[-1] > max_length // 3:
            return offsets[-1]
    return max_length


@cache
def _load_espeak() -> EspeakPhonemizer:
    from piper_tts.phonemize_espeak import EspeakPhonemizer

    return EspeakPhonemizer()
