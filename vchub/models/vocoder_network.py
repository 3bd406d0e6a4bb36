"""The vocoder's network: a harmonic source-filter model, from the shared mel and F0 to 24 kHz.

The band above 8 kHz is predicted. Every layer is local in time, so chunks with enough context give
the samples that the whole sequence gives.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS, OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE
from vchub.dsp.full_band import (
    BAND_COUNT,
    OUTPUT_STFT,
    compute_log_bands,
    compute_pulse_template,
    interpolate_bands,
)
from vchub.dsp.harmonics import (
    compute_frame_phases,
    fill_unvoiced,
    run_oscillator,
    upsample_linear,
)
from vchub.dsp.mel import MIN_POWER, StftConfig, istft, stft
from vchub.dsp.smoothing import compute_moving_average
from vchub.nn.blocks import apply_layer_norm

VOCODER_NAME = "vocoder"
MIN_LOG_MEL = -11.5
TRUSTED_BANDS = 124  # Resamplers roll off the mel bands above these, so they are predicted too.
PREDICTED_BANDS = BAND_COUNT - TRUSTED_BANDS
ANCHOR_BANDS = slice(112, TRUSTED_BANDS)  # The predicted bands are offsets from their mean.
EXTRAPOLATION_BANDS = slice(TRUSTED_BANDS - 3, TRUSTED_BANDS)
MOVING_AVERAGE_BAND_COUNT = 7
CEPSTRUM_LENGTH = 45  # In samples of quefrency: shorter than the period of any speaking voice.
MAX_LOG_ERROR = 4
KERNEL_SIZE = 5
CORRECTION_BLOCKS = 2
SUBBAND_BLOCKS = 3
FIXED_CONTEXT_FRAMES = 18  # Of the STFTs, and of the correction and subband blocks.
SUBFRAMES = 4  # Per mel frame.
SUBFRAME_STFT = StftConfig(OUTPUT_HOP_LENGTH // SUBFRAMES, OUTPUT_HOP_LENGTH)
SUBBANDS = 8
SUBBAND_BINS = SUBFRAME_STFT.fft_size // 2 // SUBBANDS


@dataclass(frozen=True)
class VocoderConfig:
    """The vocoder's size.

    Attributes:
        width: The number of channels per frame.
        blocks: The number of residual blocks that predict the filter.
        subband_width: The number of channels per subframe and subband.
    """

    width: int = 160
    blocks: int = 3
    subband_width: int = 24


class OscillatorTrack(NamedTuple):
    """The oscillator's state at each frame. Slices of it continue the whole sequence's phase.

    Attributes:
        f0_hz: (..., frames), with the nearest voiced value in unvoiced frames.
        phases: (..., frames), in cycles.
    """

    f0_hz: Tensor
    phases: Tensor

    @classmethod
    def from_f0(cls, f0_hz: Tensor) -> Self:
        """Integrate `f0_hz`, (..., frames) with 0 where unvoiced, from a phase of 0."""
        filled_f0_hz = fill_unvoiced(f0_hz)
        return cls(filled_f0_hz, compute_frame_phases(filled_f0_hz, OUTPUT_SAMPLE_RATE))

    def generate_pulses(self) -> tuple[Tensor, Tensor]:
        """Return the pulse train and its phase in radians, both (..., samples)."""
        return run_oscillator(self.f0_hz, self.phases, OUTPUT_SAMPLE_RATE)


class ConvNeXtBlock(nn.Module):
    """A depthwise convolution and a feed-forward network, over (batch, frames, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(width, width, KERNEL_SIZE, padding="same", groups=width)
        self.expand = nn.Linear(width, 3 * width)
        self.project = nn.Linear(3 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` plus the block's residual."""
        mixed = apply_layer_norm(self.depthwise(x.mT).mT)
        return x.add(self.project(F.gelu(self.expand(mixed))), alpha=0.5)


class SubbandBlock(nn.Module):
    """The two-dimensional form of `ConvNeXtBlock`, over (batch, subframes, subbands, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, (KERNEL_SIZE, 3), padding="same", groups=width)
        self.expand = nn.Linear(width, 2 * width)
        self.project = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` plus the block's residual."""
        mixed = apply_layer_norm(self.depthwise(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        return x.add(self.project(F.gelu(self.expand(mixed))))


class VocoderNetwork(nn.Module):
    """Three stages: filter the excitation, correct the bands' error, and shape 2.5 ms subframes.

    The heads start at zero, so an untrained network is a plain source-filter synthesizer.

    Attributes:
        context_frames: The receptive field on each side of a frame.
    """

    def __init__(self, config: VocoderConfig) -> None:
        super().__init__()
        width, subband_width = config.width, config.subband_width
        self.context_frames = FIXED_CONTEXT_FRAMES + config.blocks * (KERNEL_SIZE // 2)
        self.input_projection = nn.Linear(3 * MEL_BANDS + 2, width)
        self.filter_blocks = nn.Sequential(*(ConvNeXtBlock(width) for _ in range(config.blocks)))
        self.filter_head = nn.Linear(width, 4 * BAND_COUNT + PREDICTED_BANDS + 2 * SUBFRAMES)
        self.error_projection = nn.Linear(BAND_COUNT, width)
        self.correction_blocks = nn.Sequential(
            *(ConvNeXtBlock(width) for _ in range(CORRECTION_BLOCKS))
        )
        self.correction_head = nn.Linear(width, 2 * BAND_COUNT)
        self.subband_input = nn.Linear(3 * SUBBAND_BINS + 3, subband_width)
        self.subband_condition = nn.Linear(width, SUBBANDS * subband_width)
        self.subframe_embedding = nn.Parameter(
            0.1 * torch.randn(SUBFRAMES, SUBBANDS, subband_width)
        )
        self.subband_blocks = nn.Sequential(
            *(SubbandBlock(subband_width) for _ in range(SUBBAND_BLOCKS))
        )
        self.subband_head = nn.Linear(subband_width, 4 * SUBBAND_BINS)
        for head in (self.filter_head, self.correction_head, self.subband_head):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(
        self,
        log_mel: Tensor,
        f0_hz: Tensor,
        noise: Tensor,
        oscillator: OscillatorTrack | None = None,
    ) -> Tensor:
        """Synthesize (batch, frames * OUTPUT_HOP_LENGTH) samples at `OUTPUT_SAMPLE_RATE`.

        Args:
            log_mel: (batch, frames, MEL_BANDS), of speech at about `SPEECH_RMS`.
            f0_hz: (batch, frames), with 0 where unvoiced.
            noise: Standard normal samples, with the shape of the result.
            oscillator: These frames' slice of a longer sequence's track. None starts at phase 0.
        """
        if oscillator is None:
            oscillator = OscillatorTrack.from_f0(f0_hz)
        log_mel = _replace_rolled_off_bands(log_mel).clamp_min(MIN_LOG_MEL)
        voicing = (f0_hz > 0).float()[..., None]
        pulses, phase = oscillator.generate_pulses()
        # The offsets and scales bring each input to about zero mean and unit variance.
        features = [
            log_mel / 2 + 3,
            log_mel - compute_moving_average(log_mel, 7),
            compute_pulse_template(pulses) / 2,
            voicing,
            2 * (oscillator.f0_hz[..., None] / 150).log(),
        ]
        hidden = self.filter_blocks(self.input_projection(torch.cat(features, -1)))
        waveform, target = self._filter_excitation(hidden, log_mel, voicing, pulses, phase, noise)
        waveform, hidden = self._correct_bands(waveform, target, hidden)
        return self._refine_subframes(waveform, hidden, phase)

    def _filter_excitation(
        self,
        hidden: Tensor,
        log_mel: Tensor,
        voicing: Tensor,
        pulses: Tensor,
        phase: Tensor,
        noise: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the filtered excitation, and the target log magnitudes of all the bands."""
        output = self.filter_head(apply_layer_norm(hidden))
        periodicity, phase_shift, modulation, strength, high_offsets, subframe_gains = output.split(
            [*[BAND_COUNT] * 4, PREDICTED_BANDS, 2 * SUBFRAMES], -1
        )
        anchor = log_mel[..., ANCHOR_BANDS].mean(-1, keepdim=True)
        predicted_bands = anchor - 0.7 + high_offsets.clamp(-6, 3)
        target = torch.cat([log_mel[..., :TRUSTED_BANDS], predicted_bands], -1)
        target = _smooth_predicted_bands(target)

        pulse_gain, noise_gain = (
            upsample_linear((2 * (gains / 4).tanh()).exp().flatten(1), SUBFRAME_STFT.hop_length)
            for gains in subframe_gains.chunk(2, -1)
        )
        noise = noise * noise_gain
        # Breath noise is modulated by the glottal cycle.
        modulated_noise = stft(noise * (phase - 0.5).cos(), OUTPUT_STFT)
        aperiodic = (
            stft(noise, OUTPUT_STFT) + interpolate_bands(modulation.tanh()) * modulated_noise
        )
        harmonic_share = interpolate_bands((periodicity + 5 * voicing - 3.5).sigmoid())
        harmonic_gain = _polar_to_complex(harmonic_share + 1e-6, interpolate_bands(phase_shift))
        periodic = harmonic_gain * stft(pulses * pulse_gain, OUTPUT_STFT)
        excitation = periodic + (1 - harmonic_share) * aperiodic
        spectrum = excitation * _compute_minimum_phase_filter(target)

        # The level always follows the target; `strength` sets how far the fine structure does.
        error = target - compute_log_bands(spectrum)
        smooth_error = compute_moving_average(error, 9)
        fine_error = (error - smooth_error).clamp(-MAX_LOG_ERROR, MAX_LOG_ERROR)
        log_gain = smooth_error + 1.2 * (strength + 1).sigmoid() * fine_error
        return istft(spectrum * interpolate_bands(log_gain).exp(), OUTPUT_STFT), target

    def _correct_bands(
        self, waveform: Tensor, target: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Reduce the error that overlap-add leaves. Return the waveform and a new `hidden`."""
        spectrum = stft(waveform, OUTPUT_STFT)
        error = (target - compute_log_bands(spectrum)).clamp(-MAX_LOG_ERROR, MAX_LOG_ERROR)
        hidden = apply_layer_norm(self.correction_blocks(hidden + self.error_projection(2 * error)))
        strength, offset = self.correction_head(hidden).chunk(2, -1)
        log_gain = (2 * strength.sigmoid() * error + _smooth_predicted_bands(offset) / 2).clamp(
            -6, 4
        )
        return istft(spectrum * interpolate_bands(log_gain).exp(), OUTPUT_STFT), hidden

    def _refine_subframes(self, waveform: Tensor, hidden: Tensor, phase: Tensor) -> Tensor:
        """Add a complex residual to a 10 ms STFT, for bursts and pitch-synchronous detail."""
        spectrum = stft(waveform, SUBFRAME_STFT)[..., :-1]
        real, imag = spectrum.real.contiguous(), spectrum.imag.contiguous()
        mean_power = compute_moving_average(compute_moving_average(real**2 + imag**2, 9, -2), 3)
        scale = (mean_power + 1e-10).sqrt()
        real, imag, scale = (
            bins.unflatten(-1, (SUBBANDS, SUBBAND_BINS))
            for bins in (real / scale, imag / scale, scale)
        )
        phase = phase[:, :: SUBFRAME_STFT.hop_length, None, None].expand(-1, -1, SUBBANDS, 1)
        features = [
            real,
            imag,
            (real**2 + imag**2 + MIN_POWER).sqrt(),
            phase.cos(),
            phase.sin(),
            scale.log().mean(-1, keepdim=True) / 2 + 1.5,
        ]
        condition = self.subband_condition(hidden).unflatten(-1, (1, SUBBANDS, -1))
        condition = (condition + self.subframe_embedding).flatten(1, 2)
        x = self.subband_blocks(self.subband_input(torch.cat(features, -1)) + condition)
        mask_real, mask_imag, offset_real, offset_imag = (
            part.contiguous() for part in self.subband_head(x).chunk(4, -1)
        )
        residual = torch.complex(
            scale * offset_real.addcmul(real, mask_real).addcmul(imag, mask_imag, value=-1),
            scale * offset_imag.addcmul(real, mask_imag).addcmul(imag, mask_real),
        )
        return waveform.add(istft(residual.flatten(-2), SUBFRAME_STFT), alpha=0.3)


def _replace_rolled_off_bands(log_mel: Tensor) -> Tensor:
    """Set the bands above `TRUSTED_BANDS` to the level just below them.

    Every 16 kHz mel rolls off there. The network would extrapolate that slope, and predict 3 to
    5 dB too little above 8 kHz.
    """
    level = log_mel[..., EXTRAPOLATION_BANDS].mean(-1, keepdim=True)
    top_bands = level.expand_as(log_mel[..., TRUSTED_BANDS:])
    return torch.cat([log_mel[..., :TRUSTED_BANDS], top_bands], -1)


def _smooth_predicted_bands(band_values: Tensor) -> Tensor:
    """Apply a moving average across the predicted bands, to remove the per-band output bias."""
    smoothed = compute_moving_average(band_values, MOVING_AVERAGE_BAND_COUNT)
    return torch.cat([band_values[..., :TRUSTED_BANDS], smoothed[..., TRUSTED_BANDS:]], -1)


def _polar_to_complex(magnitude: Tensor, angle: Tensor) -> Tensor:
    """Equal `torch.polar`, whose CPU kernel is not vectorized."""
    return torch.complex(magnitude * angle.cos(), magnitude * angle.sin())


def _compute_minimum_phase_filter(log_bands: Tensor) -> Tensor:
    """Map (..., BAND_COUNT) to a complex response, (..., bins), with their smoothed envelope."""
    to_cepstrum, to_log_magnitude, to_phase = _get_cepstrum_matrices(log_bands.device)
    cepstrum = log_bands @ to_cepstrum
    return _polar_to_complex((cepstrum @ to_log_magnitude).exp(), cepstrum @ to_phase)


@cache
def _get_cepstrum_matrices(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the linear maps from bands to a causal cepstrum, and from that to a log response.

    The first is (BAND_COUNT, CEPSTRUM_LENGTH). The others, for the response's real and imaginary
    parts, are (CEPSTRUM_LENGTH, bins).
    """
    to_cepstrum = torch.fft.irfft(interpolate_bands(torch.eye(BAND_COUNT)))[:, :CEPSTRUM_LENGTH]
    to_cepstrum[:, 1:] *= 2
    to_log_response = torch.fft.rfft(torch.eye(CEPSTRUM_LENGTH), OUTPUT_STFT.fft_size)
    return (
        to_cepstrum.contiguous().to(device),
        to_log_response.real.contiguous().to(device),
        to_log_response.imag.contiguous().to(device),
    )
