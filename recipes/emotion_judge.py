"""Train the emotion judge, a ridge classifier on wav2vec 2.0, and test it on held-out actors.

uv run recipes/emotion_judge.py ACTED.csv READING.csv -o DIRECTORY

ACTED has the columns path, emotion and split (train or test). READING is neutral read speech, with
the columns path and speaker.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from vchub.dsp.augmentation import sample_smooth_curve
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.mel import compute_power, istft, stft
from vchub.evaluation.judges.clip import read_clip
from vchub.evaluation.judges.emotion import Wav2Vec2FeatureExtractor
from vchub.manifests import Row, read_table
from vchub.nn.devices import get_fastest_dtype
from vchub.utils.files import write_bytes
from vchub.utils.hub import fetch_model_file

BACKBONE_MODEL = "facebook/wav2vec2-base-960h"
RIDGE_PENALTY = 0.3
# Read speech gets a smoothed neutral label. With a hard one, the classifier learns that every clean
# recording is neutral, and then misses the emotion in one.
READ_SPEECH_LABEL_WEIGHT = 0.45
MAX_READ_SPEECH_SAMPLES = 7 * SAMPLE_RATE // 2
AUGMENTATION_PROBABILITY = 0.4


def augment_channel(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply spectral subtraction or additive noise, and then a random equalizer."""
    spectrum = stft(waveform)
    bin_count = spectrum.shape[1]
    power = compute_power(spectrum)
    if rng.random() < 0.5:
        noise_power = power.quantile(0.15, 0)
        spectrum = spectrum * (1 - 8 * noise_power / (power + 1e-12)).clamp_min(0.1)
    else:
        snr_db = rng.uniform(20, 40)
        noise = power.mean().sqrt() * 10 ** (-snr_db / 20) * torch.randn_like(spectrum)
        spectrum = spectrum + noise * sample_smooth_curve(rng, 8, bin_count).exp()
    return istft(spectrum * (0.7 * sample_smooth_curve(rng, 10, bin_count)).exp())


def read_waveform(row: Row) -> Tensor:
    """Decode a row's clip as the judge does."""
    return read_clip(row.get_path("path")).wave


def iterate_examples(
    acted_rows: Sequence[Row], read_speech_rows: Sequence[Row], labels: Sequence[str]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each row's waveform and its target distribution over `labels`."""
    one_hot_targets = dict(zip(labels, torch.eye(len(labels)), strict=True))
    for row in acted_rows:
        yield read_waveform(row), one_hot_targets[row.fields["emotion"]]
    for row in read_speech_rows:
        target = one_hot_targets[row.fields.get("emotion", "neutral")]
        smoothed_target = target.lerp(target.mean(), 1 - READ_SPEECH_LABEL_WEIGHT)
        yield read_waveform(row)[:MAX_READ_SPEECH_SAMPLES], smoothed_target


def fit_ridge_classifier(features: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Solve ridge regression in its dual form, with standardization folded into the weights."""
    feature_mean = features.mean(0)
    feature_scale = (features.std(0) + 1e-3) * features.shape[1] ** 0.5
    standardized = (features - feature_mean) / feature_scale
    target_mean = targets.mean(0)
    gram_matrix = (standardized @ standardized.T).double() + RIDGE_PENALTY * torch.eye(len(targets))
    dual_coefficients = torch.cholesky_solve(
        (targets - target_mean).double(), torch.linalg.cholesky(gram_matrix)
    ).float()
    weight = dual_coefficients.T @ standardized / feature_scale
    return {"weight": weight.contiguous(), "bias": target_mean - weight @ feature_mean}


@torch.inference_mode()
def main() -> None:
    """Write the classifier's `model.safetensors`, and print its test accuracy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acted", type=Path)
    parser.add_argument("reading", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()

    acted_rows = read_table(arguments.acted, ("path", "emotion", "split"), {"path"})
    training_rows = [row for row in acted_rows if row.fields["split"] == "train"]
    test_rows = [row for row in acted_rows if row.fields["split"] == "test"]
    labels = sorted({row.fields["emotion"] for row in acted_rows})
    read_speech_rows = read_table(arguments.reading, ("path", "speaker"), {"path"})
    last_row_by_speaker = {row.fields["speaker"]: row for row in read_speech_rows}

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    device = torch.device("cpu")
    revision = fetch_model_file(BACKBONE_MODEL, "config.json").parent.name
    pinned_backbone = f"{BACKBONE_MODEL}@{revision}"
    extractor = Wav2Vec2FeatureExtractor(pinned_backbone, device, get_fastest_dtype(device))

    examples = iterate_examples(training_rows, list(last_row_by_speaker.values()), labels)
    example_count = len(training_rows) + len(last_row_by_speaker)
    features, targets = [], []
    for waveform, target in tqdm(examples, total=example_count, mininterval=30):
        variants = [waveform]
        if rng.random() < AUGMENTATION_PROBABILITY:
            variants.append(augment_channel(waveform, rng))
        for variant in variants:
            features.append(extractor(variant))
            targets.append(target)
    classifier = fit_ridge_classifier(torch.stack(features), torch.stack(targets))

    is_correct = []
    for row in test_rows:
        scores = F.linear(extractor(read_waveform(row)), **classifier)
        is_correct.append(labels[scores.argmax()] == row.fields["emotion"])
    accuracy = np.mean(is_correct)
    metadata = {
        "format": "1",
        "labels": json.dumps(labels),
        "backbone": pinned_backbone,
        "accuracy": f"{accuracy:.3f}",
    }
    write_bytes(arguments.output / "model.safetensors", save(classifier, metadata))
    print(f"Accuracy on {len(test_rows)} test clips: {accuracy:.1%}")


if __name__ == "__main__":
    main()
