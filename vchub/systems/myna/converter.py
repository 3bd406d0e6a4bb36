"""Conversion with myna: preparing a voice from a reference, and predicting log-mels in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.postfilter import apply_global_variance, compute_envelope_std
from vchub.errors import VchubError
from vchub.models.content_encoder import ContentStats
from vchub.models.training_record import RECORD_FILENAME, read_training_record
from vchub.models.training_state import STATE_FILENAME, read_training_state
from vchub.models.weights import load_network, read_inference_settings
from vchub.nn.devices import autocast_if_fast
from vchub.systems.converter import Options
from vchub.systems.mel_converter import MelConverter, ReferenceFeatures, SegmentFeatures
from vchub.systems.myna.adaptation import adapt_to_speaker, fit_correction
from vchub.systems.myna.conditioning import ConditioningFeatures, get_onset_scale
from vchub.systems.myna.correction import MelCorrection
from vchub.systems.myna.model import MYNA_NAME, NOISE_SIZE, MynaConfig, MynaModel, Prompt
from vchub.systems.myna.style import SpeakingStyle
from vchub.utils.progress import ProgressCallback, scale_progress

# From 3.5 to 7 s, a reference goes from too short to long enough to estimate the global variance.
SHORT_REFERENCE_RANGE_FRAMES = (175, 350)
SINGING_F0_EXPONENT = 0.3


@dataclass(frozen=True)
class MynaVoice:
    """A prepared target speaker.

    Attributes:
        network: The adapted copy, or the shared network if adaptation was skipped.
        prompt: The reference, encoded by `network`.
        correction: The error of `network` on the reference, or None if adaptation was skipped.
        style: The reference's speaking style, or None if adaptation was skipped.
        f0_stats: The reference's F0 statistics, or None for a whisper.
        content_stats: The statistics of the reference's content features.
        envelope_std: The target of the global variance postfilter.
        source_variance_weight: From 0 to 1. For a short reference, how far the source's envelope
            variance serves as a lower bound on that target.
    """

    network: MynaModel
    prompt: Prompt
    correction: MelCorrection | None
    style: SpeakingStyle | None
    f0_stats: F0Stats | None
    content_stats: ContentStats
    envelope_std: Tensor
    source_variance_weight: float


class MynaConverter(MelConverter[MynaVoice]):
    """Zero-shot conversion, with `fit_steps` of speaker adaptation for each voice."""

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        self.network = load_network(weights, MYNA_NAME, MynaModel, MynaConfig, device)
        self.onset_scale = read_onset_scale(weights)

    @override
    def prepare(self, reference: Audio, options: Options, progress: ProgressCallback) -> MynaVoice:
        return self._prepare_voice(reference, int(options["fit_steps"]), progress)

    @override
    def prepare_zero_shot(self, reference: Audio, progress: ProgressCallback) -> MynaVoice:
        return self._prepare_voice(reference, 0, progress)

    def _prepare_voice(
        self, audio: Audio, adaptation_steps: int, progress: ProgressCallback
    ) -> MynaVoice:
        reference = ReferenceFeatures.from_waveform(torch.from_numpy(audio.samples).to(self.device))
        segment = reference.features
        frame_count = len(segment.content)
        features = self._build_features(segment)
        network, correction, style = self.network, None, None
        if adaptation_steps:
            network = adapt_to_speaker(
                network,
                features,
                segment.mel,
                adaptation_steps,
                self.onset_scale,
                scale_progress(progress, 0.2, 1),
            )
            correction = fit_correction(network, features, segment.mel)
            style = SpeakingStyle.from_reference(segment.mel, segment.f0_hz)
        with torch.no_grad(), autocast_if_fast(self.device):
            prompt = network.encode_prompt(features.add_batch_axes(), segment.mel[None, None])
        source_variance_weight = np.interp(frame_count, SHORT_REFERENCE_RANGE_FRAMES, (1, 0))
        return MynaVoice(
            network=network,
            prompt=prompt,
            correction=correction,
            style=style,
            f0_stats=F0Stats.from_f0(segment.f0_hz),
            content_stats=reference.content_stats,
            envelope_std=compute_envelope_std(segment.mel),
            source_variance_weight=float(source_variance_weight),
        )

    @override
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: MynaVoice,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        return self._synthesize(segment, voice, generator, should_predict_f0=False)[0]

    @override
    def predict_mel_and_f0(
        self,
        segment: SegmentFeatures,
        voice: MynaVoice,
        options: Options,
        generator: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        log_mel, f0_hz = self._synthesize(segment, voice, generator, should_predict_f0=True)
        if voice.style is not None:
            log_mel = voice.style.apply_to_level(log_mel)
        return log_mel, f0_hz

    @override
    def convert_speech_f0(self, f0_hz: Tensor, voice: MynaVoice, semitones: float) -> Tensor:
        f0_hz = super().convert_speech_f0(f0_hz, voice, semitones)
        return f0_hz if voice.style is None else voice.style.apply_to_f0(f0_hz)

    def _synthesize(
        self,
        segment: SegmentFeatures,
        voice: MynaVoice,
        generator: torch.Generator,
        *,
        should_predict_f0: bool,
    ) -> tuple[Tensor, Tensor]:
        features = self._build_features(segment)
        if segment.is_singing and voice.f0_stats is not None:
            # The network was trained on the F0 range of speech, so its F0 input is compressed
            # towards the speaker's median. The harmonic template retains the true F0.
            median_hz = 2**voice.f0_stats.median
            compressed_f0_hz = median_hz * (segment.f0_hz / median_hz) ** SINGING_F0_EXPONENT
            features = features._replace(f0_hz=compressed_f0_hz)
        noise = torch.randn(1, 1, len(segment.f0_hz), NOISE_SIZE, generator=generator)
        with autocast_if_fast(self.device):
            synthesis = voice.network.synthesize(
                features.add_batch_axes(), voice.prompt, noise.to(self.device), should_predict_f0
            )
        log_mel = synthesis.log_mel[0, 0]
        if voice.correction is not None:
            log_mel = log_mel + voice.correction.predict(synthesis.states[0, 0])
        target_std = voice.envelope_std
        if voice.source_variance_weight:
            bounded_std = torch.fmax(target_std, compute_envelope_std(segment.mel))
            target_std = target_std.lerp(bounded_std, voice.source_variance_weight)
        return apply_global_variance(log_mel, target_std), synthesis.f0_hz[0, 0]

    def _build_features(self, segment: SegmentFeatures) -> ConditioningFeatures:
        features = ConditioningFeatures.from_segment(segment.content, segment.f0_hz, segment.mel)
        return features.scale_onsets(self.onset_scale)


def read_onset_scale(weights: str) -> float:
    """Return the scale of the onset features: 0 if `weights` were trained with `onset_dropout`.

    Raises:
        VchubError: No file in `weights` records `onset_dropout`.
    """
    dropout = read_inference_settings(weights).get("onset_dropout")
    if dropout is None:
        dropout = _read_legacy_dropout(weights)
    if not isinstance(dropout, int | float):
        raise VchubError(
            f"Cannot load the weights in {weights}: myna's input scaling depends on onset_dropout, "
            f"which neither their metadata nor a {RECORD_FILENAME} beside them gives as a number. "
            f"Put the training run's {RECORD_FILENAME} beside them."
        )
    return get_onset_scale(dropout)


def _read_legacy_dropout(weights: str) -> object:
    """Read `onset_dropout` where release 0.4.1 has it: in the record, or else in the state."""
    state_path = Path(weights, STATE_FILENAME)
    if record := read_training_record(weights, "recipe"):
        run_config = record["recipe"]
    elif state_path.is_file():
        run_config = read_training_state(state_path, torch.device("cpu")).run_config
    else:
        return None
    # A run that predates the setting was trained without it.
    return run_config.get("onset_dropout", 0 if run_config.get("system") == MYNA_NAME else None)
