"""Turning SIGTERM and SIGHUP into an exception, so that cleanup code runs before the exit."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

RETRY_SECONDS = 0.2
SIGNAL_EXIT_BASE = 128  # Shells report a process that signal N ended as 128 + N.


class Terminated(SystemExit):
    """Raised on SIGTERM or SIGHUP.

    It is not a `KeyboardInterrupt`, which `stream` and the servers treat as a normal exit.
    """

    def __init__(self, signal_number: int) -> None:
        self.exit_status = SIGNAL_EXIT_BASE + signal_number
        super().__init__(self.exit_status)


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` in the main thread on SIGTERM or SIGHUP, until it leaves the block.

    Python discards an exception that is raised in a finalizer or in a C library's callback, so the
    signal is repeated every `RETRY_SECONDS`. A repeat does not interrupt cleanup code.
    """
    finished = threading.Event()
    first_signal = threading.Lock()

    def repeat_signal(signal_number: int) -> None:
        while not finished.wait(RETRY_SECONDS):
            _thread.interrupt_main(signal.Signals(signal_number))

    def handle_signal(signal_number: int, frame: object) -> None:
        if first_signal.acquire(blocking=False):
            threading.Thread(target=repeat_signal, args=(signal_number,), daemon=True).start()
        if not _is_terminating():
            raise Terminated(signal_number)

    signal_numbers = [signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal_numbers.append(signal.SIGHUP)  # nohup sets it to SIG_IGN.
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield
    finally:
        finished.set()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _is_terminating() -> bool:
    """Return whether the interrupted code is cleaning up after a `Terminated`."""
    error = sys.exception()
    while error is not None and not isinstance(error, Terminated):
        error = error.__context__
    return error is not None
