"""Speech synthesis, singing synthesis and voice conversion with Make-A-Voice."""

from typing import NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.dsp.mel import stft
from vchub.dsp.postfilter import apply_global_variance, compute_envelope_std, emphasize_harmonics
from vchub.errors import VchubError
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.content_encoder import ContentStats
from vchub.models.speaker_encoder import compute_speaker_vector, get_mean_spectrum
from vchub.models.weights import load_network
from vchub.systems.converter import Options
from vchub.systems.make_a_voice.model import (
    ANY_LANGUAGE_INDEX,
    LANGUAGES,
    SYSTEM_NAME,
    MakeAVoiceConfig,
    MakeAVoiceModel,
)
from vchub.systems.make_a_voice.phones import PhoneSequence, expand_durations
from vchub.systems.make_a_voice.tokenizer import (
    TokenType,
    compute_acoustic_frames,
    compute_semantic_frames,
    decode_voicing,
)
from vchub.systems.mel_converter import MelConverter, ReferenceFeatures, SegmentFeatures
from vchub.systems.synthesizer import Synthesizer, VocoderInput
from vchub.text.g2p import PAUSE, TimedPhone
from vchub.text.singing import SungPhrase
from vchub.utils.progress import ProgressCallback

MAX_PROMPT_FRAMES = 600  # 12 s of content frames.
MAX_SPOKEN_PHONE_FRAMES = 50
F0_SMOOTHING_FRAMES = 7
NOMINAL_F0_HZ = 150  # The median of a predicted contour, before it is converted to the voice.


class AcousticPrompt(NamedTuple):
    """A reference's (frames, width) Transformer prompt, with its speaker statistics."""

    patches: Tensor
    speaker_vector: Tensor
    envelope_std: Tensor
    f0_stats: F0Stats | None
    content_stats: ContentStats


class MakeAVoiceConverter(MelConverter[AcousticPrompt], Synthesizer[AcousticPrompt]):
    """One model for every task: conversion tokenizes the source, and synthesis generates tokens."""

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        self.network = load_network(weights, SYSTEM_NAME, MakeAVoiceModel, MakeAVoiceConfig, device)

    @override
    @torch.no_grad()
    def prepare(
        self, reference: Audio, options: Options, progress: ProgressCallback
    ) -> AcousticPrompt:
        waveform, features, content_stats = ReferenceFeatures.from_waveform(
            torch.from_numpy(reference.samples).to(self.device)
        )
        speaker_vector = compute_speaker_vector(features.mel[None])
        content = features.content[:MAX_PROMPT_FRAMES]
        mel_frames = slice(2 * len(content))
        prompt = SegmentFeatures(content, features.f0_hz[mel_frames], features.mel[mel_frames])
        acoustic_frames = compute_acoustic_frames(
            stft(waveform)[None, mel_frames], prompt.f0_hz[None], get_mean_spectrum(speaker_vector)
        )
        patches = self.network.encode_prompt(
            self._extract_semantic_tokens(prompt),
            prompt.f0_hz[None],
            self.network.acoustic_quantizer.encode(acoustic_frames),
        )
        return AcousticPrompt(
            patches=patches[0],
            speaker_vector=speaker_vector,
            envelope_std=compute_envelope_std(features.mel),
            f0_stats=F0Stats.from_f0(features.f0_hz),
            content_stats=content_stats,
        )

    @override
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: AcousticPrompt,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        semantic_tokens = self._extract_semantic_tokens(segment)
        return self._generate_mel(
            semantic_tokens, segment.f0_hz, voice, is_singing=segment.is_singing
        )

    @override
    def synthesize_sentence(
        self,
        phonemes: str,
        language: str,
        speed: float,
        voice: AcousticPrompt,
        options: Options,
        generator: torch.Generator,
    ) -> VocoderInput:
        phones = PhoneSequence.from_phones(
            TimedPhone(symbol, 0) for symbol in PAUSE + phonemes + PAUSE
        )
        semantic_tokens, log_f0 = self._generate_semantic_tokens(phones, language, speed)
        log_f0 = F.avg_pool1d(
            log_f0.repeat_interleave(2, 1),
            F0_SMOOTHING_FRAMES,
            stride=1,
            padding=F0_SMOOTHING_FRAMES // 2,
            count_include_pad=False,
        )
        is_voiced = decode_voicing(self.network.semantic_quantizer.decode(semantic_tokens))
        f0_hz = (NOMINAL_F0_HZ * log_f0.exp2() * is_voiced)[0]
        f0_hz = convert_f0(f0_hz, voice.f0_stats, options["semitones"])
        mel = self._generate_mel(semantic_tokens, f0_hz, voice, is_singing=False)
        return VocoderInput(mel, f0_hz)

    @override
    def synthesize_phrase(
        self,
        phrase: SungPhrase,
        voice: AcousticPrompt,
        options: Options,
        generator: torch.Generator,
    ) -> VocoderInput:
        phones = PhoneSequence.from_phones(phrase.phones)
        semantic_tokens, _ = self._generate_semantic_tokens(phones, phrase.language, speed=None)
        f0_hz = torch.from_numpy(phrase.f0_hz).float().to(self.device)
        mel = self._generate_mel(semantic_tokens, f0_hz, voice, is_singing=True)
        return VocoderInput(emphasize_harmonics(mel, f0_hz), f0_hz)

    def _extract_semantic_tokens(self, segment: SegmentFeatures) -> Tensor:
        bottleneck = extract_bottleneck_features(segment.content)
        semantic_frames = compute_semantic_frames(bottleneck, segment.f0_hz, segment.mel)
        return self.network.semantic_quantizer.encode(semantic_frames)[None]

    def _generate_semantic_tokens(
        self, phones: PhoneSequence, language: str, speed: float | None
    ) -> tuple[Tensor, Tensor]:
        """Run the first stage, and return its tokens and the predicted relative log2 F0.

        For singing, `speed` is None and the durations of `phones` apply. For speech, they are
        predicted.
        """
        network = self.network
        self._validate_language(language)
        language_indices = torch.tensor([LANGUAGES.index(language)], device=self.device)
        singing_flags = torch.tensor([int(speed is None)], device=self.device)
        phone_states, log_durations = network.encode_phones(
            phones.features[None].to(self.device), language_indices
        )
        if speed is None:
            durations = phones.durations.to(self.device)
        else:
            durations = _quantize_durations(log_durations[0], speed)
        phone_indices, position_features = expand_durations(durations)
        conditions = network.encode_text_conditions(
            phone_states, phone_indices[None], position_features[None]
        )
        tags = network.embed_tags(language_indices, TokenType.SEMANTIC, singing_flags)
        tokens = network.transformer.generate_tokens(
            tags[0], conditions[0], TokenType.SEMANTIC, network.semantic_quantizer
        )
        return tokens[None], network.predict_log_f0(conditions)

    def _generate_mel(
        self, semantic_tokens: Tensor, f0_hz: Tensor, voice: AcousticPrompt, *, is_singing: bool
    ) -> Tensor:
        """Run the second stage and the unit vocoder, and for speech also the postfilters."""
        network = self.network
        tags = network.embed_tags(
            semantic_tokens.new_tensor([ANY_LANGUAGE_INDEX]),
            TokenType.ACOUSTIC,
            semantic_tokens.new_tensor([is_singing]),
        )
        acoustic_tokens = network.transformer.generate_tokens(
            torch.cat([tags[0], voice.patches]),
            network.encode_semantic_conditions(semantic_tokens, f0_hz[None])[0],
            TokenType.ACOUSTIC,
            network.acoustic_quantizer,
        )
        mel = network.decode_mel(acoustic_tokens[None], f0_hz[None], voice.speaker_vector)[0]
        if is_singing:
            return mel
        return emphasize_harmonics(apply_global_variance(mel, voice.envelope_std), f0_hz)

    def _validate_language(self, language: str) -> None:
        flags = self.network.trained_languages.tolist()
        trained_languages = [code for code, flag in zip(LANGUAGES, flags, strict=False) if flag]
        if language not in trained_languages:
            raise VchubError(
                f"These weights were not trained on the language {language!r}; "
                f"choose from {', '.join(trained_languages)}."
            )


def _quantize_durations(log_durations: Tensor, speed: float) -> Tensor:
    """Return whole frame counts. Rounding the boundaries keeps the error from accumulating."""
    durations = (log_durations.exp().clamp_max(MAX_SPOKEN_PHONE_FRAMES) / speed).clamp_min(1)
    boundaries = (durations.cumsum(0) + 0.5).long()
    return F.pad(boundaries, (1, 0)).diff()
