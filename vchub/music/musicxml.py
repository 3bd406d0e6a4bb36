"""Parsing of partwise MusicXML scores, with repeats, jumps and verses expanded."""

# Neither library replaces this parser. partitura 1.9 reads no lyrics and ignores a repeat's
# `times`. music21 10.5 takes 100 MB, needs Matplotlib, and expands the bars in the wrong order
# when a repeat starts at a second ending.

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple
from xml.etree.ElementTree import Element

from vchub.errors import ErrorCode, VchubError
from vchub.music.melody import VOICE_SEPARATOR, Part, apply_tempo_map
from vchub.music.playback import PlaybackStep, ScoreTooLongError, VersePlan, read_form
from vchub.music.song import (
    DEFAULT_TEMPO_BPM,
    SEMITONES_PER_OCTAVE,
    WORD_CONTINUATION,
    Note,
    compute_midi_pitch,
    merge_tied_notes,
)

MAX_BAR_COUNT = 3000
MAX_EXPANDED_SIZE = 400_000  # Bars, notes and syllables in all parts, with the repeats expanded.
BEATS_BY_NOTE_TYPE = {"whole": 4, "half": 2, "quarter": 1, "eighth": 0.5, "16th": 0.25}


class NotatedNote(NamedTuple):
    """A note as written, before a verse is selected."""

    note: Note  # In beats from the start of its bar.
    voice: str
    is_tied: bool
    syllables: dict[int, str]  # By the number of the lyric line.


class Bar(NamedTuple):
    """One measure of one staff."""

    duration_beats: float
    notes: list[NotatedNote]
    tempos: dict[float, float]  # In quarter notes per minute, by beat within the bar.


def parse_musicxml(
    score: Element, score_name: str, verse: int | None = None, expand_verses: bool = True
) -> list[Part]:
    """Return a part for each voice of each staff, in playback order and timed in seconds.

    Args:
        score: The document's root element.
        score_name: Identifies the score in error messages.
        verse: One verse, counted from 1.
        expand_verses: Without `verse`, whether to add the passes that all verses need.

    Raises:
        ValueError: If a number is malformed.
        VchubError: If the score is not partwise, or exceeds a size limit.
    """
    if score.tag != "score-partwise":
        raise VchubError(
            f"Cannot use {score_name}: it is not a partwise MusicXML score. "
            "Export it as MIDI or MusicXML."
        )
    try:
        return list(_expand_staves(score, verse, expand_verses))
    except ScoreTooLongError as error:
        raise VchubError(
            f"Cannot sing {score_name}: it is too long (the limits are {MAX_BAR_COUNT:,} bars, and "
            f"{MAX_EXPANDED_SIZE:,} elements with repeats). Export a part of the melody.",
            code=ErrorCode.LIMIT_EXCEEDED,
        ) from error


def _expand_staves(score: Element, verse: int | None, expand_verses: bool) -> Iterator[Part]:
    staves = _read_staves(score)
    bar_durations: dict[int, float] = defaultdict(float)
    tempo_marks: dict[int, dict[float, float]] = defaultdict(dict)
    for _, bars in staves:
        for index, bar in enumerate(bars):
            bar_durations[index] = max(bar_durations[index], bar.duration_beats)
            tempo_marks[index] |= bar.tempos
    if len(bar_durations) > MAX_BAR_COUNT:
        raise ScoreTooLongError
    form = read_form(score.findall("part[1]/measure"))
    form_size = len(bar_durations) + sum(len(section.bars) for section in form.sections)
    expanded_size = sum(map(len, tempo_marks.values())) * len(staves)
    for staff_name, bars in staves:
        expanded_size += form_size
        if expanded_size > MAX_EXPANDED_SIZE:
            raise ScoreTooLongError
        plan = VersePlan(form, [_list_lyric_lines(bar) for bar in bars])
        steps = []
        for step in plan.iterate_steps(verse, expand_verses):
            expanded_size += 1 + len(tempo_marks[step.bar_index])
            expanded_size += sum(1 + len(note.syllables) for note in _get_notes(bars, step))
            if expanded_size > MAX_EXPANDED_SIZE:
                raise ScoreTooLongError
            steps.append(step)
        durations = (bar_durations[step.bar_index] for step in steps)
        start_beats = list(accumulate(durations, initial=0.0))[:-1]
        notes_by_voice = _expand_voices(bars, steps, start_beats)
        parts = []
        for voice, notes in notes_by_voice.items():
            suffix = f"{VOICE_SEPARATOR}{voice}" if len(notes_by_voice) > 1 else ""
            parts.append(Part(staff_name + suffix, notes, plan.verse_count))
        yield from apply_tempo_map(parts, _build_tempo_map(tempo_marks, steps, start_beats))


def _list_lyric_lines(bar: Bar) -> list[int]:
    """Return the line number of each syllable in `bar`."""
    return [line for note in bar.notes for line in note.syllables]


def _get_notes(bars: Sequence[Bar], step: PlaybackStep) -> list[NotatedNote]:
    """Return the notes of the bar that `step` plays. A staff may end before the form does."""
    return bars[step.bar_index].notes if step.bar_index < len(bars) else []


def _expand_voices(
    bars: Sequence[Bar], steps: Sequence[PlaybackStep], start_beats: Sequence[float]
) -> dict[str, list[Note]]:
    """Return the notes of each voice, in beats from the start of playback, with ties merged."""
    entries_by_voice: dict[str, list[tuple[Note, bool]]] = defaultdict(list)
    for step, start_beat in zip(steps, start_beats, strict=True):
        for note, voice, is_tied, syllables in _get_notes(bars, step):
            played_note = note._replace(
                start=start_beat + note.start,
                end=start_beat + note.end,
                syllable=syllables.get(step.lyric_line, ""),
            )
            entries_by_voice[voice].append((played_note, is_tied))
    notes_by_voice = {}
    for voice, entries in entries_by_voice.items():
        notes, tie_flags = zip(*sorted(entries), strict=True)
        notes_by_voice[voice] = merge_tied_notes(notes, tie_flags)
    return notes_by_voice


def _build_tempo_map(
    tempo_marks: Mapping[int, dict[float, float]],
    steps: Sequence[PlaybackStep],
    start_beats: Sequence[float],
) -> dict[float, float]:
    """Return the tempo by playback beat. After a jump, a bar keeps the tempo of its position."""
    tempos_by_bar = {}
    current_tempo = DEFAULT_TEMPO_BPM
    for index, marks in sorted(tempo_marks.items()):
        tempos = {0.0: current_tempo} | marks
        tempos_by_bar[index] = tempos
        current_tempo = tempos[max(tempos)]
    return {
        start_beat + beat: tempo
        for step, start_beat in zip(steps, start_beats, strict=True)
        for beat, tempo in tempos_by_bar[step.bar_index].items()
    }


def _read_staves(score: Element) -> list[tuple[str, list[Bar]]]:
    """Return the name and the bars of each <part>."""
    names_by_id = {
        entry.get("id"): entry.findtext("part-name", "").strip()
        for entry in score.iter("score-part")
    }
    return [
        (names_by_id.get(part.get("id"), ""), list(_read_bars(part)))
        for part in score.findall("part")
    ]


def _read_bars(part: Element) -> Iterator[Bar]:
    divisions_per_beat = 1.0
    transposition_semitones = 0.0
    for measure in part.findall("measure"):
        notes = []
        tempos = {}
        beat = onset = bar_duration = 0.0
        for element in measure:
            duration = _read_number(element, "duration") / divisions_per_beat
            match element.tag:
                case "attributes":
                    divisions_per_beat = _read_number(element, "divisions") or divisions_per_beat
                    if (transpose := element.find("transpose")) is not None:
                        transposition_semitones = _read_transposition(transpose)
                case "direction" | "sound":
                    if (tempo := _read_tempo(element)) > 0:
                        tempos[beat] = tempo
                case "forward":
                    beat = max(0, beat + duration)
                case "backup":
                    beat = max(0, beat - duration)
                case "note" if duration > 0:  # A grace note has no duration.
                    if element.find("chord") is None:
                        onset = beat
                        beat += duration
                    if element.find("pitch") is not None and element.find("cue") is None:
                        notes.append(_read_note(element, onset, duration, transposition_semitones))
            bar_duration = max(bar_duration, beat)
        yield Bar(bar_duration, notes, tempos)


def _read_transposition(transpose: Element) -> float:
    octaves = _read_number(transpose, "octave-change")
    return _read_number(transpose, "chromatic") + SEMITONES_PER_OCTAVE * octaves


def _read_note(
    element: Element, onset: float, duration: float, transposition_semitones: float
) -> NotatedNote:
    written_pitch = compute_midi_pitch(
        element.findtext("pitch/step", "").strip(),
        _read_number(element, "pitch/alter"),
        int(element.findtext("pitch/octave", "")),
    )
    has_glissando = _has_start_mark(element, "glissando", "slide")
    return NotatedNote(
        Note(onset, onset + duration, written_pitch + transposition_semitones, "", has_glissando),
        voice=element.findtext("voice", "1").strip(),
        is_tied=_has_start_mark(element, "tie", "tied"),
        syllables=_read_syllables(element),
    )


def _has_start_mark(note: Element, *tags: str) -> bool:
    return any(note.find(f".//{tag}[@type='start']") is not None for tag in tags)


def _read_syllables(note: Element) -> dict[int, str]:
    """Return the syllable of each lyric line. A line without a number counts by its position."""
    syllables = {}
    for position, lyric in enumerate(note.findall("lyric"), 1):
        text = " ".join((element.text or "").strip() for element in lyric.findall("text"))
        text = re.sub(r"^\d+\.\s*", "", text).rstrip("_")  # A verse's number is not sung.
        if not any(map(str.isalnum, text)):
            continue
        syllabic_elements = lyric.findall("syllabic")
        if syllabic_elements and syllabic_elements[-1].text in ("begin", "middle"):
            text += WORD_CONTINUATION
        line_number = re.search(r"\d{1,3}$", lyric.get("number", ""))
        syllables[int(line_number[0]) if line_number else position] = text
    return syllables


def _read_tempo(element: Element) -> float:
    """Return the tempo that `element` sets, in quarter notes per minute, or 0 if it sets none."""
    for sound in element.iter("sound"):
        if "tempo" in sound.attrib:
            return _parse_finite_float(sound.attrib["tempo"])
    per_minute = re.search(r"\d{1,3}(\.\d+)?", element.findtext(".//per-minute", ""))
    if not per_minute:
        return 0
    dot_factor = 1.5 if element.find(".//beat-unit-dot") is not None else 1
    unit_beats = BEATS_BY_NOTE_TYPE.get(element.findtext(".//beat-unit", ""), 1)
    return float(per_minute[0]) * dot_factor * unit_beats


def _read_number(element: Element, path: str) -> float:
    """Return the number in the descendant at `path`, or 0 if it is absent."""
    return _parse_finite_float(element.findtext(path) or "0")


def _parse_finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number.")
    return number
