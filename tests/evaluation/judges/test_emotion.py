"""The bundled emotion classifier on real speech."""

import csv

import numpy as np
import pytest

from tests.helpers.judges import load_named_judge
from vchub.evaluation.judges.clip import read_clip

pytestmark = pytest.mark.corpus


@pytest.fixture
def judge():
    return load_named_judge("emotion", precision="fast")


def predict_label(judge, path):
    probabilities = judge.observe(read_clip(path))["chances"]
    return max(probabilities, key=probabilities.get)


def test_accuracy_on_test_actors_matches_reported_accuracy(judge, corpus):
    with (corpus / "emotion" / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"][::19]
    paths = [corpus / "emotion" / row["path"] for row in rows]
    is_correct = [
        predict_label(judge, path) == row["emotion"] for path, row in zip(paths, rows, strict=True)
    ]
    reported_accuracy = judge.observe(read_clip(paths[0]))["accuracy"]
    assert reported_accuracy >= 0.8
    # The tolerance allows for the sampling error of this subset.
    assert np.mean(is_correct) == pytest.approx(reported_accuracy, abs=0.1)


def test_read_speech_is_mostly_neutral(judge, corpus):
    paths = sorted(corpus.glob("unseen/*/*.flac"))[::4]
    assert np.mean([predict_label(judge, path) == "neutral" for path in paths]) >= 0.75
