"""One write-once JSON file per session and vote, for hosts with an ephemeral disk.

SQLite is unsafe on a network mount, so these records are the durable copy there.
"""

import json
import logging
import os
import time
from collections.abc import Container, Iterator
from pathlib import Path

from vchub.errors import VchubError, translate_os_errors
from vchub.listening.filesystem import (
    create_private_directory,
    get_private_mode,
    is_on_bucket,
    is_running_on_space,
)
from vchub.listening.schema import Entry, Session, Vote, check_format_version, validate_entry
from vchub.utils.files import StrPath

logger = logging.getLogger(__name__)

RECORD_FORMAT_VERSION = 1
RECORDS_VARIABLE = "VCHUB_RECORDS"
WRITE_TIMEOUT_SECONDS = 1  # A record that is still empty after this time was left by a crash.

# The record subdirectory, and the SQLite table, of each entry type.
COLLECTION_NAMES: dict[type[Entry], str] = {Session: "sittings", Vote: "votes"}
# The JSON key of each Session and Vote field whose Python name differs.
STORED_KEYS = {
    "participant_id": "participant",
    "trial_index": "position",
    "sample_id": "sample",
    "expected_answer": "expected",
    "timestamp": "time",
}
FIELD_NAMES = {key: name for name, key in STORED_KEYS.items()}


class RecordStore:
    """The records of one test. Several servers can share `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def write_entry(self, entry: Entry) -> Entry:
        """Write `entry` unless it has a record, and return the entry that is stored.

        The first write wins, since another server may have acknowledged it already.
        """
        if isinstance(entry, Vote):
            path = self._get_vote_path(entry.token, entry.trial_index)
        else:
            path = self.directory / COLLECTION_NAMES[Session] / f"{entry.token}.json"
        with translate_os_errors("write", path):
            if not path.parent.exists():
                create_private_directory(self.directory)
                create_private_directory(path.parent)
            while not _create_exclusively(path, _serialize_entry(entry)):
                if existing_entry := _read_entry(path, type(entry)):
                    return existing_entry
                time.sleep(WRITE_TIMEOUT_SECONDS)
                if not _read_entry(path, type(entry)):
                    path.unlink(missing_ok=True)
        return entry

    def read_entries(self) -> Iterator[Entry]:
        """Yield all sessions, then all votes. An empty record is skipped with a warning."""
        for entry_type in COLLECTION_NAMES:
            for path in self._list_paths(entry_type):
                if entry := _read_entry(path, entry_type):
                    yield entry
                else:
                    logger.warning("Warning: the record %s is empty, and is skipped.", path)

    def read_sessions(self, excluded_tokens: Container[str]) -> list[Entry]:
        """Return the sessions whose token is not in `excluded_tokens`."""
        paths = [path for path in self._list_paths(Session) if path.stem not in excluded_tokens]
        return [session for path in paths if (session := _read_entry(path, Session))]

    def read_vote(self, token: str, trial_index: int) -> Entry | None:
        """Return the vote on one trial of a session, or None if it has no record."""
        return _read_entry(self._get_vote_path(token, trial_index), Vote)

    def _get_vote_path(self, token: str, trial_index: int) -> Path:
        return self.directory / COLLECTION_NAMES[Vote] / f"{token}-{trial_index}.json"

    def _list_paths(self, entry_type: type[Entry]) -> list[Path]:
        directory = self.directory / COLLECTION_NAMES[entry_type]
        # Path.glob would report an unreadable directory as empty.
        with translate_os_errors("read", directory):
            try:
                return [path for path in directory.iterdir() if path.match("[!.]*.json")]
            except FileNotFoundError, NotADirectoryError:
                return []


def open_record_store(test_id: str, root_directory: StrPath | None) -> RecordStore | None:
    """Return the record store of a test, or None if records are not configured.

    Args:
        test_id: The name of the test's subdirectory.
        root_directory: An existing directory. The default is the value of VCHUB_RECORDS.

    Raises:
        VchubError: If the directory does not exist, or if this is a Space and no directory on a
            Storage Bucket is configured.
    """
    root_directory = root_directory or os.environ.get(RECORDS_VARIABLE)
    if root_directory and not os.path.isdir(root_directory):
        raise VchubError(f"Cannot store records in {root_directory}: there is no such directory.")
    if is_running_on_space() and not (root_directory and is_on_bucket(Path(root_directory))):
        raise VchubError(
            "A Space's disk is wiped on restart, and the votes would be lost. Mount a Storage "
            f"Bucket, and set {RECORDS_VARIABLE} or --records to a directory on it."
        )
    return RecordStore(Path(root_directory, test_id)) if root_directory else None


def _create_exclusively(path: Path, text: str) -> bool:
    """Create and fsync a file, or return False if `path` exists.

    Renaming a temporary file would replace an existing record, and buckets have no hard links.
    """
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, get_private_mode())
    except FileExistsError:
        return False
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return True


def _serialize_entry(entry: Entry) -> str:
    fields = {STORED_KEYS.get(name, name): value for name, value in entry._asdict().items()}
    return json.dumps({"format": RECORD_FORMAT_VERSION, **fields})


def _read_entry(path: Path, entry_type: type[Entry]) -> Entry | None:
    """Return the entry at `path`, or None if the file is missing or empty."""
    with translate_os_errors("read", path):
        contents = path.read_bytes() if os.path.exists(path) else b""
    if not contents:
        return None
    try:
        stored_fields = json.loads(contents)
        check_format_version(stored_fields.pop("format"), RECORD_FORMAT_VERSION, path)
        fields = {FIELD_NAMES.get(key, key): value for key, value in stored_fields.items()}
        return validate_entry(entry_type, fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise VchubError(
            f"Cannot read the record {path}: it is damaged. Restore it from a backup, or move it "
            "out of that directory to continue without it."
        ) from error
