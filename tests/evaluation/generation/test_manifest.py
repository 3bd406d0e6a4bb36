"""The run manifest: its system entries, and its tolerance of damaged lines."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub.evaluation.generation.manifest import MANIFEST_FILENAME, RunManifest, build_system_entry
from vchub.evaluation.scoring.system_outputs import compute_runtime_scores
from vchub.registry import find_card, list_weight_sources
from vchub.registry.builtin import CARDS, VOCODER_CARD

JSON_VALUES = st.none() | st.floats() | st.integers(-1, 2) | st.text(max_size=2) | st.just([[]])
OUTPUT_ENTRY = {"id": "a", "system": "s", "digest": "d", "seconds": 1, "length": 1, "memory": 1}


def get_training_speakers(system_name, weights=""):
    return build_system_entry(find_card(system_name), weights)["training_speakers"]


def test_training_speakers_include_those_of_shared_models_and_helpers():
    assert "vocalset-f1" in get_training_speakers("make-a-voice")  # Only the speaker encoder's.
    assert "103" in get_training_speakers("kokoro-myna")
    assert "103" in get_training_speakers("pitch-shift")  # The vocoder's.
    assert get_training_speakers("source") == []


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_every_system_except_source_lists_the_vocoder_weights(card):
    assert (VOCODER_CARD.weights in list_weight_sources(card)) == (card.name != "source")


@pytest.mark.parametrize("contents", ["{}", "[]", "{"])
def test_damaged_training_record_leaves_speakers_unknown(tmp_path, contents):
    (tmp_path / "training.json").write_text(contents)
    assert get_training_speakers("myna", str(tmp_path)) is None


@given(st.dictionaries(st.sampled_from([*OUTPUT_ENTRY, "failed", "task"]), JSON_VALUES, max_size=2))
def test_line_is_usable_or_counted_as_damaged(tmp_path_factory, changes):
    directory = tmp_path_factory.getbasetemp()
    (directory / MANIFEST_FILENAME).write_text(json.dumps(OUTPUT_ENTRY | changes))
    manifest = RunManifest.read(directory)
    assert len(manifest.outputs) + manifest.damaged_line_count == 1
    for entry in manifest.outputs.values():
        assert compute_runtime_scores(entry, "ok").get("rtf", 0) >= 0
