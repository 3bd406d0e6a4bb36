"""Emotion requests, independently of the system that serves them."""

import shutil
from functools import partial

import numpy as np
import pytest

from tests.helpers.audio import (
    REFERENCE_PATH,
    SOURCE_PATH,
    make_multichannel,
    measure_median_f0,
    measure_semitone_shift,
)
from vchub import Audio, VchubError, convert
from vchub.api import engine
from vchub.registry import list_cards
from vchub.systems.emotion import EmotionConverter
from vchub.systems.prosody_shift import ProsodyShiftConverter

convert_with_baseline = partial(convert, system="prosody-shift")


def test_emotion_clip_is_cached_by_contents(source_audio, tmp_path, monkeypatch):
    prepared_clips = []
    prepare_emotion = ProsodyShiftConverter.prepare_emotion

    def record_preparation(converter, clip, progress):
        prepared_clips.append(clip)
        return prepare_emotion(converter, clip, progress)

    monkeypatch.setattr(ProsodyShiftConverter, "prepare_emotion", record_preparation)
    clip_path = Audio(source_audio.samples[: source_audio.rate], source_audio.rate).save(
        tmp_path / "clip.wav"
    )
    copy_path = shutil.copy(clip_path, tmp_path / "copy.wav")
    convert_with_baseline(SOURCE_PATH, emotion=clip_path)
    convert_with_baseline(SOURCE_PATH, emotion=str(copy_path))
    assert [(clip.rate, clip.samples.ndim) for clip in prepared_clips] == [(16_000, 1)]


def test_output_cannot_overwrite_the_emotion_clip(source_audio, tmp_path):
    clip_path = source_audio.save(tmp_path / "clip.wav")
    with pytest.raises(VchubError, match="input"):
        convert_with_baseline(SOURCE_PATH, clip_path, emotion=clip_path)


def test_voice_converter_is_loaded_only_with_a_voice(monkeypatch):
    loaded_systems = []
    load_engine = engine.load_engine

    def record_load(card, weights, device):
        loaded_systems.append(card.name)
        return load_engine(card, weights, device)

    monkeypatch.setattr(engine, "load_engine", record_load)
    emotion_output = convert_with_baseline(SOURCE_PATH, emotion="happy")
    assert set(loaded_systems) == {"prosody-shift"}

    two_stage_output = convert_with_baseline(SOURCE_PATH, emotion="happy", voice=REFERENCE_PATH)
    assert "myna" in loaded_systems
    assert measure_median_f0(two_stage_output) > 1.2 * measure_median_f0(emotion_output)
    assert measure_median_f0(two_stage_output) > 1.2 * measure_median_f0(REFERENCE_PATH)


def test_selection_keeps_its_timing_and_other_samples_are_unchanged(source_audio):
    source = make_multichannel(source_audio, 0.5, 0.25)
    output = convert_with_baseline(source, emotion="angry", ranges="1-", channel="left")
    assert np.array_equal(output.samples[:, 1], source.samples[:, 1])
    assert np.array_equal(output.samples[: source_audio.rate], source.samples[: source_audio.rate])
    source_selection = Audio(source.samples[source_audio.rate :, 0], source_audio.rate)
    output_selection = Audio(output.samples[source_audio.rate :, 0], source_audio.rate)
    assert measure_semitone_shift(source_selection, output_selection) > 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"emotion": "bored", "system": "prosody-shift"}, "choose from angry, happy, neutral, sad"),
        ({"emotion": "missing.wav"}, "missing.wav as the emotion: there is no such file"),
        ({"emotion": "--loud"}, "Give an emotion"),
        ({"system": "zsdevc"}, "Give an emotion"),
        ({"emotion": "sad", "system": "myna"}, "takes no emotion; choose from zsdevc"),
        ({"emotion": "sad", "describe": "a man"}, "Choose one of"),
        ({"emotion": Audio(np.zeros(32_000), 16_000), "system": "prosody-shift"}, "silent"),
        ({"singing": True, "system": "pitch-shift"}, "does not convert singing"),
    ],
)
def test_invalid_request_is_rejected(arguments, message):
    with pytest.raises(VchubError, match=message):
        convert(SOURCE_PATH, **arguments)


def test_emotion_tab_offers_the_labels_of_every_built_in_system():
    from vchub.ui.tabs.emotion import EMOTION_NAMES

    for card in list_cards("emotion"):
        system = engine.load_engine(card, None, "auto").system
        assert isinstance(system, EmotionConverter)
        assert set(system.emotions) == set(EMOTION_NAMES)
