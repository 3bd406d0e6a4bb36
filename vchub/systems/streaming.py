"""Streaming conversion: the base class, and the stream that buffers, resamples and times it.

Importing this module does not import torch.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from vchub.audio import Audio, Samples
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.streaming_resampler import StreamingResampler
from vchub.errors import VchubError
from vchub.systems.converter import Converter, Options
from vchub.utils.progress import ProgressCallback

MAX_TIMED_CHUNKS = 15_000  # Five minutes of 20 ms chunks.
SOFT_CLIP_KNEE = 0.8
SOFT_CLIP_CEILING = 0.99
MAX_INPUT_AMPLITUDE = 100  # Accepts overloaded float audio, and rejects unscaled integer PCM.


class ChunkProcessor(ABC):
    """The causal state of one stream within a system.

    Attributes:
        chunk_samples: The length of each chunk, at 16 kHz.
        look_ahead_samples: The delay of the output relative to the input, at 16 kHz.
    """

    chunk_samples: int
    look_ahead_samples: int

    @abstractmethod
    def process_chunk(self, chunk: Samples) -> Samples:
        """Consume `chunk_samples` samples and return as many, delayed by the look-ahead."""


@dataclass(frozen=True)
class Latency:
    """The measured latency of a stream.

    Attributes:
        chunk_ms: The duration of a chunk.
        look_ahead_ms: The look-ahead of the analysis windows, F0 tracker, vocoder and resamplers.
        compute_ms: The 99th percentile of the time to process a chunk, on one core.
        real_time_factor: The mean time to process a chunk, divided by its duration.
    """

    chunk_ms: float
    look_ahead_ms: float
    compute_ms: float
    real_time_factor: float

    @property
    def total_ms(self) -> float:
        """The sum of chunk, look-ahead and compute time."""
        return self.chunk_ms + self.look_ahead_ms + self.compute_ms

    @property
    def paper_latency_ms(self) -> float:
        """The latency as the DualVC 2 paper defines it: without look-ahead, at mean speed."""
        return self.chunk_ms * (1 + self.real_time_factor)

    @override
    def __str__(self) -> str:
        return (
            f"Latency {self.total_ms:.1f} ms = chunk {self.chunk_ms:g} + look-ahead "
            f"{self.look_ahead_ms:g} + compute {self.compute_ms:.1f} (99th percentile, one core). "
            f"Real-time factor {self.real_time_factor:.2f}. "
            f"The paper's chunk x (1 + RTF): {self.paper_latency_ms:.1f} ms."
        )


class LiveStream:
    """Converts samples that arrive in slices of any length. It is not thread-safe.

    Output sample n corresponds to input sample n, and does not depend on how the input was sliced.

    Attributes:
        rate: The sample rate of both input and output, in Hz.
        chunk_seconds: The duration of the chunks that the system processes.
        look_ahead_seconds: The total look-ahead, including that of resampling.
        buffered_samples: The number of input samples whose output has not been returned.
    """

    def __init__(self, processor: ChunkProcessor, sample_rate: int) -> None:
        """Wrap `processor`, which runs at 16 kHz, for audio at `sample_rate`."""
        from vchub.nn.devices import create_single_core_executor  # Imports torch.

        self._processor = processor
        self._input_resampler = StreamingResampler(sample_rate, SAMPLE_RATE)
        self._output_resampler = StreamingResampler(SAMPLE_RATE, sample_rate)
        self.rate = sample_rate
        self.chunk_seconds = processor.chunk_samples / SAMPLE_RATE
        self.look_ahead_seconds = (
            processor.look_ahead_samples / SAMPLE_RATE
            + self._input_resampler.delay_seconds
            + self._output_resampler.delay_seconds
        )
        self.buffered_samples = 0
        # Discarding the initial delay aligns the output with the input.
        self._samples_to_discard = round(self.look_ahead_seconds * sample_rate)
        self._input_buffer = np.zeros(0, np.float32)
        self._compute_seconds: deque[float] = deque(maxlen=MAX_TIMED_CHUNKS)
        self._partial_chunk_compute_seconds = 0.0
        self._is_flushed = False
        self._executor = create_single_core_executor()

    def push(self, samples: ArrayLike) -> Samples:
        """Add input, and return the output that it completes.

        Args:
            samples: Mono floating-point samples from -1 to 1, at `rate`.

        Returns:
            Float32 samples of shape (samples,), which may be empty.

        Raises:
            VchubError: If `samples` is invalid, which leaves the stream usable, or after `flush`.
        """
        if self._is_flushed:
            raise VchubError("This stream has been flushed; open another.")
        block = Audio(np.asarray(samples), self.rate, "the pushed audio").samples_2d
        if block.shape[1] != 1 or not (np.abs(block) <= MAX_INPUT_AMPLITUDE).all():
            raise VchubError("A stream takes one channel of finite samples, from -1 to 1.")
        self.buffered_samples += len(block)
        outputs = [np.zeros(0, np.float32)]
        for offset in range(0, len(block), self.rate):  # One second per call keeps Ctrl+C prompt.
            future = self._executor.submit(self._process, block[offset : offset + self.rate, 0])
            outputs.append(future.result())
        output = np.concatenate(outputs)
        discard_count = min(self._samples_to_discard, len(output))
        self._samples_to_discard -= discard_count
        self.buffered_samples -= len(output) - discard_count
        return output[discard_count:]

    def flush(self) -> Samples:
        """End the stream, and return the output that makes its length equal to the input's."""
        remaining_count = self.buffered_samples
        delay_seconds = self.chunk_seconds + self.look_ahead_seconds
        padding = np.zeros(int(delay_seconds * self.rate) + 2)  # The margin covers rounding.
        output = self.push(padding)[:remaining_count]
        self.buffered_samples = 0
        self._is_flushed = True
        return output

    @property
    def latency(self) -> Latency:
        """The latency over the latest `MAX_TIMED_CHUNKS` chunks."""
        compute_seconds = np.array(self._compute_seconds or [0.0])
        return Latency(
            chunk_ms=1000 * self.chunk_seconds,
            look_ahead_ms=round(1000 * self.look_ahead_seconds, 3),
            compute_ms=1000 * float(np.percentile(compute_seconds, 99)),
            real_time_factor=float(compute_seconds.mean()) / self.chunk_seconds,
        )

    def _process(self, samples: Samples) -> Samples:
        """Convert every complete chunk. Each chunk's time includes that of its resampling."""
        outputs = [samples[:0]]
        chunk_samples = self._processor.chunk_samples
        input_step = int(self.chunk_seconds * self.rate)
        for offset in range(0, len(samples), input_step):
            start_time = time.perf_counter() - self._partial_chunk_compute_seconds
            resampled = self._input_resampler.push(samples[offset : offset + input_step])
            self._input_buffer = np.concatenate([self._input_buffer, resampled])
            while len(self._input_buffer) >= chunk_samples:
                converted = self._processor.process_chunk(self._input_buffer[:chunk_samples])
                self._input_buffer = self._input_buffer[chunk_samples:]
                outputs.append(_apply_soft_clipping(self._output_resampler.push(converted)))
                self._compute_seconds.append(time.perf_counter() - start_time)
                start_time = time.perf_counter()
            self._partial_chunk_compute_seconds = time.perf_counter() - start_time
        return np.concatenate(outputs)


class StreamingConverter[Prepared](Converter[Prepared]):
    """A converter that can run causally. Its card must declare the option `chunk_ms`."""

    rate = SAMPLE_RATE
    _thread_state = threading.local()

    @abstractmethod
    def create_processor(self, voice: Prepared, options: Options) -> ChunkProcessor:
        """Create the state of a new stream, for a `chunk_ms` above 0."""

    @abstractmethod
    def convert_offline(
        self, source: Audio, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> Audio:
        """Convert with the whole recording as context, for `chunk_ms=0`."""

    @override
    def convert(
        self, source: Audio, voice: Prepared | None, options: Options, progress: ProgressCallback
    ) -> Audio:
        assert voice is not None
        self._thread_state.runtime_metrics = {}
        if options["chunk_ms"] == 0:
            return self.convert_offline(source, voice, options, progress)
        stream = LiveStream(self.create_processor(voice, options), SAMPLE_RATE)
        output = np.empty_like(source.samples)
        output_count = 0
        for offset in range(0, len(output), SAMPLE_RATE):
            progress(offset / len(output), "Converting")
            block = stream.push(source.samples[offset : offset + SAMPLE_RATE])
            output[output_count : output_count + len(block)] = block
            output_count += len(block)
        output[output_count:] = stream.flush()
        self._thread_state.runtime_metrics = {"latency": round(stream.latency.total_ms, 2)}
        return replace(source, samples=output)

    @override
    def get_runtime_metrics(self) -> dict[str, float]:
        return getattr(self._thread_state, "runtime_metrics", {})


def _apply_soft_clipping(samples: Samples) -> Samples:
    """Compress the amplitude above the knee with tanh. A limiter would need look-ahead."""
    linear_part = samples.clip(-SOFT_CLIP_KNEE, SOFT_CLIP_KNEE)
    headroom = SOFT_CLIP_CEILING - SOFT_CLIP_KNEE
    return linear_part + headroom * np.tanh((samples - linear_part) / headroom)
