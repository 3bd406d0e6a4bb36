"""Training the bottleneck encoder: predict the spectral envelope through a noisy channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.envelope import compute_spectral_envelope
from vchub.dsp.mel import compute_log_magnitude, stft
from vchub.dsp.prosody import (
    PROSODY_SIZE,
    compute_loudness,
    compute_prosody_features,
    stack_frame_pairs,
)
from vchub.models.bottleneck import BOTTLENECK_SIZE, BottleneckConfig, BottleneckEncoder
from vchub.models.speaker_encoder import SPEAKER_MIN_LOG_MEL
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.devices import autocast_if_fast
from vchub.nn.optimizers import create_muon_optimizers
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import Objective
from vchub.training.sampling import limit_crop_frames, sample_crops

CROP_FRAMES = 200  # 4 s.
COARSE_BANDS = MEL_BANDS // 2


@dataclass(frozen=True)
class BottleneckTrainingConfig(BottleneckConfig):
    """The settings of `vchub train bottleneck`.

    Attributes:
        voices: The number of speakers in a batch, with one crop each.
        noise: The standard deviation of the noise that is added to the bottleneck. At 1, a frame
            carries at most 24 bits, about as much as two codebooks.
    """

    steps: int = 1500
    voices: int = 16
    learning_rate: float = 4e-3
    noise: float = 1.0


class BottleneckBatch(NamedTuple):
    """Tensors of shape (speakers, time, size). The envelope has `COARSE_BANDS`."""

    content: Tensor
    prosody: Tensor
    log_envelope: Tensor


class BottleneckObjective(Objective[BottleneckBatch]):
    """Trains the encoder together with an envelope decoder, which is then discarded.

    The decoder also receives the speaker's mean spectrum, F0 and loudness, so the encoder gains
    nothing by encoding those.
    """

    FORMAT_1_NAMES: ClassVar = {"out": "envelope_projection"}

    config_type = BottleneckTrainingConfig

    def __init__(self, config: BottleneckTrainingConfig) -> None:
        super().__init__(config, BottleneckConfig, BottleneckEncoder)
        self.decoder = nn.Sequential(
            nn.Linear(BOTTLENECK_SIZE + 2 * PROSODY_SIZE + COARSE_BANDS, config.width),
            ResidualBlock(config.width, expansion=2),
            ResidualBlock(config.width, expansion=2),
        )
        self.envelope_projection = nn.Linear(config.width, 2 * COARSE_BANDS)

    @override
    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return create_muon_optimizers(self, self.config.learning_rate)

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> BottleneckBatch:
        crop_frames = limit_crop_frames(speakers, 1, CROP_FRAMES)
        crops = sample_crops(speakers, rng, self.config.voices, 1, crop_frames)
        waveform, f0_hz, content = (tensor[:, 0] for tensor in crops)
        log_envelope = compute_log_magnitude(compute_spectral_envelope(stft(waveform), f0_hz))
        return BottleneckBatch(
            content=content,
            prosody=compute_prosody_features(f0_hz, compute_loudness(log_envelope)),
            log_envelope=F.avg_pool1d(log_envelope.clamp_min(SPEAKER_MIN_LOG_MEL), 2),
        )

    @override
    def forward(self, batch: BottleneckBatch, training_progress: float) -> dict[str, Tensor]:
        mean_spectrum = batch.log_envelope.mean(1, keepdim=True)
        with autocast_if_fast(mean_spectrum.device):
            bottleneck = self.network(batch.content)
            decoder_inputs = [
                bottleneck + self.config.noise * torch.randn_like(bottleneck),
                stack_frame_pairs(batch.prosody),
                (mean_spectrum - TYPICAL_LOG_MEL).expand(-1, bottleneck.shape[1], -1),
            ]
            hidden = apply_layer_norm(self.decoder(torch.cat(decoder_inputs, -1)))
            prediction = self.envelope_projection(hidden).float()
        target = stack_frame_pairs(batch.log_envelope - mean_spectrum)
        return {"envelope": F.l1_loss(prediction, target)}
