"""Training data for ZSDEVC: pairs of acted utterances of one speaker, and crops of read speech."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache, cachedmethod
from torch import Tensor

from vchub.audio import Recording
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import (
    compute_frame_power,
    compute_speech_rms,
    detect_active_frames,
    normalize_rms,
)
from vchub.errors import VchubError
from vchub.manifests.row import Row
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.enhancer import enhance_speech
from vchub.models.speaker_encoder import compute_speaker_vector, normalize_speaker_vector
from vchub.systems.zsdevc.features import SpeechFeatures, compute_median_log_f0
from vchub.systems.zsdevc.model import MAX_EMOTIONS, MAX_LABEL_BYTES
from vchub.training.corpus import read_training_rows
from vchub.training.feature_cache import CachedSpeaker, cache_row_features
from vchub.training.sampling import limit_crop_frames, sample_speaker_crops, sample_speakers
from vchub.utils.strings import format_count

NEUTRAL_LABEL = "neutral"
RATING_COLUMNS = ("arousal", "valence")
IGNORE_INDEX = -100  # The default `ignore_index` of cross-entropy.
CONTENT_VARIANT_COUNT = 2  # Clean, and speaker-perturbed.
CLEAN_CONTENT_PROBABILITY = 0.4

# In content frames.
CROP_FRAMES = 96
MAX_UTTERANCE_FRAMES = 750
SILENCE_MARGIN_FRAMES = 6
MAX_CACHED_FRAMES = 600_000  # Over three hours of features, in under 1 GB.

ENROLLMENT_UTTERANCE_COUNT = 3
NEUTRAL_ENROLLMENT_PROBABILITY = 0.8
DTW_STEP_PENALTIES = (2.0, 1.0, 0.0, 1.0)  # For advancing by 3, 2, 1 and 0 frames.
DTW_MAX_STEP = len(DTW_STEP_PENALTIES) - 1
DTW_LATE_START_PENALTY = 1e4


class Utterance(NamedTuple):
    """One row of the emotion table.

    Attributes:
        frames: Its content frames in the speaker's feature cache.
        text: Its transcript, reduced to lowercase letters and digits.
        ratings: One per `RATING_COLUMNS`, or NaN if missing.
    """

    speaker: CachedSpeaker
    frames: range
    path: Path
    emotion: str
    text: str
    ratings: tuple[float, ...]


class UtteranceFeatures(NamedTuple):
    """An utterance after speech enhancement and silence trimming, mostly in float16."""

    speech: SpeechFeatures
    perturbed_bottleneck: Tensor
    speaker_vector: Tensor
    median_log_f0: Tensor
    log_rms: float  # Of the original recording.


class ZsdevcExample(NamedTuple):
    """One row of a `ZsdevcBatch`."""

    speech: SpeechFeatures
    speaker_vector: Tensor
    median_log_f0: Tensor
    speaker_name: str
    emotion_index: int
    ratings: tuple[float, ...]
    durations: Tensor
    log_rms: float


class ZsdevcBatch(NamedTuple):
    """Acted pairs, followed by read speech. Rows 2n and 2n + 1 always have the same speaker.

    Attributes:
        durations: Each frame's duration in the pair's other utterance, or NaN if the texts differ.
        log_rms: NaN for read speech, as are `ratings` and `durations`.
    """

    speech: SpeechFeatures
    speaker_vectors: Tensor
    median_log_f0: Tensor
    speaker_names: list[str]
    emotion_indices: Tensor
    ratings: Tensor
    durations: Tensor
    log_rms: Tensor


class EmotionCorpus:
    """Acted utterances with emotion labels.

    The table has the columns path, speaker and emotion, and optionally text, split, arousal and
    valence.

    Raises:
        VchubError: If a row is invalid, or there are not 2 to `MAX_EMOTIONS` labels.
    """

    def __init__(self, table_path: Path, cache_directory: Path, device: torch.device) -> None:
        rows = read_training_rows(table_path, ("emotion",), _validate_row)
        self.utterances_by_speaker: dict[str, list[Utterance]] = defaultdict(list)
        for speaker, frames, row in cache_row_features(
            rows, "acted", cache_directory, device, CONTENT_VARIANT_COUNT
        ):
            self.utterances_by_speaker[speaker.name].append(_parse_utterance(speaker, frames, row))
        self.speaker_names = sorted({row.fields["speaker"] for row in rows})
        self.utterances = [
            utterance for group in self.utterances_by_speaker.values() for utterance in group
        ]
        self.emotion_labels = sorted({utterance.emotion for utterance in self.utterances})
        if not 2 <= len(self.emotion_labels) <= MAX_EMOTIONS:
            label_count = format_count(len(self.emotion_labels), "emotion")
            raise VchubError(
                f"Cannot train on {table_path}: its training rows have {label_count}, "
                f"but 2 to {MAX_EMOTIONS} are required."
            )
        self._feature_cache: LRUCache[object, UtteranceFeatures] = LRUCache(
            MAX_CACHED_FRAMES, getsizeof=lambda features: len(features.perturbed_bottleneck)
        )

    def sample_batch(
        self,
        read_speakers: Sequence[CachedSpeaker],
        pair_count: int,
        read_speaker_count: int,
        rng: np.random.Generator,
    ) -> ZsdevcBatch:
        """Sample `pair_count` acted pairs, and two crops each of `read_speaker_count` speakers."""
        frame_count = limit_crop_frames(read_speakers, 2, CROP_FRAMES)
        examples = []
        for _ in range(pair_count):
            first, second = self._sample_pair(rng)
            enrollment = self._sample_enrollment(first.speaker, rng)
            examples.append(self._crop_utterance(first, second, enrollment, frame_count, rng))
            examples.append(self._crop_utterance(second, first, enrollment, frame_count, rng))
        speakers = sample_speakers(read_speakers, rng, read_speaker_count, 2 * frame_count)
        examples += self._crop_read_speech(speakers, frame_count, rng)
        return _collate_examples(examples)

    def _sample_pair(self, rng: np.random.Generator) -> tuple[Utterance, Utterance]:
        """Sample two utterances of one speaker: if possible, two emotions with the same text."""
        first = _sample_utterance(self.utterances, rng)
        same_speaker = self.utterances_by_speaker[first.speaker.name]
        other_emotions = [other for other in same_speaker if other.emotion != first.emotion]
        candidates = other_emotions or same_speaker
        same_text = [other for other in candidates if other.text == first.text]
        return first, _sample_utterance(same_text or candidates, rng)

    def _sample_enrollment(
        self, speaker: CachedSpeaker, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return a speaker vector and a median log F0 from random utterances of `speaker`.

        Statistics of the training utterance itself would leak its emotion.
        """
        candidates = self.utterances_by_speaker[speaker.name]
        neutral = [utterance for utterance in candidates if utterance.emotion == NEUTRAL_LABEL]
        if neutral and len(candidates) > 1 and rng.random() < NEUTRAL_ENROLLMENT_PROBABILITY:
            candidates = neutral
        enrolled = [
            self._extract_features(_sample_utterance(candidates, rng))
            for _ in range(ENROLLMENT_UTTERANCE_COUNT)
        ]
        mean_vector = torch.stack([features.speaker_vector for features in enrolled]).mean(0)
        median_log_f0 = torch.stack([features.median_log_f0 for features in enrolled]).median()
        return normalize_speaker_vector(mean_vector), median_log_f0

    def _crop_utterance(
        self,
        utterance: Utterance,
        paired_utterance: Utterance,
        enrollment: tuple[Tensor, Tensor],
        frame_count: int,
        rng: np.random.Generator,
    ) -> ZsdevcExample:
        features = self._extract_features(utterance)
        speech = features.speech
        length = len(speech.bottleneck)
        start = int(rng.integers(max(1, length - frame_count + 1)))
        # A short utterance wraps around, which joins silence to silence.
        frame_indices = (torch.arange(frame_count) + start) % length
        if utterance.text and utterance.text == paired_utterance.text:
            paired_bottleneck = self._extract_features(paired_utterance).speech.bottleneck
            durations = compute_dtw_durations(speech.bottleneck, paired_bottleneck)
        else:
            durations = torch.full((length,), torch.nan)
        if rng.random() >= CLEAN_CONTENT_PROBABILITY:
            speech = speech._replace(bottleneck=features.perturbed_bottleneck)
        speaker_vector, median_log_f0 = enrollment
        return ZsdevcExample(
            speech=speech.select_frames(frame_indices),
            speaker_vector=speaker_vector,
            median_log_f0=median_log_f0,
            speaker_name=utterance.speaker.name,
            emotion_index=self.emotion_labels.index(utterance.emotion),
            ratings=utterance.ratings,
            durations=durations[frame_indices],
            log_rms=features.log_rms,
        )

    def _crop_read_speech(
        self, speakers: Sequence[CachedSpeaker], frame_count: int, rng: np.random.Generator
    ) -> list[ZsdevcExample]:
        """Return two crops of each speaker, labeled neutral if the corpus has that label."""
        crops = sample_speaker_crops(speakers, rng, 2, frame_count)
        waveforms, f0_hz, content = (tensor.flatten(0, 1) for tensor in crops)
        speech = SpeechFeatures.from_waveform(
            waveforms, f0_hz, extract_bottleneck_features(content)
        )
        mel_by_speaker = speech.mel.unflatten(0, (len(speakers), 2)).flatten(1, 2)
        speaker_vectors = compute_speaker_vector(mel_by_speaker)
        emotion_index = IGNORE_INDEX
        if NEUTRAL_LABEL in self.emotion_labels:
            emotion_index = self.emotion_labels.index(NEUTRAL_LABEL)
        return [
            ZsdevcExample(
                speech=SpeechFeatures(*(tensor[crop_index] for tensor in speech)),
                speaker_vector=speaker_vectors[speaker_index],
                median_log_f0=compute_median_log_f0(crops.f0_hz[speaker_index]),
                speaker_name=speaker.name,
                emotion_index=emotion_index,
                ratings=(math.nan,) * len(RATING_COLUMNS),
                durations=torch.full((frame_count,), torch.nan),
                log_rms=math.nan,
            )
            for speaker_index, speaker in enumerate(speakers)
            for crop_index in (2 * speaker_index, 2 * speaker_index + 1)
        ]

    @cachedmethod(lambda self: self._feature_cache, key=lambda _, utterance: utterance.path)
    def _extract_features(self, utterance: Utterance) -> UtteranceFeatures:
        speaker = utterance.speaker
        start = utterance.frames.start
        frame_count = min(len(utterance.frames), MAX_UTTERANCE_FRAMES)
        waveform, f0_hz, content = speaker.read_crop(start, frame_count, 0)
        last_variant = speaker.content_variant_count - 1
        _, _, perturbed_content = speaker.read_crop(start, frame_count, last_variant)
        waveform = normalize_rms(enhance_speech(waveform))
        active_frames = detect_active_frames(compute_frame_power(waveform)).nonzero()[:, 0] // 2
        trimmed_indices = torch.arange(
            max(0, int(active_frames[0]) - SILENCE_MARGIN_FRAMES),
            min(frame_count, int(active_frames[-1]) + SILENCE_MARGIN_FRAMES),
        )
        speech = SpeechFeatures.from_waveform(waveform, f0_hz, extract_bottleneck_features(content))
        speech = speech.select_frames(trimmed_indices)
        perturbed_bottleneck = extract_bottleneck_features(perturbed_content)[trimmed_indices]
        original_audio = Recording(utterance.path).read_mono(SAMPLE_RATE)
        return UtteranceFeatures(
            speech=speech._replace(
                bottleneck=speech.bottleneck.half(),
                mel=speech.mel.half(),
                envelope=speech.envelope.half(),
            ),
            perturbed_bottleneck=perturbed_bottleneck.half(),
            speaker_vector=compute_speaker_vector(speech.mel),
            median_log_f0=compute_median_log_f0(f0_hz),
            log_rms=math.log(compute_speech_rms(torch.from_numpy(original_audio.samples))),
        )


def compute_dtw_durations(source: Tensor, target: Tensor) -> Tensor:
    """Return how many frames of `target` each frame of `source` aligns to, by DTW.

    Both are (frames, size). Each target frame advances by 0 to `DTW_MAX_STEP` source frames.
    """
    frame_costs = torch.cdist(target.float(), source.float()).numpy()
    step_penalties = np.array(DTW_STEP_PENALTIES)[:, None]
    # The cumulative cost of ending at each source frame, after padding for the longest step.
    path_costs = np.concatenate(
        [np.full(DTW_MAX_STEP, np.inf), [0], np.full(len(source) - 1, DTW_LATE_START_PENALTY)]
    )
    # A view with one row per step size, which follows the updates of `path_costs`.
    predecessor_costs = np.lib.stride_tricks.sliding_window_view(path_costs, len(source))
    best_steps = []
    for costs in frame_costs[1:]:
        candidate_costs = predecessor_costs + step_penalties
        best_steps.append(DTW_MAX_STEP - candidate_costs.argmin(0))
        path_costs[DTW_MAX_STEP:] = candidate_costs.min(0) + costs
    path = [len(source) - 1]
    for steps in reversed(best_steps):
        path.append(path[-1] - steps[path[-1]])
    return torch.tensor(path).bincount(minlength=len(source)).float()


def _collate_examples(examples: Sequence[ZsdevcExample]) -> ZsdevcBatch:
    speech_fields = zip(*(example.speech for example in examples), strict=True)
    return ZsdevcBatch(
        speech=SpeechFeatures(*(torch.stack(tensors) for tensors in speech_fields)),
        speaker_vectors=torch.stack([example.speaker_vector for example in examples]),
        median_log_f0=torch.stack([example.median_log_f0 for example in examples]),
        speaker_names=[example.speaker_name for example in examples],
        emotion_indices=torch.tensor([example.emotion_index for example in examples]),
        ratings=torch.tensor([example.ratings for example in examples]),
        durations=torch.stack([example.durations for example in examples]),
        log_rms=torch.tensor([example.log_rms for example in examples]),
    )


def _sample_utterance(utterances: Sequence[Utterance], rng: np.random.Generator) -> Utterance:
    return utterances[int(rng.integers(len(utterances)))]


def _parse_rating(row: Row, column: str) -> float:
    """Return the number in `column`, which may have a decimal comma, or NaN if it is empty."""
    return float(row.fields.get(column, "").replace(",", ".") or "nan")


def _validate_row(row: Row) -> list[str]:
    errors = []
    label_size = len(row.fields.get("emotion", "").lower().encode())
    if label_size > MAX_LABEL_BYTES:
        errors.append(f"emotion is {label_size} bytes long, and the limit is {MAX_LABEL_BYTES}")
    for column in RATING_COLUMNS:
        try:
            _parse_rating(row, column)
        except ValueError:
            errors.append(f"{column} is {row.fields[column]!r}, which is not a number")
    return errors


def _parse_utterance(speaker: CachedSpeaker, frames: range, row: Row) -> Utterance:
    return Utterance(
        speaker=speaker,
        frames=frames,
        path=row.get_path("path"),
        emotion=row.fields["emotion"].lower(),
        text="".join(filter(str.isalnum, row.fields.get("text", "").lower())),
        ratings=tuple(_parse_rating(row, column) for column in RATING_COLUMNS),
    )
