"""The speaker encoders that run directly on published weights: Resemblyzer and WavLM-large."""

import json

import pytest

from tests.helpers import tiny_models
from tests.helpers.audio import REFERENCE_PATH, REPOSITORY_ROOT, SOURCE_PATH, load_waveform
from tests.helpers.judges import run_judge
from vchub.dsp.constants import SAMPLE_RATE

# From Resemblyzer's own `embed_utterance`, whose dependencies lag NumPy and PyTorch.
EMBEDDINGS_PATH = REPOSITORY_ROOT / "tests" / "fixtures" / "resemblyzer-0.1.4-embeddings.json"


@pytest.mark.parametrize(("duration_seconds", "gain"), [(0.9, 1), (3.3, 0.01), (11, 1)])
def test_resemblyzer_matches_its_package(duration_seconds, gain):
    expected = json.loads(EMBEDDINGS_PATH.read_text())[str(duration_seconds)]
    waveform = load_waveform(REFERENCE_PATH)[: int(duration_seconds * SAMPLE_RATE)] * gain
    assert run_judge("resemblyzer", waveform)["embedding"] == pytest.approx(expected, abs=1e-4)


def test_wavlm_verifier_loads_from_directory_and_is_level_invariant(tmp_path):
    tiny_models.write_wavlm_verifier_checkpoint(tmp_path / "wavlm_large_finetune.pth")

    def compute_embedding(waveform):
        return run_judge("wavlm-large", waveform, tmp_path)["embedding"]

    embedding = compute_embedding(load_waveform(SOURCE_PATH))
    assert embedding == pytest.approx(compute_embedding(load_waveform(SOURCE_PATH) / 2), abs=1e-4)
    assert embedding != pytest.approx(compute_embedding(load_waveform(REFERENCE_PATH)), abs=1e-4)
