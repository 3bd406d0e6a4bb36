"""Batches for DualVC 2: augmented inputs, with clean targets that are delayed like the output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.augmentation import (
    NoiseAndRirSampler,
    add_noise,
    apply_random_reverb,
    apply_reverb,
    sample_smooth_curve,
    synthesize_noise,
)
from vchub.dsp.constants import HOP_LENGTH, MIN_MEL_MAGNITUDE
from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.streaming_f0 import F0_DELAY_FRAMES
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.speaker_encoder import compute_speaker_vector
from vchub.nn.streaming import StreamingState
from vchub.systems.dualvc.features import (
    FrontEndFeatures,
    compute_causal_power_spectrum,
    extract_features,
)
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.sampling import limit_crop_frames, sample_crops, sample_eq_curves

CROPS_PER_SPEAKER = 2
CROP_FRAMES = 150
CONTENT_DELAY_FRAMES = 1  # The output delay, in content frames.
MAX_CHUNK_FRAMES = 12  # 240 ms.
CHUNK_SIZE_SKEW = 1.5  # Short chunks are the most frequent in training, as they are in use.
SILENT_LOG_MEL = np.log(MIN_MEL_MAGNITUDE)

PAUSE_PROBABILITY = 0.06
REVERB_PROBABILITY = 0.15
NOISE_PROBABILITY = 0.35
RECORDED_PROBABILITY = 0.5  # Of a noise or an RIR. The rest are synthetic.
SNR_RANGE_DB = (5, 35)
# Vocal tract length perturbation and equalization, as natural logarithms of ratios.
MAX_LOG_WARP = 0.2
WARP_CURVE_SCALE = 0.03
WARP_CURVE_KNOTS = 7
EQ_CURVE_SCALE = 0.8
EQ_CURVE_KNOTS = 8


class DualVcBatch(NamedTuple):
    """One row per crop, with a speaker's crops adjacent.

    The frame-level targets lag `features` by the model's output delay.

    Attributes:
        content_mask: 1 for the frames in which `content` and `bottleneck` are valid targets.
        cross_speaker_f0_hz: The F0 of each speaker's first crop, converted to the preceding
            speaker's statistics.
        chunk_frames: The chunk size, or 0 for non-streaming mode.
    """

    features: FrontEndFeatures
    content: Tensor
    bottleneck: Tensor
    content_mask: Tensor
    f0_hz: Tensor
    mel: Tensor
    speaker_vectors: Tensor
    cross_speaker_f0_hz: Tensor
    chunk_frames: int


def sample_dynamic_chunk_batch(
    speakers: Sequence[CachedSpeaker],
    rng: np.random.Generator,
    speaker_count: int,
    noise_sampler: NoiseAndRirSampler,
    streaming_probability: float,
) -> DualVcBatch:
    """Sample a batch, which has a random chunk size with probability `streaming_probability`."""
    # The paper's tempo augmentation is the speed perturbation inside `sample_crops`.
    frame_count = limit_crop_frames(speakers, CROPS_PER_SPEAKER, CROP_FRAMES)
    crops = sample_crops(speakers, rng, speaker_count, CROPS_PER_SPEAKER, frame_count)
    waveforms, f0_hz, content = (tensor.flatten(0, 1) for tensor in crops)
    eq_curves = sample_eq_curves(speaker_count, rng).repeat_interleave(CROPS_PER_SPEAKER, 0)
    mel = compute_log_mel(waveforms) + eq_curves[:, None]
    mel_by_speaker = mel.unflatten(0, (speaker_count, CROPS_PER_SPEAKER)).flatten(1, 2)
    speaker_vectors = compute_speaker_vector(mel_by_speaker).repeat_interleave(CROPS_PER_SPEAKER, 0)

    content_mask = torch.ones(content.shape[:2])
    noisy_waveforms = []
    for index, waveform in enumerate(waveforms):
        pause_frames = 0
        if rng.random() < PAUSE_PROBABILITY:
            pause_frames = int(rng.integers(f0_hz.shape[1] * 2 // 3))
        f0_hz[index, :pause_frames] = 0
        mel[index, :pause_frames] = SILENT_LOG_MEL
        content_mask[index, : pause_frames // 2] = 0
        noisy_waveforms.append(
            _augment_waveform(waveform, pause_frames * HOP_LENGTH, noise_sampler, rng)
        )
    state = StreamingState()
    spectra = compute_causal_power_spectrum(torch.stack(noisy_waveforms), state)
    spectra = torch.stack([_perturb_spectrum(spectrum, rng) for spectrum in spectra])

    f0_stats = [F0Stats.from_f0(speaker_f0_hz) for speaker_f0_hz in crops.f0_hz]
    cross_speaker_f0_hz = torch.stack(
        [
            convert_f0(crop_f0_hz, f0_stats[index - 1])
            for index, crop_f0_hz in enumerate(f0_hz[::CROPS_PER_SPEAKER])
        ]
    )
    chunk_frames = 0
    if rng.random() < streaming_probability:
        chunk_frames = int((MAX_CHUNK_FRAMES + 1) ** (rng.random() ** CHUNK_SIZE_SKEW))
    return DualVcBatch(
        features=extract_features(spectra, state),
        content=_delay_frames(content, CONTENT_DELAY_FRAMES),
        bottleneck=_delay_frames(extract_bottleneck_features(content), CONTENT_DELAY_FRAMES),
        content_mask=_delay_frames(content_mask[..., None], CONTENT_DELAY_FRAMES),
        f0_hz=_delay_frames(f0_hz, F0_DELAY_FRAMES),
        mel=_delay_frames(mel, F0_DELAY_FRAMES, SILENT_LOG_MEL),
        speaker_vectors=speaker_vectors,
        cross_speaker_f0_hz=_delay_frames(cross_speaker_f0_hz, F0_DELAY_FRAMES),
        chunk_frames=chunk_frames,
    )


def _delay_frames(features: Tensor, frame_count: int, fill_value: float = 0) -> Tensor:
    """Shift (batch, frames, ...) `features` later in time, keeping their length."""
    padding = (0, 0) * (features.ndim - 2) + (frame_count, 0)
    return F.pad(features[:, :-frame_count], padding, value=fill_value)


def _augment_waveform(
    waveform: Tensor,
    pause_samples: int,
    noise_sampler: NoiseAndRirSampler,
    rng: np.random.Generator,
) -> Tensor:
    """Silence the first `pause_samples` samples, then add random reverberation and noise."""
    waveform = F.pad(waveform[pause_samples:], (pause_samples, 0))
    if rng.random() < REVERB_PROBABILITY:
        if rng.random() < RECORDED_PROBABILITY:
            waveform = apply_reverb(waveform, noise_sampler.sample_rir(rng))
        else:
            waveform = apply_random_reverb(waveform, rng)
    if pause_samples > 0 or rng.random() < NOISE_PROBABILITY:
        if rng.random() < RECORDED_PROBABILITY:
            noise = noise_sampler.sample_noise(len(waveform), rng)
        else:
            noise = synthesize_noise(len(waveform), rng)
        waveform = add_noise(waveform, noise, rng.uniform(*SNR_RANGE_DB))
    return waveform


def _perturb_spectrum(power_spectrum: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply vocal tract length perturbation (VTLP) and a random equalizer, at constant power."""
    bin_count = power_spectrum.shape[1]
    global_log_warp = rng.uniform(-MAX_LOG_WARP, MAX_LOG_WARP)
    local_log_warp = WARP_CURVE_SCALE * sample_smooth_curve(rng, WARP_CURVE_KNOTS, bin_count)
    source_bins = torch.arange(bin_count) * (global_log_warp + local_log_warp).exp()
    source_bins = source_bins.clamp_max(bin_count - 1.001)  # Interpolation needs an upper bin.
    lower_bins = source_bins.long()
    warped = power_spectrum[:, lower_bins].lerp(
        power_spectrum[:, lower_bins + 1], source_bins.frac()
    )
    # A square-root frequency axis gives the equalizer more detail at low frequencies.
    curve_indices = (torch.linspace(0, 1, bin_count).sqrt() * (bin_count - 1)).long()
    eq_curve = sample_smooth_curve(rng, EQ_CURVE_KNOTS, bin_count)[curve_indices]
    warped *= (EQ_CURVE_SCALE * eq_curve).exp()
    return warped * (power_spectrum.sum() / warped.sum().clamp_min(1e-12))
