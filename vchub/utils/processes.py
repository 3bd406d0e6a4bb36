"""Termination of child processes, also after this process is killed.

No portable call makes a child exit with its parent. So one watchdog process reads the list of
this process's children from a pipe, and cleans up when the operating system closes that pipe.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO

import psutil

GRACE_PERIOD_SECONDS = 3
WATCHDOG_CODE = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from vchub.utils.processes import run_watchdog; run_watchdog(sys.stdin)"
)


class _Watchdog:
    """The parent's end of the pipe. The watchdog process starts on first use."""

    def __init__(self) -> None:
        self._resources: list[int | str] = []  # Process IDs and directory paths.
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()  # A finalizer can re-enter it.

    @contextlib.contextmanager
    def register_resource(self, resource: int | str) -> Iterator[None]:
        """Have the watchdog release `resource` if this process dies inside the block."""
        try:
            with self._lock:
                self._resources.append(resource)
                if self._process is None or self._process.poll() is not None:
                    self._process = _start_watchdog()
                self._send_resources()
            yield
        finally:
            with self._lock:
                self._resources.remove(resource)
                self._send_resources()

    def _send_resources(self) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError):  # The next registration restarts a dead watchdog.
                self._process.stdin.write(json.dumps(self._resources).encode() + b"\n")


_watchdog = _Watchdog()


def terminate_on_parent_exit(pid: int) -> contextlib.AbstractContextManager[None]:
    """Terminate child `pid` and its descendants if this process dies inside the block.

    This also covers SIGKILL of this process. The child, which can be any program, gets SIGTERM,
    then SIGKILL after `GRACE_PERIOD_SECONDS`.
    """
    return _watchdog.register_resource(pid)


def delete_on_parent_exit(directory: str) -> contextlib.AbstractContextManager[None]:
    """Delete the temporary `directory` if this process dies inside the block."""
    return _watchdog.register_resource(os.path.abspath(directory))


def get_import_paths() -> list[str]:
    """Return `sys.path` for a child Python. PYTHONPATH would reach that child's children too."""
    return [os.path.abspath(path) for path in sys.path]


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants, or an empty list if it has exited."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def kill_processes(processes: list[psutil.Process]) -> None:
    """Kill `processes` and the process groups that they lead, which include their orphans."""
    for process in processes:
        is_pid_reused = psutil.pid_exists(process.pid) and not process.is_running()
        if is_pid_reused:
            continue
        with contextlib.suppress(psutil.Error):
            process.kill()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


def _start_watchdog() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", WATCHDOG_CODE, json.dumps(get_import_paths())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # A signal to the parent's process group must not reach it.
    )


def run_watchdog(pipe: IO[str]) -> None:
    """Read one JSON list of resources per line, and release the last list at end of file."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl+C reaches the whole console.
    children: dict[int, psutil.Process] = {}
    resources: list[int | str] = []
    for line in pipe:
        resources = json.loads(line)
        children = {pid: child for pid, child in children.items() if pid in resources}
        for resource in resources:
            if isinstance(resource, int) and resource not in children:
                with contextlib.suppress(psutil.Error):
                    children[resource] = psutil.Process(resource)

    running_children = [child for child in children.values() if child.is_running()]
    descendants = [
        process for child in running_children for process in list_process_tree(child.pid)
    ]
    for child in running_children:
        with contextlib.suppress(psutil.Error):
            child.terminate()
    psutil.wait_procs(running_children, GRACE_PERIOD_SECONDS)
    kill_processes([*children.values(), *descendants])
    for resource in resources:
        if isinstance(resource, str):
            shutil.rmtree(resource, ignore_errors=True)
