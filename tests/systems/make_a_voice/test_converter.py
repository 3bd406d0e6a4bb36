"""Conversion, speech and singing with the bundled Make-A-Voice weights."""

from functools import partial

import pytest
import torch

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    load_waveform,
    measure_semitone_shift,
)
from vchub import VchubError, convert, sing, speak
from vchub.api.engine import load_engine
from vchub.dsp.f0_tracking import track_singing_f0
from vchub.registry import find_card
from vchub.systems.make_a_voice.converter import MakeAVoiceConverter
from vchub.systems.make_a_voice.model import ANY_LANGUAGE_INDEX, SYSTEM_NAME
from vchub.systems.make_a_voice.tokenizer import TokenType
from vchub.utils.progress import ignore_progress

speak_in_reference_voice = partial(speak, voice=REFERENCE_PATH, system=SYSTEM_NAME)


def measure_f0_hz(audio, times_seconds):
    f0_hz = track_singing_f0(load_waveform(audio))
    return [float(f0_hz[round(100 * seconds)]) for seconds in times_seconds]


def test_conversion_has_the_source_duration_and_the_reference_f0(source_audio):
    output = convert(source_audio, voice=REFERENCE_PATH, system=SYSTEM_NAME)
    assert output.seconds == pytest.approx(source_audio.seconds, abs=1e-3)
    assert abs(measure_semitone_shift(output, REFERENCE_PATH)) < 1


def test_speech_has_a_plausible_duration_and_the_reference_f0():
    output = speak_in_reference_voice("The boat leaves early.")
    assert 1 < output.seconds < 3
    assert abs(measure_semitone_shift(output, REFERENCE_PATH)) < 1.5


def test_half_speed_doubles_the_duration_of_spanish_speech():
    normal_output = speak_in_reference_voice("El barco sale temprano.", language="es", speed=1)
    slow_output = speak_in_reference_voice("El barco sale temprano.", language="es", speed=0.5)
    assert slow_output.seconds == pytest.approx(2 * normal_output.seconds, rel=0.1)


def test_unsupported_language_is_rejected():
    with pytest.raises(VchubError, match=r"does not speak 'fr'; choose from en .*, es "):
        speak_in_reference_voice("Bonjour.", language="fr")


def test_singing_is_in_tune_and_its_conversion_keeps_the_key():
    song = sing(
        "r A3:2 E4:2",
        lyrics="Good day",
        voice=REFERENCE_PATH,
        system=SYSTEM_NAME,
        vibrato=0,
        fit_octave=False,
    )
    assert measure_f0_hz(song, [1, 2]) == pytest.approx([220, 329.6], rel=0.02)
    converted_song = convert(song, voice=OTHER_REFERENCE_PATH, system=SYSTEM_NAME, singing=True)
    assert measure_f0_hz(converted_song, [1, 2]) == pytest.approx([110, 164.8], rel=0.02)


@torch.no_grad()
def test_acoustic_tokens_depend_on_the_prompt_and_the_task_tag():
    engine = load_engine(find_card(SYSTEM_NAME), None, "cpu")
    assert isinstance(engine.system, MakeAVoiceConverter)
    network = engine.system.network
    female_voice = engine.prepare_voice([REFERENCE_PATH], {}, ignore_progress)
    male_voice = engine.prepare_voice([OTHER_REFERENCE_PATH], {}, ignore_progress)
    semantic_tokens = torch.randint(256, (1, 8, 5), generator=torch.Generator().manual_seed(0))
    conditions = network.encode_semantic_conditions(
        semantic_tokens.repeat_interleave(4, 1), f0_hz=torch.full((1, 64), 150.0)
    )

    def generate_tokens(voice, is_singing):
        tags = network.embed_tags(
            torch.tensor([ANY_LANGUAGE_INDEX]), TokenType.ACOUSTIC, torch.tensor([int(is_singing)])
        )
        prefix = torch.cat([tags[0], voice.patches])
        return network.transformer.generate_tokens(
            prefix, conditions[0], TokenType.ACOUSTIC, network.acoustic_quantizer
        )

    baseline_tokens = generate_tokens(female_voice, is_singing=False)
    assert (baseline_tokens != generate_tokens(male_voice, is_singing=False)).float().mean() > 0.5
    assert (baseline_tokens != generate_tokens(female_voice, is_singing=True)).any()
