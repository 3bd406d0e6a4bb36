"""Train the trait judge: one ridge regression on Resemblyzer's embedding for each trait.

uv run recipes/trait_judge.py SPEECH KEYWORDS -o DIRECTORY
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from vchub.audio import Recording
from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.traits import TraitFeatureExtractor
from vchub.manifests.keywords import read_keywords
from vchub.training.corpus import Corpus, read_corpus
from vchub.utils.files import write_bytes

# The keywords at the negative and at the positive end of each trait.
TRAIT_KEYWORDS = {
    "sex": (["masculine"], ["feminine"]),
    "age": (["young"], ["middle-aged", "old", "mature"]),
    "weight": (["thin"], ["thick"]),
    "power": (["weak"], ["powerful"]),
    "rasp": (["clear"], ["raspy"]),
}
CLIPS_PER_SPEAKER = 2
MAX_SAMPLES_PER_SPEAKER = 12 * SAMPLE_RATE
FOLD_COUNT = 10
RIDGE_PENALTY = 0.5


@torch.no_grad()
def extract_speaker_features(corpus: Corpus) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each speaker's embedding with a constant 1 appended, and their acoustic traits."""
    extractor = TraitFeatureExtractor(torch.device("cpu"))
    inputs, acoustic_traits = [], []
    for paths in corpus.values():
        clips = [Recording(path).read_mono(SAMPLE_RATE) for path in paths[:CLIPS_PER_SPEAKER]]
        samples = np.concatenate([clip.samples for clip in clips])[:MAX_SAMPLES_PER_SPEAKER]
        embedding, traits = extractor.extract_features(Clip(torch.from_numpy(samples)))
        inputs.append([*embedding, 1])
        acoustic_traits.append(traits)
    return np.array(inputs), pd.DataFrame(acoustic_traits)


def compute_trait_ratings(speaker_keywords: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Return each speaker's rating of each trait: its positive minus its negative keywords."""

    def sum_keywords(words: list[str]) -> np.ndarray:
        return np.array([sum(scores.get(word, 0) for word in words) for scores in speaker_keywords])

    return {
        trait: sum_keywords(positive_words) - sum_keywords(negative_words)
        for trait, (negative_words, positive_words) in TRAIT_KEYWORDS.items()
    }


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the regression's weights. The last column of `inputs` is the unpenalized bias."""
    penalties = np.full(inputs.shape[1], RIDGE_PENALTY)
    penalties[-1] = 0
    return np.linalg.solve(inputs.T @ inputs + np.diag(penalties), inputs.T @ targets)


def predict_cross_validated(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predict each row with a regression that was fitted on the other folds."""
    folds = np.arange(len(inputs)) % FOLD_COUNT
    predictions = np.zeros(len(inputs))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        weights = fit_ridge(inputs[~is_held_out], targets[~is_held_out])
        predictions[is_held_out] = inputs[is_held_out] @ weights
    return predictions


def compute_ranking_accuracy(
    predictions: np.ndarray, ratings: np.ndarray, is_female: np.ndarray
) -> float:
    """Return the fraction of correctly ordered pairs, of one sex and rated over one SD apart."""
    is_rated_higher = ratings[:, None] - ratings > ratings.std()
    is_same_sex = is_female[:, None] == is_female
    return float((predictions[:, None] > predictions)[is_rated_higher & is_same_sex].mean())


def main() -> None:
    """Write the regressions' `model.safetensors`, and print their cross-validated accuracy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("keywords", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()

    keywords = read_keywords(arguments.keywords)
    corpus = read_corpus(arguments.speech)
    corpus = {speaker: paths for speaker, paths in corpus.items() if speaker in keywords}
    inputs, trait_values = extract_speaker_features(corpus)
    ratings_by_trait = compute_trait_ratings([keywords[speaker] for speaker in corpus])
    is_female = ratings_by_trait["sex"] > 0

    classifiers, accuracies = {}, {}
    for trait, ratings in ratings_by_trait.items():
        if trait == "sex":
            targets = np.sign(ratings)
            accuracy = np.mean((predict_cross_validated(inputs, targets) > 0) == is_female)
        else:
            # Without centering within each sex, the regression would mostly predict the sex.
            sex_means = np.where(is_female, ratings[is_female].mean(), ratings[~is_female].mean())
            targets = ratings - sex_means
            predictions = predict_cross_validated(inputs, targets)
            accuracy = compute_ranking_accuracy(predictions, targets, is_female)
        accuracies[trait] = round(float(accuracy), 3)
        classifiers[trait] = torch.from_numpy(fit_ridge(inputs, targets)).float()
        trait_values[trait] = inputs @ classifiers[trait].numpy()

    within_sex_std = (trait_values - trait_values.groupby(is_female).transform("mean")).std()
    metadata = {
        "accuracy": json.dumps(accuracies),
        "spreads": json.dumps(within_sex_std.round(4).to_dict()),
    }
    write_bytes(arguments.output / "model.safetensors", save(classifiers, metadata))
    print(f"Cross-validated accuracy on {len(corpus)} speakers: {accuracies}")


if __name__ == "__main__":
    main()
