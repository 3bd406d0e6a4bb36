"""The base class of converters that predict a log-mel spectrogram for the shared vocoder."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.chunking import MEL_FRAMES_PER_CONTENT_FRAME, iterate_chunks, render_in_chunks
from vchub.dsp.constants import CONTENT_HOP_LENGTH, MEL_BANDS, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0, track_singing_f0
from vchub.dsp.f0_transform import F0Stats, convert_f0, transpose_singing_f0
from vchub.dsp.loudness import SPEECH_RMS, compute_speech_rms, normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.postfilter import apply_singing_postfilter, attenuate_pauses
from vchub.models.content_encoder import ContentStats, load_content_encoder
from vchub.models.enhancer import enhance_speech
from vchub.models.resynthesis import analyze_audio, prepare_waveform, resynthesize_audio
from vchub.models.singing import lower_high_notes, renormalize_content, smooth_sustained_content
from vchub.systems.converter import Converter, Options
from vchub.utils.progress import ProgressCallback, scale_progress

SEGMENT_FRAMES = 800  # Content frames: 16 s, the duration of the longer training clips.
CONTEXT_FRAMES = 50  # Content frames on each side of a segment.
MAX_SEGMENT_GAIN = 10
# The progress of a conversion at the end of each stage. The vocoder takes the rest.
ANALYSIS_PROGRESS = 0.1
PREDICTION_PROGRESS = 0.75

# Takes a segment's waveform, the slice of its mel frames, and the log of the gain that the waveform
# has received. Returns its converted log-mel.
type SegmentConverter = Callable[[Tensor, slice, float], Tensor]


class PreparedVoice(Protocol):
    """The statistics that the shared acoustic path needs from any system's prepared voice."""

    @property
    def f0_stats(self) -> F0Stats | None:
        """The reference's F0 statistics, or None if it is unvoiced."""

    @property
    def content_stats(self) -> ContentStats | None:
        """The reference's content statistics: the prior for normalizing a short source."""


class SegmentFeatures(NamedTuple):
    """The features of one segment, at the loudness of the training data.

    Attributes:
        content: Content features, (frames / 2, content size).
        f0_hz: F0, (frames,), 0 where unvoiced. A source's is already in the target voice's range.
        mel: The log-mel spectrogram, (frames, MEL_BANDS).
        is_singing: Whether the segment is sung.
    """

    content: Tensor
    f0_hz: Tensor
    mel: Tensor
    is_singing: bool = False


class ReferenceFeatures(NamedTuple):
    """An enhanced reference and its features.

    Attributes:
        waveform: The samples at 16 kHz, after `enhance_reference`.
        features: The features of the whole reference.
        content_stats: The content statistics of the first segment.
    """

    waveform: Tensor
    features: SegmentFeatures
    content_stats: ContentStats

    @classmethod
    def from_waveform(cls, waveform: Tensor) -> Self:
        """Enhance a 16 kHz reference of shape (samples,), and extract its features."""
        waveform, segment_slices = enhance_reference(waveform)
        encoder = load_content_encoder(waveform.device)
        encoded_segments = [encoder(waveform[segment_slice]) for segment_slice in segment_slices]
        contents, content_stats = zip(*encoded_segments, strict=True)
        features = SegmentFeatures(
            torch.cat(contents), track_f0(waveform), compute_log_mel(waveform)
        )
        return cls(waveform, features, content_stats[0])


class MelConverter[Prepared: PreparedVoice](Converter[Prepared]):
    """A converter on the shared acoustic path. A subclass implements `predict_mel` and `prepare`.

    This class does the F0 conversion, content encoding, chunking, postfiltering and vocoding. Its
    card must declare the options `semitones` and `seed`.
    """

    rate: int = SAMPLE_RATE
    predicts_high_band = True

    @abstractmethod
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: Prepared,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        """Return the segment's log-mel in the target voice, (frames, MEL_BANDS).

        Any noise must be drawn from `generator`, which is on the CPU.
        """

    def convert_speech_f0(self, f0_hz: Tensor, voice: Prepared, semitones: float) -> Tensor:
        """Map the whole source's F0 to the target voice."""
        return convert_f0(f0_hz, voice.f0_stats, semitones)

    def predict_mel_and_f0(
        self,
        segment: SegmentFeatures,
        voice: Prepared,
        options: Options,
        generator: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        """Apply `predict_mel` to speech. A system that restyles F0 also returns its own contour."""
        return self.predict_mel(segment, voice, options, generator), segment.f0_hz

    def prepare_zero_shot(self, reference: Audio, progress: ProgressCallback) -> Prepared:
        """Prepare a voice without speaker adaptation, for a system that builds on this one."""
        return self.prepare(reference, {}, progress)

    @override
    @torch.no_grad()
    def convert(
        self, source: Audio, voice: Prepared | None, options: Options, progress: ProgressCallback
    ) -> Audio:
        assert voice is not None
        log_mel, f0_hz = self._predict_speech(source, voice, options, progress)
        return _vocode_like_source(log_mel, f0_hz, source, options, progress)

    @torch.no_grad()
    def convert_singing(
        self, source: Audio, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> Audio:
        """Convert like `convert`, but keep the melody and the key."""
        log_mel, f0_hz = self._predict_singing(source, voice, options, progress)
        return _vocode_like_source(log_mel, f0_hz, source, options, progress)

    def _predict_speech(
        self, source: Audio, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> tuple[Tensor, Tensor]:
        """Return the converted log-mel and F0. The waveform is thus freed before vocoding."""
        waveform = prepare_waveform(source).to(self.device)
        enhanced_mel, source_f0_hz = _analyze_enhanced_speech(
            waveform, scale_progress(progress, 0, ANALYSIS_PROGRESS)
        )
        f0_hz = self.convert_speech_f0(source_f0_hz, voice, options["semitones"])
        output_f0_hz = torch.empty_like(f0_hz)
        generator = torch.Generator().manual_seed(int(options["seed"]))

        def convert_segment(samples: Tensor, frames: slice, log_gain: float) -> Tensor:
            # Whisper is more robust to noise than to the enhancer's artifacts.
            content, _ = load_content_encoder(self.device)(samples, voice.content_stats)
            source_mel = enhanced_mel[frames] + log_gain
            segment = SegmentFeatures(content, f0_hz[frames], source_mel)
            predicted_mel, predicted_f0_hz = self.predict_mel_and_f0(
                segment, voice, options, generator
            )
            # The previous segment has predicted the frames of the left context.
            context = CONTEXT_FRAMES * MEL_FRAMES_PER_CONTENT_FRAME if frames.start else 0
            output_f0_hz[frames][context:] = predicted_f0_hz[context:]
            return attenuate_pauses(predicted_mel, source_mel)

        return _convert_in_segments(convert_segment, waveform, f0_hz, progress), output_f0_hz

    def _predict_singing(
        self, source: Audio, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> tuple[Tensor, Tensor]:
        """Return the same without the enhancer, which takes a sustained note for reverberation."""
        analysis_progress = scale_progress(progress, 0, ANALYSIS_PROGRESS)
        waveform, source_f0_hz = analyze_audio(
            source, self.device, analysis_progress, f0_tracker=track_singing_f0
        )
        f0_hz = transpose_singing_f0(source_f0_hz, voice.f0_stats, options["semitones"])
        generator = torch.Generator().manual_seed(int(options["seed"]))

        def convert_segment(samples: Tensor, frames: slice, log_gain: float) -> Tensor:
            lowered_samples = lower_high_notes(samples, source_f0_hz[frames])
            content, content_stats = load_content_encoder(self.device)(
                lowered_samples, voice.content_stats
            )
            source_mel = compute_log_mel(samples)
            content = renormalize_content(content, content_stats, voice.content_stats)
            content = smooth_sustained_content(content, f0_hz[frames], source_mel)
            segment = SegmentFeatures(content, f0_hz[frames], source_mel, is_singing=True)
            predicted_mel = self.predict_mel(segment, voice, options, generator)
            predicted_mel = attenuate_pauses(predicted_mel, source_mel)
            return apply_singing_postfilter(predicted_mel, f0_hz[frames], source_mel)

        return _convert_in_segments(convert_segment, waveform, f0_hz, progress), f0_hz


def enhance_reference(waveform: Tensor) -> tuple[Tensor, list[slice]]:
    """Denoise, dereverberate and normalize a 16 kHz reference of shape (samples,).

    Returns:
        The enhanced waveform, and its slices of at most `SEGMENT_FRAMES` content frames.
    """
    chunks = iterate_chunks(len(waveform) // CONTENT_HOP_LENGTH, SEGMENT_FRAMES, 0)
    segment_slices = [chunk.scale(CONTENT_HOP_LENGTH).span for chunk in chunks]
    waveform = normalize_rms(waveform)
    segments = [enhance_speech(waveform[segment_slice]) for segment_slice in segment_slices]
    return normalize_rms(torch.cat(segments)), segment_slices


def _compute_segment_gain(samples: Tensor) -> float:
    """Return the gain to the training loudness, up to `MAX_SEGMENT_GAIN`."""
    return SPEECH_RMS / max(compute_speech_rms(samples), SPEECH_RMS / MAX_SEGMENT_GAIN)


def _analyze_enhanced_speech(waveform: Tensor, progress: ProgressCallback) -> tuple[Tensor, Tensor]:
    """Enhance each segment once, and return the log-mel and F0 of the whole result."""
    content_frame_count = len(waveform) // CONTENT_HOP_LENGTH
    f0_hz = waveform.new_empty(content_frame_count * MEL_FRAMES_PER_CONTENT_FRAME)
    log_mel = waveform.new_empty(len(f0_hz), MEL_BANDS)
    for segment in iterate_chunks(content_frame_count, SEGMENT_FRAMES, CONTEXT_FRAMES):
        progress(segment.span.start / content_frame_count, "Tracking the pitch")
        samples = waveform[segment.scale(CONTENT_HOP_LENGTH).padded_span]
        gain = _compute_segment_gain(samples)
        enhanced = enhance_speech(samples * gain)
        chunk = segment.scale(MEL_FRAMES_PER_CONTENT_FRAME)
        f0_hz[chunk.span] = track_f0(enhanced)[chunk.valid_slice]
        log_mel[chunk.span] = compute_log_mel(enhanced)[chunk.valid_slice] - math.log(gain)
    return log_mel, f0_hz


def _convert_in_segments(
    convert_segment: SegmentConverter, waveform: Tensor, f0_hz: Tensor, progress: ProgressCallback
) -> Tensor:
    """Convert overlapping segments at the training loudness, and cross-fade their log-mels."""
    prediction_progress = scale_progress(progress, ANALYSIS_PROGRESS, PREDICTION_PROGRESS)

    def render_segment(start: int, stop: int) -> Tensor:
        frames = slice(start * MEL_FRAMES_PER_CONTENT_FRAME, stop * MEL_FRAMES_PER_CONTENT_FRAME)
        prediction_progress(frames.start / len(f0_hz), "Converting")
        samples = waveform[start * CONTENT_HOP_LENGTH : stop * CONTENT_HOP_LENGTH]
        gain = _compute_segment_gain(samples)
        return convert_segment(samples * gain, frames, math.log(gain)) - math.log(gain)

    return render_in_chunks(render_segment, len(f0_hz), SEGMENT_FRAMES, CONTEXT_FRAMES)


def _vocode_like_source(
    log_mel: Tensor, f0_hz: Tensor, source: Audio, options: Options, progress: ProgressCallback
) -> Audio:
    """Vocode to the duration and loudness of `source`."""
    vocoder_progress = scale_progress(progress, PREDICTION_PROGRESS, 1)
    return resynthesize_audio(log_mel, f0_hz, source, int(options["seed"]), vocoder_progress)
