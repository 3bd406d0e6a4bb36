"""ZSDEVC's training objective: score matching, with style, vCLUB and reconstruction losses."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from vchub.dsp.mel import compute_mel_loss
from vchub.errors import VchubError
from vchub.models.bottleneck import BOTTLENECK_SIZE
from vchub.nn.devices import autocast_if_fast
from vchub.nn.diffusion import add_diffusion_noise, predict_clean_data
from vchub.nn.kmeans import find_nearest_centroids, fit_kmeans
from vchub.nn.optimizers import ADAMW_BETAS
from vchub.systems.zsdevc.dataset import (
    CONTENT_VARIANT_COUNT,
    RATING_COLUMNS,
    EmotionCorpus,
    ZsdevcBatch,
)
from vchub.systems.zsdevc.features import COARSE_BANDS, TARGET_SIZE
from vchub.systems.zsdevc.model import (
    EMOTION_STYLE_SIZE,
    SPEAKER_STYLE_SIZE,
    StyleEmbeddings,
    ZsdevcConfig,
    ZsdevcModel,
)
from vchub.training.digests import digest_label_table
from vchub.training.discriminator import Discriminator
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import AdversarialObjective, AuxiliaryData
from vchub.training.sampling import sample_eq_curves

SPEAKER_CLASS_COUNT = 2048  # Speaker names are hashed into this many classes.
KMEANS_FRAMES_PER_UNIT = 200
CLUB_HIDDEN_SIZE = 128
MAX_LOG_VARIANCE = 2
EMA_DECAY = 0.99  # Of the mean features that represent an emotion label.
EMOTION_INPUT_EQ_SCALE = 1.5
SPEAKER_DROPOUT_PROBABILITY = 0.15
LABEL_SMOOTHING = 0.1
TIME_STRETCH = 1.05  # Puts about a tenth of the training times at exactly 1.
MEL_DECODER_ACTED_STRIDE = 6  # The mel decoder trains mostly on read speech, which is cleaner.

READ_SPEECH_WEIGHT = 0.25  # Read speech is only approximately neutral.
F0_DIMENSION_WEIGHT = 12  # Relative to one envelope band.
SCORE_LOSS_WEIGHT = 3
SPEAKER_CLASS_LOSS_WEIGHT = 0.1
ESTIMATOR_LOSS_WEIGHT = 0.1
GAIN_LOSS_WEIGHT = 0.1


@dataclass(frozen=True)
class ZsdevcTrainingConfig(ZsdevcConfig):
    """Training hyperparameters.

    Attributes:
        pairs: Pairs of acted utterances per batch.
        readers: Read-speech speakers per batch.
        units: Count of the k-means content units, which replace phones in the average voice.
        information_weight: Weight of the vCLUB bound on the embeddings' mutual information.
    """

    steps: int = 4000
    pairs: int = 7
    readers: int = 3
    units: int = 256
    learning_rate: float = 3e-3
    information_weight: float = 0.05
    style_weight: float = 0.3
    reconstruction_weight: float = 1.0
    adversarial_from: float = 0.25
    adversarial_weight: float = 0.3


class AugmentedBatch(NamedTuple):
    """A batch with a random equalizer curve for each row, (batch, 1, MEL_BANDS)."""

    examples: ZsdevcBatch
    eq_curves: Tensor


class ZsdevcObjective(AdversarialObjective[AugmentedBatch]):
    """Joint training of the encoders, the diffusion decoder, the predictors and the mel decoder."""

    FORMAT_1_NAMES: ClassVar = {"units": "unit_centroids", "unit_means": "unit_mean_envelopes"}

    config_type = ZsdevcTrainingConfig
    auxiliary_digest_functions: ClassVar = {"emotions": digest_label_table}
    content_variant_count = CONTENT_VARIANT_COUNT
    unit_centroids: Tensor
    unit_mean_envelopes: Tensor

    def __init__(self, config: ZsdevcTrainingConfig) -> None:
        super().__init__(config, ZsdevcConfig, ZsdevcModel)
        self.acted_row_count = 2 * config.pairs
        self.heads = nn.ModuleDict(
            {
                "speaker": nn.Linear(SPEAKER_STYLE_SIZE, SPEAKER_CLASS_COUNT),
                "ratings": nn.Linear(EMOTION_STYLE_SIZE, len(RATING_COLUMNS)),
                "information": ClubEstimator(),
            }
        )
        self.discriminator = Discriminator(is_conditional=False, schedule=config)
        self.register_buffer("unit_centroids", torch.zeros(config.units, BOTTLENECK_SIZE))
        self.register_buffer("unit_mean_envelopes", torch.zeros(config.units, COARSE_BANDS))

    @override
    def create_generator_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.config.learning_rate
        return [
            *super().create_generator_optimizers(),
            torch.optim.AdamW(self.heads.parameters(), learning_rate, ADAMW_BETAS, fused=True),
        ]

    @override
    @torch.no_grad()
    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        if "emotions" not in auxiliary_data:
            raise VchubError("Training zsdevc needs acted speech: add --with emotions=TABLE.")
        cache_directory = speakers[0].path.parent
        self.corpus = EmotionCorpus(
            auxiliary_data["emotions"], cache_directory, self.unit_centroids.device
        )
        self.auxiliary_speakers = self.corpus.speaker_names
        self.network.set_emotion_labels(self.corpus.emotion_labels)
        if not self.unit_centroids.any():  # A resumed run has its units.
            self._fit_units(speakers)

    @override
    @torch.no_grad()
    def sample_batch(
        self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator
    ) -> AugmentedBatch:
        examples = self.corpus.sample_batch(speakers, self.config.pairs, self.config.readers, rng)
        return AugmentedBatch(examples, sample_eq_curves(len(examples.speaker_names), rng)[:, None])

    @override
    def forward(self, batch: AugmentedBatch, training_progress: float) -> dict[str, Tensor]:
        examples, eq_curves = batch
        with autocast_if_fast(eq_curves.device):
            equalized_mel = examples.speech.mel + EMOTION_INPUT_EQ_SCALE * eq_curves
            emotion_input = examples.speech._replace(mel=equalized_mel).compute_emotion_input()
            emotion_features = self.network.emotion_encoder(emotion_input)
        style = self.network.project_style(examples.speaker_vectors, emotion_features)
        losses = self._compute_style_losses(examples, style)
        # The paper's emotion encoder is pretrained. Here the decoder's gradient stops before it, so
        # that it does not learn to encode more than emotion.
        emotion_features = emotion_features.detach()
        if self.training:
            self._update_label_means(examples, emotion_features)
        emotion = self.network.emotion_projection(emotion_features)
        with autocast_if_fast(eq_curves.device):
            losses |= self._compute_diffusion_losses(examples, style.speaker, emotion)
            losses |= self._compute_pair_losses(examples, emotion.detach())
            losses |= self._compute_mel_decoder_losses(batch, emotion.detach(), training_progress)
        return losses

    def _fit_units(self, speakers: Sequence[CachedSpeaker]) -> None:
        """Cluster the content frames, and store each cluster's mean envelope: the average voice."""
        rng = np.random.default_rng(0)
        unit_count = len(self.unit_centroids)
        bottlenecks: list[Tensor] = []
        targets = []
        while sum(map(len, bottlenecks)) < KMEANS_FRAMES_PER_UNIT * unit_count:
            batch = self.corpus.sample_batch(speakers, pair_count=2, read_speaker_count=8, rng=rng)
            target = batch.speech.compute_diffusion_target(
                batch.speaker_vectors, batch.median_log_f0
            )
            bottlenecks.append(batch.speech.bottleneck.flatten(0, 1))
            targets.append(target.flatten(0, 1))
        frames = torch.cat(bottlenecks)
        centroids = fit_kmeans(frames, unit_count)
        assignments = find_nearest_centroids(frames, centroids)
        envelopes = torch.cat(targets)[:, :COARSE_BANDS]
        envelope_sums = torch.zeros(unit_count, COARSE_BANDS).index_add_(0, assignments, envelopes)
        frame_counts = assignments.bincount(minlength=unit_count).clamp_min(1)
        self.unit_centroids.copy_(centroids)
        self.unit_mean_envelopes.copy_(envelope_sums / frame_counts[:, None])

    def _compute_style_losses(
        self, batch: ZsdevcBatch, style: StyleEmbeddings
    ) -> dict[str, Tensor]:
        """Return the supervised losses on the two embeddings, and their mutual information."""
        acted_count = self.acted_row_count
        emotion_losses = F.cross_entropy(
            self.network.predict_emotion_logits(style.emotion),
            batch.emotion_indices,
            reduction="none",
            label_smoothing=LABEL_SMOOTHING,
        )
        speaker_classes = [
            zlib.crc32(name.encode()) % SPEAKER_CLASS_COUNT for name in batch.speaker_names
        ]
        speaker_loss = F.cross_entropy(
            self.heads["speaker"](style.speaker), batch.emotion_indices.new_tensor(speaker_classes)
        )
        predicted_ratings = self.heads["ratings"](style.emotion)
        estimator_loss, information_bound = self.heads["information"](
            style.speaker[:acted_count], style.emotion[:acted_count]
        )
        class_loss = (
            emotion_losses[:acted_count].mean()
            + READ_SPEECH_WEIGHT * emotion_losses[acted_count:].mean()
        )
        rating_loss = sum(map(compute_ccc_loss, predicted_ratings.T, batch.ratings.T, strict=True))
        return {
            "emotion": self.config.style_weight * (class_loss + rating_loss),
            "speaker": self.config.style_weight * SPEAKER_CLASS_LOSS_WEIGHT * speaker_loss,
            "estimator": ESTIMATOR_LOSS_WEIGHT * estimator_loss,
            "information": self.config.information_weight * information_bound.clamp_min(0),
        }

    def _update_label_means(self, batch: ZsdevcBatch, emotion_features: Tensor) -> None:
        """Update the exponential moving averages that represent an emotion given by its label."""
        network = self.network
        emotion = network.emotion_projection(emotion_features)
        probabilities = network.predict_emotion_probabilities(emotion).detach()
        for row, label in enumerate(batch.emotion_indices[: self.acted_row_count].tolist()):
            # An utterance whose emotion is not recognizable has little weight.
            weight = (1 - EMA_DECAY) * probabilities[row, label]
            network.mean_emotion_features[label].lerp_(emotion_features[row], weight)
        batch_mean = batch.speaker_vectors[: self.acted_row_count].mean(0)
        network.mean_speaker_vector.lerp_(batch_mean, 1 - EMA_DECAY)

    def _compute_diffusion_losses(
        self, batch: ZsdevcBatch, speaker: Tensor, emotion: Tensor
    ) -> dict[str, Tensor]:
        """Return the average voice's loss, score matching, and L1 to the Tweedie estimate."""
        bottleneck = batch.speech.bottleneck
        average_voice = self.network.average_voice_encoder(bottleneck).float()
        units = find_nearest_centroids(bottleneck, self.unit_centroids)
        prior_loss = F.mse_loss(average_voice, self.unit_mean_envelopes[units])
        average_voice = average_voice.detach()
        target = batch.speech.compute_diffusion_target(batch.speaker_vectors, batch.median_log_f0)
        clean = target - F.pad(average_voice, (0, 1))
        time_draws, dropout_draws = torch.rand(2, len(clean), device=clean.device)
        # Emotion is in the coarse structure, which is determined at high noise levels.
        time = (TIME_STRETCH * time_draws.sqrt()).clamp_max(1)
        noisy, target_velocity = add_diffusion_noise(clean, torch.randn_like(clean), time)
        speaker = speaker * (dropout_draws > SPEAKER_DROPOUT_PROBABILITY)[:, None]
        velocity = self.network.decoder(
            noisy, time, average_voice, StyleEmbeddings(speaker, emotion)
        )

        weights = F.pad(clean.new_ones(COARSE_BANDS), (0, 1), value=F0_DIMENSION_WEIGHT)
        weights = weights / TARGET_SIZE
        tweedie_estimate = predict_clean_data(noisy, velocity, time)
        tweedie_errors = ((tweedie_estimate - clean).abs() * weights).sum(-1).mean(1)
        score_loss = ((velocity - target_velocity).square() * weights).sum(-1).mean()
        reconstruction_loss = ((1 - time**2) * tweedie_errors).mean()
        return {
            "prior": prior_loss,
            "score": SCORE_LOSS_WEIGHT * score_loss,
            "reconstruction": self.config.reconstruction_weight * reconstruction_loss,
        }

    def _compute_pair_losses(self, batch: ZsdevcBatch, emotion: Tensor) -> dict[str, Tensor]:
        """Return the losses on each acted row's durations and gain, relative to its pair."""
        acted_rows = slice(self.acted_row_count)
        # XOR with 1 swaps rows 2n and 2n + 1.
        paired_rows = torch.arange(self.acted_row_count, device=emotion.device) ^ 1
        emotion_delta = emotion[paired_rows] - emotion[acted_rows]
        durations = batch.durations[acted_rows]
        log_durations = self.network.predict_log_durations(
            batch.speech.bottleneck[acted_rows], emotion_delta
        )
        poisson_nll = log_durations.exp() - durations.nan_to_num() * log_durations
        duration_loss = (poisson_nll * ~durations.isnan()).mean()
        target_log_gain = batch.log_rms[paired_rows] - batch.log_rms[acted_rows]
        log_gain = self.network.gain_predictor(emotion_delta)[:, 0].float()
        gain_loss = F.l1_loss(log_gain, target_log_gain)
        return {"pace": duration_loss, "level": GAIN_LOSS_WEIGHT * gain_loss}

    def _compute_mel_decoder_losses(
        self, batch: AugmentedBatch, emotion: Tensor, training_progress: float
    ) -> dict[str, Tensor]:
        speech = batch.examples.speech
        rows = [
            *range(0, self.acted_row_count, MEL_DECODER_ACTED_STRIDE),
            *range(self.acted_row_count, len(emotion)),
        ]
        envelope = _corrupt_envelope((speech.envelope + batch.eq_curves)[rows])
        target_mel = (speech.mel + batch.eq_curves)[rows]
        predicted_mel = self.network.mel_decoder(
            envelope, speech.f0_hz[rows], speech.bottleneck[rows], emotion[rows, None]
        )
        losses = {"mel": compute_mel_loss(predicted_mel, target_mel)}
        return losses | self.discriminator.compute_losses(
            predicted_mel, target_mel, None, training_progress
        )


class ClubEstimator(nn.Module):
    """The vCLUB upper bound on mutual information (Cheng et al., 2020).

    The variational distribution q(emotion | speaker) is a diagonal Gaussian.
    """

    FORMAT_1_NAMES: ClassVar = {"guess": "variational_network"}

    def __init__(self) -> None:
        super().__init__()
        self.variational_network = nn.Sequential(
            nn.Linear(SPEAKER_STYLE_SIZE, CLUB_HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(CLUB_HIDDEN_SIZE, 2 * EMOTION_STYLE_SIZE),
        )

    def forward(self, speaker: Tensor, emotion: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss that trains only q, and the bound, which trains only the embeddings."""
        mean, log_variance = _split_gaussian(self.variational_network(speaker.detach()))
        scaled_error = (emotion.detach() - mean).square() / log_variance.exp()
        estimator_loss = (scaled_error + log_variance).mean() / 2

        frozen_parameters = {
            name: parameter.detach()
            for name, parameter in self.variational_network.named_parameters()
        }
        mean, log_variance = _split_gaussian(
            functional_call(self.variational_network, frozen_parameters, speaker)
        )
        # (speakers, emotions), without the terms that cancel in the difference below.
        pair_nll = ((emotion - mean[:, None]).square() / log_variance.exp()[:, None]).sum(-1) / 2
        return estimator_loss, pair_nll.mean() - pair_nll.diagonal().mean()


def compute_ccc_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return 1 minus the concordance correlation coefficient, ignoring NaN `targets`."""
    has_target = ~targets.isnan()
    if has_target.sum() < 2:
        return 0 * predictions.sum()  # Zero, but still connected to the parameters.
    predictions, targets = predictions[has_target], targets[has_target]
    covariance = ((predictions - predictions.mean()) * (targets - targets.mean())).mean()
    variance_sum = predictions.var(correction=0) + targets.var(correction=0)
    denominator = variance_sum + (predictions.mean() - targets.mean()) ** 2
    return 1 - 2 * covariance / denominator.clamp_min(1e-6)


def _split_gaussian(parameters: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_variance = parameters.float().chunk(2, -1)
    return mean, MAX_LOG_VARIANCE * torch.tanh(log_variance)


def _corrupt_envelope(envelope: Tensor) -> Tensor:
    """Simulate the errors of an edited envelope: random blur, plus smooth noise at two scales."""
    batch_size, frame_count, band_count = envelope.shape
    device = envelope.device

    def sample_smooth_noise(frames_per_knot: int, bands_per_knot: int) -> Tensor:
        knot_shape = (frame_count // frames_per_knot, band_count // bands_per_knot)
        knots = torch.randn(batch_size, 1, *knot_shape, device=device)
        return F.interpolate(knots, (frame_count, band_count), mode="bilinear")[:, 0]

    blur_weight, noise_scale = torch.rand(2, batch_size, 1, 1, device=device)
    blurred = F.avg_pool2d(envelope, (3, 5), stride=1, padding=(1, 2), count_include_pad=False)
    # Editing errors are largest in the low bands.
    low_band_emphasis = torch.linspace(1, 0, band_count, device=device) ** 6
    coarse_noise = (0.25 + 0.6 * low_band_emphasis) * sample_smooth_noise(6, 5)
    fine_noise = 0.2 * sample_smooth_noise(2, 2)
    return envelope.lerp(blurred, blur_weight) + (0.3 + noise_scale) * (coarse_noise + fine_noise)
