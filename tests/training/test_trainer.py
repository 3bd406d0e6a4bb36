"""Checkpoints, resuming, fine-tuning, and the validation of `train`'s arguments."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers.cli import run_cli
from vchub import VchubError
from vchub.models.speaker_encoder import load_speaker_encoder
from vchub.training import trainer
from vchub.utils import model_cache
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY

BUNDLED_MYNA_DIRECTORY = BUNDLED_WEIGHTS_DIRECTORY / "myna"


def read_record(run_directory):
    return json.loads((run_directory / "training.json").read_text())


def test_resumed_run_equals_an_uninterrupted_run(train_tiny_myna, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_STEPS", 4)
    train_tiny_myna(tmp_path / "uninterrupted", steps=12)
    run_step = trainer.Trainer._run_step
    started_steps = []

    def interrupt_tenth_step(self, *arguments):
        started_steps.append(self.history.step)
        if len(started_steps) == 10:
            raise KeyboardInterrupt
        return run_step(self, *arguments)

    monkeypatch.setattr(trainer.Trainer, "_run_step", interrupt_tenth_step)
    with pytest.raises(KeyboardInterrupt):
        train_tiny_myna(tmp_path / "resumed", steps=12)
    with pytest.raises(VchubError, match="that run has steps 12"):
        train_tiny_myna(tmp_path / "resumed", steps=13)
    train_tiny_myna(tmp_path / "resumed", steps=12)

    assert started_steps == [*range(10), *range(8, 12)]
    assert torch.load(tmp_path / "resumed" / "state.pt")["format"] == 2
    actual = load_file(tmp_path / "resumed" / "model.safetensors")
    expected = load_file(tmp_path / "uninterrupted" / "model.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_seeded_run_does_not_depend_on_the_loaded_networks(train_tiny_myna, tmp_path, monkeypatch):
    def train_one_step(name):
        # With `speaker_weight`, the speaker encoder is loaded after the step's seed is set.
        run_directory = train_tiny_myna(tmp_path / name, steps=1, speaker_weight=1)
        return torch.load(run_directory / "state.pt")["objective"]

    monkeypatch.setattr(model_cache, "MODEL_CACHE", model_cache.ModelCache())
    cold_cache_tensors = train_one_step("cold")
    assert model_cache.MODEL_CACHE.size_bytes > 0
    torch.testing.assert_close(train_one_step("warm"), cold_cache_tensors, rtol=0, atol=0)

    monkeypatch.setattr(model_cache, "MODEL_CACHE", model_cache.ModelCache())
    expected_state = torch.get_rng_state()
    load_speaker_encoder(torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_run_that_predates_a_setting_resumes(train_tiny_myna, tmp_path):
    state_path = train_tiny_myna(tmp_path, steps=2) / "state.pt"
    state = torch.load(state_path)
    run_config = json.loads(state["recipe"])
    for name in ("speaker_weight", "onset_dropout", "rough_share", "leak_weight", "prosody_blocks"):
        del run_config[name]
    torch.save(state | {"recipe": json.dumps(run_config)}, state_path)
    with pytest.raises(VchubError, match="that run has speaker_weight 0"):
        train_tiny_myna(tmp_path, steps=2, speaker_weight=1)
    assert train_tiny_myna(tmp_path, steps=2) == tmp_path


def test_initial_weights_supply_the_network_settings(train_tiny_myna, train_on_samples, tmp_path):
    initial_directory = train_tiny_myna(tmp_path / "initial", steps=1, prosody_blocks=1)
    run_directory = train_on_samples(
        "myna", tmp_path / "run", init=initial_directory, steps=1, batch_seconds=4
    )
    run_config = read_record(run_directory)["recipe"]
    assert (run_config["width"], run_config["prosody_blocks"]) == (64, 1)
    with pytest.raises(VchubError, match=r"its network has width=64.*prosody_blocks=1"):
        train_tiny_myna(tmp_path / "smaller", init=initial_directory, prosody_blocks=0)


def test_fine_tuning_record_includes_the_speakers_of_the_initial_weights(train_tiny_myna, tmp_path):
    initial_directory = train_tiny_myna(tmp_path / "initial", steps=2)
    initial_record = read_record(initial_directory)
    initial_record["training_speakers"].append("only in the initial run")
    (initial_directory / "training.json").write_text(json.dumps(initial_record))
    record = read_record(train_tiny_myna(tmp_path / "tuned", steps=1, init=initial_directory))
    assert "only in the initial run" in record["training_speakers"]
    assert record["started_from"]["recipe"]["steps"] == 2


def test_command_fine_tunes_from_an_index(data_directory, tmp_path):
    paths = sorted(data_directory.glob("*/line.flac"))[:2]
    rows = [f"{path.parent.name};{path}" for path in paths]
    (tmp_path / "index.csv").write_text("\n".join(["Speaker;Path", *rows]))
    command = "train myna --data index.csv -o run --steps 2 --set batch_seconds=4 --init"
    result = run_cli(*command.split(), BUNDLED_MYNA_DIRECTORY, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "2/2" in result.stderr
    assert read_record(tmp_path / "run")["recipe"]["init"] == "myna"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"depth": 3}, "no training setting depth"),
        ({"steps": 0}, "from 1"),
        ({"width": 100}, "multiple of 64"),
        ({"preset": "large"}, "no preset large"),
        ({"materials": {"rooms": "."}}, "no auxiliary data named rooms"),
        ({"init": BUNDLED_MYNA_DIRECTORY}, "its network has width=256"),
    ],
)
def test_invalid_arguments_are_rejected(train_tiny_myna, tmp_path, arguments, message):
    with pytest.raises(VchubError, match=message):
        train_tiny_myna(tmp_path, **arguments)


def test_weights_without_a_checkpoint_are_not_overwritten(train_tiny_myna, tmp_path):
    (tmp_path / "model.safetensors").write_text("existing weights")
    with pytest.raises(VchubError, match="no run to resume"):
        train_tiny_myna(tmp_path)


def test_truncated_state_is_reported_as_damaged(train_tiny_myna, tmp_path):
    (tmp_path / "state.pt").write_bytes(b"PK truncated")
    with pytest.raises(VchubError, match=r"state\.pt: it is damaged"):
        train_tiny_myna(tmp_path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "it is damaged"),
        ([], "it is damaged"),
        ({"format": 1}, "it is damaged"),
        ({"format": 3}, r"it has format 3, .* formats up to 2\. Upgrade vchub"),
    ],
)
def test_incomplete_or_newer_state_is_rejected(train_tiny_myna, tmp_path, state, message):
    torch.save(state, tmp_path / "state.pt")
    with pytest.raises(VchubError, match=rf"state\.pt: {message}"):
        train_tiny_myna(tmp_path)


def test_damaged_record_of_the_initial_weights_is_reported(train_on_samples, tmp_path):
    shutil.copy(BUNDLED_MYNA_DIRECTORY / "model.safetensors", tmp_path)
    (tmp_path / "training.json").write_text("{}")
    with pytest.raises(VchubError, match=r"training\.json: it is damaged"):
        train_on_samples("myna", tmp_path / "run", init=tmp_path)
