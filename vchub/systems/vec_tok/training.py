"""Vec-Tok-VC+'s training objective, with the paper's MSE, SSIM and progressive losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import INAUDIBLE_LOG_MEL
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.prosody import stack_frame_pairs
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.speaker_encoder import load_speaker_encoder
from vchub.nn.blocks import apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.nn.kmeans import find_nearest_centroids, fit_kmeans
from vchub.nn.optimizers import ADAMW_BETAS
from vchub.systems.vec_tok.dataset import KnnTeacher, VecTokBatch, sample_dual_mode_batch
from vchub.systems.vec_tok.model import PROMPT_FRAMES, TARGET_FRAMES, VecTokConfig, VecTokModel
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.losses import compute_speaker_loss
from vchub.training.objective import AdversarialObjective, AuxiliaryData
from vchub.training.sampling import limit_crop_frames, sample_crops

KMEANS_FRAMES_PER_CODE = 150
KMEANS_BATCH_SIZE = 16
CLUSTER_BANDS = 32
LOG_MEL_MSE_WEIGHT = 0.4
ROOT_MAGNITUDE_MSE_WEIGHT = 2
SSIM_WINDOW_SIZE = 8
SSIM_DYNAMIC_RANGE = 10.0  # The approximate range of a log-mel.
SSIM_C1 = (0.01 * SSIM_DYNAMIC_RANGE) ** 2
SSIM_C2 = (0.03 * SSIM_DYNAMIC_RANGE) ** 2


@dataclass(frozen=True)
class VecTokTrainingConfig(VecTokConfig):
    """Training hyperparameters.

    Attributes:
        voices: Speakers per batch, with one crop each.
        teacher_share: Fraction of the crops whose target the teacher generates.
        progressive_codes: Cluster count of the progressive loss at its finest level.
    """

    steps: int = 4000
    voices: int = 8
    learning_rate: float = 3e-3
    teacher_share: float = 0.5
    ssim_weight: float = 0.5
    progressive_weight: float = 0.05
    progressive_codes: int = 1024
    adversarial_from: float = 0.3
    adversarial_weight: float = 0.3
    speaker_weight: float = 0.5


class VecTokObjective(AdversarialObjective[VecTokBatch]):
    """Dual-mode training: reconstruct real speech, and imitate the teacher's conversions."""

    config_type = VecTokTrainingConfig

    def __init__(self, config: VecTokTrainingConfig) -> None:
        super().__init__(config, VecTokConfig, VecTokModel)
        self.progressive = ProgressiveLoss(config.width, config.progressive_codes)
        self.discriminator = Discriminator(is_conditional=True, schedule=config)
        self.teacher: KnnTeacher | None = None

    @override
    def create_generator_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.config.learning_rate
        return [
            *super().create_generator_optimizers(),
            torch.optim.AdamW(
                self.progressive.parameters(), learning_rate, ADAMW_BETAS, fused=True
            ),
        ]

    @override
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        if self.config.teacher_share:
            self.teacher = KnnTeacher(speakers)
        if not self.progressive.centroids.any():  # A resumed run has its codebooks.
            self._fit_codebooks(speakers)

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> VecTokBatch:
        teacher_fraction = self.config.teacher_share if self.training else None
        return sample_dual_mode_batch(
            speakers, rng, self.config.voices, self.teacher, teacher_fraction
        )

    @override
    def forward(self, batch: VecTokBatch, training_progress: float) -> dict[str, Tensor]:
        config = self.config
        frame_count = batch.features.bottleneck.shape[1]
        prompt_length = frame_count * PROMPT_FRAMES // (PROMPT_FRAMES + TARGET_FRAMES)
        prompt = batch.features.slice_frames(0, prompt_length)
        source = batch.features.slice_frames(prompt_length, frame_count)
        prompt_mel, target_mel = batch.mel.tensor_split([2 * prompt_length], 1)
        with autocast_if_fast(batch.mel.device):
            predicted_mel, hidden_states = self.network(source, prompt, prompt_mel)
            losses = {
                "mse": compute_mse_loss(predicted_mel, target_mel),
                "ssim": config.ssim_weight * compute_ssim_loss(predicted_mel, target_mel),
            }
            if self.training and config.progressive_weight:
                progressive_loss = self.progressive(hidden_states, target_mel)
                losses["progressive"] = config.progressive_weight * progressive_loss
            if batch.real_count and self.discriminator.is_active(training_progress):
                # The teacher's outputs are synthetic, so these losses use only the real crops.
                real_rows = slice(batch.real_count)
                generated_mel = predicted_mel[real_rows]
                speaker_embeddings = load_speaker_encoder(batch.mel.device)(batch.mel[real_rows])
                losses["speaker"] = compute_speaker_loss(
                    generated_mel, speaker_embeddings, config.speaker_weight
                )
                losses |= self.discriminator.compute_losses(
                    generated_mel, target_mel[real_rows], speaker_embeddings, training_progress
                )
        return losses

    def _fit_codebooks(self, speakers: Sequence[CachedSpeaker]) -> None:
        rng = np.random.default_rng(0)
        crop_frames = limit_crop_frames(speakers, 1, TARGET_FRAMES)
        code_count = max(self.config.codes, self.config.progressive_codes)
        required_frames = KMEANS_FRAMES_PER_CODE * code_count
        bottlenecks, mels = [], []
        for _ in range(math.ceil(required_frames / (KMEANS_BATCH_SIZE * crop_frames))):
            crops = sample_crops(speakers, rng, KMEANS_BATCH_SIZE, 1, crop_frames)
            bottlenecks.append(extract_bottleneck_features(crops.content).flatten(0, 2))
            mels.append(compute_log_mel(crops.waveform[: KMEANS_BATCH_SIZE // 3, 0]))
        device = self.progressive.centroids.device
        self.progressive.fit_centroids(torch.cat(mels).to(device))
        if not self.network.decoupler.codebook.any():  # Weights from `init` include codebooks.
            self.network.decoupler.fit_codebooks(torch.cat(bottlenecks).to(device))


class ProgressiveLoss(nn.Module):
    """Cross-entropy on the target's cluster, predicted from a bottom, a middle and a top layer.

    The cluster count doubles from each of these layers to the next, up to `max_cluster_count`.
    """

    centroids: Tensor

    def __init__(self, width: int, max_cluster_count: int) -> None:
        super().__init__()
        self.cluster_counts = [max(1, max_cluster_count // divisor) for divisor in (4, 2, 1)]
        self.heads = nn.ModuleList(nn.Linear(width, count) for count in self.cluster_counts)
        self.register_buffer("centroids", torch.zeros(sum(self.cluster_counts), CLUSTER_BANDS))

    def fit_centroids(self, mel: Tensor) -> None:
        """Cluster the frames of (batch, frames, MEL_BANDS) `mel` at each level."""
        frames = _compute_cluster_features(mel).flatten(0, -2)
        self.centroids = torch.cat([fit_kmeans(frames, count) for count in self.cluster_counts])

    def forward(self, hidden_states: Sequence[Tensor], target_mel: Tensor) -> Tensor:
        """Return the mean loss over the levels, given the hidden states of every layer."""
        frames = _compute_cluster_features(target_mel)
        centroids_by_level = self.centroids.split(self.cluster_counts)
        level_count = len(self.heads)
        total_loss = target_mel.new_zeros(())
        for level, head in enumerate(self.heads):
            layer_index = max(0, (level + 1) * len(hidden_states) // level_count - 1)
            clusters = find_nearest_centroids(frames, centroids_by_level[level])
            logits = head(apply_layer_norm(hidden_states[layer_index])).flatten(0, 1)
            total_loss = total_loss + F.cross_entropy(logits, clusters.flatten())
        return total_loss / level_count


def compute_mse_loss(predicted_mel: Tensor, target_mel: Tensor) -> Tensor:
    """Return the MSE of the log-mel plus that of the root magnitude, which emphasizes formants."""
    target_mel = target_mel.clamp_min(INAUDIBLE_LOG_MEL)
    target_root = (0.5 * target_mel).exp()
    root_mse = F.mse_loss((0.5 * predicted_mel).exp(), target_root) / target_root.square().mean()
    log_mel_mse = F.mse_loss(predicted_mel, target_mel)
    return LOG_MEL_MSE_WEIGHT * log_mel_mse + ROOT_MAGNITUDE_MSE_WEIGHT * root_mse


def compute_ssim_loss(predicted_mel: Tensor, target_mel: Tensor) -> Tensor:
    """Return 1 minus the mean SSIM of two batches of log-mels, over half-overlapping windows."""
    x = predicted_mel - INAUDIBLE_LOG_MEL
    y = (target_mel - INAUDIBLE_LOG_MEL).clamp_min(0)
    moments = torch.stack([x, y, x * x + y * y, x * y], 1)
    window_means = F.avg_pool2d(F.avg_pool2d(moments, SSIM_WINDOW_SIZE // 2), 2, stride=1)
    mean_x, mean_y, mean_of_squares, mean_of_products = window_means.unbind(1)
    product_of_means = mean_x * mean_y
    squared_means = mean_x.square() + mean_y.square()
    luminance = (2 * product_of_means + SSIM_C1) / (squared_means + SSIM_C1)
    covariance = mean_of_products - product_of_means
    contrast_structure = (2 * covariance + SSIM_C2) / (mean_of_squares - squared_means + SSIM_C2)
    return 1 - (luminance * contrast_structure).mean()


def _compute_cluster_features(mel: Tensor) -> Tensor:
    """Return a coarse envelope per content frame. With harmonics, k-means would cluster by F0."""
    power = (2 * stack_frame_pairs(mel.clamp_min(INAUDIBLE_LOG_MEL))).exp()
    return 0.5 * power.unflatten(-1, (2, CLUSTER_BANDS, -1)).mean((-3, -1)).log()
