"""A training run resumes only with the inputs that it started with."""

import shutil

import pytest
import torch

from tests.helpers.audio import SOURCE_PATH, make_noise
from vchub import Audio, VchubError, read_audio
from vchub.models.weights import read_inference_settings
from vchub.training.digests import (
    digest_audio_directory,
    digest_keywords,
    digest_label_table,
    digest_weights,
)
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY


def invert_polarity(path):
    """Change the contents of a WAV file, but not its name or size."""
    size_bytes = path.stat().st_size
    audio = read_audio(path)
    Audio(-audio.samples, audio.rate).save(path)
    assert path.stat().st_size == size_bytes


def test_edited_label_table_is_rejected(train_on_samples, data_directory, tmp_path):
    speaker_directory = data_directory / "american-man"
    table_path = tmp_path / "emotions.csv"
    table_path.write_text(
        "path,speaker,emotion\n"
        f"{speaker_directory / 'line.flac'},actor,sad\n"
        f"{speaker_directory / 'voice.flac'},actor,happy\n"
    )
    run_directory = tmp_path / "run"
    settings = {"steps": 1, "width": 64, "pairs": 1, "readers": 1, "units": 2}
    train_on_samples("zsdevc", run_directory, materials={"emotions": table_path}, **settings)
    state_bytes = (run_directory / "state.pt").read_bytes()

    table_path.write_text(table_path.read_text().replace(",sad", ",mad"))
    with pytest.raises(VchubError, match="the contents of emotions changed"):
        train_on_samples("zsdevc", run_directory, materials={"emotions": table_path}, **settings)
    assert (run_directory / "state.pt").read_bytes() == state_bytes


def test_edited_clip_is_rejected_unless_the_state_has_no_digests(train_tiny_myna, tmp_path, caplog):
    for speaker in ("first", "second"):
        read_audio(SOURCE_PATH).save(tmp_path / "data" / speaker / "clip.wav")
    run_directory = tmp_path / "run"
    arguments = {"data": tmp_path / "data", "steps": 1, "onset_dropout": 0.25}
    train_tiny_myna(run_directory, **arguments)
    assert read_inference_settings(str(run_directory)) == {"onset_dropout": 0.25}
    invert_polarity(tmp_path / "data" / "first" / "clip.wav")
    with pytest.raises(VchubError, match="the contents of data changed"):
        train_tiny_myna(run_directory, **arguments)

    state_path = run_directory / "state.pt"
    state = torch.load(state_path)
    del state["input_digests"]  # As release 0.4.1 wrote it.
    torch.save(state, state_path)
    assert train_tiny_myna(run_directory, **arguments) == run_directory
    assert "has no digests of its inputs" in caplog.text
    assert list(torch.load(state_path)["input_digests"]) == ["data"]


def test_label_table_digest_covers_clips_but_not_layout(tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    for name in ("a", "b"):
        read_audio(SOURCE_PATH).save(original / f"{name}.wav")
    shutil.copytree(original, copy)
    (original / "index.csv").write_text("path,speaker,emotion\na.wav,x,sad\nb.wav,x,happy\n")
    (copy / "index.csv").write_text("Emotion;Path;Speaker\nhappy;b.wav;x\nsad;a.wav;x\n")
    expected = digest_label_table(original)
    assert digest_label_table(copy) == expected
    invert_polarity(copy / "b.wav")
    assert digest_label_table(copy) != expected


def test_audio_directory_digest_covers_file_contents(tmp_path):
    path = make_noise(0.1).save(tmp_path / "rir" / "a.wav")
    original_digest = digest_audio_directory(tmp_path)
    invert_polarity(path)
    assert digest_audio_directory(tmp_path) != original_digest


def test_keywords_digest_covers_keyword_strength(tmp_path):
    (tmp_path / "keywords.csv").write_text("83|very feminine\n")
    original_digest = digest_keywords(tmp_path)
    (tmp_path / "keywords.csv").write_text("83|slightly feminine\n")
    assert digest_keywords(tmp_path) != original_digest


def test_weights_digest_covers_tensor_values(tmp_path):
    contents = (BUNDLED_WEIGHTS_DIRECTORY / "bottleneck" / "model.safetensors").read_bytes()
    path = tmp_path / "model.safetensors"
    path.write_bytes(contents)
    original_digest = digest_weights(tmp_path)
    path.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    assert digest_weights(tmp_path) != original_digest
