"""Make-A-Voice's size presets, and training on a user's aligned table."""

import csv
from dataclasses import fields

import numpy as np
import pytest
import torch

from tests.helpers.audio import OTHER_REFERENCE_PATH, REFERENCE_PATH, SOURCE_PATH
from tests.helpers.manifests import write_csv
from vchub import VchubError, speak, train
from vchub.systems.make_a_voice.model import SYSTEM_NAME, MakeAVoiceConfig, MakeAVoiceModel
from vchub.systems.make_a_voice.training import MakeAVoiceObjective
from vchub.training import trainer

TINY_CONFIG = {"width": 64, "layers": 1, "local_width": 64, "local_layers": 1, "codes": 4}


@pytest.fixture(scope="module")
def feature_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def train_on_alignment(tmp_path, feature_directory):
    """A function that trains on one aligned Spanish sentence, and returns the run's directory."""
    speech_rows = [[REFERENCE_PATH, "a"], [OTHER_REFERENCE_PATH, "b"]]
    speech_table = write_csv(tmp_path / "speech.csv", "path speaker", speech_rows)

    def run_training(symbols, frames, **settings):
        aligned_table = write_csv(
            tmp_path / "aligned.csv",
            "path speaker language symbols frames",
            [[SOURCE_PATH, "c", "ES", symbols, frames]],
        )
        return train(
            SYSTEM_NAME,
            data=speech_table,
            output=tmp_path / "run",
            features=feature_directory,
            materials={"readings": aligned_table, "singing": speech_table},
            **settings,
        )

    return run_training


@pytest.mark.parametrize(
    ("preset", "expected_count"), [("base", 160e6), ("medium", 520e6), ("large", 1.2e9)]
)
def test_presets_match_the_published_parameter_counts(preset, expected_count):
    settings = MakeAVoiceObjective.presets[preset]
    config_values = {
        field.name: settings.get(field.name, field.default) for field in fields(MakeAVoiceConfig)
    }
    with torch.device("meta"):
        network = MakeAVoiceModel(MakeAVoiceConfig(**config_values))
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert parameter_count == pytest.approx(expected_count, rel=0.03)


def test_training_logs_every_loss_and_records_its_languages(
    train_on_alignment, source_audio, monkeypatch
):
    monkeypatch.setattr(trainer, "VALIDATION_BATCHES", 1)
    frames = f"10 0 30 0 20 {int(50 * source_audio.seconds) - 60}"
    run_directory = train_on_alignment(
        "_ \u02c8 o | l a", frames, preset="base", steps=4, voices=3, **TINY_CONFIG
    )
    with (run_directory / "log.csv").open() as file:
        [log_row] = csv.DictReader(file)
    loss_names = "semantic acoustic duration tune mel speaker critic adversarial"
    assert all(float(log_row[name]) > 0 for name in loss_names.split())

    arguments = {"voice": REFERENCE_PATH, "system": SYSTEM_NAME, "weights": run_directory}
    assert np.isfinite(speak("Hola.", language="es", **arguments).samples).all()
    with pytest.raises(VchubError, match="not trained on the language 'en'; choose from es"):
        speak("Hello.", **arguments)


@pytest.mark.parametrize(
    ("symbols", "frames", "settings", "message"),
    [
        ("a b", "3", {}, "line 2: frames must have one integer for each"),
        ("a Q", "3 4", {}, "line 2: 'Q' is not a known phone symbol"),
        ("a b", "3 -4", {}, "line 2: 'b' cannot have a duration of -4 frames"),
        ("a b", "3 4", {}, "the frames add up to 7, but the clip has"),
        ("a", "3", {"preset": "huge"}, "its presets: base, medium, large"),
    ],
)
def test_invalid_alignment_or_preset_is_rejected(
    train_on_alignment, symbols, frames, settings, message
):
    with pytest.raises(VchubError, match=message):
        train_on_alignment(symbols, frames, **settings)
