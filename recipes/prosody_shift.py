"""Estimate each emotion's offsets of F0, duration and level, for the prosody-shift baseline.

uv run recipes/prosody_shift.py ACTED.csv

ACTED has the columns path, speaker, emotion, text and split. Each training utterance is compared
with the same actor's neutral utterance of the same text.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from vchub.api.reference import extract_emotion_speech
from vchub.audio import Recording
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.loudness import compute_speech_rms
from vchub.errors import VchubError
from vchub.manifests import Row, read_table
from vchub.models.resynthesis import analyze_audio
from vchub.models.vad import SPEECH_THRESHOLD, compute_speech_probabilities
from vchub.systems.prosody_shift import OFFSETS_PATH, ProsodyOffsets, extract_regression_features
from vchub.utils.files import compute_digest, write_bytes
from vchub.utils.progress import ignore_progress

MAX_SENTENCE_COUNT = 300


class ProsodyMeasurement(NamedTuple):
    """An utterance's prosody in the units of `ProsodyOffsets`, and its regression features."""

    prosody: np.ndarray
    regression_features: list[float]


def measure_prosody(path: Path) -> ProsodyMeasurement | None:
    """Measure an utterance. Return None if it has no speech or no voiced frames."""
    try:
        speech = extract_emotion_speech(path, lambda: None).resample(SAMPLE_RATE)
    except VchubError:
        return None
    waveform, f0_hz = analyze_audio(speech, torch.device("cpu"), ignore_progress)
    f0_stats = F0Stats.from_f0(f0_hz)
    if f0_stats is None:
        return None
    regression_features = extract_regression_features(waveform, f0_hz)
    if regression_features is None:
        return None
    original = torch.from_numpy(Recording(path).read_mono(SAMPLE_RATE).samples)
    is_speech = compute_speech_probabilities(original, lambda: None) > SPEECH_THRESHOLD
    speech_indices = is_speech.nonzero()
    duration_frames = int(speech_indices[-1] - speech_indices[0]) + 1
    prosody = [
        f0_stats.median,
        math.log2(f0_stats.percentile_range),
        math.log2(duration_frames),
        20 * math.log10(compute_speech_rms(original)),
    ]
    return ProsodyMeasurement(np.array(prosody), regression_features)


def select_sentences(rows: Sequence[Row]) -> list[dict[str, Row]]:
    """Group the training rows by actor and text, and return a pseudorandom subset, by emotion."""
    sentences: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: compute_digest(row.fields["path"])):
        if row.fields["split"] == "train":
            sentences[row.fields["speaker"], row.fields["text"]][row.fields["emotion"]] = row
    return [sentences[key] for key in sorted(sentences, key=compute_digest)[:MAX_SENTENCE_COUNT]]


def main() -> None:
    """Overwrite the package's `prosody_shift.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acted", type=Path)
    rows = read_table(parser.parse_args().acted, ("path", "speaker", "emotion", "text", "split"))

    offsets_by_emotion = defaultdict(list)
    offsets, regression_features = [], []
    for rows_by_emotion in select_sentences(rows):
        measurements = {
            emotion: measure_prosody(row.get_path("path"))
            for emotion, row in rows_by_emotion.items()
        }
        neutral = measurements.get("neutral")
        if neutral is None:
            continue
        for emotion, measurement in measurements.items():
            if measurement is not None:
                offset = measurement.prosody - neutral.prosody
                offsets_by_emotion[emotion].append(offset)
                offsets.append(offset)
                regression_features.append(measurement.regression_features)

    median_offsets = {
        emotion: ProsodyOffsets(*np.median(offsets_by_emotion[emotion], 0).round(3))._asdict()
        for emotion in sorted(offsets_by_emotion)
    }
    regression_weights, *_ = np.linalg.lstsq(np.array(regression_features), np.array(offsets))
    contents = {
        "emotions": median_offsets,
        "regression_weights": regression_weights.round(4).tolist(),
    }
    write_bytes(OFFSETS_PATH, json.dumps(contents, indent=1).encode() + b"\n")
    print(f"Measured {len(offsets)} utterances.")


if __name__ == "__main__":
    main()
