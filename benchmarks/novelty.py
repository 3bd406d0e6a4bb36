"""Measure the Resemblyzer similarity of generated voices to their nearest training speaker.

uv run benchmarks/novelty.py SPEECH CASES.csv RUN

SPEECH is the training corpus, and RUN is the output of `vchub bench text-guided`. The references
in CASES.csv are unseen real speakers, whose similarity is the chance level.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vchub import Judge
from vchub.audio import Recording
from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.cases import read_cases
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.traits import TraitFeatureExtractor
from vchub.training.corpus import read_corpus

MAX_EMBEDDING_SECONDS = 10
CLIPS_PER_TRAINING_SPEAKER = 2
TARGET_CLIPS_PER_GROUP = 60


def compute_embedding(speaker_encoder: Judge, paths: Sequence[Path]) -> list[float]:
    """Return the speaker embedding of the first MAX_EMBEDDING_SECONDS of the concatenated files."""
    waveform = np.concatenate([Recording(path).read_mono(SAMPLE_RATE).samples for path in paths])
    clip = Clip(torch.from_numpy(waveform[: MAX_EMBEDDING_SECONDS * SAMPLE_RATE]))
    return speaker_encoder.observe(clip)["embedding"]


@torch.no_grad()
def main() -> None:
    """Print the mean and maximum cosine similarity for each system and for unseen speakers."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("speech", "cases", "run"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    speaker_encoder = TraitFeatureExtractor(torch.device("cpu")).speaker_encoder

    training_embeddings = np.array(
        [
            compute_embedding(speaker_encoder, paths[:CLIPS_PER_TRAINING_SPEAKER])
            for paths in read_corpus(arguments.speech).values()
        ]
    )
    paths_by_group = {
        directory.name: sorted(directory.glob("*.wav"))
        for directory in arguments.run.glob("outputs/*")
    }
    cases = read_cases(arguments.cases, needs_reference=True)
    paths_by_group["unseen real speakers"] = sorted({case.clips["reference"] for case in cases})
    for group, paths in paths_by_group.items():
        stride = max(1, len(paths) // TARGET_CLIPS_PER_GROUP)
        embeddings = np.array(
            [compute_embedding(speaker_encoder, [path]) for path in paths[::stride]]
        )
        similarities = (embeddings @ training_embeddings.T).max(axis=1)
        print(
            f"{group}: mean {similarities.mean():.3f}, maximum {similarities.max():.3f} "
            f"of {len(embeddings)} clips"
        )


if __name__ == "__main__":
    main()
