"""The scale of myna's onset features follows how its weights were trained."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from vchub import VchubError
from vchub.models.weights import WEIGHTS_FILENAME
from vchub.nn.checkpoints import read_tensors
from vchub.systems.myna.converter import MynaConverter
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY

BUNDLED_WEIGHTS_PATH = BUNDLED_WEIGHTS_DIRECTORY / "myna" / WEIGHTS_FILENAME


def load_converter(directory):
    return MynaConverter(str(directory), torch.device("cpu"))


@pytest.fixture
def legacy_directory(tmp_path):
    """A directory with the bundled weights, under the metadata of release 0.4.1."""
    tensors, metadata = read_tensors(BUNDLED_WEIGHTS_PATH)
    del metadata["inference"]
    save_file(tensors, tmp_path / WEIGHTS_FILENAME, metadata)
    return tmp_path


def test_weights_file_alone_determines_the_onset_scale(tmp_path):
    shutil.copy(BUNDLED_WEIGHTS_PATH, tmp_path)
    assert load_converter(tmp_path).onset_scale == 0


@pytest.mark.parametrize(
    ("settings", "expected_scale"),
    [({"onset_dropout": 0.5}, 0), ({"onset_dropout": 0.0}, 0.3), ({}, 0.3)],
)
@pytest.mark.parametrize("is_run_finished", [True, False])
def test_legacy_weights_get_the_onset_scale_from_their_run(
    legacy_directory, settings, expected_scale, is_run_finished
):
    run_config = {"system": "myna", **settings}
    if is_run_finished:
        (legacy_directory / "training.json").write_text(json.dumps({"recipe": run_config}))
    else:
        state = {"format": 1, "history": {}, "objective": {}, "optimisers": []}
        torch.save(state | {"recipe": json.dumps(run_config)}, legacy_directory / "state.pt")
    assert load_converter(legacy_directory).onset_scale == expected_scale


@pytest.mark.parametrize(
    ("record_bytes", "message"),
    [
        (None, "input scaling depends on onset_dropout"),
        (b'{"recipe": {}}', "input scaling depends on onset_dropout"),
        (b'{"recipe": {"onset_dropout": "0"}}', "input scaling depends on onset_dropout"),
        (b"{}", "training.json: it is damaged .*recipe is missing"),
        (b"[]", "training.json: it is damaged .*not a JSON object"),
        (b'{"recipe": 1}', "training.json: it is damaged .*recipe is not"),
        (b'{"recipe": {"sys', "training.json: it is damaged"),
        (b"\xff\x80\x80", "training.json: it is damaged"),
    ],
)
def test_legacy_weights_with_an_unknown_onset_scale_are_rejected(
    legacy_directory, record_bytes, message
):
    if record_bytes is not None:
        (legacy_directory / "training.json").write_bytes(record_bytes)
    with pytest.raises(VchubError, match=message):
        load_converter(legacy_directory)
