"""Temperature fallback for Whisper, with the thresholds of openai/whisper's `transcribe`."""

import random
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vchub.evaluation.judges.base import Prediction

FALLBACK_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
MAX_COMPRESSION_RATIO = 2.4
MIN_MEAN_LOG_PROBABILITY = -1.0
MAX_CHARACTERS_PER_SECOND = 25  # 250 words a minute in English.


@dataclass(frozen=True)
class Hypothesis:
    """One decoding of one utterance.

    Attributes:
        text: The transcript.
        mean_log_probability: The log probability per token, at temperature 1.
        is_truncated: Whether decoding reached the token limit.
        audio_seconds: The duration of the utterance.
    """

    text: str
    mean_log_probability: float
    is_truncated: bool
    audio_seconds: float

    @property
    def is_repetitive(self) -> bool:
        """Whether the text's compression ratio exceeds `MAX_COMPRESSION_RATIO`."""
        encoded = self.text.encode()
        return len(encoded) / len(zlib.compress(encoded)) > MAX_COMPRESSION_RATIO

    @property
    def is_loop(self) -> bool:
        """Whether it repeats more than the audio can contain, unlike a sung refrain."""
        is_too_long = len(self.text) > MAX_CHARACTERS_PER_SECOND * self.audio_seconds
        return self.is_repetitive and (self.is_truncated or is_too_long)

    @property
    def needs_fallback(self) -> bool:
        """Whether it fails the compression ratio or the log probability threshold."""
        return self.is_repetitive or self.mean_log_probability < MIN_MEAN_LOG_PROBABILITY


class Sampler:
    """Draws tokens from its own seeded generator, so no other clip or thread affects them."""

    def __init__(self, temperature: float) -> None:
        self.temperature = temperature
        self.generator = random.Random(temperature)

    def sample_token(self, logits: Tensor) -> int:
        """Draw a token id from the tempered softmax of (vocabulary,) `logits`."""
        cumulative = (logits.cpu().double() / self.temperature).softmax(0).cumsum(0)
        threshold = self.generator.random() * float(cumulative[-1])
        return int(torch.searchsorted(cumulative, threshold, right=True))


def select_hypothesis(first: Hypothesis, retries: Iterable[Hypothesis]) -> Hypothesis:
    """Return the first hypothesis within both thresholds, consuming `retries` only as needed.

    If there is none, return the most probable that is not a loop. The reference decoder returns
    the last, at temperature 1, which replaces a correct refrain with random words.
    """
    if not first.needs_fallback:
        return first
    rejected = [first]
    for retry in retries:
        if not retry.needs_fallback:
            return retry
        rejected.append(retry)
    return max(
        rejected, key=lambda hypothesis: (not hypothesis.is_loop, hypothesis.mean_log_probability)
    )


def join_hypotheses(pairs: Sequence[tuple[Hypothesis, Hypothesis]]) -> Prediction:
    """Return a clip's prediction from each utterance's first and selected hypotheses."""
    return {
        "text": " ".join(selected.text for _, selected in pairs if selected.text),
        "retried": any(selected.text != first.text for first, selected in pairs),
        "looped": any(selected.is_loop for _, selected in pairs),
    }
