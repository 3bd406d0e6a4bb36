"""Loading judges by name, and running them on waveforms."""

import numpy as np

from tests.helpers.audio import SAMPLES_DIRECTORY
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.scoring.config import ScoringConfig
from vchub.evaluation.scoring.inference import load_judge
from vchub.manifests import read_table

WHISPER_TINY = "openai/whisper-tiny"
SAMPLE_TRANSCRIPTS = {
    row.get_path("source"): row.fields["text"]
    for row in read_table(SAMPLES_DIRECTORY / "cases.csv", ["text"])
}


def load_named_judge(name, model=None, precision="float32", protocol=None):
    """Return the judge `name` on the CPU, with its default model unless `model` is given."""
    models = {name: model} if model else None
    [pinned_judge] = ScoringConfig.from_arguments(name, models, protocol, precision).judges
    return load_judge(pinned_judge, "cpu")


def run_judge(name, waveform, model=None, language="en"):
    """Return the prediction of the judge `name` for `waveform`."""
    [prediction] = load_named_judge(name, model).observe_all([Clip(waveform, language=language)])
    return prediction


def measure_cosine_similarity(embedding, expected_tensor):
    """Return the cosine similarity of a predicted embedding and a reference model's tensor."""
    expected = expected_tensor.double().flatten().numpy()
    return np.dot(embedding, expected) / np.linalg.norm(embedding) / np.linalg.norm(expected)
