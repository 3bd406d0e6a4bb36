"""Rule-based text normalization, in one pass from left to right."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from vchub.text.abbreviations import get_abbreviation_rules, get_symbol_rules
from vchub.text.cleaning import clean_text, punctuate_list_items
from vchub.text.identifiers import get_fallback_rules, get_identifier_rules
from vchub.text.quantities import get_quantity_rules
from vchub.text.readings import Readings, to_readings
from vchub.text.spans import Rule, Span
from vchub.text.speller import Speller, get_speller
from vchub.text.times import get_time_rules

TOKEN = re.compile(r"[^\W\d_¼-¾⅐-⅞]+|\S")
# eSpeak makes no pause at these, or names them.
PAUSE_MARK = re.compile(r" ?(?:\.{2,}+|[()\[\]\u2014]|(?<= )[-\u2013]++ )(?![.,;:!?]) ?")


class Segment(NamedTuple):
    """A substring of a text, with the readings of each of its parts."""

    written: str
    parts: list[Readings]  # Empty if no rule applies, and `written` is read as it stands.


def scan_text(text: str, language: str, region: str = "") -> Iterator[Segment]:
    """Split `text`, which must come from `clean_text`, into segments that concatenate to it."""
    speller = get_speller(language, region)
    rules = _compile_rules(speller)
    literal_start = position = 0
    while token := TOKEN.search(text, position):
        start, position = token.span()
        for pattern, rule in rules:
            match = pattern.match(text, start)
            if match and (phrase := rule.read(Span(match, speller))) is not None:
                yield Segment(text[literal_start:start], [])
                yield Segment(match[0], [to_readings(part) for part in phrase])
                literal_start = position = match.end()
                break
    yield Segment(text[literal_start:], [])


@lru_cache(256)
def _compile_rules(speller: Speller) -> list[tuple[re.Pattern[str], Rule]]:
    rules = [
        *get_abbreviation_rules(speller),
        *get_time_rules(speller),
        *get_identifier_rules(speller),
        *get_quantity_rules(speller),
        *get_fallback_rules(),
        *get_symbol_rules(speller),
    ]
    return [(re.compile(rule.pattern), rule) for rule in rules]


def verbalize_text(text: str, language: str, region: str = "") -> str:
    """Write out the numbers, dates, amounts, units, symbols and abbreviations in `text`.

    `region`, such as "GB", selects the order of day and month, and the decimal separator.
    """
    chunks = [" "]
    for segment in scan_text(clean_text(punctuate_list_items(text)), language, region):
        chunk = segment.written
        if segment.parts:
            words = " ".join(readings[0] for readings in segment.parts if readings[0])
            chunk = words.replace(" ,", ",") or " "
        previous = chunks[-1][-2:]
        if chunk[:1].isalnum() and (previous[-1] not in " -'\"(" or previous == "A-"):
            chunks.append(" ")
        if chunk:
            chunks.append(chunk)
    text = " ".join(re.sub(r"[*_#]+", " ", "".join(chunks)).split())
    text = re.sub(r"(?<=[^\W\d])/ ?(?=[^\W\d])", " ", text)  # "his/her"
    return PAUSE_MARK.sub(", ", text).strip()
