"""Reference preprocessing: selecting, normalizing and joining the speech in a voice's clips."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np
import torch

from vchub.audio import Audio, Recording, Samples
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import SILENT_RMS, SPEECH_RMS, compute_speech_rms
from vchub.errors import ErrorCode, VchubError
from vchub.models.vad import (
    VAD_FRAME_SAMPLES,
    VAD_FRAME_SECONDS,
    compute_speech_probabilities,
    select_speech_frames,
)
from vchub.utils.files import compute_file_digest
from vchub.utils.strings import format_against_limit

MIN_REFERENCE_SECONDS = 1.0
MAX_REFERENCE_SECONDS = 60.0
MIN_EMOTION_SPEECH_SECONDS = 0.3  # A clip of an emotion may be a single word.
# For each clip of a voice that has several.
MIN_CLIP_SECONDS = 0.25
MIN_CLIP_SPEECH_SECONDS = 0.2
SPEECH_PROBABILITY_THRESHOLD = 0.5
MAX_NATIVE_SAMPLE_RATE = 48_000  # Audio at a higher rate is downsampled to this one.
FADE_SECONDS = 0.005


def check_audible(audio: Audio, min_seconds: float) -> None:
    """Raise `UnusableAudioError` if mono `audio` is shorter than `min_seconds`, or silent."""
    if audio.seconds < min_seconds:
        seconds_text = format_against_limit(audio.seconds, min_seconds, min_decimals=2)
        reason = f"it is too short ({seconds_text} s; the minimum is {min_seconds:g} s)"
        raise Recording(audio).make_error(reason, ErrorCode.TOO_SHORT)
    if compute_speech_rms(torch.from_numpy(audio.samples)) < SILENT_RMS:
        raise Recording(audio).make_error("it is silent", ErrorCode.SILENT)


def compute_clip_digest(clip: Path | Audio) -> Hashable:
    """Return a cache key of the clip's contents, which does not depend on its path."""
    return clip.digest if isinstance(clip, Audio) else compute_file_digest(clip)


def extract_reference_speech(
    clips: Sequence[Path | Audio],
    check_cancelled: Callable[[], None],
    min_speech_seconds: float = MIN_REFERENCE_SECONDS,
) -> Audio:
    """Join up to a minute of the clips' clearest speech, each clip normalized to one loudness.

    Args:
        clips: Files, or audio in memory.
        check_cancelled: Is called often, and raises to cancel.
        min_speech_seconds: The minimum total of speech that the VAD must detect.

    Returns:
        Mono audio at the highest sample rate among the clips, up to 48 kHz.

    Raises:
        VchubError: If a clip is unreadable, too short, silent or without speech, or the total is
            under `min_speech_seconds`.
    """
    recordings = [Recording(clip, check_cancelled) for clip in clips]
    highest_sample_rate = max(recording.sample_rate for recording in recordings)
    sample_rate = min(highest_sample_rate, MAX_NATIVE_SAMPLE_RATE)
    max_samples = MAX_REFERENCE_SECONDS * sample_rate
    speech = np.zeros(0, np.float32)
    total_speech_seconds = 0.0
    for recording in recordings:
        vad_input = recording.read_mono(SAMPLE_RATE)
        check_audible(vad_input, MIN_REFERENCE_SECONDS if len(clips) == 1 else MIN_CLIP_SECONDS)
        vad_frames, speech_seconds = _detect_speech(vad_input, check_cancelled)
        if speech_seconds < MIN_CLIP_SPEECH_SECONDS:
            raise recording.make_error("no speech was detected in it", ErrorCode.NO_SPEECH)
        total_speech_seconds += speech_seconds
        clip_speech = _read_vad_frames(recording, vad_frames, sample_rate)
        gain = SPEECH_RMS / compute_speech_rms(torch.from_numpy(clip_speech))
        speech = np.concatenate([speech, clip_speech * gain])
        # Until the last clip, twice the limit may accumulate. Trimming after every clip would run
        # the VAD on the same minute each time.
        is_last_clip = recording is recordings[-1]
        if len(speech) > (max_samples if is_last_clip else 2 * max_samples):
            speech = _trim_to_best_speech(Audio(speech, sample_rate), check_cancelled)
    name = ", ".join(recording.name for recording in recordings)
    if total_speech_seconds < min_speech_seconds:
        seconds_text = format_against_limit(total_speech_seconds, min_speech_seconds)
        raise VchubError(
            f"Cannot use {name}: there is too little speech ({seconds_text} s; "
            f"the minimum is {min_speech_seconds:g} s).",
            code=ErrorCode.TOO_SHORT,
        )
    peak = float(np.abs(speech).max())
    return Audio(speech / max(1.0, peak), sample_rate, name)


def extract_emotion_speech(clip: Path | Audio, check_cancelled: Callable[[], None]) -> Audio:
    """Extract the speech of an emotion's clip, which needs less of it than a voice does."""
    return extract_reference_speech([clip], check_cancelled, MIN_EMOTION_SPEECH_SECONDS)


def read_raw_reference(clips: Sequence[Path | Audio], check_cancelled: Callable[[], None]) -> Audio:
    """Return a single clip of up to a minute unprocessed, and otherwise extract the speech.

    An external system thus receives the same reference as when it is run without vchub.
    """
    if len(clips) == 1:
        recording = Recording(clips[0], check_cancelled)
        # One more second shows whether the clip is too long, without decoding all of it.
        frame_count = int((MAX_REFERENCE_SECONDS + 1) * recording.sample_rate)
        sample_rate = min(recording.sample_rate, MAX_NATIVE_SAMPLE_RATE)
        audio = recording.select_spans([(0, frame_count)]).read_mono(sample_rate)
        if audio.seconds <= MAX_REFERENCE_SECONDS:
            check_audible(audio, MIN_REFERENCE_SECONDS)
            return audio
    return extract_reference_speech(clips, check_cancelled)


def _detect_speech(audio: Audio, check_cancelled: Callable[[], None]) -> tuple[np.ndarray, float]:
    """Return the indices of the best minute of VAD frames, and the total seconds of speech."""
    waveform = torch.from_numpy(audio.samples)
    probabilities = compute_speech_probabilities(waveform, check_cancelled)
    speech_frame_count = float((probabilities > SPEECH_PROBABILITY_THRESHOLD).sum())
    vad_frames = select_speech_frames(waveform, probabilities, MAX_REFERENCE_SECONDS).numpy()
    return vad_frames, speech_frame_count * VAD_FRAME_SECONDS


def _trim_to_best_speech(audio: Audio, check_cancelled: Callable[[], None]) -> Samples:
    vad_frames, _ = _detect_speech(audio.resample(SAMPLE_RATE), check_cancelled)
    return _read_vad_frames(Recording(audio), vad_frames, audio.rate)


def _read_vad_frames(recording: Recording, vad_frames: np.ndarray, sample_rate: int) -> Samples:
    """Decode `vad_frames` at the recording's full bandwidth, and fade at each discontinuity."""
    runs = np.split(vad_frames, np.flatnonzero(np.diff(vad_frames) > 1) + 1)
    samples_per_frame = VAD_FRAME_SAMPLES * recording.sample_rate / SAMPLE_RATE
    spans = [
        (round(run[0] * samples_per_frame), round((run[-1] + 1) * samples_per_frame))
        for run in runs
    ]
    samples = recording.select_spans(spans).read_mono(sample_rate).samples
    fade_samples = round(FADE_SECONDS * sample_rate)
    fade_out_and_in = np.abs(np.linspace(-1, 1, 2 * fade_samples, dtype=np.float32))
    boundary_frames = np.cumsum([len(run) for run in runs[:-1]], dtype=int)
    for boundary in boundary_frames * VAD_FRAME_SAMPLES * sample_rate // SAMPLE_RATE:
        samples[boundary - fade_samples : boundary + fade_samples] *= fade_out_and_in
    return samples
