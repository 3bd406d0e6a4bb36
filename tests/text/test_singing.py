"""Syllabification of lyrics, and the phone durations and F0 of sung phrases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub import read_song
from vchub.music.contour import hz_to_midi
from vchub.music.song import format_pitch
from vchub.text.g2p import PAUSE, SYMBOLS, VOWELS
from vchub.text.singing import MAX_PHRASE_FRAMES, plan_sung_phrases


@pytest.mark.parametrize(
    ("lyrics", "language", "note_count", "expected"),
    [
        ("twinkle star", "en", 3, "twinkle- + star"),
        ("twin- kle star", "en", 3, "twin- kle star"),
        ("twin -- kle star", "en", 3, "twin- kle star"),
        ("fire burns", "en", 2, "fire burns"),
        ("fire burns", "en", 3, "fire- + burns"),
        ("la", "en", 3, "la la la"),
        ("glo-_-ry _", "en", 4, "glo-  ry "),
        ("mother-in-law", "en", 4, "mother- +- in- law"),
        ("Frère Jacques", "fr", 4, "Frère- + Jacques- +"),
        ("cielito lindo", "es", 5, "cielito- +- + lindo- +"),
    ],
)
def test_syllables_are_assigned_to_notes(lyrics, language, note_count, expected):
    song = read_song("C4 " * note_count, lyrics=lyrics, language=language)
    assert [note.syllable for note in song.notes] == expected.split(" ")


def list_sustained_phones(notes, lyrics, language="en"):
    (phrase,) = plan_sung_phrases(read_song(notes, lyrics=lyrics, language=language), language, 0)
    return [(symbol, frame_count) for symbol, frame_count in phrase.phones if frame_count > 8]


def test_syllable_nucleus_is_sustained():
    assert [symbol for symbol, _ in list_sustained_phones("C4 D4", "light boy")] == [
        "a",
        "\N{LATIN SMALL LETTER OPEN O}",
    ]
    assert len({symbol for symbol, _ in list_sustained_phones("C4 D4 E4", "fa-la-la")}) == 1
    assert list_sustained_phones("C4 D4 E4", "oh _ _") == [("o", 71)]
    assert [symbol for symbol, _ in list_sustained_phones("C4 D4", "Frè-re", "fr")] == ["ɛ", "ə"]


def test_vibrato_and_glissando_modulate_f0():
    def compute_pitches(notes, cents):
        (phrase,) = plan_sung_phrases(read_song(notes, lyrics="ah _"), "en", cents)
        return hz_to_midi(phrase.f0_hz)[50 - 2 * phrase.start_frame :]

    without_vibrato = compute_pitches("C4:4 C5:4", 0)
    with_vibrato = compute_pitches("C4:4 C5:4", 50)
    assert without_vibrato[:190] == pytest.approx(60, abs=1e-3)
    assert without_vibrato[205:390] == pytest.approx(72, abs=1e-3)
    assert np.ptp(with_vibrato[80:180]) == pytest.approx(1, abs=0.02)
    assert compute_pitches("C4:4> C5:4", 0)[150] == pytest.approx(66, abs=0.5)


WORDS = st.sampled_from(["strengths", "a", "sky", "eye", "moon", "_"])
BEATS = st.sampled_from([0.02, 0.25, 0.5, 1, 3])


@given(st.lists(st.tuples(st.integers(40, 84), BEATS, BEATS, st.booleans(), WORDS), max_size=40))
def test_every_vowel_starts_on_its_note(entries):
    notes = []
    for pitch, note_beats, rest_beats, has_rest, _ in entries:
        if has_rest:
            notes.append(f"r:{rest_beats}")
        notes.append(f"{format_pitch(pitch)}:{note_beats}")
    lyrics = " ".join(["go", *(word for *_, word in entries)])
    song = read_song(" ".join(["C4", *notes]), lyrics=lyrics)
    vowel_frames = set()
    vowel_onsets = set()
    for phrase in plan_sung_phrases(song, "en", 25):
        symbols, frame_counts = zip(*phrase.phones, strict=True)
        assert symbols[0] == symbols[-1] == PAUSE
        assert set(symbols) <= set(SYMBOLS)
        assert min(frame_counts) >= 0
        assert len(phrase.f0_hz) == 2 * sum(frame_counts) <= 2 * MAX_PHRASE_FRAMES
        for symbol, end, length in zip(
            symbols, phrase.start_frame + np.cumsum(frame_counts), frame_counts, strict=True
        ):
            if symbol in VOWELS:
                vowel_onsets.add(end - length)
                vowel_frames.update(range(end - length, end))
    for note in song.notes:
        if note.duration > 0.1:
            assert round(50 * note.start) in vowel_frames
            assert round(50 * note.start) in vowel_onsets or not note.syllable
