"""`open_stream` and `stream`: streaming conversion of pushed samples, a file or a pipe."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vchub.api.limits import DEFAULT_LIMITS, RequestLimits
from vchub.api.requests import Request, SystemConfig, validate_sample_rate
from vchub.api.voices import VoiceInput, resolve_voice_clips
from vchub.audio import Audio, AudioInput, Recording, Samples, check_output_path, write_audio
from vchub.audio.resampling import resample_output_blocks
from vchub.card import Option
from vchub.errors import VchubError
from vchub.registry import check_supports_task, find_card
from vchub.systems.streaming import Latency, LiveStream, StreamingConverter
from vchub.tasks import Task
from vchub.utils.files import StrPath, check_not_inputs
from vchub.utils.progress import ProgressCallback, ignore_progress
from vchub.utils.sample_rates import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

DEFAULT_SAMPLE_RATE = 16_000
RATE_OPTION = Option(
    "rate", "Rate", "", DEFAULT_SAMPLE_RATE, minimum=MIN_SAMPLE_RATE, maximum=MAX_SAMPLE_RATE
)
PCM16_DTYPE = np.dtype("<i2")
PCM16_FULL_SCALE = 32768
PIPE_READ_BYTES = 1 << 14
AUDIO_FILE_SIGNATURES = (b"RIFF", b"fLaC", b"OggS")


@dataclass(frozen=True, kw_only=True)
class StreamingRequest(Request):
    """Streaming conversion of audio at `sample_rate` Hz."""

    sample_rate: int

    def open_stream(self) -> LiveStream:
        """Load the system, prepare the voice, and return a new stream."""
        engine = self.system.load_engine()
        converter = engine.system
        assert isinstance(converter, StreamingConverter)
        voice = self.prepare_voice(ignore_progress, engine)
        # The first call initializes kernels and tables, which must not delay the first real chunk.
        warmup_processor = converter.create_processor(voice, self.system.options)
        warmup_processor.process_chunk(np.zeros(warmup_processor.chunk_samples, np.float32))
        return LiveStream(converter.create_processor(voice, self.system.options), self.sample_rate)


def open_stream(
    voice: VoiceInput,
    *,
    rate: int = DEFAULT_SAMPLE_RATE,
    system: str = Task.STREAMING.spec.default_system,
    weights: StrPath | None = None,
    limits: RequestLimits = DEFAULT_LIMITS,
    **options: Any,
) -> LiveStream:
    """Open a stream that converts samples as they arrive, on one CPU core.

    Args:
        voice: The target voice: a clip, a list of clips, a directory of clips, or the name of a
            saved voice.
        rate: The sample rate of both input and output, in Hz.
        system: The name of a streaming system.
        weights: A directory or hub repository that replaces the system's weights.
        limits: The limits that a server places on the request.
        **options: The system's options, such as `chunk_ms=40`.

    Returns:
        A stream. `push(samples)` returns the output that is ready, `flush()` returns the rest, and
        `latency` has its measurements.

    Raises:
        VchubError: If an argument is invalid, or the voice is unusable.
    """
    card = find_card(system)
    sample_rate = int(RATE_OPTION.validate(rate))
    check_supports_task(card, Task.STREAMING)
    voice_clips = resolve_voice_clips(voice, limits)
    config = SystemConfig.create(card, options, weights, device="cpu")
    if config.options["chunk_ms"] == 0:
        raise VchubError("A stream needs a chunk_ms of 20 ms or more; 0 applies only to `convert`.")
    return StreamingRequest(config, voice_clips, sample_rate=sample_rate).open_stream()


def stream(
    source: AudioInput | BinaryIO,
    output: StrPath | BinaryIO,
    *,
    voice: VoiceInput,
    rate: int | None = None,
    sample_rate: int | None = None,
    audio_track: int | str | None = None,
    system: str = Task.STREAMING.spec.default_system,
    limits: RequestLimits = DEFAULT_LIMITS,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Latency:
    """Convert a recording or a pipe causally, chunk by chunk, and measure the latency.

    Args:
        source: An audio or video file, an `Audio`, or an open binary file of raw mono 16-bit
            little-endian PCM.
        output: The file to write, or an open binary file for raw PCM, which is flushed after each
            block. The output has the duration of the source.
        voice: The target voice, as for `open_stream`.
        rate: The sample rate of a raw PCM source, in Hz. The default is 16,000.
        sample_rate: The sample rate of an output file in Hz, from 8,000 to 384,000. The default,
            and the only rate of raw PCM output, is the source's.
        audio_track: The audio track of a video, from 1, in place of its default track.
        system: The name of a streaming system.
        limits: The limits that a server places on the request.
        progress: Is called with the fraction completed and the name of the stage, unless the
            source is raw PCM. It can raise `CancelledError` to cancel.
        **options: The system's options, such as `chunk_ms=40`, and `weights`.

    Returns:
        The latency. Its `total_ms` is the sum of chunk, look-ahead and compute time.

    Raises:
        VchubError: If an argument is invalid, an input is unusable, or the output would overwrite
            an input.
        CancelledError: If `progress` raises it. No partial file is left.
    """
    if isinstance(source, Audio | str | os.PathLike):
        recording = Recording(source, audio_track=audio_track)
        if rate not in (None, recording.sample_rate):
            raise VchubError(
                f"rate={rate} applies only to raw PCM; "
                f"{recording.name} has a sample rate of {recording.sample_rate} Hz."
            )
        rate = recording.sample_rate
        input_blocks = _read_recording_blocks(recording, progress)
    elif audio_track is not None:
        raise VchubError(f"Raw PCM has no tracks; audio_track={audio_track} needs a file.")
    else:
        rate = DEFAULT_SAMPLE_RATE if rate is None else rate
        input_blocks = _read_pcm_blocks(source)
    requested_rate = validate_sample_rate(sample_rate)
    if isinstance(output, str | os.PathLike):
        check_output_path(Path(output), sample_rate=requested_rate)
        inputs = [source, *resolve_voice_clips(voice, limits)]
        input_paths = [Path(item) for item in inputs if isinstance(item, str | os.PathLike)]
        check_not_inputs([Path(output)], input_paths)
    elif requested_rate not in (None, rate):
        raise VchubError(
            f"sample_rate={sample_rate} applies only to an output file; "
            f"raw PCM output has the source's sample rate of {rate} Hz."
        )

    live_stream = open_stream(voice, rate=rate, system=system, limits=limits, **options)
    output_blocks = _convert_blocks(live_stream, input_blocks)
    if isinstance(output, str | os.PathLike):
        blocks_2d = (block[:, None] for block in output_blocks)
        output_rate = requested_rate or live_stream.rate
        file_blocks = resample_output_blocks(blocks_2d, live_stream.rate, output_rate)
        provenance = find_card(system).provenance
        write_audio(Path(output), file_blocks, output_rate, 1, comment=provenance)
    else:
        for block in output_blocks:
            output.write(encode_pcm16(block))
            output.flush()
    return live_stream.latency


def decode_pcm16(data: bytes) -> Samples:
    """Convert 16-bit little-endian PCM to float32 samples from -1 to 1."""
    return np.divide(np.frombuffer(data, PCM16_DTYPE), PCM16_FULL_SCALE, dtype=np.float32)


def encode_pcm16(samples: Samples) -> bytes:
    """Convert samples to 16-bit little-endian PCM. They must be below full scale."""
    return (samples * PCM16_FULL_SCALE).round().astype(PCM16_DTYPE).tobytes()


def _convert_blocks(live_stream: LiveStream, blocks: Iterable[Samples]) -> Iterator[Samples]:
    for block in blocks:
        yield live_stream.push(block)
    yield live_stream.flush()


def _read_recording_blocks(recording: Recording, progress: ProgressCallback) -> Iterator[Samples]:
    """Check that `recording` has speech, and yield it in mono blocks of up to a second."""
    from vchub.models.vad import check_has_speech  # Imports torch.

    check_cancelled = partial(progress, 0, "Reading")
    total_samples = 0  # Counted by decoding, since few formats declare their length.
    for block in recording.iterate_blocks():
        check_cancelled()
        total_samples += len(block)
    # Raw PCM has no such check, since live input may be silent for any duration.
    check_has_speech(recording, check_cancelled)
    downmix_weights = recording.compute_downmix_weights()
    completed_samples = 0
    for block in recording.iterate_blocks():
        split_count = len(block) // recording.sample_rate + 1
        for mono_block in np.array_split(block @ downmix_weights, split_count):
            progress(completed_samples / total_samples, "Converting")
            completed_samples += len(mono_block)
            yield mono_block


def _read_pcm_blocks(file: BinaryIO) -> Iterator[Samples]:
    """Yield the samples that have arrived, without waiting for a full buffer."""
    read_available = getattr(file, "read1", file.read)
    partial_sample = b""
    total_bytes = 0
    while data := read_available(PIPE_READ_BYTES):
        data = partial_sample + data
        if total_bytes == 0 and data.startswith(AUDIO_FILE_SIGNATURES):
            raise VchubError("The input is an audio file, not raw 16-bit PCM; pass its path.")
        aligned_bytes = len(data) - len(data) % PCM16_DTYPE.itemsize
        partial_sample = data[aligned_bytes:]
        total_bytes += aligned_bytes
        yield decode_pcm16(data[:aligned_bytes])
    if total_bytes == 0:
        raise VchubError("The input ended without any audio.")
