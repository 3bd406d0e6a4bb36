"""A rule's match in a text, with the context that disambiguates it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from vchub.text.readings import Phrase
from vchub.text.speller import Speller

CONTEXT_LENGTH = 60  # Characters. Bounded, so that scanning is linear in the text's length.
WORD_END = "(?![A-Za-zÀ-ÖØ-ɏ0-9])"  # Unlike \b, it also matches before a Chinese character.
RATING_CUE = r"\b(?:rat(?:e|ed|ing)|scor\w+|g[ai]ve|got|note|nota|voto)\b.*"
SENTENCE_OPENERS = (
    "A|An|And|But|He|Her|His|How|I|If|In|It|My|No|Our|She|So|That|The|Then|There|They|This|We|"
    "What|When|Why|Yes|You"
)


class Span(NamedTuple):
    """A rule's match, with access to the text around it."""

    match: re.Match[str]
    speller: Speller

    @property
    def before(self) -> str:
        """The `CONTEXT_LENGTH` characters before the match."""
        return self.match.string[max(0, self.match.start() - CONTEXT_LENGTH) : self.match.start()]

    @property
    def after(self) -> str:
        """The `CONTEXT_LENGTH` characters after the match."""
        return self.match.string[self.match.end() : self.match.end() + CONTEXT_LENGTH]

    @property
    def next_word(self) -> str:
        """The word after the match and one space, or ""."""
        match = re.match(r" ([^\W\d_]+)", self.after)
        return match[1] if match else ""

    @property
    def precedes_plural(self) -> bool:
        """Whether the next word has the form of an English plural noun."""
        return self.precedes(r" (?!(?:as|was|has|is)\b)[a-z]+[^su\W]s\b")

    def follows(self, pattern: str) -> bool:
        """Return whether the preceding text ends with `pattern`, ignoring case."""
        return bool(re.search(f"(?i)(?:{pattern})$", self.before))

    def precedes(self, pattern: str) -> bool:
        """Return whether the following text starts with `pattern`."""
        return bool(re.match(pattern, self.after))

    def get_final_period(self) -> str:
        """Return "." if the match ends in a period that also ends its sentence."""
        openers = (
            rf"(?:{SENTENCE_OPENERS})\b(?!\.)" if self.speller.language == "en" else "[¿¡A-ZÀ-Ý]"
        )
        ends_sentence = self.precedes(rf"[\"”)]*$| {openers}")
        return "." if self.match[0].endswith(".") and ends_sentence else ""


class Rule(NamedTuple):
    """A regular expression, and the function that verbalizes its matches."""

    pattern: str
    read: Callable[[Span], Phrase | None]  # None leaves the text to the next rule.
