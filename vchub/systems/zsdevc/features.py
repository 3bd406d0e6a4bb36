"""ZSDEVC's diffusion target: a coarse envelope and log F0, both relative to the speaker's mean."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import INAUDIBLE_LOG_MEL, LOG_MEL_SCALE, MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.envelope import compute_spectral_envelope
from vchub.dsp.mel import compute_log_magnitude, spectrum_to_mel, stft
from vchub.dsp.prosody import stack_frame_pairs
from vchub.models.speaker_encoder import get_mean_spectrum

COARSE_BANDS = MEL_BANDS // 2
TARGET_SIZE = COARSE_BANDS + 1
EMOTION_INPUT_SIZE = COARSE_BANDS + 4  # With log F0 and voicing for two mel frames.
ENVELOPE_SCALE = 1.2
LOG_F0_SCALE = 6  # Log F0 is one dimension of 65, so it is scaled up to survive the noise.
MAX_RELATIVE_OCTAVES = 1.5
# Below this level, relative to the speaker's mean spectrum, there is only room noise. RMS
# normalization makes that noise depend on the emotion, so it is floored.
RELATIVE_FLOOR = -3.0
FLOOR_SHARPNESS = 2
EMOTION_INPUT_FLOOR = -8.5
DEFAULT_LOG_F0 = 7.3  # 158 Hz.
F0_SMOOTHING_FRAMES = 7


class SpeechFeatures(NamedTuple):
    """Features of RMS-normalized speech: `bottleneck` at 50 frames per second, the rest at 100.

    `log_f0` is log2 of F0 in Hz, interpolated across unvoiced frames.
    """

    bottleneck: Tensor
    mel: Tensor
    envelope: Tensor
    f0_hz: Tensor
    log_f0: Tensor

    @classmethod
    def from_waveform(cls, waveform: Tensor, f0_hz: Tensor, bottleneck: Tensor) -> SpeechFeatures:
        """Analyze one waveform, or a batch of them."""
        spectrum = stft(waveform)
        envelope = compute_log_magnitude(compute_spectral_envelope(spectrum, f0_hz))
        log_f0 = torch.stack([_interpolate_log_f0(contour) for contour in torch.atleast_2d(f0_hz)])
        return cls(
            bottleneck=bottleneck,
            mel=compute_log_magnitude(spectrum_to_mel(spectrum)),
            envelope=envelope.clamp_min(INAUDIBLE_LOG_MEL),
            f0_hz=f0_hz,
            log_f0=log_f0.view_as(f0_hz),
        )

    def select_frames(self, content_indices: Tensor) -> SpeechFeatures:
        """Return the content frames at `content_indices` of unbatched features, as float32."""
        mel_indices = torch.stack([2 * content_indices, 2 * content_indices + 1], 1).flatten()
        mel_rate_features = (tensor[mel_indices].float() for tensor in self[1:])
        return SpeechFeatures(self.bottleneck[content_indices].float(), *mel_rate_features)

    def compute_diffusion_target(self, speaker_vectors: Tensor, median_log_f0: Tensor) -> Tensor:
        """Return (batch, content frames, TARGET_SIZE), given each row's speaker statistics."""
        relative_envelope = self.envelope - get_mean_spectrum(speaker_vectors)[:, None]
        above_floor = F.avg_pool2d(relative_envelope, 2) - RELATIVE_FLOOR
        envelope = F.softplus(above_floor, FLOOR_SHARPNESS) + RELATIVE_FLOOR
        relative_log_f0 = (self.log_f0 - median_log_f0[:, None])[..., None]
        log_f0 = stack_frame_pairs(relative_log_f0).mean(-1, keepdim=True)
        log_f0 = log_f0.clamp(-MAX_RELATIVE_OCTAVES, MAX_RELATIVE_OCTAVES)
        return torch.cat([envelope / ENVELOPE_SCALE, LOG_F0_SCALE * log_f0], -1)

    def compute_emotion_input(self) -> Tensor:
        """Return (batch, content frames, EMOTION_INPUT_SIZE), without speaker normalization."""
        coarse_mel = F.avg_pool2d(self.mel, 2).clamp_min(EMOTION_INPUT_FLOOR)
        coarse_mel = (coarse_mel - TYPICAL_LOG_MEL) / LOG_MEL_SCALE
        f0_features = torch.stack([2 * (self.log_f0 - DEFAULT_LOG_F0), self.f0_hz > 0], -1)
        return torch.cat([coarse_mel, stack_frame_pairs(f0_features)], -1)

    def decode_offsets(
        self, target_delta: Tensor, speaker_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Convert a change of the diffusion target to mel-rate offsets of `envelope` and `log_f0`.

        The envelope offset fades out where this speech is below `RELATIVE_FLOOR`.
        """
        envelope_delta, f0_delta = target_delta.split(COARSE_BANDS, -1)
        envelope_delta = F.interpolate(envelope_delta[:, None], scale_factor=2, mode="bilinear")
        relative_envelope = self.envelope - get_mean_spectrum(speaker_vectors)[:, None]
        speech_mask = (FLOOR_SHARPNESS * (relative_envelope - RELATIVE_FLOOR)).sigmoid()
        f0_delta = F.avg_pool1d(
            f0_delta.mT.repeat_interleave(2, -1),
            F0_SMOOTHING_FRAMES,
            stride=1,
            padding=F0_SMOOTHING_FRAMES // 2,
            count_include_pad=False,
        )
        return ENVELOPE_SCALE * envelope_delta[:, 0] * speech_mask, f0_delta[:, 0] / LOG_F0_SCALE


def compute_median_log_f0(f0_hz: Tensor) -> Tensor:
    """Return the median log2 F0 of the voiced frames, or `DEFAULT_LOG_F0` if there are none."""
    voiced_f0_hz = f0_hz[f0_hz > 0]
    if len(voiced_f0_hz) == 0:
        return f0_hz.new_tensor(DEFAULT_LOG_F0)
    return voiced_f0_hz.log2().median()


def _interpolate_log_f0(f0_hz: Tensor) -> Tensor:
    values = f0_hz.cpu().numpy()
    voiced_indices = np.flatnonzero(values > 0)
    if len(voiced_indices) == 0:
        return torch.full_like(f0_hz, DEFAULT_LOG_F0)
    log_f0 = np.interp(np.arange(len(values)), voiced_indices, np.log2(values[voiced_indices]))
    return f0_hz.new_tensor(log_f0)
