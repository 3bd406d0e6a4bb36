"""The vocoder's least-squares GAN discriminators, on complex spectrograms and on periods.

They follow UnivNet's multi-resolution and HiFi-GAN's multi-period discriminators.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.parametrizations import weight_norm

from vchub.dsp.mel import HOPS_PER_WINDOW, StftConfig, compute_magnitude, stft
from vchub.nn.devices import autocast_if_fast

LEAKY_RELU_SLOPE = 0.1
SPECTRAL_CHANNELS = 8
PERIODIC_CHANNELS = 3
MAGNITUDE_FLOOR = 2e-3
MAGNITUDE_EXPONENT = 0.3
PRE_EMPHASIS = 0.9
FEATURE_MATCHING_WEIGHT = 2
# Features are compared after pooling in time, because the generated pulses do not have the
# recording's phase.
FEATURE_POOLING_SIZE = (4, 1)

type Activations = list[list[Tensor]]  # For each discriminator: its features, and then its scores.


class Layer(NamedTuple):
    """A two-dimensional convolution, whose first axis is time."""

    channels: int
    kernel_size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)


class DiscriminatorConfig(NamedTuple):
    """The spectral discriminators' FFT sizes and layers, and the periodic ones' periods."""

    fft_sizes: tuple[int, ...]
    spectral_layers: tuple[Layer, ...]
    periods: tuple[int, ...]


SMALL_DISCRIMINATOR = DiscriminatorConfig(
    fft_sizes=(1024, 192),
    spectral_layers=(
        Layer(16, (3, 5), (2, 4)),
        Layer(32, (3, 3), (1, 2)),
        Layer(32, (3, 3)),
        Layer(1, (3, 3)),
    ),
    periods=(),
)
LARGE_DISCRIMINATOR = DiscriminatorConfig(
    fft_sizes=(2048, 768, 192),
    spectral_layers=(
        Layer(32, (3, 5), (1, 2)),
        Layer(64, (3, 5), (1, 2)),
        Layer(128, (3, 5), (2, 2)),
        Layer(128, (3, 3)),
        Layer(1, (3, 3)),
    ),
    periods=(2, 3, 5, 7),
)
PERIODIC_LAYERS = (
    *(Layer(channels, (5, 1), (3, 1)) for channels in (32, 128, 256, 512)),
    Layer(512, (3, 1)),
    Layer(1, (3, 1)),
)


class ConvolutionStack(nn.Module):
    """Weight-normalized convolutions, of which the last one outputs scores."""

    def __init__(self, input_channels: int, layers: Sequence[Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for channels, kernel_size, stride in layers:
            padding = (kernel_size[0] // 2, kernel_size[1] // 2)
            convolution = nn.Conv2d(input_channels, channels, kernel_size, stride, padding)
            self.layers.append(weight_norm(convolution))
            input_channels = channels

    def forward(self, x: Tensor) -> list[Tensor]:
        """Map (batch, time, width, channels) to the output of each layer after the first."""
        *hidden_layers, output_layer = self.layers
        outputs = [x.permute(0, 3, 1, 2)]  # The channels stay last in memory, which is fastest.
        with autocast_if_fast(x.device):
            for layer in hidden_layers:
                outputs.append(F.leaky_relu(layer(outputs[-1]), LEAKY_RELU_SLOPE))
            return [*outputs[2:], output_layer(outputs[-1]).float()]


class WaveformDiscriminator(nn.Module):
    """Scores waveforms at `OUTPUT_SAMPLE_RATE`: 1 means real, and 0 generated."""

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.config = config
        self.spectral_stacks = nn.ModuleList(
            ConvolutionStack(SPECTRAL_CHANNELS, config.spectral_layers) for _ in config.fft_sizes
        )
        self.periodic_stacks = nn.ModuleList(
            ConvolutionStack(PERIODIC_CHANNELS, PERIODIC_LAYERS) for _ in config.periods
        )

    def forward(self, waveform: Tensor) -> Activations:
        """Score (batch, samples)."""
        inputs = [_compute_spectral_input(waveform, size) for size in self.config.fft_sizes]
        inputs += [_compute_periodic_input(waveform, period) for period in self.config.periods]
        stacks = [*self.spectral_stacks, *self.periodic_stacks]
        return [stack(x) for stack, x in zip(stacks, inputs, strict=True)]

    def compute_losses(self, generated: Tensor, real: Tensor, weight: float) -> dict[str, Tensor]:
        """Return the discriminator's loss, `critic`, and the generator's two losses.

        Each loss has gradients only for its own network, so one backward pass trains both.

        Args:
            generated: (batch, samples).
            real: The recordings that `generated` reconstructs.
            weight: Scales the generator's losses, `adversarial` and `feature_matching`.
        """
        real_activations = self(real)
        critic_loss = _sum_score_errors(real_activations, 1)
        critic_loss = critic_loss + _sum_score_errors(self(generated.detach()), 0)
        frozen_parameters = {name: value.detach() for name, value in self.named_parameters()}
        generated_activations = functional_call(self, frozen_parameters, (generated,))
        feature_loss = _sum_feature_errors(generated_activations, real_activations)
        return {
            "critic": critic_loss,
            "adversarial": weight * _sum_score_errors(generated_activations, 1),
            "feature_matching": weight * FEATURE_MATCHING_WEIGHT * feature_loss,
        }


def _compute_spectral_input(waveform: Tensor, fft_size: int) -> Tensor:
    """Return (batch, frames, bins, SPECTRAL_CHANNELS), with each channel at about unit scale."""
    spectrum = stft(waveform, StftConfig(fft_size // HOPS_PER_WINDOW, fft_size))[..., :-1]
    spectrum = spectrum * (16 / math.sqrt(fft_size))
    magnitude = compute_magnitude(spectrum) + MAGNITUDE_FLOOR
    compressed_magnitude = 2 * magnitude**MAGNITUDE_EXPONENT
    gain = compressed_magnitude / magnitude
    channels = [spectrum.real * gain, spectrum.imag * gain, compressed_magnitude]
    channels.append(magnitude.log() / 2 + 1.5)
    # A convolution cannot otherwise tell the frequency that it is at.
    position = torch.linspace(0, 1, fft_size // 2, device=waveform.device).sqrt()
    encodings = [position, (3 * position).cos(), (6 * position).cos(), (6 * position).sin()]
    return torch.stack(torch.broadcast_tensors(*channels, *encodings), -1)


def _compute_periodic_input(waveform: Tensor, period: int) -> Tensor:
    """Return (batch, samples // period, period, PERIODIC_CHANNELS), at about unit scale."""
    emphasized = waveform - PRE_EMPHASIS * F.pad(waveform, (1, -1))
    channels = torch.stack([8 * waveform, 24 * emphasized, (200 * emphasized).asinh() / 2], -1)
    return channels[:, : waveform.shape[1] // period * period].unflatten(1, (-1, period))


def _sum_score_errors(activations: Activations, label: float) -> Tensor:
    return torch.stack([(outputs[-1] - label).square().mean() for outputs in activations]).sum()


def _sum_feature_errors(
    generated_activations: Activations, real_activations: Activations
) -> Tensor:
    errors = [
        F.avg_pool2d(generated - real.detach(), FEATURE_POOLING_SIZE).float().abs().mean()
        for outputs, real_outputs in zip(generated_activations, real_activations, strict=True)
        for generated, real in zip(outputs[:-1], real_outputs[:-1], strict=True)
    ]
    return torch.stack(errors).sum()
