"""Parsing of language codes, tags and names, for recognition and for synthesis."""

import contextlib
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from vchub.errors import VchubError


class SynthesisLanguage(NamedTuple):
    """A language that the G2P front end supports."""

    espeak_voice: str
    name: str


SYNTHESIS_LANGUAGES = {
    "en": SynthesisLanguage("en-us", "English"),
    "es": SynthesisLanguage("es", "Spanish"),
    "fr": SynthesisLanguage("fr", "French"),
    "it": SynthesisLanguage("it", "Italian"),
    "pt": SynthesisLanguage("pt-br", "Portuguese"),
}
# Names that ISO 639 lacks, and varieties that recognizers know by another code.
LANGUAGE_ALIASES = {
    "mandarin": "zh",
    "cantonese": "yue",
    "yue": "yue",
    "zh-yue": "yue",
    "greek": "el",
    "farsi": "fa",
    "punjabi": "pa",
    "pashto": "ps",
    "nb": "no",
    "fil": "tl",
    "jw": "jv",
    "na": "",  # How R writes an empty cell.
}


@lru_cache(1000)
def parse_language_code(value: str) -> str | None:
    """Convert an ISO 639 code, a tag such as pt-BR or an English name to a recognizer's code.

    Returns:
        The code; "" if `value` is empty; None if it names no language.
    """
    tag = value.strip().lower().replace("_", "-")
    if not tag:
        return ""
    name = tag if tag in LANGUAGE_ALIASES else tag.partition("-")[0]
    if name in LANGUAGE_ALIASES:
        return LANGUAGE_ALIASES[name]
    for code, language in SYNTHESIS_LANGUAGES.items():  # These need no ISO 639 table.
        if name in (code, language.name.lower()):
            return code
    return _find_iso_639_code(name) if name else None


def _find_iso_639_code(name: str) -> str | None:
    """Return the two-letter code of a language or its macrolanguage, else the three-letter one."""
    from iso639 import Language, LanguageNotFoundError  # Slow to import.

    for query in (name, f"{name.title()} (macrolanguage)"):
        with contextlib.suppress(LanguageNotFoundError):
            language = Language.match(query, strict_case=False)
            if not language.part1 and language.macrolanguage and language.part3 != "yue":
                language = Language.from_part3(language.macrolanguage)
            code = language.part1 or language.part3
            return LANGUAGE_ALIASES.get(code) or code
    return None


def resolve_language_code(value: str) -> str:
    """Return `parse_language_code(value)`, or raise `VchubError` if it names no language."""
    code = parse_language_code(value)
    if code is None:
        raise VchubError(f"There is no language {value!r}; use a code such as en or de.")
    return code


def resolve_synthesis_language(
    value: str, supported_codes: Collection[str] = SYNTHESIS_LANGUAGES, component: str = "vchub"
) -> str:
    """Return the code of the language `value`, which must be one of `supported_codes`.

    Raises:
        VchubError: If it is not. `component` is the subject of the message.
    """
    code = parse_language_code(value)
    if code is not None and code in supported_codes:
        return code
    choices = ", ".join(f"{code} ({SYNTHESIS_LANGUAGES[code].name})" for code in supported_codes)
    raise VchubError(f"{component} does not speak {value[:40]!r}; choose from {choices}.")


def get_region(tag: str) -> str:
    """Return the region subtag of `tag` ("GB" for en-GB), or "" if it has none."""
    match = re.search(r"[-_]([A-Z]{2})(?![A-Z])", tag.upper())
    return match[1] if match else ""
