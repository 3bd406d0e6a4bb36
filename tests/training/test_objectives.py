"""Each objective trains, and its weights convert."""

import csv
import json

import pytest
import torch

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, make_noise, measure_semitone_shift
from vchub import convert, read_audio
from vchub.api import training as training_api
from vchub.training import trainer

VEC_TOK_SETTINGS = {"width": 64, "layers": 3, "voices": 2}
DREAM_SETTINGS = {"voices": 32, "sentences": 40, "width": 64}
KEYWORDS = (
    "american-man|very masculine,old\namerican-woman|feminine\nbritish-woman|Feminine, young\n"
)


def read_log(run_directory):
    with (run_directory / "log.csv").open() as file:
        return list(csv.DictReader(file))


def write_auxiliary_data(system, directory):
    if system == "dualvc2":
        for subdirectory in ("noise", "rir"):
            make_noise(0.1).save(directory / subdirectory / "a.wav")
        return {"rooms": directory}
    if system in ("dreamvg", "dreamvc"):
        directory.mkdir()
        (directory / "keywords.csv").write_text(KEYWORDS)
        return {"descriptions": directory / "keywords.csv"}
    return {}


@pytest.fixture
def zero_gradient_indices(monkeypatch):
    """For each training step, the indices of the network's parameters that had no gradient."""
    indices_by_step = []
    clip_grad_norm = torch.nn.utils.clip_grad_norm_

    def record_and_clip(parameters, *arguments, **keywords):
        parameters = list(parameters)
        indices_by_step.append(
            {
                index
                for index, parameter in enumerate(parameters)
                if parameter.requires_grad and (parameter.grad is None or not parameter.grad.any())
            }
        )
        return clip_grad_norm(parameters, *arguments, **keywords)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", record_and_clip)
    return indices_by_step


def test_myna_reduces_its_validation_loss_and_converts(train_tiny_myna, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_STEPS", 10)
    train_tiny_myna(tmp_path, steps=80, adversarial_from=0.9)
    first_row, *_, last_row = read_log(tmp_path)
    assert float(last_row["validation"]) < 0.9 * float(first_row["validation"])
    assert not first_row["critic"]
    assert float(last_row["critic"]) > 0
    record = json.loads((tmp_path / "training.json").read_text())
    assert len(record["held_out_speakers"]) == 1
    assert not set(record["held_out_speakers"]) & set(record["training_speakers"])
    output = convert(SOURCE_PATH, voice=REFERENCE_PATH, weights=tmp_path, fit_steps=2)
    assert abs(measure_semitone_shift(output, REFERENCE_PATH)) < 1


def test_myna_fine_tunes_with_the_speaker_loss_and_augmentation(train_tiny_myna, tmp_path):
    initial_directory = train_tiny_myna(tmp_path / "initial", steps=1)
    settings = {"speaker_weight": 0.5, "onset_dropout": 0.7, "rough_share": 1, "batch_seconds": 32}
    settings |= {"leak_weight": 1, "articulation_strength": 1, "prosody_blocks": 1}
    train_tiny_myna(
        tmp_path / "run", steps=2, init=initial_directory, adversarial_from=0, **settings
    )
    [row] = read_log(tmp_path / "run")
    assert float(row["f0"]) > 0
    assert float(row["leak"]) > 0
    assert float(row["speaker"]) > 0
    assert float(row["adversarial"]) > 0


@pytest.mark.parametrize(
    ("system", "settings", "loss_names", "convert_arguments"),
    [
        pytest.param(
            "vec-tok-vc-plus",
            VEC_TOK_SETTINGS | {"codes": 8, "residual_codes": 0, "progressive_codes": 8},
            "mse ssim progressive speaker critic adversarial",
            {"system": "vec-tok-vc-plus", "voice": REFERENCE_PATH},
            id="vec-tok-vc-plus",
        ),
        pytest.param(
            "dualvc2",
            {"width": 64, "recogniser_width": 64, "decoder_layers": 1, "voices": 2},
            "recogniser distillation predictive mel speaker critic adversarial",
            {"system": "dualvc2", "voice": REFERENCE_PATH, "chunk_ms": 120},
            id="dualvc2",
        ),
        pytest.param(
            "dreamvg",
            DREAM_SETTINGS | {"components": 4, "batch": 8},
            "velocity",
            {"system": "dreamvg", "describe": "a man"},
            id="dreamvg",
        ),
        pytest.param(
            "dreamvc",
            DREAM_SETTINGS | {"batch": 3},
            "velocity mel critic adversarial",
            {"system": "dreamvc", "describe": "a man"},
            id="dreamvc",
        ),
        pytest.param(
            "bottleneck",
            {"width": 64, "voices": 2},
            "envelope",
            {"system": "knn-vc", "voice": REFERENCE_PATH},
            id="bottleneck",
        ),
    ],
)
def test_every_loss_is_logged_and_every_parameter_gets_a_gradient(
    train_on_samples,
    zero_gradient_indices,
    tmp_path,
    monkeypatch,
    system,
    settings,
    loss_names,
    convert_arguments,
):
    # The dream systems need training speakers of both sexes.
    monkeypatch.setattr(training_api, "select_validation_speakers", lambda _: {"british-woman"})
    auxiliary_data = write_auxiliary_data(system, tmp_path / "auxiliary")
    run_directory = tmp_path / "run"
    train_on_samples(system, run_directory, materials=auxiliary_data, steps=6, **settings)

    [row] = read_log(run_directory)
    positive_columns = {name for name, value in row.items() if float(value) > 0}
    assert positive_columns == {"step", "validation", *loss_names.split()}
    assert not set.intersection(*zero_gradient_indices)
    output = convert(SOURCE_PATH, weights=run_directory, ranges="0-1", **convert_arguments)
    assert output.seconds == read_audio(SOURCE_PATH).seconds


@pytest.mark.parametrize(
    ("model_name", "loss_name", "batch_size"),
    [("speaker-encoder", "speakers", 8), ("restorer", "validation", 4)],
)
def test_shared_model_reduces_its_loss(
    train_on_samples, tmp_path, monkeypatch, model_name, loss_name, batch_size
):
    monkeypatch.setattr(trainer, "CHECKPOINT_STEPS", 20)
    train_on_samples(model_name, tmp_path, steps=60, width=64, blocks=2, batch=batch_size)
    first_row, _, last_row = read_log(tmp_path)
    assert float(last_row[loss_name]) < float(first_row[loss_name])
