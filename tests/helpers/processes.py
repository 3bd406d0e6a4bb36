"""Polling for the effects of other processes and threads, and ports for them to listen on."""

import socket
import time

POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout_seconds=60, process=None):
    """Poll until `condition()` is true. Fail the test on a timeout, or if `process` exits."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"{condition} is false after {timeout_seconds} s"
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(POLL_INTERVAL_SECONDS)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
