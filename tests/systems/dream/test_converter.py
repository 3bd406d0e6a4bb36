"""Text-guided conversion with the bundled DreamVG and DreamVC weights."""

import numpy as np
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SAMPLES_DIRECTORY, SOURCE_PATH, measure_median_f0
from tests.helpers.cli import run_cli
from vchub import VchubError, convert

FEMALE_SOURCE_PATH = SAMPLES_DIRECTORY / "british-woman-line.flac"


@pytest.mark.parametrize("system", ["dreamvg", "dreamvc"])
def test_description_determines_sex_and_preserves_words(system):
    male_output = convert(FEMALE_SOURCE_PATH, describe="a deep older man", system=system)
    female_output = convert(SOURCE_PATH, describe="a young woman", system=system)
    assert measure_median_f0(male_output) < 115
    assert measure_median_f0(female_output) > 180

    male_scores, female_scores = (
        vchub.score_clip(output, source=source, language="en", metrics="wer,traits")
        for output, source in ((male_output, FEMALE_SOURCE_PATH), (female_output, SOURCE_PATH))
    )
    assert male_scores["wer"] < 0.2
    assert female_scores["wer"] < 0.2
    assert male_scores["trait_sex"] < 0 < female_scores["trait_sex"]


def test_seed_selects_a_reproducible_speaker_that_can_be_saved():
    description = "a calm woman"
    output = convert(SOURCE_PATH, describe=description, seed=7)
    repeated_output = convert(SOURCE_PATH, describe=description, seed=7)
    other_seed_output = convert(SOURCE_PATH, describe=description, seed=8)
    assert np.array_equal(output.samples, repeated_output.samples)

    process = run_cli("voices", "save", "calm", "--describe", description, "--seed", 7)
    assert process.returncode == 0
    saved_voice_output = convert(FEMALE_SOURCE_PATH, voice="calm", fit_steps=0)
    saved_voice_similarity, other_seed_similarity = (
        vchub.score_clip(audio, reference=output, metrics="secs")["secs"]
        for audio in (saved_voice_output, other_seed_output)
    )
    assert saved_voice_similarity > 0.8
    assert saved_voice_similarity > other_seed_similarity
    assert len(vchub.open_stream("calm").push(np.zeros(1600))) == 960


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"describe": " ...  "}, "Describe the voice in words"),
        ({"system": "dreamvc"}, "Describe the voice in words"),
        ({"describe": "deep " * 70}, "300 is the limit"),
        ({"describe": "𓀀 𓀁 𓀂 𓀃"}, "script that the text encoder does not support"),
        ({"describe": "sauti nzito ya mwanamume"}, r"language \(sw\) that the text encoder"),
        ({"describe": "a man", "voice": REFERENCE_PATH}, "in place of a voice"),
        ({"describe": "a man", "system": "myna"}, "takes no description; choose from dreamvg"),
    ],
)
def test_invalid_request_is_rejected(arguments, message):
    with pytest.raises(VchubError, match=message):
        convert(SOURCE_PATH, **arguments)
