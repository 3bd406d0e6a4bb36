"""The text normalization examples in fixtures/readings, and a strategy for random texts."""

import re
from pathlib import Path
from typing import NamedTuple

from hypothesis import strategies as st

READINGS_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "readings"
SPAN = re.compile(r"\{(.+?) => (.+?)\}")

# Fragments that the rules match, to be concatenated into near misses.
FRAGMENTS = [
    *"0123456789    .,:/-'\"$€£%°+=x#()½²ºhmkMIVX",
    *("00", "000", "12", "31", "1999", "9" * 20, "am", "p.m.", "th", "er", "ème", "s", "km", "bn"),
    *("May ", "Jan. ", "Mon", "St. ", "Henry ", "siglo ", "call ", "on ", "the ", "million"),
    *("millones", "www.", ".com", "@", "e.g.", "No. ", "年", "५", "\n- "),
]
TEXTS = st.text(max_size=60) | st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join)


class Example(NamedTuple):
    """A written sentence, and a regular expression for the words of its correct readings."""

    locale: str
    text: str
    pattern: str

    def accepts(self, reading):
        """Return whether `reading` is correct, ignoring case and punctuation."""
        words = normalize_words(reading)
        if self.locale.startswith("en"):
            words = re.sub(r"(hundred|thousand) and\b", r"\1", words)
        return bool(re.fullmatch(self.pattern, words))


def normalize_words(text):
    return " ".join(re.findall(r"[\w'$€£%/+=&@#°]+", text.lower()))


def load_examples(file_name="readings.txt"):
    """Parse a file of `[locale]` headings and sentences with `{written => reading}` spans."""
    examples = []
    locale = ""
    for line in (READINGS_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            locale = line.strip("[]")
        elif line and not line.startswith("#"):
            parts = SPAN.split(line)  # Literal text, written span, reading, literal text, ...
            patterns = [
                f"(?:{part})" if index % 3 else re.escape(normalize_words(part))
                for index, part in enumerate(parts)
                if index % 3 != 1
            ]
            examples.append(
                Example(locale, SPAN.sub(r"\1", line), " ".join(filter(None, patterns)))
            )
    return examples
