"""The playback order of a MusicXML score: repeats, endings, jumps, and the verse of each pass."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from typing import NamedTuple
from xml.etree.ElementTree import Element

JUMP_SIGNS = {"dacapo", "dalsegno"}
MAX_VISITED_BARS = 400_000  # Whether played or skipped.
# A line with a smaller fraction of the longest line's syllables is a stray entry, not a verse.
MIN_VERSE_FRACTION = 0.05


class ScoreTooLongError(Exception):
    """The score exceeds a size limit once its repeats and verses are expanded."""


class Section(NamedTuple):
    """Indices of bars that are played in sequence."""

    bars: list[int]
    is_repeated: bool = False  # Whether playback then returns to its first bar.


class Form(NamedTuple):
    """The sections of a score, in playback order."""

    sections: list[Section]
    ending_bars: set[int]  # Indices of the bars under a volta bracket.


class PlaybackStep(NamedTuple):
    """One pass through a bar, with the number of the lyric line that is sung in it."""

    bar_index: int
    lyric_line: int


def read_form(measures: Sequence[Element]) -> Form:
    """Expand repeats with their endings, and one D.C. or D.S., after which nothing repeats.

    Raises:
        ScoreTooLongError: If playback visits more than `MAX_VISITED_BARS`.
    """
    signs = [{key for sound in bar.iter("sound") for key in sound.attrib} for bar in measures]
    repeats = _read_repeats(measures)
    endings = list(_read_endings(measures, repeats))
    skipped_after_jump = _find_non_final_endings(endings, repeats, signs)

    def find_sign(sign: str, start: int) -> int:
        return next((index for index in range(start, len(signs)) if sign in signs[index]), start)

    sections: list[Section] = []
    bars: list[int] = []
    index = repeat_start = visited_count = 0
    pass_number = 1
    has_jumped = False
    while index < len(measures):
        visited_count += 1
        if visited_count > MAX_VISITED_BARS:
            raise ScoreTooLongError
        follows_ending = index and endings[index - 1] and not endings[index]
        if index != repeat_start and ("forward" in repeats[index] or follows_ending):
            repeat_start = index
            pass_number = 1
        if endings[index] and (
            index in skipped_after_jump if has_jumped else pass_number not in endings[index]
        ):
            index += 1
            continue
        bars.append(index)
        play_count = repeats[index].get("backward", 0)
        if has_jumped:
            if "fine" in signs[index]:
                break
            index = find_sign("coda", index + 1) if "tocoda" in signs[index] else index + 1
        elif play_count and (endings[index] or pass_number < play_count):
            sections.append(Section([bar for bar in bars if bar < repeat_start]))
            sections.append(Section([bar for bar in bars if bar >= repeat_start], is_repeated=True))
            bars = []
            index = repeat_start
            pass_number += 1
        elif signs[index] & JUMP_SIGNS:
            index = find_sign("segno", 0) if "dalsegno" in signs[index] else 0
            has_jumped = True
        else:
            index += 1
            if play_count:
                repeat_start = index
                pass_number = 1
    ending_bars = {index for index, pass_numbers in enumerate(endings) if pass_numbers}
    return Form([*sections, Section(bars)], ending_bars)


def _read_repeats(measures: Sequence[Element]) -> list[dict[str, int]]:
    """Return each bar's repeat signs, as play counts by direction."""
    repeats: list[dict[str, int]] = [{} for _ in measures]
    for index, measure in enumerate(measures):
        # A forward repeat on a right barline starts at the next bar.
        trailing = set(measure.iterfind("barline[@location='right']/repeat[@direction='forward']"))
        for sign in measure.iter("repeat"):
            bar = index + 1 if sign in trailing else index
            if bar < len(measures):
                repeats[bar][sign.get("direction", "")] = max(1, int(sign.get("times", 2)))
    return repeats


def _read_endings(
    measures: Sequence[Element], repeats: Sequence[dict[str, int]]
) -> Iterator[set[int]]:
    """Yield the pass numbers on which each bar is played; an empty set means every pass."""
    pass_numbers: set[int] = set()
    for measure, directions in zip(measures, repeats, strict=True):
        marks = {mark.get("type"): mark for mark in measure.iter("ending")}
        if "start" in marks:
            pass_numbers = set(map(int, re.findall(r"\d{1,3}", marks["start"].get("number", ""))))
        if "forward" in directions and not ("start" in marks and 1 in pass_numbers):
            # The rest of this ending is played on every pass of the new repeat.
            pass_numbers = set()
        yield pass_numbers
        if marks.keys() - {"start"} or "backward" in directions:
            pass_numbers = set()


def _find_non_final_endings(
    endings: Sequence[set[int]], repeats: Sequence[dict[str, int]], signs: Sequence[set[str]]
) -> set[int]:
    """Return the bars of endings that close with a repeat, or with a jump before another ending."""
    non_final_bars = set()
    for pass_numbers, group in groupby(range(len(endings)), endings.__getitem__):
        bars = list(group)
        has_jump = signs[bars[-1]] & JUMP_SIGNS and any(endings[bars[-1] + 1 : bars[-1] + 2])
        if pass_numbers and (has_jump or "backward" in repeats[bars[-1]]):
            non_final_bars.update(bars)
    return non_final_bars


class VersePlan:
    """The playback order in which one staff sings its verses.

    `lines_by_bar` has the line number of each syllable in each bar. If stacked lines lie outside
    the repeats, the song is strophic: the whole form is played once per verse. Otherwise the
    repeats carry the verses.
    """

    def __init__(self, form: Form, lines_by_bar: Sequence[Collection[int]]) -> None:
        self.sections = form.sections
        self.order = [bar for section in form.sections for bar in section.bars]
        self.lines: dict[int, list[int]] = defaultdict(list)
        self.lines.update(enumerate(sorted(set(lines)) for lines in lines_by_bar))
        syllable_counts = Counter(chain.from_iterable(lines_by_bar))
        min_count = MIN_VERSE_FRACTION * max(syllable_counts.values(), default=0)
        self.stray_lines = {line for line, count in syllable_counts.items() if count < min_count}
        self.play_counts = Counter(self.order)
        repeated_bars = {
            bar for section in form.sections if section.is_repeated for bar in section.bars
        }
        self.stacked_bars = {bar for bar in self.play_counts if len(self.lines[bar]) > 1}
        if self.stacked_bars & repeated_bars:
            # Endings and a pickup bar may restate the repeat's lines without adding a verse.
            self.stacked_bars -= form.ending_bars | ({0} - repeated_bars)
        self.strophe_count = 1
        if any(self._count_unsung_lines(bar) > 0 for bar in self.stacked_bars - repeated_bars):
            self.strophe_count = max(
                math.ceil(self._count_lines(bar) / self.play_counts[bar])
                for bar in self.stacked_bars
            )
        self.line_numbers = sorted({line for bar in self.stacked_bars for line in self.lines[bar]})

    @property
    def verse_count(self) -> int:
        """The number of verses that can be selected."""
        return self.strophe_count if self.strophe_count > 1 else max(1, len(self.line_numbers))

    def iterate_steps(self, verse: int | None, expand_verses: bool) -> Iterator[PlaybackStep]:
        """Yield the bars of `verse`; else of all verses if `expand_verses`; else the form once."""
        if verse is not None:
            return self._iterate_verse(verse)
        if expand_verses:
            return self._iterate_all_verses()
        return self._iterate_strophe(self.order, 1)

    def _iterate_all_verses(self) -> Iterator[PlaybackStep]:
        if self.strophe_count == 1:
            yield from self._iterate_extended_repeats()
            return
        for strophe in range(1, self.strophe_count + 1):
            yield from self._iterate_strophe(self.order, strophe)

    def _iterate_verse(self, verse: int) -> Iterator[PlaybackStep]:
        """Yield one verse, numbered from 1. A repeat that carries verses is played once."""
        if self.strophe_count > 1:
            yield from self._iterate_strophe(self.order, min(verse, self.strophe_count))
            return
        for section in self.sections:
            if not section.is_repeated or self.stacked_bars.isdisjoint(section.bars):
                for bar in section.bars:
                    yield PlaybackStep(bar, self._select_line(bar, verse))

    def _count_lines(self, bar: int) -> int:
        return sum(line not in self.stray_lines for line in self.lines[bar])

    def _count_unsung_lines(self, bar: int) -> int:
        return self._count_lines(bar) - self.play_counts[bar]

    def _iterate_extended_repeats(self) -> Iterator[PlaybackStep]:
        """Play a repeat as often as it has lines, where its sign gives fewer passes."""
        pending_bars = set(self.stacked_bars)
        passes = []
        for section in self.sections:
            extra_count = 0
            if section.is_repeated:
                bars = pending_bars.intersection(section.bars)
                extra_count = max([0, *map(self._count_unsung_lines, bars)])
                pending_bars -= bars
            passes.append(repeat(section.bars, 1 + extra_count))
        return self._iterate_strophe(chain.from_iterable(chain.from_iterable(passes)), 1)

    def _iterate_strophe(self, order: Iterable[int], strophe: int) -> Iterator[PlaybackStep]:
        pass_counts: Counter[int] = Counter()
        for bar in order:
            pass_counts[bar] += 1
            lines = self.lines[bar]
            if len(lines) == self.strophe_count:
                yield PlaybackStep(bar, lines[strophe - 1])
                continue
            ordinal = strophe
            if len(lines) > self.strophe_count:  # Each pass through the bar takes the next line.
                ordinal = (strophe - 1) * self.play_counts[bar] + pass_counts[bar]
            yield PlaybackStep(bar, self._select_line(bar, ordinal))

    def _select_line(self, bar: int, ordinal: int) -> int:
        """Return the staff's `ordinal`-th line, or the bar's first if it lacks that (a refrain)."""
        if ordinal <= len(self.line_numbers) and self.line_numbers[ordinal - 1] in self.lines[bar]:
            return self.line_numbers[ordinal - 1]
        return min(self.lines[bar], default=1)
