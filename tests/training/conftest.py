import shutil

import pytest

from tests.helpers.audio import SAMPLES_DIRECTORY
from vchub import train
from vchub.training import trainer

TINY_MYNA_SETTINGS = {
    "width": 64,
    "encoder_blocks": 1,
    "decoder_blocks": 2,
    "head_blocks": 1,
    "batch_seconds": 4,
}


@pytest.fixture(autouse=True)
def single_validation_batch(monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATION_BATCHES", 1)


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """A corpus of the three sample speakers, with one file that cannot be decoded."""
    directory = tmp_path_factory.mktemp("speakers")
    for path in SAMPLES_DIRECTORY.glob("*.flac"):
        speaker, _, filename = path.name.rpartition("-")
        (directory / speaker).mkdir(exist_ok=True)
        shutil.copyfile(path, directory / speaker / filename)
    (directory / "american-man" / "broken.wav").write_text("not audio")
    return directory


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def train_on_samples(data_directory, cache_directory):
    """A function that calls `train` on the sample corpus, with a feature cache for the session."""

    def run_training(system, output_directory, **arguments):
        arguments = {"data": data_directory, "features": cache_directory} | arguments
        return train(system, output=output_directory, device="cpu", **arguments)

    return run_training


@pytest.fixture
def train_tiny_myna(train_on_samples):
    def run_training(output_directory, **arguments):
        return train_on_samples("myna", output_directory, **TINY_MYNA_SETTINGS | arguments)

    return run_training
