"""Owner-only files for votes, answer keys and participant ids, and storage checks for Spaces."""

import contextlib
import os
import stat
from pathlib import Path

import psutil

from vchub.errors import translate_os_errors
from vchub.utils.files import write_bytes

DEFAULT_FILE_MODE = 0o666
DEFAULT_DIRECTORY_MODE = 0o777
# hf-mount attaches a Storage Bucket through FUSE or NFS.
BUCKET_FILESYSTEMS = ("fuse", "nfs", "nfs4")
LOCAL_FUSE_FILESYSTEMS = ("fuse.fuse-overlayfs",)


def is_running_on_space() -> bool:
    """Return whether this process runs on a Hugging Face Space, whose disk is ephemeral."""
    return bool(os.environ.get("SPACE_ID"))


def is_on_bucket(directory: Path) -> bool:
    """Return whether `directory` is on a mounted Storage Bucket.

    Being a mount point is not enough: a Docker volume or a tmpfs is wiped with the Space.
    """
    filesystems = {
        Path(partition.mountpoint): partition.fstype
        for partition in psutil.disk_partitions(all=True)
    }
    resolved = directory.resolve()
    mount_points = [path for path in (resolved, *resolved.parents) if path in filesystems]
    filesystem = filesystems[mount_points[0]] if mount_points else ""
    is_remote = filesystem.partition(".")[0] in BUCKET_FILESYSTEMS
    return is_remote and filesystem not in LOCAL_FUSE_FILESYSTEMS


def get_private_mode(mode: int = DEFAULT_FILE_MODE) -> int:
    """Return `mode` without group and other permissions.

    A Space has one user, and its bucket may report another owner, so there `mode` is unchanged.
    """
    return mode if is_running_on_space() else mode & stat.S_IRWXU


def create_private_directory(directory: Path) -> None:
    """Create `directory` for its owner only. An existing directory keeps its permissions."""
    with translate_os_errors("write", directory):
        directory.mkdir(get_private_mode(DEFAULT_DIRECTORY_MODE), parents=True, exist_ok=True)


def write_private_file(path: Path, contents: bytes) -> None:
    """Write `contents` atomically to a file that only its owner can read."""
    write_bytes(path, contents, get_private_mode())


def restrict_permissions(*paths: Path) -> None:
    """Remove group and other permissions from `paths`.

    A path is skipped if it is missing, has another owner, or is on a filesystem without modes.
    """
    for path in paths:
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode != get_private_mode(mode):
                path.chmod(get_private_mode(mode))
