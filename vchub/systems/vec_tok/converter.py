"""Zero-shot conversion with Vec-Tok-VC+."""

from typing import NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.chunking import render_in_chunks
from vchub.dsp.constants import CONTENT_HOP_LENGTH
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.loudness import compute_frame_power, detect_active_frames
from vchub.dsp.postfilter import apply_global_variance, compute_envelope_std
from vchub.dsp.prosody import compute_loudness, compute_prosody_features
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.content_encoder import ContentStats
from vchub.models.weights import load_network
from vchub.nn.devices import autocast_if_fast
from vchub.systems.converter import Options
from vchub.systems.mel_converter import MelConverter, ReferenceFeatures, SegmentFeatures
from vchub.systems.vec_tok.model import (
    PROMPT_FRAMES,
    SYSTEM_NAME,
    TARGET_FRAMES,
    InputFeatures,
    VecTokConfig,
    VecTokModel,
)
from vchub.utils.progress import ProgressCallback

CHUNK_CONTEXT_FRAMES = 15  # Content frames on each side of a chunk.


class SpeakerPrompt(NamedTuple):
    """The features and statistics of the 3 s prompt. No other part of the reference is used."""

    features: InputFeatures
    mel: Tensor
    f0_stats: F0Stats | None
    content_stats: ContentStats


class VecTokConverter(MelConverter[SpeakerPrompt]):
    """A converter that is conditioned on a 3 s prompt, with no speaker adaptation."""

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        self.network = load_network(weights, SYSTEM_NAME, VecTokModel, VecTokConfig, device)

    @override
    def prepare(
        self, reference: Audio, options: Options, progress: ProgressCallback
    ) -> SpeakerPrompt:
        waveform = _select_prompt_window(torch.from_numpy(reference.samples)).to(self.device)
        _, segment, content_stats = ReferenceFeatures.from_waveform(waveform)
        return SpeakerPrompt(
            _extract_inputs(segment), segment.mel, F0Stats.from_f0(segment.f0_hz), content_stats
        )

    @override
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: SpeakerPrompt,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        source = _extract_inputs(segment)

        def render_chunk(start: int, stop: int) -> Tensor:
            with autocast_if_fast(self.device):
                chunk_mel, _ = self.network(
                    source.slice_frames(start, stop), voice.features, voice.mel[None]
                )
            return chunk_mel[0]

        # Chunks longer than the training targets would dilute the attention on the prompt.
        mel = render_in_chunks(
            render_chunk, len(segment.f0_hz), TARGET_FRAMES, CHUNK_CONTEXT_FRAMES
        )
        target_std = torch.fmax(compute_envelope_std(voice.mel), compute_envelope_std(segment.mel))
        return apply_global_variance(mel, target_std)


def _extract_inputs(segment: SegmentFeatures) -> InputFeatures:
    """Return the model inputs for `segment`, as a batch of one."""
    return InputFeatures(
        extract_bottleneck_features(segment.content)[None],
        compute_prosody_features(segment.f0_hz, compute_loudness(segment.mel))[None],
        compute_harmonic_template(segment.f0_hz)[None],
    )


def _select_prompt_window(waveform: Tensor) -> Tensor:
    """Return the window of `PROMPT_FRAMES` content frames that has the most active speech."""
    activity = detect_active_frames(compute_frame_power(waveform)).float()[None]
    window_frames = min(2 * PROMPT_FRAMES, activity.shape[1])
    start = int(F.avg_pool1d(activity, window_frames, stride=2).argmax()) * CONTENT_HOP_LENGTH
    return waveform[start : start + PROMPT_FRAMES * CONTENT_HOP_LENGTH]
