"""Training data for Make-A-Voice: phone-aligned sentences, and prompt and target crops."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vchub.dsp.mel import (
    bands_to_bins,
    compute_log_magnitude,
    compute_log_mel,
    spectrum_to_mel,
    stft,
)
from vchub.errors import VchubError
from vchub.manifests.row import Row
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.speaker_encoder import compute_speaker_vector, get_mean_spectrum
from vchub.systems.make_a_voice.model import LANGUAGES
from vchub.systems.make_a_voice.phones import PhoneSequence, expand_durations
from vchub.systems.make_a_voice.tokenizer import (
    LOUDNESS_CHANNELS,
    PROSODY_SCALE,
    VOICING_CHANNELS,
    compute_acoustic_frames,
    compute_semantic_frames,
)
from vchub.systems.make_a_voice.transformer import TRAINING_PROMPT_FRAMES
from vchub.text.g2p import SYMBOLS, ZERO_DURATION_SYMBOLS, TimedPhone
from vchub.text.languages import SYNTHESIS_LANGUAGES
from vchub.training.corpus import read_training_rows
from vchub.training.feature_cache import CachedSpeaker, cache_row_features
from vchub.training.sampling import (
    limit_crop_frames,
    sample_eq_curves,
    sample_speaker_crops,
    sample_speakers,
)

ALIGNMENT_COLUMNS = ("language", "symbols", "frames")
WORD_SEPARATOR = "|"  # Replaces the space symbol in the space-separated `symbols` column.
MAX_ALIGNMENT_ERROR_FRAMES = 2

TEXT_CROP_FRAMES = 160
CROP_OVERSHOOT_FRAMES = 40  # Starts are drawn beyond both ends and clipped, to favor the edges.
CONTEXT_PHONES = 8
LANGUAGE_SAMPLING_EXPONENT = 0.8
ROWS_PER_SUNG_ROW = 4
MAX_VOWEL_EXTENSION_FRAMES = 24
SUNG_LOUDNESS_QUANTILE = 0.85

SPEAKERS_PER_SINGER = 10
# The singing data has few consonants, so some speech is tagged as singing.
SPEECH_AS_SINGING_PROBABILITY = 0.15


class AlignedSentence(NamedTuple):
    """One sentence. `log_f0` is in octaves from its median, and NaN where unvoiced."""

    phones: PhoneSequence
    semantic_frames: Tensor
    log_f0: Tensor


class TextExample(NamedTuple):
    """One row of a `TextBatch`."""

    phone_features: Tensor
    durations: Tensor
    phone_indices: Tensor
    position_features: Tensor
    semantic_frames: Tensor
    log_f0: Tensor


class TextBatch(NamedTuple):
    """The first stage's batch. Rows have `TEXT_CROP_FRAMES` frames, and their phones are padded.

    `durations` is NaN for padding, and both it and `log_f0` are NaN in singing.
    """

    language_indices: Tensor
    singing_flags: Tensor
    phone_features: Tensor
    durations: Tensor
    phone_indices: Tensor
    position_features: Tensor
    semantic_frames: Tensor
    log_f0: Tensor


class AcousticBatch(NamedTuple):
    """The second stage's batch.

    The frame-level fields are (speakers, 2, frames, ...): a prompt and a target that do not
    overlap. `speaker_vectors` are computed from the prompts.
    """

    singing_flags: Tensor
    speaker_vectors: Tensor
    semantic_frames: Tensor
    acoustic_frames: Tensor
    f0_hz: Tensor
    mel: Tensor


class AlignedCorpus:
    """Speech with phone durations, from a table with path, speaker and `ALIGNMENT_COLUMNS`.

    Raises:
        VchubError: If a row is invalid, or its durations do not add up to its clip's length.
    """

    def __init__(self, table_path: Path, cache_directory: Path, device: torch.device) -> None:
        rows = read_training_rows(table_path, ALIGNMENT_COLUMNS, _validate_row)
        self.sentences_by_language: dict[int, list[AlignedSentence]] = defaultdict(list)
        for speaker, frames, row in cache_row_features(
            rows, "reading", cache_directory, device, content_variant_count=1
        ):
            language_index = LANGUAGES.index(row.fields["language"].lower())
            self.sentences_by_language[language_index].append(_load_sentence(speaker, frames, row))
        self.speaker_names = sorted({row.fields["speaker"] for row in rows})

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> TextBatch:
        """Sample a batch in which, on average, the first quarter is simulated singing."""
        sung_count = int(batch_size / ROWS_PER_SUNG_ROW + rng.random())  # Stochastic rounding.
        sentence_counts = [len(sentences) for sentences in self.sentences_by_language.values()]
        weights = np.array(sentence_counts) ** LANGUAGE_SAMPLING_EXPONENT
        language_indices = rng.choice(
            list(self.sentences_by_language), batch_size, p=weights / weights.sum()
        )
        examples = [
            _sample_text_example(self.sentences_by_language[language], index < sung_count, rng)
            for index, language in enumerate(language_indices.tolist())
        ]
        return TextBatch(
            language_indices=torch.from_numpy(language_indices),
            singing_flags=(torch.arange(batch_size) < sung_count).long(),
            phone_features=pad_sequence(
                [example.phone_features for example in examples], batch_first=True
            ),
            durations=pad_sequence(
                [example.durations for example in examples],
                batch_first=True,
                padding_value=torch.nan,
            ),
            phone_indices=torch.stack([example.phone_indices for example in examples]),
            position_features=torch.stack([example.position_features for example in examples]),
            semantic_frames=torch.stack([example.semantic_frames for example in examples]),
            log_f0=torch.stack([example.log_f0 for example in examples]),
        )


def sample_acoustic_batch(
    speakers: Sequence[CachedSpeaker],
    singers: Sequence[CachedSpeaker],
    batch_size: int,
    rng: np.random.Generator,
) -> AcousticBatch:
    """Sample a batch in which, on average, the last tenth of the rows is from `singers`."""
    frame_count = limit_crop_frames(speakers, 2, TRAINING_PROMPT_FRAMES)
    frame_count = limit_crop_frames(singers, 2, frame_count)
    singer_count = int(batch_size / SPEAKERS_PER_SINGER + rng.random())  # Stochastic rounding.
    speech_count = batch_size - singer_count
    batch_speakers = sample_speakers(speakers, rng, speech_count, 2 * frame_count)
    batch_speakers += sample_speakers(singers, rng, singer_count, 2 * frame_count)
    waveforms, f0_hz, content = sample_speaker_crops(batch_speakers, rng, 2, frame_count)
    spectrum = stft(waveforms.flatten(0, 1)).unflatten(0, (batch_size, 2))
    semantic_frames = compute_semantic_frames(
        extract_bottleneck_features(content),
        f0_hz,
        compute_log_magnitude(spectrum_to_mel(spectrum)),
    )
    # Only the acoustic side is equalized, so the model must take the channel from the prompt.
    spectrum = spectrum * bands_to_bins(sample_eq_curves(batch_size, rng).exp())[:, None, None]
    mel = compute_log_magnitude(spectrum_to_mel(spectrum))
    speaker_vectors = compute_speaker_vector(mel[:, 0])
    mean_spectra = get_mean_spectrum(speaker_vectors)[:, None]
    is_singer = torch.arange(batch_size) >= speech_count
    is_relabeled = torch.rand(batch_size) < SPEECH_AS_SINGING_PROBABILITY
    return AcousticBatch(
        singing_flags=(is_singer | is_relabeled).long(),
        speaker_vectors=speaker_vectors,
        semantic_frames=semantic_frames,
        acoustic_frames=compute_acoustic_frames(spectrum, f0_hz, mean_spectra),
        f0_hz=f0_hz,
        mel=mel,
    )


def _sample_text_example(
    sentences: Sequence[AlignedSentence], is_singing: bool, rng: np.random.Generator
) -> TextExample:
    """Concatenate random sentences, and crop `TEXT_CROP_FRAMES` frames with their phones."""
    sequence: list[AlignedSentence] = []
    while sum(len(sentence.semantic_frames) for sentence in sequence) < TEXT_CROP_FRAMES:
        sentence = sentences[int(rng.integers(len(sentences)))]
        sequence.append(_simulate_singing(sentence, rng) if is_singing else sentence)
    phone_features = torch.cat([sentence.phones.features for sentence in sequence])
    durations = torch.cat([sentence.phones.durations for sentence in sequence])
    semantic_frames = torch.cat([sentence.semantic_frames for sentence in sequence])
    log_f0 = torch.cat([sentence.log_f0 for sentence in sequence])
    phone_indices, position_features = expand_durations(durations)

    max_start = len(phone_indices) - TEXT_CROP_FRAMES
    start = int(rng.integers(-CROP_OVERSHOOT_FRAMES, max_start + CROP_OVERSHOOT_FRAMES))
    start = min(max(start, 0), max_start)
    frames = slice(start, start + TEXT_CROP_FRAMES)
    phone_indices = phone_indices[frames]
    first_phone = max(0, int(phone_indices[0]) - CONTEXT_PHONES)
    phones = slice(first_phone, int(phone_indices[-1]) + CONTEXT_PHONES)
    target_durations = durations[phones].float()
    if is_singing:
        target_durations = torch.full_like(target_durations, torch.nan)
    return TextExample(
        phone_features=phone_features[phones],
        durations=target_durations,
        phone_indices=phone_indices - first_phone,
        position_features=position_features[frames],
        semantic_frames=semantic_frames[frames].float(),
        log_f0=log_f0[frames],
    )


def _simulate_singing(sentence: AlignedSentence, rng: np.random.Generator) -> AlignedSentence:
    """Make each vowel's nucleus voiced and loud, and repeat its loudest frame at random."""
    frames = sentence.semantic_frames.clone()
    durations = sentence.phones.durations.clone()
    phone_starts = (durations.cumsum(0) - durations).tolist()
    loudness = frames[:, LOUDNESS_CHANNELS].float().mean(1)
    sung_loudness = float(loudness.quantile(SUNG_LOUDNESS_QUANTILE))
    repeat_counts = torch.ones(len(frames), dtype=torch.long)
    for phone_index in (sentence.phones.vowel_mask & (durations > 0)).nonzero()[:, 0].tolist():
        start = phone_starts[phone_index]
        duration = int(durations[phone_index])
        nucleus = slice(start + duration // 4, start + duration - duration // 3)
        loudest_frame = nucleus.start + int(loudness[nucleus].argmax())
        extra_frames = int(rng.integers(MAX_VOWEL_EXTENSION_FRAMES))
        repeat_counts[loudest_frame] += extra_frames
        durations[phone_index] += extra_frames
        frames[nucleus, VOICING_CHANNELS] = PROSODY_SCALE
        frames[nucleus, LOUDNESS_CHANNELS] = sung_loudness
    frames = frames.repeat_interleave(repeat_counts, 0)
    phones = sentence.phones._replace(durations=durations)
    return AlignedSentence(phones, frames, log_f0=torch.full([len(frames)], torch.nan))


def _parse_phones(row: Row) -> list[TimedPhone]:
    """Pair `symbols` with `frames`. Raise `ValueError` unless each has one integer."""
    symbols = [symbol.replace(WORD_SEPARATOR, " ") for symbol in row.fields["symbols"].split()]
    frame_counts = [int(count) for count in row.fields["frames"].split()]
    return list(map(TimedPhone, symbols, frame_counts, strict=True))


def _validate_row(row: Row) -> list[str]:
    if not all(row.fields.get(column) for column in ALIGNMENT_COLUMNS):
        return []  # The table reader reports empty required fields.
    language = row.fields["language"]
    if language.lower() not in SYNTHESIS_LANGUAGES:
        return [f"language is {language!r}, which is not one of {', '.join(SYNTHESIS_LANGUAGES)}"]
    try:
        phones = _parse_phones(row)
    except ValueError:
        return ["frames must have one integer for each entry of symbols"]
    valid_symbols = set(SYMBOLS)
    for symbol, frame_count in phones:
        if symbol not in valid_symbols:
            return [f"{symbol!r} is not a known phone symbol"]
        if frame_count < 0 or (frame_count > 0 and symbol in ZERO_DURATION_SYMBOLS):
            return [f"{symbol!r} cannot have a duration of {frame_count} frames"]
    return []


def _load_sentence(speaker: CachedSpeaker, frames: range, row: Row) -> AlignedSentence:
    phones = PhoneSequence.from_phones(_parse_phones(row))
    declared_frames = int(phones.durations.sum())
    missing_frames = declared_frames - len(frames)
    if abs(missing_frames) > MAX_ALIGNMENT_ERROR_FRAMES:
        raise VchubError(
            f"Cannot use {row.table_path}: on line {row.line_number} the frames add up to "
            f"{declared_frames}, but the clip has {len(frames)} frames of 20 ms."
        )
    waveform, f0_hz, content = speaker.read_crop(frames.start, len(frames), 0)
    semantic_frames = compute_semantic_frames(
        extract_bottleneck_features(content), f0_hz, compute_log_mel(waveform)
    )
    log_f0 = torch.where(f0_hz > 0, f0_hz, torch.nan)[::2].log2()
    # Negative padding trims.
    return AlignedSentence(
        phones,
        semantic_frames=F.pad(semantic_frames, (0, 0, 0, missing_frames)).half(),
        log_f0=F.pad(log_f0 - log_f0.nanmedian(), (0, missing_frames)),
    )
