"""Transcript normalizers for error rates: vchub's own, and those of published protocols."""

import string

from zhon import hanzi

from vchub.text.transcripts import (
    CHINESE_LANGUAGES,
    normalize_transcripts,
    simplify_chinese,
    split_tokens,
)

# Increment on any change to a normalizer's output, including changes in vchub.text.
NORMALIZER_VERSION = 2
SEED_TTS_DELETIONS = str.maketrans("", "", hanzi.punctuation + string.punctuation.replace("'", ""))
SEED_VC_DELETIONS = str.maketrans("", "", string.punctuation)


def normalize_pair(name: str, reference: str, hypothesis: str, language: str) -> tuple[str, str]:
    """Apply the normalizer `name` to both texts, and return them as space-separated tokens."""
    if name == "vchub":
        return normalize_transcripts(reference, hypothesis, language)
    normalize = PROTOCOL_NORMALIZERS[name]
    return normalize(reference, language), normalize(hypothesis, language)


def _normalize_seed_tts(text: str, language: str) -> str:
    """Delete ASCII and Chinese punctuation, except the ASCII apostrophe. Digits are unchanged."""
    text = text.translate(SEED_TTS_DELETIONS)
    text = simplify_chinese(text) if language in CHINESE_LANGUAGES else text.lower()
    return _separate_tokens(text, language)


def _normalize_seed_vc(text: str, language: str) -> str:
    return _separate_tokens(text.lower().translate(SEED_VC_DELETIONS), language)


def _normalize_whisper_basic(text: str, language: str) -> str:
    from whisper_normalizer.basic import BasicTextNormalizer

    return _separate_tokens(BasicTextNormalizer()(text), language)


def _separate_tokens(text: str, language: str) -> str:
    return " ".join(split_tokens(text, language))


PROTOCOL_NORMALIZERS = {
    "seed-tts-eval": _normalize_seed_tts,
    "seed-vc": _normalize_seed_vc,
    "whisper-basic": _normalize_whisper_basic,
}
