"""Training the vocoder, with a multi-resolution mel loss and waveform discriminators."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.bandwidth import limit_bandwidth
from vchub.dsp.constants import (
    CONTENT_HOP_LENGTH,
    OUTPUT_HOP_LENGTH,
    OUTPUT_SAMPLE_RATE,
    SAMPLE_RATE,
)
from vchub.dsp.mel import (
    HOPS_PER_WINDOW,
    StftConfig,
    build_filterbank,
    compute_magnitude,
    compute_mel_edges,
    stft,
)
from vchub.errors import VchubError
from vchub.models.vocoder_network import VocoderConfig, VocoderNetwork
from vchub.nn.optimizers import ADAMW_BETAS, MIN_MUON_DIMENSION, create_muon_optimizers
from vchub.training.corpus import read_corpus
from vchub.training.digests import digest_corpus
from vchub.training.discriminator import ADVERSARIAL_RAMP_SLOPE
from vchub.training.feature_cache import CachedSpeaker, cache_features
from vchub.training.objective import AuxiliaryData, Objective
from vchub.training.sampling import sample_speakers
from vchub.training.vocoder_dataset import MAX_SOURCE_FRAMES, VocoderBatch, sample_vocoder_batch
from vchub.training.vocoder_discriminator import (
    LARGE_DISCRIMINATOR,
    SMALL_DISCRIMINATOR,
    WaveformDiscriminator,
)

MARGIN_SAMPLES = 8 * OUTPUT_HOP_LENGTH  # A crop's ends lack context, so no loss applies to them.
LOSS_BANDS_BY_FFT_SIZE = {384: 40, 960: 120, 2048: 200}
LOSS_FLOOR_PER_SAMPLE = 4e-5 / 960  # Per sample of the window: just above 16-bit quantization.
DISCRIMINATOR_LEARNING_RATE_SCALE = 0.75
MIN_FULL_BANDWIDTH_HZ = 10_000


@dataclass(frozen=True)
class VocoderTrainingConfig(VocoderConfig):
    """The settings of `vchub train vocoder`. The defaults suit a CPU.

    Attributes:
        steps: The number of training steps.
        batch: The number of 0.72 s crops in a step.
        learning_rate: The network's peak learning rate.
        mel_weight: The weight of the multi-resolution mel loss.
        adversarial_from: The fraction of the training after which the discriminators are active.
        adversarial_weight: The weight of the adversarial and feature matching losses.
        large_discriminator: 1 selects wider spectral discriminators, and adds periodic ones.
        singing_probability: The probability that a crop comes from `singing`, if that is given.
    """

    steps: int = 7500
    batch: int = 6
    learning_rate: float = 1.2e-3
    mel_weight: float = 15.0
    adversarial_from: float = 0.0
    adversarial_weight: float = 1.0
    large_discriminator: int = 0
    singing_probability: float = 0.05

    def __post_init__(self) -> None:
        """Check the limits that are narrower than those of a setting in general."""
        if self.width < MIN_MUON_DIMENSION:
            raise VchubError(
                f"The setting width must be at least {MIN_MUON_DIMENSION}, not {self.width}."
            )
        for name in ("large_discriminator", "singing_probability"):
            if (value := getattr(self, name)) > 1:
                raise VchubError(f"The setting {name} must be from 0 to 1, not {value:g}.")


class VocoderObjective(Objective[VocoderBatch]):
    """Reconstruction of a recording from its mel and F0, within the recording's bandwidth."""

    config_type = VocoderTrainingConfig
    # The network keeps its size, so that the preset can also fine-tune the bundled weights.
    presets: ClassVar = {
        "gpu": {
            "steps": 20_000,
            "batch": 32,
            "learning_rate": 6e-4,
            "mel_weight": 30,
            "large_discriminator": 1,
        }
    }
    content_variant_count = 0
    requires_f0 = True
    requires_full_band = True
    auxiliary_digest_functions: ClassVar = {"singing": digest_corpus}
    supports_prefetch = True

    def __init__(self, config: VocoderTrainingConfig) -> None:
        super().__init__(config, VocoderConfig, VocoderNetwork)
        self.discriminator = WaveformDiscriminator(
            LARGE_DISCRIMINATOR if config.large_discriminator else SMALL_DISCRIMINATOR
        )
        self.singers: list[CachedSpeaker] = []

    @override
    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.config.learning_rate
        discriminator_optimizer = torch.optim.AdamW(
            self.discriminator.parameters(),
            DISCRIMINATOR_LEARNING_RATE_SCALE * learning_rate,
            ADAMW_BETAS,
            fused=True,
        )
        return [*create_muon_optimizers(self.network, learning_rate), discriminator_optimizer]

    @override
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        if not self.network.filter_head.weight.any():  # Resumed and `init` weights are not 0.
            _check_has_full_band_audio(speakers)
        if "singing" not in auxiliary_data:
            return
        singers = cache_features(
            read_corpus(auxiliary_data["singing"]),
            speakers[0].path.parent,
            torch.device("cpu"),
            self.content_variant_count,
            requires_f0=True,
            requires_full_band=True,
            is_singing=True,
        )
        self.singers = [singer for singer in singers if singer.frame_count >= MAX_SOURCE_FRAMES]
        if not self.singers:
            raise VchubError(
                f"Cannot train with singing={auxiliary_data['singing']}: no singer has "
                f"{MAX_SOURCE_FRAMES * CONTENT_HOP_LENGTH / SAMPLE_RATE:g} s of usable audio."
            )
        self.auxiliary_speakers = [singer.name for singer in self.singers]

    @override
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> VocoderBatch:
        batch_size = self.config.batch
        singers = []
        if self.singers and self.training:  # Validation uses only the held-out speakers.
            singer_count = rng.binomial(batch_size, self.config.singing_probability)
            singers = sample_speakers(self.singers, rng, singer_count, MAX_SOURCE_FRAMES)
        speakers = sample_speakers(speakers, rng, batch_size - len(singers), MAX_SOURCE_FRAMES)
        return sample_vocoder_batch([*speakers, *singers], rng)

    @override
    def forward(self, batch: VocoderBatch, training_progress: float) -> dict[str, Tensor]:
        # A recording's silence above its bandwidth is not a target, so no loss may see that band.
        generated, real = (
            limit_bandwidth(waveform, batch.bandwidth_hz)[:, MARGIN_SAMPLES:-MARGIN_SAMPLES]
            for waveform in (self.network(batch.log_mel, batch.f0_hz, batch.noise), batch.waveform)
        )
        config = self.config
        losses = {"mel": config.mel_weight * compute_multi_resolution_loss(generated, real)}
        if self.training and training_progress > config.adversarial_from:
            ramp = min(1, (training_progress - config.adversarial_from) * ADVERSARIAL_RAMP_SLOPE)
            weight = config.adversarial_weight * ramp
            losses |= self.discriminator.compute_losses(generated, real, weight)
        return losses


def _check_has_full_band_audio(speakers: Sequence[CachedSpeaker]) -> None:
    """Raise `VchubError` unless some recording can teach the band that the mel does not cover."""
    max_bandwidth_hz = 0.0
    for speaker in speakers:
        bandwidth_hz = float(speaker.read_bandwidths(0, speaker.frame_count).max())
        if bandwidth_hz >= MIN_FULL_BANDWIDTH_HZ:
            return
        max_bandwidth_hz = max(max_bandwidth_hz, bandwidth_hz)
    raise VchubError(
        f"Cannot train the vocoder from scratch: the training speakers' widest bandwidth is "
        f"{max_bandwidth_hz:,.0f} Hz, and at least {MIN_FULL_BANDWIDTH_HZ:,} Hz is needed. Add "
        "full-band recordings to data, or fine-tune trained weights with init."
    )


def compute_multi_resolution_loss(generated: Tensor, real: Tensor) -> Tensor:
    """Return the L1 distance between the log-mels of two (batch, samples), averaged over sizes."""
    errors = [
        (_compute_loss_mel(generated, fft_size) - _compute_loss_mel(real, fft_size)).abs().mean()
        for fft_size in LOSS_BANDS_BY_FFT_SIZE
    ]
    return torch.stack(errors).mean()


def _compute_loss_mel(waveform: Tensor, fft_size: int) -> Tensor:
    spectrum = stft(waveform, StftConfig(fft_size // HOPS_PER_WINDOW, fft_size))
    mel = compute_magnitude(spectrum) @ _get_loss_filterbank(fft_size, waveform.device)
    return (mel + LOSS_FLOOR_PER_SAMPLE * fft_size).log()


@cache
def _get_loss_filterbank(fft_size: int, device: torch.device) -> Tensor:
    edges_hz = compute_mel_edges(LOSS_BANDS_BY_FFT_SIZE[fft_size], OUTPUT_SAMPLE_RATE / 2)
    return build_filterbank(edges_hz, fft_size, OUTPUT_SAMPLE_RATE).to(device)
