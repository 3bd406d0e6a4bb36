"""Audio in memory, and the only code that decodes or encodes audio files."""

from vchub.audio.recording import (
    MAX_RECORDING_SECONDS,
    AudioInput,
    FrameSpan,
    Recording,
    find_overlapping_spans,
    list_audio_files,
    read_audio,
)
from vchub.audio.repairs import collect_warnings
from vchub.audio.samples import Audio, Samples
from vchub.audio.writing import OUTPUT_FORMATS, check_output_path, get_output_format, write_audio

__all__ = [
    "MAX_RECORDING_SECONDS",
    "OUTPUT_FORMATS",
    "Audio",
    "AudioInput",
    "FrameSpan",
    "Recording",
    "Samples",
    "check_output_path",
    "collect_warnings",
    "find_overlapping_spans",
    "get_output_format",
    "list_audio_files",
    "read_audio",
    "write_audio",
]
