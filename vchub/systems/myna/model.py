"""Myna's network.

1. An encoder maps content and prosody to an average voice's spectral envelope, and to keys.
2. Kernel regression on the reference's keys predicts the target speaker's residual envelope.
3. A decoder refines that estimate, with cross-attention to the reference and FiLM from its mean.
4. A predictor restores the detail of F0, which the encoder gets only smoothed.
5. A postnet upsamples to the mel frame rate, and adds the harmonics.

Batches have the leading axes (speakers, crops).
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from vchub.dsp.constants import MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.prosody import compute_prosody_features, stack_frame_pairs
from vchub.models.content_encoder import CONTENT_SIZE
from vchub.nn.attention import attend_heads_fused, split_heads, validate_attention_width
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.systems.myna.conditioning import DYNAMICS_SIZE, ConditioningFeatures
from vchub.systems.myna.prosody import F0Prediction, F0Predictor, smooth_contours

MYNA_NAME = "myna"
KEY_SIZE = 64
SPEAKER_CONDITIONING_SIZE = 128
NOISE_SIZE = 32
PROSODY_INPUT_SIZE = DYNAMICS_SIZE + 2  # With voicing and log F0.
MIN_NOISE_VARIANCE = 0.05
MAX_SQUARED_DISTANCE = 20


@dataclass(frozen=True)
class MynaConfig:
    """The number of channels, and of residual blocks in the encoder, decoder and postnet (head).

    Attributes:
        prosody_blocks: The residual blocks of the F0 predictor. Above 0, the encoder gets only
            smoothed F0 and loudness, and the network supplies their detail.
    """

    width: int = 256
    encoder_blocks: int = 3
    decoder_blocks: int = 5
    head_blocks: int = 2
    prosody_blocks: int = 0

    def __post_init__(self) -> None:
        validate_attention_width(self.width)


class Prompt(NamedTuple):
    """An encoded reference. Each tensor is (speakers, reference frames, size).

    Attributes:
        keys: The kernel regression's inputs.
        coefficients: The kernel regression's dual coefficients.
        tokens: The memory of the decoder's cross-attention.
    """

    keys: Tensor
    coefficients: Tensor
    tokens: Tensor


class EncoderOutput(NamedTuple):
    """The encoder's results, each (speakers, crops, content frames, size)."""

    hidden: Tensor
    average_envelope: Tensor
    keys: Tensor


class Synthesis(NamedTuple):
    """A rendered segment.

    Attributes:
        log_mel: (speakers, crops, frames, MEL_BANDS).
        f0_hz: The contour that its harmonics follow, (speakers, crops, frames).
        states: The keys and the postnet's last hidden state, (speakers, crops, frames / 2, size).
        f0_prediction: The F0 predictor's output, if the network has one.
    """

    log_mel: Tensor
    f0_hz: Tensor
    states: Tensor
    f0_prediction: F0Prediction | None = None


class KernelRegression(nn.Module):
    """Gaussian process regression from phonetic keys to a speaker's residual envelopes.

    The fit is in closed form, so training backpropagates through it. The kernel's constant term
    captures the speaker's mean spectrum, its linear term generalizes to phones that the reference
    lacks, and its RBF term recalls those that it has. All methods compute in float32.
    """

    FORMAT_1_NAMES: ClassVar = {"log_weights": "log_variances"}

    def __init__(self) -> None:
        super().__init__()
        # Of the constant, linear and RBF terms, and of the observation noise.
        self.log_variances = nn.Parameter(torch.tensor([1.0, -1.0, -1.0, -0.5]))

    def fit(self, keys: Tensor, targets: Tensor) -> Tensor:
        """Return the dual coefficients for `keys` and `targets`, each (speakers, frames, size)."""
        with _disable_autocast(keys):
            return solve_positive_definite(self._compute_gram_matrix(keys), targets)

    def predict(self, queries: Tensor, keys: Tensor, coefficients: Tensor) -> Tensor:
        """Return the posterior mean at `queries`, (speakers, frames, KEY_SIZE)."""
        with _disable_autocast(keys):
            return self._compute_kernel(queries, keys) @ coefficients

    def predict_leave_one_out(self, keys: Tensor, targets: Tensor) -> Tensor:
        """Predict each crop from the speaker's other crops, with a single matrix inversion.

        Args:
            keys: (speakers, crops, frames, KEY_SIZE).
            targets: (speakers, crops, frames, size).

        Returns:
            The predictions, shaped like `targets`.
        """
        crop_count, frame_count = keys.shape[1:3]
        with _disable_autocast(keys):
            gram_matrix = self._compute_gram_matrix(keys.flatten(1, 2))
            precision = torch.cholesky_inverse(_factorize(gram_matrix))
            coefficients = (precision @ targets.flatten(1, 2)).view_as(targets)
            blocks = precision.reshape(-1, crop_count, frame_count, crop_count, frame_count)
            diagonal_blocks = blocks.diagonal(0, 1, 3).permute(0, 3, 1, 2)
            errors = solve_positive_definite(diagonal_blocks, coefficients)
            return targets - errors

    def _compute_gram_matrix(self, keys: Tensor) -> Tensor:
        noise_variance = self.log_variances[3].exp() + MIN_NOISE_VARIANCE
        identity = torch.eye(keys.shape[1], device=keys.device)
        return self._compute_kernel(keys, keys) + noise_variance * identity

    def _compute_kernel(self, queries: Tensor, keys: Tensor) -> Tensor:
        constant_variance, linear_variance, rbf_variance, _ = self.log_variances.exp()
        queries = queries * queries.shape[-1] ** -0.5
        keys = keys * keys.shape[-1] ** -0.5
        dot_products = queries @ keys.mT
        query_norms = queries.square().sum(-1)[..., None]
        key_norms = keys.square().sum(-1)[..., None, :]
        squared_distances = query_norms + key_norms - 2 * dot_products
        affine_term = constant_variance + linear_variance * dot_products
        rbf_term = (-squared_distances.clamp(0, MAX_SQUARED_DISTANCE)).exp()
        return affine_term + rbf_variance * rbf_term


def _factorize(matrix: Tensor) -> Tensor:
    """Return the Cholesky factor. Batched LU on a CPU can be wrong after `set_num_threads`."""
    return torch.linalg.cholesky_ex(matrix).L


def solve_positive_definite(matrix: Tensor, targets: Tensor) -> Tensor:
    """Solve a positive definite system. Unlike `cholesky_solve`, this is batched on CUDA."""
    factor = _factorize(matrix)
    intermediate = torch.linalg.solve_triangular(factor, targets, upper=False)
    return torch.linalg.solve_triangular(factor.mT, intermediate, upper=True)


def _disable_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type, enabled=False)


class PromptAttention(nn.Module):
    """Residual cross-attention from the decoder's frames to the prompt's tokens."""

    FORMAT_1_NAMES: ClassVar = {
        "query": "query_projection",
        "key_value": "key_value_projection",
        "out": "output_projection",
    }

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_projection = nn.Linear(width, width)
        self.key_value_projection = nn.Linear(width, 2 * width)
        self.output_projection = nn.Linear(width, width)

    def forward(self, x: Tensor, tokens: Tensor, mask: Tensor | None) -> Tensor:
        """Update `x`, (speakers, crops, frames, width). `mask` is True for the tokens to use."""
        query = self.query_projection(apply_layer_norm(x)).flatten(1, 2)
        key, value = self.key_value_projection(tokens).chunk(2, -1)
        context = attend_heads_fused(split_heads(query), split_heads(key), split_heads(value), mask)
        return x + self.output_projection(context.reshape(x.shape))


class MynaModel(nn.Module):
    """Maps conditioning features and a reference to a log-mel in the reference's voice.

    Conversion calls `encode_prompt` once, and `synthesize` per segment. Adaptation calls `forward`.
    """

    FORMAT_1_NAMES: ClassVar = {
        "content_in": "content_projection",
        "prosody_in": "prosody_projection",
        "average_voice": "average_envelope_projection",
        "key": "key_projection",
        "ripple_depth": "harmonic_depth",
        "token_in": "prompt_encoder",
        "voice_in": "speaker_projection",
        "estimate_in": "envelope_projection",
        "attention": "cross_attention",
        "detail_in": "harmonic_projection",
        "head": "postnet",
        "out": "output_projection",
    }

    def __init__(self, config: MynaConfig) -> None:
        super().__init__()
        width = config.width
        self.content_projection = nn.Linear(CONTENT_SIZE, width)
        self.prosody_projection = nn.Linear(2 * PROSODY_INPUT_SIZE, width)
        self.encoder = nn.ModuleList(
            ResidualBlock(width, expansion=3) for _ in range(config.encoder_blocks)
        )
        self.average_envelope_projection = nn.Linear(width, MEL_BANDS)
        self.key_projection = nn.Linear(width, KEY_SIZE)
        self.regression = KernelRegression()
        self.harmonic_depth = nn.Parameter(torch.linspace(0.9, 0.2, MEL_BANDS))

        self.prompt_encoder = nn.Sequential(
            nn.Linear(width + 2 * MEL_BANDS, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.LayerNorm(width),
        )
        self.speaker_projection = nn.Sequential(
            nn.Linear(width, SPEAKER_CONDITIONING_SIZE), nn.SiLU()
        )
        self.envelope_projection = nn.Linear(MEL_BANDS, width)
        self.decoder = nn.ModuleList(
            ResidualBlock(width, expansion=3, conditioning_size=SPEAKER_CONDITIONING_SIZE)
            for _ in range(config.decoder_blocks)
        )
        self.cross_attention = nn.ModuleList(
            PromptAttention(width) for _ in range(config.decoder_blocks // 2)
        )

        self.upsample = nn.Linear(width, 2 * width)
        self.harmonic_projection = nn.Linear(MEL_BANDS + PROSODY_INPUT_SIZE + NOISE_SIZE, width)
        self.postnet = nn.ModuleList(
            ResidualBlock(width, expansion=2, conditioning_size=SPEAKER_CONDITIONING_SIZE)
            for _ in range(config.head_blocks)
        )
        self.output_projection = nn.Linear(width, 2 * MEL_BANDS)
        nn.init.zeros_(self.output_projection.weight)
        self.f0_predictor = (
            F0Predictor(width, config.prosody_blocks) if config.prosody_blocks else None
        )

    def forward(
        self, features: ConditioningFeatures, reference_mel: Tensor, noise: Tensor
    ) -> Synthesis:
        """Synthesize each crop with the same speaker's other crops as its reference.

        Args:
            features: Of every crop.
            reference_mel: Every crop's log-mel. No crop's output depends on its own.
            noise: Standard normal, (speakers, crops, frames, NOISE_SIZE).
        """
        encoded = self._encode(features)
        crop_count, frame_count = encoded.hidden.shape[1:3]
        residual, tokens = self._encode_reference(encoded, features, reference_mel)
        predicted_residual = self.regression.predict_leave_one_out(encoded.keys, residual)
        crop_means = tokens.mean(2, keepdim=True)
        other_crop_means = (crop_means.sum(1, keepdim=True) - crop_means) / (crop_count - 1)
        speaker = self.speaker_projection(other_crop_means)
        crop_indices = torch.arange(crop_count, device=tokens.device).repeat_interleave(frame_count)
        is_other_crop = crop_indices[:, None] != crop_indices
        envelope = encoded.average_envelope + predicted_residual
        hidden = self._decode(
            encoded.hidden, envelope, speaker, tokens.flatten(1, 2), is_other_crop
        )
        return self._apply_postnet(hidden, envelope, speaker, encoded.keys, features, noise)

    def encode_prompt(self, features: ConditioningFeatures, reference_mel: Tensor) -> Prompt:
        """Encode each speaker's reference from all its crops."""
        encoded = self._encode(features)
        residual, tokens = self._encode_reference(encoded, features, reference_mel)
        keys = encoded.keys.flatten(1, 2)
        return Prompt(keys, self.regression.fit(keys, residual.flatten(1, 2)), tokens.flatten(1, 2))

    def synthesize(
        self,
        features: ConditioningFeatures,
        prompt: Prompt,
        noise: Tensor,
        should_predict_f0: bool = False,
    ) -> Synthesis:
        """Render `features` in the voice of `prompt`. Shapes are as in `forward`.

        With `should_predict_f0`, the harmonics follow the F0 predictor's contour, if the network
        has one, instead of the exact contour in `features`.
        """
        encoded = self._encode(features)
        predicted_residual = self.regression.predict(
            encoded.keys.flatten(1, 2), prompt.keys, prompt.coefficients
        )
        speaker = self.speaker_projection(prompt.tokens.mean(1))[:, None, None]
        envelope = encoded.average_envelope + predicted_residual.view_as(encoded.average_envelope)
        hidden = self._decode(encoded.hidden, envelope, speaker, prompt.tokens, mask=None)
        f0_prediction = None
        if self.f0_predictor is not None:
            f0_prediction = self.f0_predictor(hidden, features.f0_hz)
            if should_predict_f0:
                with _disable_autocast(hidden):
                    features = features.replace_f0(f0_prediction.to_hz())
        synthesis = self._apply_postnet(hidden, envelope, speaker, encoded.keys, features, noise)
        return synthesis._replace(f0_prediction=f0_prediction)

    def get_adaptable_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that follow the kernel regression, except the F0 predictor's."""
        modules = (
            self.prompt_encoder,
            self.speaker_projection,
            self.envelope_projection,
            self.decoder,
            self.cross_attention,
            self.upsample,
            self.harmonic_projection,
            self.postnet,
            self.output_projection,
        )
        return [parameter for module in modules for parameter in module.parameters()]

    def _encode(self, features: ConditioningFeatures) -> EncoderOutput:
        prosody = compute_prosody_features(features.f0_hz, features.dynamics)
        if self.f0_predictor is not None:
            prosody = smooth_contours(prosody)
        x = self.content_projection(features.content)
        x = x + self.prosody_projection(stack_frame_pairs(prosody))
        for block in self.encoder:
            x = block(x)
        x = apply_layer_norm(x)
        average_envelope = self.average_envelope_projection(x).float()
        return EncoderOutput(x, average_envelope, self.key_projection(x).float())

    def _encode_reference(
        self, encoded: EncoderOutput, features: ConditioningFeatures, reference_mel: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the reference's envelope minus the average voice's, and the prompt's tokens."""
        harmonics = self.harmonic_depth * features.harmonic_template
        envelope_pairs = stack_frame_pairs(reference_mel - TYPICAL_LOG_MEL - harmonics)
        envelope = (envelope_pairs[..., :MEL_BANDS] + envelope_pairs[..., MEL_BANDS:]) / 2
        residual = envelope - encoded.average_envelope
        scaled_pairs = (envelope_pairs / 2).to(encoded.hidden.dtype)
        return residual, self.prompt_encoder(torch.cat([encoded.hidden, scaled_pairs], -1))

    def _decode(
        self, hidden: Tensor, envelope: Tensor, speaker: Tensor, tokens: Tensor, mask: Tensor | None
    ) -> Tensor:
        x = hidden + self.envelope_projection(envelope)
        for index, block in enumerate(self.decoder):
            if index % 2 == 1:
                x = self.cross_attention[index // 2](x, tokens, mask)
            x = block(x, speaker)
        return x

    def _apply_postnet(
        self,
        hidden: Tensor,
        envelope: Tensor,
        speaker: Tensor,
        keys: Tensor,
        features: ConditioningFeatures,
        noise: Tensor,
    ) -> Synthesis:
        template = features.harmonic_template
        dynamics = features.dynamics
        if self.f0_predictor is not None:
            dynamics = smooth_contours(dynamics)
        prosody = compute_prosody_features(features.f0_hz, dynamics)
        x = self.upsample(apply_layer_norm(hidden)).view(*features.f0_hz.shape, -1)
        x = x + self.harmonic_projection(torch.cat([template, prosody, noise], -1))
        for block in self.postnet:
            x = block(x, speaker)
        x = apply_layer_norm(x)
        correction, depth = self.output_projection(x).float().chunk(2, -1)
        log_envelope = TYPICAL_LOG_MEL + envelope.repeat_interleave(2, -2) + correction
        log_mel = log_envelope + (self.harmonic_depth + 0.5 * depth) * template
        parts = (keys, x.detach().unflatten(-2, (-1, 2)).mean(-2))
        states = torch.cat([part.detach().float() * part.shape[-1] ** -0.5 for part in parts], -1)
        return Synthesis(log_mel, features.f0_hz, states)
