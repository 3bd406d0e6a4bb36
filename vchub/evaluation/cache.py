"""The SQLite key-value store for file digests, judges' predictions and score rows."""

import json
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

from vchub.errors import VchubError, translate_os_errors
from vchub.utils.files import compute_file_digest

CACHE_FILENAME = "cache.sqlite"
# A younger file could change again within one tick of a coarse file system clock, and so keep its
# timestamps. Its digest is therefore not cached.
MIN_FILE_AGE_NS = 2_000_000_000
MAX_PENDING_WRITES = 20_000
LOCK_TIMEOUT_SECONDS = 120


class ScoreCache:
    """A persistent cache with buffered writes.

    Neither the database nor its directory is created before the first `save`, so a command that
    fails validation leaves no files.
    """

    def __init__(self, directory: Path) -> None:
        """Open the cache in `directory`, if it has one."""
        self.path = directory / CACHE_FILENAME
        self._pending_writes: dict[str, bytes] = {}
        self._connection: sqlite3.Connection | None = None
        if os.path.exists(self.path):
            self.save()

    def get(self, key: str) -> Any:
        """Return the JSON value of `key`, or None if it is absent or damaged."""
        encoded_value = self.get_bytes(key)
        try:
            return json.loads(encoded_value) if encoded_value else None
        except ValueError:
            return None

    def get_bytes(self, key: str) -> bytes | None:
        """Return the stored bytes of `key`, or None if it is absent."""
        if key in self._pending_writes or self._connection is None:
            return self._pending_writes.get(key)
        query = "SELECT value FROM work WHERE key = ?"
        try:
            row = self._connection.execute(query, (key,)).fetchone()
        except sqlite3.Error as error:
            raise self._make_error(error) from error
        return row[0] if row else None

    def put(self, key: str, value: Any) -> None:
        """Buffer a write of `value` as JSON."""
        self.put_bytes(key, json.dumps(value, separators=(",", ":")).encode())

    def put_bytes(self, key: str, value: bytes) -> None:
        """Buffer a write, and flush the buffer if it exceeds `MAX_PENDING_WRITES`."""
        self._pending_writes[key] = value
        if len(self._pending_writes) > MAX_PENDING_WRITES:
            self.save()

    def save(self) -> None:
        """Commit the buffered writes in one transaction."""
        try:
            with self._connect() as connection:
                connection.executemany(
                    "REPLACE INTO work VALUES (?, ?)", self._pending_writes.items()
                )
        except sqlite3.Error as error:
            raise self._make_error(error) from error
        self._pending_writes = {}

    def close(self) -> None:
        """Close the database without committing the buffered writes."""
        if self._connection is not None:
            self._connection.close()

    def get_file_digest(self, path: str | Path) -> str:
        """Return the digest of a file, cached by its path, inode, size and timestamps.

        Raises:
            VchubError: The file cannot be read.
        """
        try:
            stat = os.stat(path)
        except OSError:
            return compute_file_digest(Path(path))  # Raises the error in its user-facing form.
        key = (
            f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:"
            f"{os.fspath(path)!a}"
        )
        digest = self.get(key)
        if not digest:
            age_ns = time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns)
            digest = compute_file_digest(Path(path))
            if age_ns > MIN_FILE_AGE_NS:
                self.put(key, digest)
        return digest

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            with translate_os_errors("write", self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)
            self._connection.text_factory = bytes  # A damaged value may not be UTF-8.
            self._check_schema(self._connection)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, value TEXT)"
            )
        return self._connection

    def _check_schema(self, connection: sqlite3.Connection) -> None:
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        table_names = [name for (name,) in connection.execute(query)]
        if table_names and b"work" not in table_names:
            self.close()
            raise VchubError(
                f"Cannot use {self.path} as the cache: it is another program's database. "
                "Use another directory."
            )

    def _make_error(self, error: sqlite3.Error) -> VchubError:
        message = f"Cannot use the cache {self.path}: {error}."
        is_corrupt = not isinstance(error, sqlite3.OperationalError)
        if is_corrupt:
            message += " Delete the file: its contents are recomputed."
        return VchubError(message)
