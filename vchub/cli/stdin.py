"""Readers of raw mono 16-bit PCM from standard input, for `vchub stream -`."""

import os
import signal
import sys
import threading
from typing import override

BYTES_PER_SAMPLE = 2
READ_SIZE_BYTES = 1 << 16
MAX_BACKLOG_SECONDS = 0.1
POLL_INTERVAL_SECONDS = 0.1


class StdinReader:
    """Treats Ctrl+C as the end of input, so that the audio converted so far is written."""

    def __init__(self) -> None:
        self._is_interrupted = False

    def read(self, size: int) -> bytes:
        """Block until input is available, and return it. Return b"" at its end or after Ctrl+C."""
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            data = b"" if self._is_interrupted else self._read_available(size)
            # Between reads, SIGINT only sets a flag, so that the current chunk is completed.
            signal.signal(signal.SIGINT, self._defer_interrupt)
        except KeyboardInterrupt:
            return b""
        return data

    def _read_available(self, size: int) -> bytes:
        return os.read(sys.stdin.fileno(), size)

    def _defer_interrupt(self, signal_number: int, frame: object) -> None:
        self._is_interrupted = True


class LiveStdinReader(StdinReader):
    """Bounds latency for a microphone by dropping the oldest audio when conversion falls behind.

    A thread drains the pipe continuously. Input that arrives before the first read, while the model
    loads, is discarded.

    Attributes:
        dropped_seconds: The duration of the audio dropped after the first read.
    """

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.sample_rate = sample_rate
        self.dropped_seconds = 0.0
        self._buffer = bytearray()
        self._has_started = False
        self._has_ended = False
        self._buffer_changed = threading.Condition()
        threading.Thread(target=self._drain_stdin, daemon=True).start()

    @override
    def _read_available(self, size: int) -> bytes:
        with self._buffer_changed:
            if not self._has_started:
                self._trim_buffer(0)
                self._has_started = True
                print("Listening.", file=sys.stderr, flush=True)
            while not (self._buffer or self._has_ended):
                self._buffer_changed.wait(POLL_INTERVAL_SECONDS)
            data = bytes(self._buffer)
            self._buffer.clear()
        return data

    def _drain_stdin(self) -> None:
        while not self._has_ended:
            data = os.read(sys.stdin.fileno(), READ_SIZE_BYTES)
            with self._buffer_changed:
                trimmed_seconds = self._trim_buffer(MAX_BACKLOG_SECONDS)
                if self._has_started:
                    self.dropped_seconds += trimmed_seconds
                self._buffer += data
                self._has_ended = not data
                self._buffer_changed.notify()

    def _trim_buffer(self, max_seconds: float) -> float:
        """Drop all but the latest `max_seconds` of audio, and return the seconds dropped."""
        buffered_samples = len(self._buffer) // BYTES_PER_SAMPLE
        excess_samples = max(0, buffered_samples - round(max_seconds * self.sample_rate))
        del self._buffer[: excess_samples * BYTES_PER_SAMPLE]
        return excess_samples / self.sample_rate
