"""Repeats, endings, jumps, verses and chords in MusicXML scores."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import OTHER_REFERENCE_PATH, load_waveform, measure_median_f0
from tests.helpers.scores import list_note_events, make_note_xml, write_musicxml
from vchub import VchubError, read_song
from vchub.cli import main

FORWARD, BACKWARD = '<repeat direction="forward"/>', '<repeat direction="backward"/>'
DA_CAPO = '<sound dacapo="yes"/>'


def make_bar(*lines):
    return make_note_xml("C4", *lines)


def make_ending(number, kinds=("start", "stop")):
    return "".join(f'<ending number="{number}" type="{kind}"/>' for kind in kinds)


A, B, C, D, E = map(make_bar, "abcde")
FIRST_ENDING = make_ending(1) + B + BACKWARD


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        ([A, FIRST_ENDING, make_ending(2) + FORWARD + C, D + BACKWARD, E], "abacdcde"),
        ([A, FIRST_ENDING, make_ending(2) + FORWARD + C + BACKWARD, D], "abaccd"),
        (
            [
                *(A, FIRST_ENDING, make_ending(2, ["start"]) + FORWARD + C),
                *(make_ending(2, ["discontinue"]) + D, E + BACKWARD),
            ],
            "abacdecde",
        ),
        (
            [
                *(A, FIRST_ENDING, make_ending(2) + FORWARD + C),
                *(make_ending(1) + D + BACKWARD, make_ending(2) + E + DA_CAPO),
            ],
            "abacdceace",
        ),
        ([A, FIRST_ENDING, make_ending(2, ["start"]) + C, FORWARD + D + BACKWARD], "abacdd"),
        ([A, make_ending(1, ["start"]) + B + BACKWARD, C], "abac"),
        ([A, make_ending(1) + B + DA_CAPO, make_ending(2) + C], "abac"),
        ([A + f'<barline location="right">{FORWARD}</barline>', B + BACKWARD], "abb"),
    ],
)
def test_every_bar_is_played_in_order(tmp_path, bars, expected):
    assert read_song(write_musicxml(tmp_path, *bars)).lyrics == " ".join(expected)


def test_repeat_selects_verses_and_endings_and_da_capo_stops_at_fine(tmp_path):
    path = write_musicxml(
        tmp_path,
        make_note_xml("C4", "start"),
        FORWARD + make_note_xml("D4", "one", "two"),
        make_ending(1) + make_note_xml("E4", "again") + BACKWARD,
        make_ending(2) + make_note_xml("F4", "on") + '<sound fine="yes"/>',
        make_note_xml("G4", "back") + DA_CAPO,
    )
    assert read_song(path).lyrics == "start one again two on back start one on"


def test_da_capo_skips_the_first_ending_and_restores_the_tempo(tmp_path):
    path = write_musicxml(
        tmp_path,
        make_note_xml("C4", "one"),
        '<ending number="1" type="start"/><sound tempo="60"/>' + make_note_xml("D4", "first"),
        make_note_xml("E4", "more")
        + '<ending number="1" type="stop"/><repeat direction="backward"/>',
        '<ending number="2" type="start"/><ending number="2" type="stop"/>'
        + make_note_xml("F4", "second"),
        make_note_xml("G4", "back") + DA_CAPO,
    )
    song = read_song(path)
    assert song.lyrics == "one first more one second back one second back"
    assert {round(note.duration, 3) for note in song.notes if note.syllable == "one"} == {0.5}


@pytest.mark.parametrize(
    ("bars", "expected_all", "expected_second"),
    [
        ([make_bar(*"ace"), make_bar(*"bdf")], "abcdef", "cd"),
        ([make_bar(*"ab"), make_bar("z")], "azbz", "bz"),
        ([make_bar(*"ab") + BACKWARD, make_bar("z")], "abz", "bz"),
        ([make_bar("i"), FORWARD + make_bar(*"abc") + BACKWARD], "iabc", "ib"),
        (
            [make_bar(*"acd"), FIRST_ENDING, make_ending(2) + make_bar(*"yz")],
            "abcbdy",
            "cz",
        ),
        ([make_bar(*"abde") + BACKWARD, make_bar(*"cf")], "abcdef", "def"),
        ([make_bar(*"ac") + BACKWARD, make_bar(*"bd")], "aabccd", "ccd"),
        ([make_bar(*"ab"), make_bar("z") + BACKWARD, make_bar("y")], "azbzy", "bzy"),
        ([make_bar(*"ab"), FORWARD + make_bar("z") + BACKWARD], "azzbzz", "bzz"),
    ],
)
def test_all_verses_are_sung_unless_one_is_selected(tmp_path, bars, expected_all, expected_second):
    path = write_musicxml(tmp_path, *bars)
    assert read_song(path).lyrics == " ".join(expected_all)
    assert read_song(path, verse=2).lyrics == " ".join(expected_second)


def test_each_verse_restarts_at_the_written_tempo(tmp_path):
    path = write_musicxml(tmp_path, make_bar(*"ac"), '<sound tempo="60"/>' + make_bar(*"bd"))
    assert [entry[:2] for entry in list_note_events(read_song(path))] == [
        (0, 0.5),
        (0.5, 1.5),
        (1.5, 2),
        (2, 3),
    ]


def test_stray_syllable_on_a_second_line_adds_no_verse(tmp_path):
    assert len(read_song(write_musicxml(tmp_path, *[A] * 30, make_bar(*"ab"))).notes) == 31


def test_replacement_lyrics_are_set_to_one_pass(tmp_path):
    path = write_musicxml(tmp_path, make_bar(*"ac"), make_bar(*"bd"))
    assert read_song(path, lyrics="go home").lyrics == "go home"


def test_missing_verse_is_rejected(tmp_path):
    path = write_musicxml(tmp_path, make_bar(*"ab"))
    with pytest.raises(VchubError, match=r"verse=3 of song\.musicxml: its last verse is 2"):
        read_song(path, verse=3)
    with pytest.raises(VchubError, match="its last verse is 1"):
        read_song("C4", lyrics="la", verse=2)
    with pytest.raises(VchubError, match="verse must be an integer of at least 1, not 0"):
        read_song(path, verse=0)


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from(["", FORWARD, BACKWARD])), max_size=6))
def test_no_syllable_is_lost(tmp_path_factory, layout):
    syllables = [
        [f"b{bar}l{line}" for line in range(line_count)]
        for bar, (line_count, _) in enumerate(layout)
    ]
    bars = [make_bar(*lines) + sign for lines, (_, sign) in zip(syllables, layout, strict=True)]
    song = read_song(write_musicxml(tmp_path_factory.getbasetemp(), A, *bars))
    assert set(song.lyrics.split()) == {"a"}.union(*syllables)


def test_chord_gives_its_top_note_with_its_syllable_and_tie(tmp_path):
    tie, chord = '<tie type="start"/>', "<chord/>"
    path = write_musicxml(
        tmp_path,
        make_note_xml("C4", "go", extra_xml=tie)
        + make_note_xml("G4", extra_xml=chord + tie)
        + make_note_xml("E4", extra_xml=chord + tie),
        make_note_xml("C4")
        + make_note_xml("G4", extra_xml=chord)
        + make_note_xml("E4", extra_xml=chord),
        make_note_xml("D4", "home"),
    )
    assert list_note_events(read_song(path)) == [(0, 1, 67, "go"), (1, 1.5, 62, "home")]


def test_command_line_fits_the_octave_by_default_and_selects_a_verse(tmp_path):
    score = write_musicxml(tmp_path, make_note_xml("C5", "la", "lo", beats=2))
    output = tmp_path / "song.wav"
    arguments = ["sing", str(score), "--voice", str(OTHER_REFERENCE_PATH), "-o", str(output)]
    arguments += ["--verse", "2", "--fit-steps", "0"]
    main(arguments)
    fitted_hz = measure_median_f0(output)
    assert len(load_waveform(output)) / 16_000 == pytest.approx(1.8, abs=0.1)
    main([*arguments, "--no-fit-octave"])
    assert (fitted_hz, measure_median_f0(output)) == pytest.approx((130.8, 523.3), rel=0.03)
