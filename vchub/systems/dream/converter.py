"""Text-guided conversion with DreamVG and with DreamVC."""

from typing import Any, NamedTuple, Protocol, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.postfilter import apply_global_variance, compute_envelope_std
from vchub.dsp.prosody import compute_loudness, compute_prosody_features
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.weights import load_network
from vchub.nn.devices import autocast_if_fast
from vchub.nn.diffusion import apply_classifier_free_guidance, sample_ddim
from vchub.systems.converter import Options, TextGuidedConverter, load_carrier_utterance
from vchub.systems.dream.model import (
    COARSE_BANDS,
    DREAMVC_NAME,
    DREAMVG_NAME,
    OFFSET_NOISE_STD,
    POSTNET_TIME,
    DreamVcConfig,
    DreamVcModel,
    DreamVgConfig,
    DreamVgModel,
    TextConditioning,
)
from vchub.systems.mel_converter import MelConverter, SegmentFeatures
from vchub.utils.progress import ProgressCallback, scale_progress

DREAMVC_SAMPLING_STEPS = 8
# Sampling from less noise than in training gives cleaner audio.
DREAMVC_TEMPERATURE = 0.3
OFFSET_NOISE_TEMPERATURE = 0.6
GLOBAL_VARIANCE_GAIN = 1.15  # The postfilter's target, relative to the source's envelope.


class SpeakerVectorConverter(Protocol):
    """A converter that accepts a speaker vector in place of reference audio."""

    def convert_to_speaker_vector(
        self, source: Audio, speaker_vector: Tensor, f0_stats: F0Stats, progress: ProgressCallback
    ) -> Audio:
        """Convert `source` to the voice that `speaker_vector` and `f0_stats` define."""
        ...


class DreamVgVoice(NamedTuple):
    """A synthetic reference clip of a generated voice, and the converter's preparation of it."""

    reference: Audio
    prepared_voice: Any


class DreamVgConverter(TextGuidedConverter[DreamVgVoice]):
    """DreamVG as a plug-in for zero-shot conversion.

    `reference_renderer` turns the generated speaker vector into a reference clip, and `converter`
    converts the source to that clip.
    """

    def __init__(
        self,
        weights: str,
        device: torch.device,
        reference_renderer: SpeakerVectorConverter,
        converter: MelConverter[Any],
    ) -> None:
        super().__init__(weights, device)
        self.network = load_network(
            weights, DREAMVG_NAME, DreamVgModel, DreamVgConfig, torch.device("cpu")
        )
        self.reference_renderer = reference_renderer
        self.converter = converter
        self.rate = converter.rate

    @override
    def generate_voice(
        self, description: str, options: Options, progress: ProgressCallback
    ) -> DreamVgVoice:
        progress(0, "Generating the voice")
        text = self.network.encode_description(description)
        speaker_vector, f0_stats = self.network.sample_voice(
            text, options["guidance"], int(options["seed"])
        )
        reference = self.reference_renderer.convert_to_speaker_vector(
            load_carrier_utterance(), speaker_vector, f0_stats, scale_progress(progress, 0.1, 0.5)
        )
        # Speaker adaptation would overfit the converter to the artifacts of the synthetic clip.
        prepared_voice = self.converter.prepare_zero_shot(
            reference.resample(self.converter.rate), scale_progress(progress, 0.5, 1)
        )
        return DreamVgVoice(reference, prepared_voice)

    @override
    def render_voice_sample(
        self, voice: DreamVgVoice, options: Options, progress: ProgressCallback
    ) -> Audio:
        return voice.reference

    @override
    def convert(
        self,
        source: Audio,
        voice: DreamVgVoice | None,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        assert voice is not None
        return self.converter.convert(source, voice.prepared_voice, options, progress)


class DreamVcVoice(NamedTuple):
    """An encoded description, with the F0 statistics and the offset noise that a seed selects."""

    text: TextConditioning
    f0_stats: F0Stats
    offset_noise: Tensor
    content_stats: None = None  # There is no reference from which to compute content statistics.


class DreamVcConverter(MelConverter[DreamVcVoice], TextGuidedConverter[DreamVcVoice]):
    """A converter that generates the mel by diffusion, directly from content and a description."""

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        self.network = load_network(weights, DREAMVC_NAME, DreamVcModel, DreamVcConfig, device)

    @override
    def generate_voice(
        self, description: str, options: Options, progress: ProgressCallback
    ) -> DreamVcVoice:
        seed = int(options["seed"])
        text = self.network.dreamvg.encode_description(description)
        _, f0_stats = self.network.dreamvg.sample_voice(text, options["guidance"], seed)
        noise = torch.randn(COARSE_BANDS, generator=torch.Generator().manual_seed(seed + 1))
        return DreamVcVoice(text, f0_stats, OFFSET_NOISE_TEMPERATURE * OFFSET_NOISE_STD * noise)

    @override
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: DreamVcVoice,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        network = self.network
        prosody = compute_prosody_features(segment.f0_hz, compute_loudness(segment.mel))[None]
        noise = torch.randn(1, len(segment.content), COARSE_BANDS, generator=generator)
        noise = (DREAMVC_TEMPERATURE * noise + voice.offset_noise).to(self.device)
        null_text = voice.text.drop_text()
        with autocast_if_fast(self.device):
            bottleneck = extract_bottleneck_features(segment.content)[None]
            content = network.encode_content(bottleneck, prosody)

            def predict_velocity(x: Tensor, time: Tensor) -> Tensor:
                conditional = network(x, time, content, voice.text).velocity
                unconditional = network(x, time, content, null_text).velocity
                return apply_classifier_free_guidance(
                    conditional, unconditional, options["guidance"]
                )

            noisy_envelope = sample_ddim(
                predict_velocity, noise, DREAMVC_SAMPLING_STEPS, end_time=POSTNET_TIME
            )
            end_time = noise.new_tensor([POSTNET_TIME])
            denoiser_output = network(noisy_envelope, end_time, content, voice.text)
            harmonic_template = compute_harmonic_template(segment.f0_hz)[None]
            mel = network.decode_mel(
                noisy_envelope, end_time, denoiser_output, harmonic_template, prosody
            )
        target_std = GLOBAL_VARIANCE_GAIN * compute_envelope_std(segment.mel)
        return apply_global_variance(mel[0], target_std)
