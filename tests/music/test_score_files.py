"""Reading of scores in all formats, and their validation."""

import zipfile

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.scores import (
    SCORES_DIRECTORY,
    list_note_events,
    make_note_xml,
    write_midi,
    write_musicxml,
)
from vchub import VchubError, read_song
from vchub.text.singing import plan_sung_phrases

SCORE_PATHS = sorted(path for path in SCORES_DIRECTORY.iterdir() if path.suffix != ".md")


def test_sample_scores_are_in_range_and_start_with_a_syllable():
    assert len(SCORE_PATHS) == 10
    for song in map(read_song, SCORE_PATHS):
        song.check_range()
        assert song.notes[0].syllable
        assert 8 < song.seconds < 20


@pytest.mark.parametrize(
    ("name", "lyrics"),
    [
        (
            "amazing-grace.musicxml",
            "Amazing grace, how sweet the sound that saved a wretch like me.",
        ),
        ("paper-boat.mid", "I made a little paper boat and sent it down the river side."),
        ("evening-bell.mid", "Far across the water now I can hear the evening bell."),
    ],
)
def test_syllables_are_joined_into_words(name, lyrics):
    assert read_song(SCORES_DIRECTORY / name).lyrics == lyrics


def test_formats_agree_on_rests_ties_melismas_and_tempo(tmp_path):
    expected = [(0, 1, 60, "go"), (1.5, 2, 64, "home"), (2, 3, 67, "")]
    assert list_note_events(read_song("C4~ | C4 r E4 tempo = 60 G4\nlyrics: go home _")) == expected

    tempo_change = mido.MetaMessage("set_tempo", tempo=1_000_000)
    voice = ("", (0, 2, 60), (3, 1.1, 64), (4, 1, 67))
    path = write_midi(tmp_path, ("", (4, tempo_change), (0, "go"), (3, "home")), voice)
    assert list_note_events(read_song(path)) == expected

    path = write_musicxml(
        tmp_path,
        make_note_xml("C4", "go", extra_xml='<tie type="start"/>'),
        make_note_xml("C4")
        + "<note><rest/><duration>1</duration></note>"
        + make_note_xml("E4", "home"),
        '<direction><sound tempo="60"/></direction>' + make_note_xml("G4"),
    )
    assert list_note_events(read_song(path)) == expected
    path.write_text(path.read_text(), "utf-16")
    assert list_note_events(read_song(path)) == expected


@pytest.mark.parametrize(
    ("notes", "lyrics", "expected_message"),
    [
        ("", "la", "has no notes"),
        ("C4 H4", "la", "Cannot read 'H4'"),
        ("C4:1/0", "la", "Cannot read"),
        ("tempo=0 C4", "la", "Cannot read 'tempo=0'"),
        ("tempo=1 C4", "la", "lasts over 30 s"),
        ("tempo=1 r:40 tempo=90 C4", "la", "lasts over 30 minutes"),
        pytest.param("C4:.01 " * 10_001, "la", "over 10,000 notes", id="many"),
        ("C4 D4", None, "has no lyrics"),
        ("C4 D4", "...", "no words"),
        ("C4 D4", "_ la", "start with _"),
        ("C4 D4", "hello there", "have 3 syllables for 2 notes. Add notes"),
        ("C4 D4 E4 F4", "hello there", "have 3 syllables for 4 notes. Add syllables"),
        ("C4 D4", "да нет", "Latin alphabet"),
        ("C4 D4", "9" * 30 + " la", "too long to sing"),
        ("missing.mid", "la", "no such file"),
    ],
)
def test_invalid_notes_or_lyrics_are_rejected_with_advice(notes, lyrics, expected_message):
    with pytest.raises(VchubError, match=expected_message):
        read_song(notes, lyrics=lyrics)


def test_oversized_and_malformed_files_are_rejected(tmp_path):
    def assert_rejected(path, expected_message):
        with pytest.raises(VchubError, match=expected_message):
            read_song(path, lyrics="la")

    with zipfile.ZipFile(
        archive_path := tmp_path / "oversized.mxl", "w", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("META-INF/container.xml", '<a><rootfile full-path="x"/></a>')
        archive.writestr("x", " " * 11_000_000)
    assert_rejected(archive_path, "over 10 MB")
    score_path = write_musicxml(
        tmp_path, make_note_xml("C4") + '<repeat direction="backward" times="999999999"/>'
    )
    assert_rejected(score_path, "too long")
    verses = make_note_xml("C4", *["la"] * 500) + '<repeat direction="backward" times="9999"/>'
    assert_rejected(write_musicxml(tmp_path, verses), "too long")
    score_path.write_text('<!DOCTYPE a [<!ENTITY b "c">]><score-partwise>&b;</score-partwise>')
    assert_rejected(score_path, "damaged")
    (path := tmp_path / "words.mid").write_text("Not a score.")
    assert_rejected(path, "damaged, or not a score")


@given(st.sampled_from(SCORE_PATHS), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_corrupt_file_gives_finite_f0_or_a_vchub_error(
    tmp_path_factory, score, position, patch, is_truncated
):
    contents = score.read_bytes()
    index = int(position * len(contents))
    path = tmp_path_factory.mktemp("score") / score.name
    remainder = b"" if is_truncated else contents[index + len(patch) :]
    path.write_bytes(contents[:index] + patch + remainder)
    try:
        phrases = plan_sung_phrases(read_song(path), "en", 25)
    except VchubError as error:
        assert str(error).endswith(".")
    else:
        assert all(np.isfinite(phrase.f0_hz).all() for phrase in phrases)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_notation_file_uses_the_shared_decoder(tmp_path, encoding):
    (path := tmp_path / "song.txt").write_text("C4 D4\r\nlyrics: ca-fé\r\n", encoding, newline="")
    assert read_song(path).lyrics == "café"
