"""The ZSDEVC model: its encoders, diffusion decoder, prosody predictors and mel decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.dsp.constants import LOG_MEL_SCALE, MEL_BANDS, TYPICAL_LOG_MEL
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.prosody import (
    PROSODY_SIZE,
    compute_loudness,
    compute_prosody_features,
    stack_frame_pairs,
)
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.models.postnet import Postnet
from vchub.models.speaker_encoder import SPEAKER_VECTOR_SIZE
from vchub.nn.blocks import ResidualBlock, apply_layer_norm
from vchub.nn.diffusion import TIME_EMBEDDING_SIZE, embed_time
from vchub.systems.zsdevc.features import COARSE_BANDS, EMOTION_INPUT_SIZE, TARGET_SIZE

SYSTEM_NAME = "zsdevc"
MAX_EMOTIONS = 64
MAX_LABEL_BYTES = 48
EMOTION_FEATURE_SIZE = 64  # The emotion encoder's output, before its projection.
EMOTION_STYLE_SIZE = 8
SPEAKER_STYLE_SIZE = 64
ENCODER_WIDTH = 128
FILM_CONDITIONING_SIZE = 128
DOWNSAMPLING_FACTOR = 4  # Gives the middle blocks a receptive field of a whole phrase.
LOG_DURATION_SCALE = 0.1


@dataclass(frozen=True)
class ZsdevcConfig:
    """Architecture hyperparameters.

    Attributes:
        blocks: The diffusion decoder's blocks at the content frame rate.
        slow_blocks: Its blocks at the downsampled rate.
        renderer_blocks: The blocks of the mel decoder, and also of its postnet.
    """

    width: int = 192
    blocks: int = 4
    slow_blocks: int = 4
    renderer_blocks: int = 2


class StyleEmbeddings(NamedTuple):
    """The projected embeddings: (batch, SPEAKER_STYLE_SIZE) and (batch, EMOTION_STYLE_SIZE)."""

    speaker: Tensor
    emotion: Tensor


class EmotionEncoder(nn.Module):
    """An utterance-level encoder with statistics pooling."""

    FORMAT_1_NAMES: ClassVar = {
        "frames": "frame_encoder",
        "slow": "downsampled_encoder",
        "out": "output_projection",
    }

    def __init__(self) -> None:
        super().__init__()
        self.frame_encoder = _create_encoder(EMOTION_INPUT_SIZE, block_count=2)
        self.downsampled_encoder = _create_encoder(
            DOWNSAMPLING_FACTOR * ENCODER_WIDTH, block_count=2
        )
        self.output_projection = nn.Linear(2 * ENCODER_WIDTH, EMOTION_FEATURE_SIZE)

    def forward(self, emotion_input: Tensor) -> Tensor:
        """Map (batch, frames, EMOTION_INPUT_SIZE) to (batch, EMOTION_FEATURE_SIZE)."""
        x = apply_layer_norm(self.frame_encoder(emotion_input))
        x = F.silu(apply_layer_norm(self.downsampled_encoder(_stack_frames(x))))
        statistics = torch.cat([x.mean(1), x.std(1, correction=0)], -1)
        return apply_layer_norm(self.output_projection(statistics).float())


class DiffusionDecoder(nn.Module):
    """A one-level U-Net, conditioned on both embeddings through FiLM."""

    FORMAT_1_NAMES: ClassVar = {
        "frames_in": "input_projection",
        "emotion_in": "emotion_projection",
        "steering": "conditioning_mlp",
        "slow": "downsampled_blocks",
        "down": "downsample",
        "up": "upsample",
        "out": "output_projection",
        "passing": "skip_gate",
    }

    def __init__(self, config: ZsdevcConfig) -> None:
        super().__init__()
        width = config.width
        self.input_projection = nn.Linear(TARGET_SIZE + COARSE_BANDS, width)
        self.emotion_projection = nn.Linear(EMOTION_STYLE_SIZE, width)
        self.conditioning_mlp = nn.Sequential(
            nn.Linear(
                SPEAKER_STYLE_SIZE + EMOTION_STYLE_SIZE + TIME_EMBEDDING_SIZE,
                FILM_CONDITIONING_SIZE,
            ),
            nn.SiLU(),
        )
        self.blocks = nn.ModuleList(
            ResidualBlock(width, 2, FILM_CONDITIONING_SIZE) for _ in range(config.blocks)
        )
        self.downsampled_blocks = nn.ModuleList(
            ResidualBlock(width, 2, FILM_CONDITIONING_SIZE) for _ in range(config.slow_blocks)
        )
        self.downsample = nn.Linear(DOWNSAMPLING_FACTOR * width, width)
        self.upsample = nn.Linear(width, width)
        self.output_projection = nn.Linear(width, TARGET_SIZE)
        self.skip_gate = nn.Linear(TIME_EMBEDDING_SIZE, TARGET_SIZE)

    def forward(
        self, noisy_target: Tensor, time: Tensor, average_voice: Tensor, style: StyleEmbeddings
    ) -> Tensor:
        """Predict the velocity of (batch, frames, TARGET_SIZE) `noisy_target`.

        `noisy_target` is relative to `average_voice`, the mean at which the forward process ends.
        """
        time_embedding = embed_time(time)
        conditioning = self.conditioning_mlp(torch.cat([*style, time_embedding], -1))[:, None]
        x = self.input_projection(torch.cat([noisy_target, average_voice], -1))
        x = x + self.emotion_projection(style.emotion)[:, None]
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2:
                x = x + self._run_downsampled_blocks(x, conditioning)
            x = block(x, conditioning)
        velocity = self.output_projection(x).float()
        return velocity + self.skip_gate(time_embedding)[:, None] * noisy_target

    def _run_downsampled_blocks(self, x: Tensor, conditioning: Tensor) -> Tensor:
        frame_count = x.shape[1]
        x = self.downsample(_stack_frames(x))
        for block in self.downsampled_blocks:
            x = block(x, conditioning)
        return self.upsample(x).repeat_interleave(DOWNSAMPLING_FACTOR, 1)[:, :frame_count]


class MelDecoder(nn.Module):
    """A decoder from an envelope and F0 to a log-mel, with an emotion-dependent harmonic depth."""

    FORMAT_1_NAMES: ClassVar = {"frames_in": "input_projection"}

    def __init__(self, config: ZsdevcConfig) -> None:
        super().__init__()
        width = config.width
        self.input_projection = nn.Linear(2 * (MEL_BANDS + PROSODY_SIZE) + BOTTLENECK_SIZE, width)
        self.blocks = nn.Sequential(
            *(ResidualBlock(width, 2) for _ in range(config.renderer_blocks))
        )
        self.postnet = Postnet(width, config.renderer_blocks, PROSODY_SIZE + EMOTION_STYLE_SIZE)

    def forward(
        self, envelope: Tensor, f0_hz: Tensor, bottleneck: Tensor, emotion: Tensor
    ) -> Tensor:
        """Return a log-mel shaped like `envelope`. `emotion` has 1 frame, or one per mel frame."""
        with torch.autocast(f0_hz.device.type, enabled=False):
            harmonic_template = compute_harmonic_template(f0_hz)
            prosody = compute_prosody_features(f0_hz, compute_loudness(envelope))
        normalized_envelope = (envelope - TYPICAL_LOG_MEL) / LOG_MEL_SCALE
        frames = stack_frame_pairs(torch.cat([normalized_envelope, prosody], -1))
        hidden_state = self.blocks(self.input_projection(torch.cat([frames, bottleneck], -1)))
        postnet_features = torch.cat([prosody, emotion.expand(-1, f0_hz.shape[1], -1)], -1)
        return envelope + self.postnet(hidden_state, harmonic_template, postnet_features)


class ZsdevcModel(nn.Module):
    """Every network that inference needs, with the training corpus's emotion labels.

    Attributes:
        label_bytes: Each label in UTF-8, zero-padded, so that the weights file stores the labels.
        mean_emotion_features: The emotion encoder's mean output for each label.
        mean_speaker_vector: The mean over the training actors.
    """

    FORMAT_1_NAMES: ClassVar = {
        "average_voice": "average_voice_encoder",
        "emotion_map": "emotion_projection",
        "speaker_map": "speaker_projection",
        "classes": "emotion_classifier",
        "renderer": "mel_decoder",
        "pace": "duration_predictor",
        "level": "gain_predictor",
        "spellings": "label_bytes",
        "typical_feelings": "mean_emotion_features",
        "typical_timbre": "mean_speaker_vector",
    }

    label_bytes: Tensor
    mean_emotion_features: Tensor
    mean_speaker_vector: Tensor

    def __init__(self, config: ZsdevcConfig) -> None:
        super().__init__()
        self.average_voice_encoder = _create_encoder(BOTTLENECK_SIZE, block_count=1)
        self.average_voice_encoder.append(nn.Linear(ENCODER_WIDTH, COARSE_BANDS))
        self.emotion_encoder = EmotionEncoder()
        self.emotion_projection = nn.Linear(EMOTION_FEATURE_SIZE, EMOTION_STYLE_SIZE)
        self.speaker_projection = nn.Linear(SPEAKER_VECTOR_SIZE, SPEAKER_STYLE_SIZE)
        self.emotion_classifier = nn.Linear(EMOTION_STYLE_SIZE, MAX_EMOTIONS)
        self.decoder = DiffusionDecoder(config)
        self.mel_decoder = MelDecoder(config)
        self.duration_predictor = _create_encoder(BOTTLENECK_SIZE, block_count=1)
        self.duration_predictor.append(nn.Linear(ENCODER_WIDTH, EMOTION_STYLE_SIZE))
        self.gain_predictor = nn.Linear(EMOTION_STYLE_SIZE, 1, bias=False)
        self.register_buffer("label_bytes", torch.zeros(MAX_EMOTIONS, MAX_LABEL_BYTES))
        self.register_buffer(
            "mean_emotion_features", torch.zeros(MAX_EMOTIONS, EMOTION_FEATURE_SIZE)
        )
        self.register_buffer("mean_speaker_vector", torch.zeros(SPEAKER_VECTOR_SIZE))

    @property
    def emotion_labels(self) -> tuple[str, ...]:
        """The labels, in the order of their class indices."""
        labels = (bytes(row).rstrip(b"\0").decode() for row in self.label_bytes.int().tolist())
        return tuple(label for label in labels if label)

    def set_emotion_labels(self, labels: Sequence[str]) -> None:
        """Store up to `MAX_EMOTIONS` labels, each of at most `MAX_LABEL_BYTES` bytes."""
        self.label_bytes.zero_()
        for row, label in zip(self.label_bytes, labels, strict=False):
            row.copy_(torch.tensor(list(label.encode().ljust(MAX_LABEL_BYTES, b"\0"))))

    def project_style(self, speaker_vectors: Tensor, emotion_features: Tensor) -> StyleEmbeddings:
        """Apply the learned linear projections to the two encoders' outputs."""
        speaker = apply_layer_norm(self.speaker_projection(speaker_vectors))
        return StyleEmbeddings(speaker, self.emotion_projection(emotion_features))

    def compute_label_embeddings(self) -> Tensor:
        """Return each label's mean emotion embedding, (labels, EMOTION_STYLE_SIZE)."""
        return self.emotion_projection(self.mean_emotion_features[: len(self.emotion_labels)])

    def predict_emotion_logits(self, emotion: Tensor) -> Tensor:
        """Classify a batch of emotion embeddings, as (batch, labels) logits."""
        return self.emotion_classifier(emotion)[:, : len(self.emotion_labels)]

    def predict_emotion_probabilities(self, emotion: Tensor) -> Tensor:
        """Classify a batch of emotion embeddings, as (batch, labels) probabilities."""
        return self.predict_emotion_logits(emotion).softmax(1)

    def predict_log_durations(self, bottleneck: Tensor, emotion_delta: Tensor) -> Tensor:
        """Return the log of each content frame's duration ratio for a change of embedding."""
        sensitivity = self.duration_predictor(bottleneck).float()
        return LOG_DURATION_SCALE * (sensitivity * emotion_delta[:, None]).sum(-1)


def _create_encoder(input_size: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, ENCODER_WIDTH),
        *(ResidualBlock(ENCODER_WIDTH, 2) for _ in range(block_count)),
    )


def _stack_frames(x: Tensor) -> Tensor:
    """Concatenate every `DOWNSAMPLING_FACTOR` frames into one, padding with the last frame."""
    padding = x[:, -1:].expand(-1, -x.shape[1] % DOWNSAMPLING_FACTOR, -1)
    return torch.cat([x, padding], 1).reshape(len(x), -1, DOWNSAMPLING_FACTOR * x.shape[-1])
