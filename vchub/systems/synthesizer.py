"""The base class of speech and singing synthesizers, and the assembly of a whole text or song."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vchub.audio import Samples
from vchub.dsp.chunking import MEL_FRAMES_PER_CONTENT_FRAME
from vchub.dsp.constants import OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.f0_transform import select_octave_shift
from vchub.dsp.high_band import HighBandCorrection
from vchub.dsp.loudness import SPEECH_RMS, limit_peaks, normalize_rms
from vchub.errors import VchubError
from vchub.models.vocoder import vocode
from vchub.music.contour import midi_to_hz
from vchub.music.song import Song
from vchub.systems.converter import Options, System
from vchub.systems.mel_converter import PreparedVoice
from vchub.text.g2p import phonemize_text
from vchub.text.singing import SungPhrase, plan_sung_phrases
from vchub.utils.progress import ProgressCallback

OUTPUT_RMS = 0.08
FADE_SAMPLES = 2 * OUTPUT_HOP_LENGTH
# At speed 1, in addition to the pause that a system leaves at each end of a sentence.
SENTENCE_PAUSE_SECONDS = 0.1
PARAGRAPH_PAUSE_SECONDS = 0.5
SONG_TAIL_SECONDS = 0.3


class VocoderInput(NamedTuple):
    """Acoustic features at 100 frames per second, at about the loudness of the training data.

    Attributes:
        log_mel: The log-mel spectrogram, (frames, MEL_BANDS).
        f0_hz: F0, (frames,), 0 where unvoiced.
    """

    log_mel: Tensor
    f0_hz: Tensor


class Synthesizer[Prepared: PreparedVoice](System[Prepared], ABC):
    """Synthesizes one sentence or sung phrase at a time.

    `synthesize_speech` and `synthesize_song` do the vocoding, loudness normalization and joining.
    """

    rate: int = SAMPLE_RATE

    @abstractmethod
    def synthesize_sentence(
        self,
        phonemes: str,
        language: str,
        speed: float,
        voice: Prepared,
        options: Options,
        generator: torch.Generator,
    ) -> VocoderInput:
        """Synthesize a sentence, with a short pause at each end.

        Args:
            phonemes: One item of `phonemize_text`.
            language: A code from the card's `languages`.
            speed: The speaking rate; 2 halves the duration.
            voice: The result of `prepare`.
            options: The value of every option on the card.
            generator: The CPU generator to draw any noise from.
        """

    @abstractmethod
    def synthesize_phrase(
        self, phrase: SungPhrase, voice: Prepared, options: Options, generator: torch.Generator
    ) -> VocoderInput:
        """Synthesize a sung phrase, with exactly its duration and F0."""


@torch.no_grad()
def synthesize_speech(
    system: Synthesizer[Any],
    paragraphs: Sequence[str],
    language: str,
    region: str,
    speed: float,
    voice: PreparedVoice,
    high_band: HighBandCorrection | None,
    options: Options,
    progress: ProgressCallback,
) -> Iterator[Samples]:
    """Yield the sentences of a text and the pauses between them, as mono blocks at 24 kHz.

    `region` selects the variant of `language` for text normalization and G2P, and may be empty.

    Raises:
        VchubError: If the text has no pronounceable word.
    """
    seed = int(options.get("seed", 0))
    generator = torch.Generator().manual_seed(seed)
    total_characters = sum(map(len, paragraphs))
    completed_characters = 0  # An estimate, which counts one character per phoneme.
    pause_seconds = 0.0
    for paragraph in paragraphs:
        paragraph_start = completed_characters
        paragraph_end = paragraph_start + len(paragraph)
        for phonemes in phonemize_text(paragraph, language, region):
            progress(completed_characters / total_characters, "Speaking")
            features = system.synthesize_sentence(
                phonemes, language, speed, voice, options, generator
            )
            yield _create_silence(pause_seconds)
            yield _vocode_utterance(features, high_band, seed)
            ends_sentence = phonemes[-1] in ".!?"  # A long sentence is split at its clauses.
            pause_seconds = SENTENCE_PAUSE_SECONDS / speed if ends_sentence else 0.0
            completed_characters = min(completed_characters + len(phonemes), paragraph_end)
        if completed_characters > paragraph_start:
            pause_seconds = PARAGRAPH_PAUSE_SECONDS / speed
    if completed_characters == 0:
        raise VchubError("The text has no pronounceable words. Type some words.")


def fit_song_octave(song: Song, voice: PreparedVoice) -> Song:
    """Transpose `song` by whole octaves into the singing range of `voice`."""
    pitches = [note.pitch for note in song.notes]
    pitch_summary = np.array([min(pitches), song.median_pitch, max(pitches)])
    min_hz, median_hz, max_hz = midi_to_hz(pitch_summary).tolist()
    return song.transpose(12 * select_octave_shift(min_hz, median_hz, max_hz, voice.f0_stats))


@torch.no_grad()
def synthesize_song(
    system: Synthesizer[Any],
    song: Song,
    language: str,
    vibrato_cents: float,
    voice: PreparedVoice,
    high_band: HighBandCorrection | None,
    options: Options,
    progress: ProgressCallback,
) -> Iterator[Samples]:
    """Yield `song` as consecutive mono blocks at 24 kHz, including its rests."""
    seed = int(options.get("seed", 0))
    generator = torch.Generator().manual_seed(seed)

    def synthesize_phrases() -> Iterator[tuple[int, Samples]]:
        for phrase in plan_sung_phrases(song, language, vibrato_cents):
            offset = phrase.start_frame * MEL_FRAMES_PER_CONTENT_FRAME * OUTPUT_HOP_LENGTH
            progress(offset / OUTPUT_SAMPLE_RATE / song.seconds, "Singing")
            features = system.synthesize_phrase(phrase, voice, options, generator)
            yield offset, _vocode_utterance(features, high_band, seed)
        end_offset = math.ceil((song.seconds + SONG_TAIL_SECONDS) * OUTPUT_SAMPLE_RATE)
        yield end_offset, _create_silence(0)

    yield from _overlap_add(synthesize_phrases())


def _overlap_add(phrases: Iterable[tuple[int, Samples]]) -> Iterator[Samples]:
    """Mix (sample offset, samples) pairs: a phrase's onset can overlap the previous phrase."""
    buffer = _create_silence(0)
    buffer_offset = 0
    for offset, samples in phrases:
        start = max(0, offset - buffer_offset)
        stop = start + len(samples)
        buffer = np.pad(buffer, (0, max(0, stop - len(buffer))))
        buffer[start:stop] += samples
        yield buffer[:start].clip(-1, 1)
        buffer = buffer[start:]
        buffer_offset += start
    yield buffer


def _vocode_utterance(
    features: VocoderInput, high_band: HighBandCorrection | None, seed: int
) -> Samples:
    """Vocode, apply `high_band`, normalize to `OUTPUT_RMS`, limit the peaks, and fade both ends."""
    waveform = torch.cat([*vocode(features.log_mel, features.f0_hz, seed)]).cpu()
    if high_band is not None:
        high_band.apply(waveform)
    waveform = normalize_rms(waveform) * (OUTPUT_RMS / SPEECH_RMS)
    limit_peaks(waveform)
    fade_in = torch.linspace(0, 1, FADE_SAMPLES)[: len(waveform)]
    waveform[: len(fade_in)] *= fade_in
    waveform[-len(fade_in) :] *= fade_in.flip(0)
    return waveform.numpy()


def _create_silence(duration_seconds: float) -> Samples:
    return np.zeros(round(duration_seconds * OUTPUT_SAMPLE_RATE), np.float32)
