"""Saved voices, and resolving the `voice` argument."""

import re
from pathlib import Path

import pytest

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    SOURCE_PATH,
    make_noise,
    measure_envelope_distance_db,
    measure_semitone_shift,
)
from vchub import VchubError, convert, remove_voice, save_voice, saved_voices
from vchub.api.limits import DEFAULT_LIMITS, RequestLimits
from vchub.api.voices import resolve_voice_clips


def test_saved_voice_does_not_depend_on_its_original_clip(tmp_path):
    clip_path = REFERENCE_PATH.copy(tmp_path / "clip.flac")
    save_voice("Zoë 声", clip_path)
    clip_path.unlink()
    assert saved_voices() == ["Zoë 声"]
    actual = convert(SOURCE_PATH, voice="ZOË 声", fit_steps=0)
    expected = convert(SOURCE_PATH, voice=REFERENCE_PATH, fit_steps=0)
    assert measure_envelope_distance_db(actual, expected) < 1
    remove_voice("zoë 声")
    with pytest.raises(VchubError, match="no such file or saved voice"):
        convert(SOURCE_PATH, voice="Zoë 声")


def test_saved_voice_is_overwritten_only_by_a_valid_replacement():
    path = save_voice("reader", REFERENCE_PATH)
    with pytest.raises(VchubError, match="already a voice"):
        save_voice("Reader", OTHER_REFERENCE_PATH)
    with pytest.raises(VchubError, match="no speech"):
        save_voice("reader", make_noise(5), replace=True)
    assert abs(measure_semitone_shift(path, REFERENCE_PATH)) < 0.5

    path = save_voice("Reader", OTHER_REFERENCE_PATH, replace=True)
    assert abs(measure_semitone_shift(path, OTHER_REFERENCE_PATH)) < 0.5
    assert saved_voices() == ["reader"]


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a.b", "NUL", "x" * 51, "a\nb"])
def test_unsafe_name_is_rejected(name):
    with pytest.raises(VchubError, match="Cannot name a voice"):
        save_voice(name, REFERENCE_PATH)


@pytest.mark.parametrize(("clip_name", "path_type"), [("ada/a.flac", "directory"), ("ada", "file")])
def test_name_of_both_a_saved_voice_and_a_path_is_rejected(
    tmp_path, monkeypatch, clip_name, path_type
):
    monkeypatch.chdir(tmp_path)
    saved_path = save_voice("Ada", REFERENCE_PATH)
    clip_path = tmp_path / clip_name
    clip_path.parent.mkdir(exist_ok=True)
    assert resolve_voice_clips("ada") == [saved_path]  # A directory without audio is no conflict.

    SOURCE_PATH.copy(clip_path)
    message = f"./ada for the {path_type}, or {saved_path} for"
    with pytest.raises(VchubError, match=re.escape(message)):
        resolve_voice_clips("ada")
    assert [path.resolve() for path in resolve_voice_clips("./ada")] == [clip_path.resolve()]
    assert resolve_voice_clips(str(saved_path)) == [saved_path]


@pytest.mark.parametrize(
    ("voice", "limits"),
    [("ada", RequestLimits(allow_saved_voices=False)), (Path("ada"), DEFAULT_LIMITS)],
)
def test_saved_voices_are_neither_used_nor_listed_if_disallowed_or_for_a_path(voice, limits):
    save_voice("Ada", REFERENCE_PATH)
    with pytest.raises(VchubError) as error:
        convert(SOURCE_PATH, voice=voice, limits=limits)
    assert str(error.value) == "Cannot use ada: there is no such file."
