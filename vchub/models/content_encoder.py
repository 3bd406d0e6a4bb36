"""Content features: hidden states of Whisper's encoder, with per-utterance normalization."""

import logging
import threading
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from cachetools import cached
from torch import Tensor

from vchub.dsp.constants import CONTENT_HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.loudness import compute_frame_power, detect_active_frames
from vchub.dsp.speaker_perturbation import perturb_speaker
from vchub.models.whisper import WhisperEncoder
from vchub.nn.checkpoints import read_tensors
from vchub.nn.devices import get_fastest_dtype
from vchub.utils.hub import fetch_model_file

CONTENT_MODEL = "openai/whisper-base"
CONTENT_LAYERS = (4, 6)  # Counted from 1.
WHISPER_BASE_WIDTH = 512
WHISPER_BASE_HEAD_COUNT = 8
CONTENT_SIZE = WHISPER_BASE_WIDTH * len(CONTENT_LAYERS)
MAX_CONTENT_MAGNITUDE = 5  # In standard deviations.
# With less than 3 s of speech, a clip's statistics reflect its words more than its speaker.
MIN_RELIABLE_FRAMES = 3 * SAMPLE_RATE // CONTENT_HOP_LENGTH

logger = logging.getLogger(__name__)


class ContentStats(NamedTuple):
    """The first two moments of each content feature over speech frames, each (CONTENT_SIZE,)."""

    mean: Tensor
    mean_square: Tensor

    @property
    def std(self) -> Tensor:
        """The standard deviation, floored at 0.01."""
        return (self.mean_square - self.mean.square()).clamp_min(1e-4).sqrt()

    def interpolate(self, other: ContentStats, weight: float) -> ContentStats:
        """Blend the moments linearly. A `weight` of 1 gives `other`."""
        return ContentStats(
            self.mean.lerp(other.mean, weight), self.mean_square.lerp(other.mean_square, weight)
        )

    def normalize(self, features: Tensor) -> Tensor:
        """Standardize `features`, and clamp them to `MAX_CONTENT_MAGNITUDE`."""
        standardized = (features - self.mean) / self.std
        return standardized.clamp(-MAX_CONTENT_MAGNITUDE, MAX_CONTENT_MAGNITUDE)


class ContentEncoder:
    """Extracts content features from at most 30 s of speech, at 50 frames a second."""

    def __init__(self, device: torch.device) -> None:
        logger.info("Loading the content encoder %s on %s", CONTENT_MODEL, device)
        self.dtype = get_fastest_dtype(device)
        path = fetch_model_file(CONTENT_MODEL, "model.safetensors")
        tensors, _ = read_tensors(path, "model.encoder.")
        weights = {key: tensor.to(device, self.dtype) for key, tensor in tensors.items()}
        self.encoder = WhisperEncoder(weights, WHISPER_BASE_HEAD_COUNT)

    def __call__(
        self, waveform: Tensor, prior: ContentStats | None = None
    ) -> tuple[Tensor, ContentStats]:
        """Extract features and normalize them, which removes much of the speaker's identity.

        Args:
            waveform: (samples,), RMS-normalized.
            prior: Statistics that those of a clip with little speech are shrunk towards.

        Returns:
            The features, (samples // CONTENT_HOP_LENGTH, CONTENT_SIZE), and the statistics that
            normalized them.
        """
        features = self.extract_unnormalized(waveform)
        speech_features = features[detect_active_content_frames(waveform)]
        if len(speech_features) <= 1:
            speech_features = features
        stats = ContentStats(speech_features.mean(0), speech_features.square().mean(0))
        if prior is not None:
            stats = prior.interpolate(stats, min(1, len(speech_features) / MIN_RELIABLE_FRAMES))
        return stats.normalize(features), stats

    def extract_batch(self, waveforms: Tensor, is_speech: Tensor) -> Tensor:
        """Extract and normalize the features of (batch, samples), without synchronizing a GPU.

        `is_speech`, (batch, frames), has each waveform's `detect_active_content_frames`.
        """
        features = self.extract_unnormalized(waveforms)
        weights = (is_speech / is_speech.sum(1, keepdim=True).clamp_min(1))[:, None]
        return ContentStats(weights @ features, weights @ features.square()).normalize(features)

    def extract_unnormalized(self, waveform: Tensor) -> Tensor:
        """Return the concatenated hidden states of `CONTENT_LAYERS`, as float32."""
        hidden_states = list(self.encoder.iterate_hidden_states(waveform))
        features = torch.cat([hidden_states[layer - 1] for layer in CONTENT_LAYERS], -1)
        return features[..., : waveform.shape[-1] // CONTENT_HOP_LENGTH, :].float()


def detect_active_content_frames(waveform: Tensor) -> Tensor:
    """Return a mask of the content frames of `waveform`, (samples,), that hold speech."""
    is_active = detect_active_frames(compute_frame_power(waveform))
    return is_active[::2][: len(waveform) // CONTENT_HOP_LENGTH]


# Not in `MODEL_CACHE`, which evicts after each job and spares only the latest system: nearly every
# conversion needs this encoder, so a small budget would reload it for each file of a batch.
# The condition makes a request wait for the app's warm-up thread instead of loading a second copy.
@cached({}, condition=threading.Condition())
def load_content_encoder(device: torch.device) -> ContentEncoder:
    """Return the process's content encoder on `device`."""
    return ContentEncoder(device)


def extract_perturbed_content(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Extract content features after speaker perturbation, time-aligned with `waveform`."""
    features, _ = load_content_encoder(waveform.device)(perturb_speaker(waveform, rng))
    frame_count = len(waveform) // CONTENT_HOP_LENGTH
    return F.interpolate(features.T[None], frame_count, mode="linear")[0].T
