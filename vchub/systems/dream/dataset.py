"""Training data for DreamVoice: voices with trait labels, paired with prompts that match them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vchub.dsp.constants import MEL_BANDS
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.harmonics import get_stationary_harmonic_template
from vchub.dsp.mel import compute_log_mel
from vchub.errors import VchubError
from vchub.manifests.keywords import read_keywords
from vchub.models.speaker_encoder import compute_speaker_vector, get_mean_spectrum
from vchub.nn.devices import autocast_if_fast
from vchub.systems.dream.model import F0_STATS_SIZE
from vchub.systems.dream.prompt_templates import TRAITS, sample_prompt
from vchub.systems.dream.text_encoder import load_text_encoder
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import AuxiliaryData
from vchub.training.sampling import limit_crop_frames, sample_speaker_crops

ACOUSTIC_TRAITS = ("pitch", "pitch_range", "brightness", "breathiness")
PERCEPTUAL_TRAITS = tuple(trait for trait in TRAITS if trait not in ACOUSTIC_TRAITS)
TRAIT_NAMES = (*PERCEPTUAL_TRAITS, *ACOUSTIC_TRAITS)  # The first is sex.
BRIGHTNESS_BANDS = slice(4, MEL_BANDS - 12)
HARMONIC_BANDS = slice(6, 80)
DEFAULT_F0_STATS = F0Stats(7.2, 0.3)  # For a crop without voicing: a median of 147 Hz.

RIDGE_PENALTY = 0.5
# A larger input scale makes the ridge penalty on that input's coefficient weaker.
MEDIAN_F0_INPUT_SCALE = 6
F0_RANGE_INPUT_SCALE = 2
INTERCEPT_INPUT = 10
# The rest of a label is the regression's prediction: a model can learn only what is predictable.
LISTENER_LABEL_WEIGHT = 0.3

VOICE_CROP_FRAMES = 300
VOICE_BATCH_SIZE = 16
TEXT_BATCH_SIZE = 128
MATCH_BATCH_SIZE = 1024


class VoiceFeatures(NamedTuple):
    """One row per voice, which is one crop of a speaker.

    Attributes:
        vectors: (voices, VOICE_VECTOR_SIZE): the F0 statistics, then the speaker vector.
        acoustic_traits: (voices, len(ACOUSTIC_TRAITS)), not standardized.
    """

    speaker_names: list[str]
    vectors: Tensor
    acoustic_traits: Tensor


class TextBatch(NamedTuple):
    """The text encoder's output for a batch of prompts. `token_mask` is False for padding."""

    token_embeddings: Tensor
    token_mask: Tensor


def extract_voice_features(
    speakers: Sequence[CachedSpeaker], mel: Tensor, f0_hz: Tensor
) -> VoiceFeatures:
    """Analyze one crop of each of `speakers`, given as (voices, frames, ...) tensors."""
    f0_stats = torch.tensor([F0Stats.from_f0(contour) or DEFAULT_F0_STATS for contour in f0_hz])
    f0_features = torch.stack([f0_stats[:, 0], f0_stats[:, 1].log2()], 1)
    speaker_vectors = compute_speaker_vector(mel)
    low_bands, high_bands = get_mean_spectrum(speaker_vectors)[:, BRIGHTNESS_BANDS].chunk(2, 1)
    brightness = high_bands.mean(1) - low_bands.mean(1)
    # Aspiration noise fills the valleys between harmonics, so breathiness is the negated
    # least-squares depth of the harmonic template in the mel.
    template_slope = get_stationary_harmonic_template(f0_hz)[..., HARMONIC_BANDS].diff()
    mel_slope = mel[..., HARMONIC_BANDS].diff()
    template_energy = template_slope.square().sum((1, 2)).clamp_min(1)
    breathiness = -(template_slope * mel_slope).sum((1, 2)) / template_energy
    return VoiceFeatures(
        speaker_names=[speaker.name for speaker in speakers],
        vectors=torch.cat([f0_features, speaker_vectors], 1),
        acoustic_traits=torch.cat([f0_features, torch.stack([brightness, breathiness], 1)], 1),
    )


class TraitLabeler:
    """A ridge regression from voice vectors to the traits in listeners' keywords.

    It labels the speakers who have no keywords, and denoises the labels of the others.

    Raises:
        VchubError: If the keywords do not cover both sexes among the speakers of `voices`.
    """

    def __init__(
        self, voices: VoiceFeatures, keywords_by_speaker: Mapping[str, Mapping[str, float]]
    ) -> None:
        self.listener_labels = {
            speaker: torch.tensor([_score_trait(keywords, trait) for trait in PERCEPTUAL_TRAITS])
            for speaker, keywords in keywords_by_speaker.items()
        }
        labeled_indices = [
            index for index, name in enumerate(voices.speaker_names) if name in self.listener_labels
        ]
        labels = [self.listener_labels[voices.speaker_names[index]] for index in labeled_indices]
        has_female = any(label[0] > 0 for label in labels)
        has_male = any(label[0] < 0 for label in labels)
        if not (has_female and has_male):
            raise VchubError(
                "Cannot train: the descriptions must label at least one training speaker as "
                "feminine and one as masculine."
            )
        self.voice_mean = voices.vectors.mean(0)
        targets = torch.stack(labels)
        targets[:, 0] = targets[:, 0].sign()
        inputs = self._build_design_matrix(voices)[labeled_indices]
        gram = inputs.T @ inputs + RIDGE_PENALTY * len(inputs) * torch.eye(inputs.shape[1])
        self.coefficients = torch.cholesky_solve(inputs.T @ targets, torch.linalg.cholesky(gram))

        scores = self._predict_scores(voices)
        is_female = scores[:, 0] > 0
        scores_by_sex = [scores[~is_female], scores[is_female]]
        self.mean_by_sex = torch.stack([group.mean(0) for group in scores_by_sex])
        self.std_by_sex = torch.stack([group.std(0, correction=0) for group in scores_by_sex])
        self.std_by_sex += 1e-4

    def predict_traits(self, voices: VoiceFeatures) -> Tensor:
        """Return (voices, len(TRAIT_NAMES)): sex as 1 or -1, then z-scores within that sex."""
        scores = self._predict_scores(voices)
        sex_indices = (scores[:, 0] > 0).long()
        z_scores = (scores - self.mean_by_sex[sex_indices]) / self.std_by_sex[sex_indices]
        return torch.cat([2 * sex_indices[:, None] - 1, z_scores[:, 1:]], 1)

    def _predict_scores(self, voices: VoiceFeatures) -> Tensor:
        scores = self._build_design_matrix(voices) @ self.coefficients
        for index, name in enumerate(voices.speaker_names):
            label = self.listener_labels.get(name)
            if label is None:
                continue
            if label[0] != 0:
                scores[index, 0] = label[0].sign()
            scores[index, 1:] = scores[index, 1:].lerp(label[1:], LISTENER_LABEL_WEIGHT)
        return torch.cat([scores, voices.acoustic_traits], 1)

    def _build_design_matrix(self, voices: VoiceFeatures) -> Tensor:
        centered = voices.vectors - self.voice_mean
        median_f0, f0_range, speaker_vectors = centered.tensor_split([1, F0_STATS_SIZE], 1)
        columns = [
            MEDIAN_F0_INPUT_SCALE * median_f0,
            F0_RANGE_INPUT_SCALE * f0_range,
            speaker_vectors,
            torch.full_like(median_f0, INTERCEPT_INPUT),
        ]
        return torch.cat(columns, 1)


class PromptDataset:
    """Voices and generated prompts. A prompt pairs with every voice that meets its constraints.

    Raises:
        VchubError: If `auxiliary_data` has no usable `descriptions`.
    """

    def __init__(
        self,
        speakers: Sequence[CachedSpeaker],
        auxiliary_data: AuxiliaryData,
        voice_count: int,
        prompt_count: int,
    ) -> None:
        if "descriptions" not in auxiliary_data:
            raise VchubError(
                "Training this system needs listeners' keywords: add --with descriptions=DIR."
            )
        keywords_by_speaker = read_keywords(auxiliary_data["descriptions"])
        rng = np.random.default_rng(0)
        self.voices = _sample_voices(speakers, voice_count, rng)
        self.labeler = TraitLabeler(self.voices, keywords_by_speaker)
        self.voice_traits = self.labeler.predict_traits(self.voices)

        voice_indices = rng.integers(len(self.voice_traits), size=prompt_count).tolist()
        prompts = [
            sample_prompt(dict(zip(TRAIT_NAMES, trait_values, strict=True)), rng)
            for trait_values in self.voice_traits[voice_indices].tolist()
        ]
        unconstrained = (-math.inf, math.inf)
        intervals = [
            [prompt.constraints.get(trait, unconstrained) for trait in TRAIT_NAMES]
            for prompt in prompts
        ]
        self.lower_bounds, self.upper_bounds = torch.tensor(intervals).unbind(-1)
        self.prompt_embeddings = _encode_texts([prompt.text for prompt in prompts])
        match_counts = [
            self._match_prompts(prompt_indices, self.voice_traits).sum(1)
            for prompt_indices in torch.arange(prompt_count).split(MATCH_BATCH_SIZE)
        ]
        self.prompt_weights = 1 / torch.cat(match_counts).clamp_min(1)

    def sample_voice_vectors(self, prompt_indices: Tensor) -> Tensor:
        """Sample one matching voice per prompt, uniformly: a prompt describes many voices."""
        matches = self._match_prompts(prompt_indices, self.voice_traits)
        return self.voices.vectors[torch.multinomial(matches + 1e-9, 1)[:, 0]]

    def sample_prompt_indices(self, voices: VoiceFeatures) -> Tensor:
        """Sample one matching prompt per voice, weighted by the inverse of its match count."""
        all_indices = torch.arange(len(self.prompt_embeddings))
        matches = self._match_prompts(all_indices, self.labeler.predict_traits(voices))
        return torch.multinomial(matches.T * self.prompt_weights + 1e-12, 1)[:, 0]

    def collate_prompts(self, prompt_indices: Tensor) -> TextBatch:
        """Pad the embeddings of the prompts at `prompt_indices` into a batch."""
        embeddings = [self.prompt_embeddings[index] for index in prompt_indices]
        token_embeddings = pad_sequence(embeddings, batch_first=True).float()
        return TextBatch(token_embeddings, token_embeddings.any(-1))

    def _match_prompts(self, prompt_indices: Tensor, voice_traits: Tensor) -> Tensor:
        """Return a (prompts, voices) mask of the voices that meet each prompt's constraints."""
        matches = torch.ones(len(prompt_indices), len(voice_traits), dtype=torch.bool)
        for lower_bounds, upper_bounds, values in zip(
            self.lower_bounds[prompt_indices].T,
            self.upper_bounds[prompt_indices].T,
            voice_traits.T.contiguous(),
            strict=True,
        ):
            # Most prompts leave a trait unconstrained, so only the others are compared.
            rows = (lower_bounds.isfinite() | upper_bounds.isfinite()).nonzero()[:, 0]
            is_above_lower = lower_bounds[rows, None] <= values
            matches[rows] &= is_above_lower & (values <= upper_bounds[rows, None])
        return matches


def _score_trait(keyword_scores: Mapping[str, float], trait: str) -> float:
    weights = TRAITS[trait]["keyword_weights"]
    return float(
        sum(weight * keyword_scores.get(keyword, 0) for keyword, weight in weights.items())
    )


def _sample_voices(
    speakers: Sequence[CachedSpeaker], voice_count: int, rng: np.random.Generator
) -> VoiceFeatures:
    """Cycle through the speakers, and take a random, often speed-perturbed, crop as each voice."""
    frame_count = limit_crop_frames(speakers, 1, VOICE_CROP_FRAMES)
    eligible_speakers = [speaker for speaker in speakers if speaker.frame_count >= frame_count]
    batches = []
    for voice_indices in batched(range(voice_count), VOICE_BATCH_SIZE, strict=False):
        batch_speakers = [
            eligible_speakers[index % len(eligible_speakers)] for index in voice_indices
        ]
        crops = sample_speaker_crops(batch_speakers, rng, 1, frame_count)
        mel = compute_log_mel(crops.waveform[:, 0])
        batches.append(extract_voice_features(batch_speakers, mel, crops.f0_hz[:, 0]))
    return VoiceFeatures(
        speaker_names=[name for batch in batches for name in batch.speaker_names],
        vectors=torch.cat([batch.vectors for batch in batches]),
        acoustic_traits=torch.cat([batch.acoustic_traits for batch in batches]),
    )


def _encode_texts(texts: Sequence[str]) -> list[Tensor]:
    """Encode each distinct text once, in batches of equal length, as float16."""
    encoder = load_text_encoder()
    token_ids_by_text = {text: encoder.tokenize(text) for text in dict.fromkeys(texts)}
    texts_by_length = defaultdict(list)
    for text, token_ids in token_ids_by_text.items():
        texts_by_length[len(token_ids)].append(text)
    embeddings_by_text: dict[str, Tensor] = {}
    for equal_length_texts in texts_by_length.values():
        for batch_texts in batched(equal_length_texts, TEXT_BATCH_SIZE, strict=False):
            with autocast_if_fast(torch.device("cpu")):
                embeddings = encoder.encode([token_ids_by_text[text] for text in batch_texts])
            embeddings_by_text.update(zip(batch_texts, embeddings.half(), strict=True))
    return [embeddings_by_text[text] for text in texts]
