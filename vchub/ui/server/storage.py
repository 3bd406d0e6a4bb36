"""Temporary storage for uploads and results, with quotas and expiry.

Gradio's own cleanup tracks only the files of its process, so it would leave those of a server
that was killed.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from vchub.errors import translate_os_errors
from vchub.ui.server.rate_limit import RateLimiter

TEMP_DIRECTORY_VARIABLE = "GRADIO_TEMP_DIR"
ROOT_DIRECTORY_PREFIX = "vchub-uploads-"
CLEANUP_INTERVAL_SECONDS = 30


class Storage:
    """One server's temporary files. URLs reach only those in `served_directory`, Gradio's cache.

    The methods take the `client_id` whose storage quota to charge, or None to charge nobody.
    """

    def __init__(self, root_directory: Path, rate_limiter: RateLimiter) -> None:
        self._root_directory = root_directory
        self._rate_limiter = rate_limiter
        self.served_directory = root_directory / "served"
        self.served_directory.mkdir()

    def create_private_directory(self, client_id: str | None) -> tempfile.TemporaryDirectory[str]:
        """Create a directory that is not served, and whose files expire as uploads do.

        Raises:
            VchubError: The storage quota is exhausted.
        """
        if client_id is not None:
            self._rate_limiter.check_storage(client_id)
        return tempfile.TemporaryDirectory(dir=self._root_directory)

    def charge_directory(self, client_id: str | None, directory: Path) -> None:
        """Count the contents of `directory` against the storage quotas."""
        if client_id is not None:
            byte_count = sum(path.stat().st_size for path in directory.rglob("*"))
            self._rate_limiter.charge_storage(client_id, byte_count)

    @contextlib.contextmanager
    def open_work_directory(self, client_id: str | None) -> Iterator[Path]:
        """Yield a directory for results that the block copies to Gradio's cache.

        On exit the directory is deleted, and its size is charged for those copies.
        """
        with (
            translate_os_errors("write", "the result"),
            self.create_private_directory(client_id) as name,
        ):
            yield Path(name)
            self.charge_directory(client_id, Path(name))


@contextlib.contextmanager
def open_storage(retention_seconds: float, rate_limiter: RateLimiter) -> Iterator[Storage]:
    """Create a server's storage, expire its files in the background, and delete it on exit.

    Enter this before creating any Gradio component: each reads `GRADIO_TEMP_DIR` when created.
    """
    parent_directory = Path(os.environ.get(TEMP_DIRECTORY_VARIABLE) or tempfile.gettempdir())
    with translate_os_errors("write", parent_directory):
        parent_directory.mkdir(parents=True, exist_ok=True)
        root_name = tempfile.mkdtemp(prefix=ROOT_DIRECTORY_PREFIX, dir=parent_directory)
    root_directory = Path(root_name).resolve()
    stop_event = threading.Event()

    def run_cleanup_loop() -> None:
        while not stop_event.wait(CLEANUP_INTERVAL_SECONDS):
            # One interval early, so that no file outlives `retention_seconds`.
            cutoff_time = time.time() - retention_seconds + CLEANUP_INTERVAL_SECONDS
            delete_expired_files(root_directory, cutoff_time)

    storage = Storage(root_directory, rate_limiter)
    os.environ[TEMP_DIRECTORY_VARIABLE] = str(storage.served_directory)
    threading.Thread(target=run_cleanup_loop, daemon=True).start()
    try:
        yield storage
    finally:
        stop_event.set()
        os.environ[TEMP_DIRECTORY_VARIABLE] = str(parent_directory)
        shutil.rmtree(root_directory, ignore_errors=True)


def delete_expired_files(root_directory: Path, cutoff_time: float) -> None:
    """Delete what was modified before `cutoff_time`, and the root directories of dead servers.

    The modification time of `root_directory` is this server's heartbeat.
    """
    for directory, subdirectory_names, filenames in root_directory.walk(top_down=False):
        for name in (*filenames, *subdirectory_names):
            path = directory / name
            with contextlib.suppress(OSError):  # In use, already deleted, or not yet empty.
                if path.lstat().st_mtime >= cutoff_time:
                    continue
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()
    with contextlib.suppress(OSError):
        os.utime(root_directory)
    heartbeat_cutoff_time = cutoff_time - 2 * CLEANUP_INTERVAL_SECONDS
    for other_root in root_directory.parent.glob(f"{ROOT_DIRECTORY_PREFIX}*"):
        with contextlib.suppress(OSError):
            if other_root != root_directory and other_root.lstat().st_mtime < heartbeat_cutoff_time:
                shutil.rmtree(other_root)
