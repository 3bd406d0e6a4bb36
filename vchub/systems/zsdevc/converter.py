"""Emotion conversion with ZSDEVC."""

import math
from typing import Any, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.chunking import render_in_chunks
from vchub.dsp.constants import MAX_F0_HZ, MIN_F0_HZ, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.loudness import SPEECH_RMS, compute_speech_rms, normalize_rms
from vchub.dsp.postfilter import attenuate_pauses
from vchub.dsp.retiming import compute_source_positions, interpolate_f0, interpolate_frames
from vchub.models.content_encoder import load_content_encoder
from vchub.models.enhancer import enhance_speech
from vchub.models.resynthesis import analyze_audio, create_loudness_target, resynthesize_audio
from vchub.models.speaker_encoder import compute_speaker_vector
from vchub.models.vocoder import vocode_for_analysis
from vchub.models.weights import load_network
from vchub.nn.devices import autocast_if_fast
from vchub.systems.converter import Options
from vchub.systems.emotion import EmotionConverter
from vchub.systems.emotion_labels import normalize_emotion_label
from vchub.systems.mel_converter import (
    CONTEXT_FRAMES,
    SEGMENT_FRAMES,
    MelConverter,
    SegmentFeatures,
    enhance_reference,
)
from vchub.systems.zsdevc.editing import EditedFeatures, edit_emotion
from vchub.systems.zsdevc.features import SpeechFeatures
from vchub.systems.zsdevc.model import SYSTEM_NAME, StyleEmbeddings, ZsdevcConfig, ZsdevcModel
from vchub.utils.progress import ProgressCallback, ignore_progress, scale_progress

DURATION_RATIO_LIMITS = (0.5, 2.5)
# The mix weight of the refiner's output. It was trained on read speech only, so it repairs the
# artifacts of a raised F0, but also removes a harsh voice quality.
REFINER_WEIGHTS = {"angry": 0.1, "happy": 0.85, "sad": 0.15}
DEFAULT_REFINER_WEIGHT = 0.35
MIN_REFINER_FRAMES = 100  # A shorter segment is not a usable reference.


class ZsdevcConverter(EmotionConverter[StyleEmbeddings]):
    """An emotion converter that edits the source by diffusion, then refines the result.

    `refiner` is a zero-shot voice converter, which converts the edited speech to its own voice.
    """

    def __init__(self, weights: str, device: torch.device, refiner: MelConverter[Any]) -> None:
        super().__init__(weights, device)
        self.network = load_network(weights, SYSTEM_NAME, ZsdevcModel, ZsdevcConfig, device)
        self.refiner = refiner
        self.emotions = self.network.emotion_labels
        refiner_weights = [
            REFINER_WEIGHTS.get(normalize_emotion_label(label), DEFAULT_REFINER_WEIGHT)
            for label in self.emotions
        ]
        self.refiner_weights = torch.tensor(refiner_weights, device=device)

    @override
    @torch.no_grad()
    def prepare_emotion(self, emotion: str | Audio, progress: ProgressCallback) -> StyleEmbeddings:
        network = self.network
        if isinstance(emotion, str):
            emotion_features = network.mean_emotion_features[self.emotions.index(emotion)]
            return network.project_style(network.mean_speaker_vector[None], emotion_features[None])
        waveform, segment_slices = enhance_reference(
            torch.from_numpy(emotion.samples).to(self.device)
        )
        waveform = waveform[segment_slices[0]]
        reference = SpeechFeatures.from_waveform(
            waveform[None], track_f0(waveform)[None], bottleneck=waveform.new_empty(0)
        )
        emotion_features = network.emotion_encoder(reference.compute_emotion_input())
        return network.project_style(compute_speaker_vector(reference.mel), emotion_features)

    @override
    @torch.no_grad()
    def convert_emotion(
        self,
        source: Audio,
        prepared_emotion: StyleEmbeddings,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        seed = int(options["seed"])
        waveform, source_f0_hz = analyze_audio(
            source, self.device, scale_progress(progress, 0, 0.05), enhance_speech
        )
        edited, gain_db = edit_emotion(
            self.network,
            waveform,
            source_f0_hz,
            prepared_emotion,
            options,
            scale_progress(progress, 0.05, 0.4),
        )
        del waveform  # It can be hours long, and synthesis does not need it.
        log_durations = options["pace"] * edited.log_durations[:, 0]
        source_positions = _compute_time_warp(log_durations).to(self.device)
        f0_ratios = edited.f0_offset_octaves[:, 0].contiguous().exp2()
        f0_hz = (source_f0_hz * f0_ratios).clamp(MIN_F0_HZ, MAX_F0_HZ) * (source_f0_hz > 0)
        f0_hz = interpolate_f0(f0_hz, source_positions)
        probabilities = self.network.predict_emotion_probabilities(prepared_emotion.emotion)
        refiner_weight = min(1, options["strength"]) * float(probabilities @ self.refiner_weights)

        def render_chunk(start: int, stop: int) -> Tensor:
            progress(0.4 + 0.45 * 2 * start / len(f0_hz), "Changing the emotion")
            frames = slice(2 * start, 2 * stop)
            chunk = EditedFeatures(
                *(interpolate_frames(feature, source_positions[frames])[None] for feature in edited)
            )
            with autocast_if_fast(self.device):
                chunk_mel = self.network.mel_decoder(
                    chunk.envelope, f0_hz[None, frames], chunk.bottleneck[:, ::2], chunk.emotion
                )[0]
            if len(chunk_mel) >= MIN_REFINER_FRAMES:
                refined_mel = self._refine_mel(chunk_mel, f0_hz[frames], seed)
                chunk_mel = chunk_mel.lerp(refined_mel, refiner_weight)
            return chunk_mel - chunk.input_log_gain[0]

        mel = render_in_chunks(render_chunk, len(f0_hz), SEGMENT_FRAMES, CONTEXT_FRAMES)
        loudness_target = create_loudness_target(source, source_positions, gain_db)
        return resynthesize_audio(
            mel, f0_hz, loudness_target, seed, scale_progress(progress, 0.85, 1)
        )

    def _refine_mel(self, initial_mel: Tensor, f0_hz: Tensor, seed: int) -> Tensor:
        """Vocode `initial_mel` and convert it to its own voice, which removes editing artifacts."""
        waveform = vocode_for_analysis(initial_mel, f0_hz, seed)
        log_gain = math.log(SPEECH_RMS / max(compute_speech_rms(waveform), 1e-9))
        waveform = normalize_rms(waveform)
        reference = Audio(waveform.cpu().numpy(), SAMPLE_RATE)
        voice = self.refiner.prepare_zero_shot(reference, ignore_progress)
        content, _ = load_content_encoder(self.device)(waveform)
        segment = SegmentFeatures(content, f0_hz, initial_mel + log_gain)
        mel = self.refiner.predict_mel(segment, voice, {}, torch.Generator().manual_seed(seed))
        return attenuate_pauses(mel, segment.mel) - log_gain


def _compute_time_warp(log_durations: Tensor) -> Tensor:
    """Return each output frame's position in the source, for a whole number of content frames."""
    # The sum needs float64, which MPS lacks.
    durations = log_durations.exp().clamp(*DURATION_RATIO_LIMITS).cpu().double()
    total_frames = float(durations.sum())
    even_total_frames = 2 * round(total_frames / 2)
    return compute_source_positions(durations * (even_total_frames / total_frames))
