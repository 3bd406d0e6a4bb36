"""ZSDEVC's duration targets, its losses, and training on a user's emotion table."""

import csv
import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import REFERENCE_PATH, SAMPLES_DIRECTORY, SOURCE_PATH
from tests.helpers.manifests import write_csv
from vchub import VchubError, convert, train
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.systems.zsdevc.dataset import compute_dtw_durations
from vchub.systems.zsdevc.model import EMOTION_STYLE_SIZE, SPEAKER_STYLE_SIZE
from vchub.systems.zsdevc.training import ClubEstimator, compute_ccc_loss
from vchub.training import trainer

TINY_SETTINGS = {"steps": 4, "width": 64, "pairs": 2, "readers": 1, "units": 2}


@pytest.fixture(scope="module")
def feature_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def train_on_table(tmp_path, feature_directory):
    """A function that trains a tiny model on an emotion table, and returns its directory."""
    reference_paths = sorted(SAMPLES_DIRECTORY.glob("*-voice.flac"))[:2]
    speech_rows = [[path, path.stem] for path in reference_paths]
    speech_table = write_csv(tmp_path / "speech.csv", "path speaker", speech_rows)

    def run_training(header, rows):
        return train(
            "zsdevc",
            data=speech_table,
            output=tmp_path / "run",
            features=feature_directory,
            materials={"emotions": write_csv(tmp_path / "emotions.csv", header, rows)},
            **TINY_SETTINGS,
        )

    return run_training


def estimate_mutual_information(shared_fraction):
    torch.manual_seed(0)
    estimator = ClubEstimator()
    optimizer = torch.optim.Adam(estimator.parameters(), 5e-3)
    for _ in range(60):
        speaker = torch.randn(128, SPEAKER_STYLE_SIZE)
        noise = torch.randn(128, EMOTION_STYLE_SIZE)
        emotion = noise.lerp(speaker[:, :EMOTION_STYLE_SIZE], shared_fraction)
        estimator_loss, bound = estimator(speaker, emotion)
        optimizer.zero_grad()
        estimator_loss.backward()
        optimizer.step()
    return bound.item()


@given(st.lists(st.integers(1, 4), min_size=2, max_size=30))
def test_dtw_recovers_frame_repeat_counts(repeat_counts):
    generator = torch.Generator().manual_seed(0)
    source = 5 * torch.randn(len(repeat_counts), BOTTLENECK_SIZE, generator=generator)
    target = source.repeat_interleave(torch.tensor(repeat_counts), 0)
    assert compute_dtw_durations(source, target).tolist() == repeat_counts


def test_club_bound_separates_dependent_from_independent_embeddings():
    assert abs(estimate_mutual_information(0.0)) < 0.3
    assert estimate_mutual_information(0.8) > 5


def test_ccc_loss_penalizes_scale_and_ignores_missing_ratings():
    ratings = torch.tensor([1.0, 2, math.nan, 3])
    assert compute_ccc_loss(torch.tensor([1.0, 2, 9, 3]), ratings) == pytest.approx(0, abs=1e-6)
    assert compute_ccc_loss(torch.tensor([0.0, 2, 9, 4]), ratings) == pytest.approx(0.2)


def test_training_uses_the_labels_ratings_and_split_of_the_table(train_on_table, monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATION_BATCHES", 1)
    paths = sorted(SAMPLES_DIRECTORY.glob("*-line.flac"))
    run_directory = train_on_table(
        "path speaker emotion text arousal valence split",
        [
            [paths[0], "actor", "Überrascht", "Hi.", 0, 3, ""],
            [paths[1], "actor", "bored", "Hi.", 1, 2, ""],
            [paths[2], "actor", "tender", "Hi.", 2, 1, ""],
            [REFERENCE_PATH, "held-out", "smug", "", "", "", "Test"],
        ],
    )
    with (run_directory / "log.csv").open() as file:
        [log_row] = csv.DictReader(file)
    loss_names = "emotion speaker information prior score reconstruction pace level mel adversarial"
    assert all(math.isfinite(float(log_row[name])) for name in loss_names.split())
    record = json.loads((run_directory / "training.json").read_text())
    assert "actor" in record["training_speakers"]
    assert "held-out" not in record["training_speakers"]

    assert convert(SOURCE_PATH, emotion="ÜBERRASCHT", weights=run_directory).seconds > 1
    with pytest.raises(VchubError, match="choose from bored, tender, überrascht,"):
        convert(SOURCE_PATH, emotion="angry", weights=run_directory)


@pytest.mark.parametrize(
    ("header", "fields", "message"),
    [
        ("emotion arousal", ["sad", "high"], "line 2: arousal is 'high', which is not a number"),
        ("emotion split", ["sad", "test"], "leaves no row for training"),
        ("emotion", ["sad"], "its training rows have 1 emotion, but 2 to 64 are required"),
    ],
)
def test_invalid_emotion_table_is_rejected(train_on_table, header, fields, message):
    with pytest.raises(VchubError, match=message):
        train_on_table(f"path speaker {header}", [[SOURCE_PATH, "actor", *fields]])
