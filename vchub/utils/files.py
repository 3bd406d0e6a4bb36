"""Atomic writes, checks of output paths, content digests and standard directories."""

import hashlib
import json
import os
import re
import socket
import time
import tomllib
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from vchub.errors import VchubError, translate_os_errors

type StrPath = str | os.PathLike[str]

PACKAGE_DIRECTORY = Path(__file__).parents[1]
WINDOWS_RESERVED_NAME = re.compile("con|prn|aux|nul|com[0-9]|lpt[0-9]", re.IGNORECASE)
PARTIAL_FILENAME = re.compile(r"\.vchub-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}\.part")
FOREIGN_PARTIAL_MAX_AGE_SECONDS = 7 * 24 * 3600


@contextmanager
def write_atomically(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    Missing parent directories are created. The file has the permissions `mode`, less the umask.

    Raises:
        VchubError: If the operating system reports an error, also inside the block.
    """
    partial_path = path.with_name(_make_partial_filename())
    with translate_os_errors("write", path):
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_partial_files(path.parent.absolute())
        try:
            partial_path.touch(mode)
            yield partial_path
            os.replace(partial_path, path)
        finally:
            partial_path.unlink(missing_ok=True)


def write_bytes(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """Write `contents` to `path` atomically."""
    with write_atomically(path, mode) as partial_path:
        partial_path.write_bytes(contents)


def _make_partial_filename() -> str:
    """Return a unique name that matches `PARTIAL_FILENAME` and identifies this process."""
    return f".vchub-{_get_host_id()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.part"


@lru_cache(1024)
def _remove_stale_partial_files(directory: Path) -> None:
    """Delete what killed writers left in `directory`. The cache limits it to one scan a process."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if match := PARTIAL_FILENAME.fullmatch(entry.name):
                with suppress(OSError):
                    if _is_stale(entry, match["host"], int(match["pid"])):
                        os.unlink(entry)


def _is_stale(entry: os.DirEntry[str], host_id: str, pid: int) -> bool:
    import psutil  # Slow to import, and rarely needed.

    if host_id == _get_host_id():
        return not psutil.pid_exists(pid)
    # The processes of another host or container are not visible, so the file's age decides.
    return time.time() - entry.stat().st_mtime > FOREIGN_PARTIAL_MAX_AGE_SECONDS


@cache
def _get_host_id() -> str:
    """Return an ID that is equal for processes in the same PID namespace of the same host."""
    namespace = "/proc/self/ns/pid"
    namespace_id = os.stat(namespace).st_ino if os.path.exists(namespace) else 0
    return compute_digest(socket.gethostname(), namespace_id)[:8]


def check_directory_writable(directory: Path) -> None:
    """Raise `VchubError` unless `directory` is writable or can be created. It is not created."""
    candidates = (directory.absolute(), *directory.absolute().parents)
    existing_ancestor = next(filter(os.path.exists, candidates), directory)
    with translate_os_errors("write into", directory):
        # A probe file, because os.access ignores Windows ACLs.
        probe_path = existing_ancestor / _make_partial_filename()
        probe_path.touch()
        probe_path.unlink()


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `VchubError` if one of `outputs` is the same file as one of `inputs`.

    Inodes are compared, because links and case-insensitive file systems give a file many names.
    """
    input_ids = {_get_file_id(path) for path in inputs if os.path.exists(path)}
    for output in outputs:
        if os.path.exists(os.path.realpath(output)) and _get_file_id(output) in input_ids:
            raise VchubError(f"Cannot write {output}: it is one of the inputs.", path=output)


def _get_file_id(path: Path) -> tuple[int, int] | str:
    """Return the device and inode numbers, or the real path on a file system without inodes."""
    real_path = os.path.realpath(path)
    status = os.stat(real_path)
    return (status.st_dev, status.st_ino) if status.st_ino else real_path


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file in UTF-8, with or without a byte order mark."""
    try:
        with translate_os_errors("read", path):
            return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise VchubError(
            f"Cannot use {path}: it is not TOML in UTF-8 ({error}).", path=path
        ) from error


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file's contents."""
    with translate_os_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(*values: object) -> str:
    """Return the hexadecimal SHA-256 of `values` as JSON with sorted keys.

    Stamps, cache keys and session tokens are stored digests, so the encoding must not change.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory`, sorted, without hidden ones such as macOS's `._*`."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )


def normalize_filename(name: str | Path) -> str:
    """Return a key that is equal for names that Windows or macOS treats as the same file."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def get_data_directory() -> Path:
    """Return the directory of the user's saved voices, plugins and arena votes."""
    return Path(os.environ.get("VCHUB_HOME") or user_data_path("vchub", appauthor=False))


def get_bundled_directory(name: str) -> Path:
    """Return `samples` or `eval`, which is inside the package in a wheel, beside it in a clone."""
    if (PACKAGE_DIRECTORY / name).is_dir():
        return PACKAGE_DIRECTORY / name
    return PACKAGE_DIRECTORY.parent / name
