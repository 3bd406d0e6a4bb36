"""Readings: the alternative spoken forms of a written token."""

from collections.abc import Iterable
from itertools import islice, product

# Alternatives, preferred first: synthesis says the first, and scoring accepts any. "" is silence.
type Readings = tuple[str, ...]
# Consecutive parts, each with independent alternatives. A str has no alternative.
type Phrase = list[str | Readings]

MAX_COMBINATIONS = 48


def merge_readings(*groups: str | Iterable[str]) -> Readings:
    """Return the union of `groups`, in order."""
    return tuple(dict.fromkeys(reading for group in groups for reading in to_readings(group)))


def combine_readings(*parts: str | Iterable[str]) -> Readings:
    """Return the first MAX_COMBINATIONS concatenations of one reading from each of `parts`."""
    combinations = islice(product(*map(to_readings, parts)), MAX_COMBINATIONS)
    return merge_readings(" ".join(filter(None, words)) for words in combinations)


def to_readings(part: str | Iterable[str]) -> Readings:
    """Return `part` as a tuple of alternatives. A string is a single alternative."""
    return (part,) if isinstance(part, str) else tuple(part)
