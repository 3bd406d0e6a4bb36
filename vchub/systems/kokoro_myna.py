"""Speech and singing synthesis as a cascade: Kokoro text-to-speech, then voice conversion."""

from collections.abc import Iterator
from typing import Any, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.f0_transform import convert_f0
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.postfilter import apply_singing_postfilter, attenuate_pauses, emphasize_harmonics
from vchub.dsp.retiming import compute_source_positions, interpolate_f0, interpolate_frames
from vchub.models.content_encoder import ContentStats, load_content_encoder
from vchub.models.kokoro import KokoroTts
from vchub.models.singing import renormalize_content
from vchub.systems.converter import Options
from vchub.systems.mel_converter import MelConverter, PreparedVoice, SegmentFeatures
from vchub.systems.synthesizer import Synthesizer, VocoderInput
from vchub.text.alignment import MIN_NOTE_FRAMES, compute_time_warp
from vchub.text.g2p import PAUSE, STRESS_MARKS, VOWELS, TimedPhone, phonemize_text
from vchub.text.singing import SungPhrase
from vchub.utils.progress import ProgressCallback

# Kokoro drops words above this speed, so the rest of a speed-up is done by interpolating frames.
MAX_TTS_SPEED = 1.2
LYRICS_TTS_SPEED = 0.8
# Phonetically balanced sentences, from which each language's content statistics are estimated.
CALIBRATION_SENTENCES = {
    "en": "Those who enjoy music often choose a quiet village by the shore for their long walks.",
    "es": "Mucha gente joven quiere volver al campo cuando llega el otoño y hace fresco.",
    "fr": "Un jeune oiseau chante tous les matins sur le vieux pont gris du fleuve.",
    "it": "Ogni giorno qualche famiglia scende verso il lago per vedere un bel tramonto.",
    "pt": "Hoje de manhã um velho pescador chegou à cidade com pão, queijo e frutas.",
}


class KokoroMynaSynthesizer(Synthesizer[PreparedVoice]):
    """A synthesizer that time-warps Kokoro's speech and converts it to the target voice."""

    def __init__(self, weights: str, device: torch.device, converter: MelConverter[Any]) -> None:
        super().__init__(weights, device)
        self.tts = KokoroTts()
        self.converter = converter
        self._prior_stats_by_language: dict[str, ContentStats] = {}

    @override
    def prepare(
        self, reference: Audio, options: Options, progress: ProgressCallback
    ) -> PreparedVoice:
        return self.converter.prepare(reference, options, progress)

    @override
    def get_external_memory_bytes(self) -> int:
        return self.tts.nbytes

    @override
    def synthesize_sentence(
        self,
        phonemes: str,
        language: str,
        speed: float,
        voice: PreparedVoice,
        options: Options,
        generator: torch.Generator,
    ) -> VocoderInput:
        tts_speed = min(speed, MAX_TTS_SPEED)
        speech, f0_hz = self.tts.synthesize_fast(phonemes, language, tts_speed)
        content, source_mel = self._extract_features(speech.waveform, language, is_singing=False)
        f0_hz = convert_f0(f0_hz.to(self.device), voice.f0_stats, options["semitones"])
        source_positions = compute_source_positions(torch.full_like(f0_hz, tts_speed / speed))
        # Keep a whole number of content frames.
        source_positions = source_positions[: len(source_positions) // 2 * 2]
        segment = SegmentFeatures(
            _interpolate_content(content, source_positions),
            interpolate_f0(f0_hz, source_positions),
            interpolate_frames(source_mel, source_positions),
        )
        mel = self.converter.predict_mel(segment, voice, options, generator)
        mel = attenuate_pauses(mel, segment.mel)
        return VocoderInput(emphasize_harmonics(mel, segment.f0_hz), segment.f0_hz)

    @override
    def synthesize_phrase(
        self, phrase: SungPhrase, voice: PreparedVoice, options: Options, generator: torch.Generator
    ) -> VocoderInput:
        sung_phones = [*_stress_sustained_vowels(phrase), TimedPhone(PAUSE, 0)]
        # The phrase's outer pauses are omitted, and its inner ones become commas.
        phonemes = "".join(phone.symbol for phone in sung_phones[1:-2]).replace(PAUSE, ",") + "."
        speech, _ = self.tts.synthesize_fast(
            phonemes, phrase.language, LYRICS_TTS_SPEED, is_legato=True
        )
        content, source_mel = self._extract_features(
            speech.waveform, phrase.language, is_singing=True
        )
        source_positions, log_gains = compute_time_warp(speech.phones, sung_phones, source_mel)
        segment = SegmentFeatures(
            _interpolate_content(content, source_positions),
            torch.from_numpy(phrase.f0_hz).to(self.device),
            interpolate_frames(source_mel, source_positions) + log_gains[:, None],
            is_singing=True,
        )
        mel = self.converter.predict_mel(segment, voice, options, generator)
        mel = attenuate_pauses(mel, segment.mel)
        mel = apply_singing_postfilter(mel, segment.f0_hz, segment.mel)
        return VocoderInput(mel, segment.f0_hz)

    def _extract_features(
        self, waveform: Tensor, language: str, *, is_singing: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the content features and the log-mel of Kokoro's output."""
        waveform = waveform.to(self.device)
        prior_stats = self._get_prior_stats(language)
        content, clip_stats = load_content_encoder(self.device)(waveform, prior_stats)
        if is_singing:
            content = renormalize_content(content, clip_stats, prior_stats)
        return content, compute_log_mel(waveform)

    def _get_prior_stats(self, language: str) -> ContentStats:
        """Return the content statistics of Kokoro's voice for `language`, computed on first use."""
        if language not in self._prior_stats_by_language:
            phonemes = next(phonemize_text(CALIBRATION_SENTENCES[language], language))
            speech, _ = self.tts.synthesize_fast(phonemes, language)
            _, stats = load_content_encoder(self.device)(speech.waveform.to(self.device))
            self._prior_stats_by_language[language] = stats
        return self._prior_stats_by_language[language]


def _interpolate_content(content: Tensor, source_positions: Tensor) -> Tensor:
    """Sample `content` at `source_positions`, which are in mel frames (two per content frame)."""
    content_positions = source_positions.view(-1, 2).mean(1) / 2 - 0.25
    return interpolate_frames(content, content_positions.clamp(0, len(content) - 1))


def _stress_sustained_vowels(phrase: SungPhrase) -> Iterator[TimedPhone]:
    """Insert a stress mark before each sustained vowel: a reduced vowel is too short to stretch."""
    previous_symbol = PAUSE
    for phone in phrase.phones:
        is_sustained_vowel = phone.symbol in VOWELS and phone.frame_count >= MIN_NOTE_FRAMES
        if is_sustained_vowel and previous_symbol not in STRESS_MARKS:
            yield TimedPhone(STRESS_MARKS[0], 0)
        yield phone
        previous_symbol = phone.symbol
