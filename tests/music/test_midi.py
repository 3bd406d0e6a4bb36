"""Lyrics, track selection and polyphony in MIDI files."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.scores import list_note_events, write_midi
from vchub import VchubError, read_song


@pytest.mark.parametrize(
    ("beats", "lyrics"),
    [
        (["Hal", "le", "lu", "jah "], "Hallelujah"),
        (["Row", "row\r", "your", "boat\r"], "Row row your boat"),
        (["A|'Twas ", "maz|grace ", "ing |that ", "grace |taught "], "Amazing grace"),
    ],
)
def test_syllables_form_words_without_other_verses_or_credits(tmp_path, beats, lyrics):
    words = [(8 + index, text) for index, texts in enumerate(beats) for text in texts.split("|")]
    notes = [(8 + index, 1, 60) for index in range(4)]
    assert read_song(write_midi(tmp_path, ("", (0, "(c) 1999\r"), *words, *notes))).lyrics == lyrics


def test_melody_track_is_detected_or_must_be_selected(tmp_path):
    melody, bass = [(0, 1, 72), (1, 1, 74)], [(0, 1, 48), (1, 1, 43)]
    chords = [(0, 2, 60), (0, 2, 64)]

    def read_first_pitch(*tracks, **options):
        return read_song(write_midi(tmp_path, *tracks), lyrics="la", **options).notes[0].pitch

    assert read_first_pitch(("Piano", *chords), ("Flute", *melody)) == 72
    assert read_first_pitch(("Bass", *bass), ("Lead Vocal", *melody)) == 72
    assert read_first_pitch(("Backing Vocals", *bass), ("Vocals", *melody)) == 72
    assert read_first_pitch(("Bass", *bass), ("Flute", *melody, (0, "été"))) == 72
    with pytest.raises(VchubError, match=r"no track is clearly.*1 \(Bass\), 2 \(Flute\)"):
        read_first_pitch(("Bass", *bass), ("Flute", *melody))
    assert read_first_pitch(("Bass", *bass), ("Flute", *melody), track="flute") == 72
    assert read_first_pitch(("Bass", *bass), ("Flute", *melody), track=1) == 48
    assert read_first_pitch(("Piano", *chords)) == 64
    with pytest.raises(VchubError, match="has no notes"):
        read_first_pitch(("Empty",))


def test_chord_gives_its_top_note(tmp_path):
    rolled, sustained = [(0, 1, 60), (0.04, 1, 64), (0.08, 0.92, 67)], [(1, 2, 72), (2, 1, 60)]
    path = write_midi(tmp_path, ("", (0, "go"), (1, "home"), *rolled, *sustained))
    assert list_note_events(read_song(path)) == [(0.04, 0.5, 67, "go"), (0.5, 1.5, 72, "home")]


@given(
    st.lists(
        st.tuples(st.integers(0, 8), st.integers(1, 4), st.integers(48, 72)),
        min_size=1,
        unique_by=lambda entry: entry[2],
    )
)
def test_polyphony_is_reduced_to_one_note_at_a_time(tmp_path_factory, notes):
    song = read_song(write_midi(tmp_path_factory.getbasetemp(), ("", *notes)), lyrics="la")
    assert all(note.start < note.end <= next_note.start for note, next_note in pairwise(song.notes))
    assert max(note.pitch for note in song.notes) == max(pitch for _, _, pitch in notes)


def write_encoded_lyrics(directory, syllables, encoding):
    events = [*enumerate(syllables), *((beat, 1, 60) for beat in range(len(syllables)))]
    return write_midi(directory, ("", *events), encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_lyrics_in_western_encodings_are_read(tmp_path, encoding):
    path = write_encoded_lyrics(tmp_path, ["é-", "té", "à", "ção", "ô"], encoding)
    assert read_song(path, language="fr").lyrics == "été à ção ô"


@pytest.mark.parametrize(
    ("syllables", "encoding"),
    [
        ("两只老虎", "gbk"),
        (["oh ", "my ", "宝 ", "贝 "], "gbk"),
        ("兩隻老虎", "big5"),
        ("さくら", "shift_jis"),
        ("サクラ", "shift_jis"),
        (["ка", "лин", "ка"], "cp1251"),
    ],
)
def test_lyrics_in_other_encodings_are_rejected_unless_replaced(tmp_path, syllables, encoding):
    path = write_encoded_lyrics(tmp_path, syllables, encoding)
    with pytest.raises(VchubError, match="encoding other than UTF-8 or Latin-1, such as GBK"):
        read_song(path)
    assert len(read_song(path, lyrics="la").notes) == len(syllables)
