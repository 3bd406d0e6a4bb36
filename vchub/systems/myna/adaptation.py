"""Speaker adaptation: fine-tuning a copy of the network on the reference, and fitting its error."""

import copy
import logging

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.chunking import sample_crop_starts
from vchub.dsp.mel import compute_mel_loss
from vchub.dsp.postfilter import compute_global_variance_loss, smooth_log_mel
from vchub.models.speaker_encoder import compute_speaker_similarity, load_speaker_encoder
from vchub.nn.devices import autocast_if_fast
from vchub.nn.optimizers import FunctionalAdam
from vchub.systems.myna.conditioning import ConditioningFeatures, compute_perturbed_dynamics
from vchub.systems.myna.correction import MelCorrection
from vchub.systems.myna.model import NOISE_SIZE, MynaModel
from vchub.utils.progress import ProgressCallback

PROGRESS_MESSAGE = "Fitting the voice"
CROP_COUNT = 4  # Each crop of the reference is predicted with the others as its prompt.
MAX_CROP_FRAMES = 125
# Frames and bands. A loss at full resolution would undo the sharpness of adversarial training.
LOSS_SMOOTHING = (3, 5)
GLOBAL_VARIANCE_LOSS_WEIGHT = 0.3
SPEAKER_LOSS_WEIGHT = 0.5

# The learning rate grows with the square of the reference's length. A short reference is overfitted
# quickly, at a cost in quality, and a long one has more to learn from.
BASE_LEARNING_RATE = 6e-4
BASE_REFERENCE_FRAMES = 450  # 9 s.
MAX_LEARNING_RATE_SCALE = 1.3
WARMUP_STEPS = 2

logger = logging.getLogger(__name__)


@torch.inference_mode(False)
@torch.enable_grad()
def adapt_to_speaker(
    network: MynaModel,
    features: ConditioningFeatures,
    reference_mel: Tensor,
    step_count: int,
    onset_scale: float,
    progress: ProgressCallback,
) -> MynaModel:
    """Return a frozen copy of `network` that is fine-tuned on the reference, deterministically.

    The encoder stays frozen: adapting it takes longer, and gives no more similarity.

    Args:
        network: Left unchanged.
        features: The reference's features, without batch axes.
        reference_mel: (frames, MEL_BANDS).
        step_count: The number of optimizer steps.
        onset_scale: From `read_onset_scale`.
        progress: Called before each step.
    """
    network = copy.deepcopy(network)
    optimizer = FunctionalAdam(
        parameter.requires_grad_() for parameter in network.get_adaptable_parameters()
    )
    rng = np.random.default_rng(0)
    device = reference_mel.device
    # The clone is a normal tensor even if the caller is in inference mode.
    speaker_embedding = load_speaker_encoder(device)(reference_mel.clone())
    length_scale = (len(features.content) / BASE_REFERENCE_FRAMES) ** 2
    peak_learning_rate = BASE_LEARNING_RATE * min(MAX_LEARNING_RATE_SCALE, length_scale)
    logger.info("Adapting myna for %d steps, at learning rate %.2g", step_count, peak_learning_rate)
    for step in range(step_count):
        progress(step / step_count, PROGRESS_MESSAGE)
        crops, target_mel = _sample_crops(features, reference_mel, rng)
        noise = _sample_noise(crops, rng)
        with autocast_if_fast(device):
            predicted_mel = network(crops.scale_onsets(onset_scale), target_mel, noise).log_mel
            similarity = compute_speaker_similarity(predicted_mel.flatten(1, 2), speaker_embedding)
        mel_loss = compute_mel_loss(
            smooth_log_mel(predicted_mel, LOSS_SMOOTHING),
            smooth_log_mel(target_mel, LOSS_SMOOTHING),
        )
        variance_loss = compute_global_variance_loss(predicted_mel, target_mel)
        loss = (
            mel_loss
            + GLOBAL_VARIANCE_LOSS_WEIGHT * variance_loss
            - SPEAKER_LOSS_WEIGHT * similarity
        )
        schedule = min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / step_count))
        optimizer.step(loss, peak_learning_rate * schedule)
    return network.requires_grad_(False)


@torch.no_grad()
def fit_correction(
    network: MynaModel, features: ConditioningFeatures, reference_mel: Tensor
) -> MelCorrection:
    """Fit what remains of the network's error on the reference. Shapes are as for adaptation."""
    crop_frames = len(features.content) // CROP_COUNT
    crops, target_mel = _gather_crops(
        features, reference_mel, crop_frames * np.arange(CROP_COUNT), crop_frames
    )
    with autocast_if_fast(reference_mel.device):
        synthesis = network(crops, target_mel, _sample_noise(crops, np.random.default_rng(0)))
    tensors = (synthesis.states, synthesis.log_mel, target_mel)
    return MelCorrection.fit(*(tensor.flatten(0, 2) for tensor in tensors))


def _sample_noise(crops: ConditioningFeatures, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((*crops.f0_hz.shape, NOISE_SIZE), np.float32)
    return torch.from_numpy(noise).to(crops.f0_hz.device)


def _sample_crops(
    features: ConditioningFeatures, reference_mel: Tensor, rng: np.random.Generator
) -> tuple[ConditioningFeatures, Tensor]:
    """Sample a batch of non-overlapping crops, with perturbed dynamics, and their log-mels."""
    frame_count = len(features.content)
    crop_frames = min(MAX_CROP_FRAMES, frame_count // CROP_COUNT)
    starts = sample_crop_starts(frame_count, CROP_COUNT, crop_frames, rng)
    starts = starts + rng.integers(frame_count)
    crops, target_mel = _gather_crops(features, reference_mel, starts, crop_frames)
    return crops._replace(dynamics=compute_perturbed_dynamics(target_mel, rng)), target_mel


def _gather_crops(
    features: ConditioningFeatures, reference_mel: Tensor, starts: np.ndarray, crop_frames: int
) -> tuple[ConditioningFeatures, Tensor]:
    """Return one speaker's batch of crops and their log-mels, wrapping around at the end."""
    indices = torch.from_numpy(starts[None, :, None] + np.arange(crop_frames))
    indices %= len(features.content)
    mel_indices = torch.stack([2 * indices, 2 * indices + 1], -1).flatten(2)
    crops = ConditioningFeatures(
        content=features.content[indices],
        f0_hz=features.f0_hz[mel_indices],
        harmonic_template=features.harmonic_template[mel_indices],
        dynamics=features.dynamics[mel_indices],
    )
    return crops, reference_mel[mel_indices]
