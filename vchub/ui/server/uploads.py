"""Extraction of an uploaded cases table, its clips and system outputs into a private directory."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from vchub.audio import list_audio_files
from vchub.errors import VchubError, translate_os_errors
from vchub.manifests import WORKBOOK_SUFFIXES, Row
from vchub.ui.server.validation import InputValidator, open_archive
from vchub.utils.files import list_files, normalize_filename

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".lst", *WORKBOOK_SUFFIXES)
KALDI_TABLE_NAME = "wav.scp"
EXCEL_LOCK_FILE_PREFIX = "~$"
DEFAULT_SYSTEM_NAME = "uploaded"  # For outputs that are uploaded as individual files.


def extract_uploads(
    uploads: Sequence[str],
    output_directory: Path,
    validator: InputValidator,
    check_cancelled: Callable[[], None],
) -> None:
    """Copy `uploads` to a new `output_directory`, extracting each ZIP archive to a subdirectory."""
    paths = [Path(upload) for upload in uploads]
    archive_paths = [path for path in paths if path.suffix.lower() == ".zip"]
    validator.check_archives(archive_paths)
    output_directory.mkdir()
    for path in paths:
        is_archive = path in archive_paths
        name = (path.stem.strip(". ") or "archive") if is_archive else path.name
        target_path = output_directory / name
        if target_path.exists():
            raise VchubError(f"Two of the uploads are named {name}; rename one.")
        if is_archive:
            _extract_archive(path, target_path, check_cancelled)
        else:
            with translate_os_errors("unpack", path.name):
                shutil.copyfile(path, target_path)


def _extract_archive(
    path: Path, output_directory: Path, check_cancelled: Callable[[], None]
) -> None:
    with open_archive(path) as archive:
        for member in archive.infolist():
            check_cancelled()
            member.filename = member.filename.replace("\\", "/")
            archive.extract(member, output_directory)  # It sanitizes ".." and absolute names.


class UploadedCases:
    """An uploaded cases table, whose paths resolve only to files that were uploaded with it.

    Raises:
        VchubError: `directory` does not hold exactly one cases table.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        paths = list(list_files(directory))
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._paths_by_name[normalize_filename(path.name)].append(path)
        self._cell_path_by_upload: dict[Path, PurePosixPath] = {}
        self.table_path = _select_cases_table(paths, directory)

    def resolve_path(self, row: Row, column: str) -> Path:
        """Return the upload that shares the longest suffix with the path in a cell.

        If there is none, the result is a nonexistent path inside the upload directory.
        """
        cell_path = PurePosixPath(row.fields[column].replace("\\", "/"))
        candidates = self._paths_by_name.get(normalize_filename(cell_path.name), [])
        if row.get_path(column) in candidates:
            return row.get_path(column)
        for depth in range(len(cell_path.parts), 0, -1):
            suffix = _normalize_suffix(cell_path.parts, depth)
            matches = [
                path for path in candidates if _normalize_suffix(path.parts, depth) == suffix
            ]
            if len(matches) > 1:
                raise VchubError(f"Line {row.line_number}: several uploads match {cell_path}.")
            if matches:
                self._register_match(matches[0], cell_path)
                return matches[0]
        return self._directory / "not uploaded" / (cell_path.name.strip(". ") or "file")

    def _register_match(self, upload_path: Path, cell_path: PurePosixPath) -> None:
        """Raise if a different path in the table has already resolved to `upload_path`."""
        first_cell_path = self._cell_path_by_upload.setdefault(upload_path, cell_path)
        if first_cell_path != cell_path:
            raise VchubError(
                f"The table names {first_cell_path} and {cell_path}, and only one "
                f"{upload_path.name} was uploaded. Upload the clips as a ZIP archive with their "
                "directories."
            )


def _normalize_suffix(path_parts: Sequence[str], depth: int) -> str:
    return normalize_filename("/".join(path_parts[-depth:]))


def _select_cases_table(paths: Sequence[Path], directory: Path) -> Path:
    """Prefer a table at the top level, then one that is named "cases", then any."""
    tables = [
        path
        for path in paths
        if (path.suffix.lower() in TABLE_SUFFIXES or path.name == KALDI_TABLE_NAME)
        and not path.name.startswith(EXCEL_LOCK_FILE_PREFIX)
    ]
    top_level_tables = [path for path in tables if path.parent == directory]
    named_tables = [path for path in tables if path.stem.lower() == "cases"]
    candidates = top_level_tables or named_tables or tables
    if len(candidates) != 1:
        names = ", ".join(path.name for path in candidates) or "none"
        raise VchubError(f"Upload one cases table with its clips (tables found: {names}).")
    return candidates[0]


def find_system_directories(directory: Path) -> dict[str, Path]:
    """Map a system name to each directory under `directory` that contains audio.

    The name is the first component of the relative path, or the last, or the whole path: the
    first of these that distinguishes all the systems.
    """
    system_directories = sorted({path.parent for path in list_audio_files(directory)})
    if not system_directories:
        raise VchubError("Upload outputs: a ZIP archive for each system, or one system's files.")
    relative_parts = [path.relative_to(directory).parts for path in system_directories]
    for name_slice in (slice(1), slice(-1, None), slice(None)):
        names = ["/".join(parts[name_slice]) or DEFAULT_SYSTEM_NAME for parts in relative_parts]
        if len(set(map(normalize_filename, names))) == len(names):
            break
    return dict(zip(names, system_directories, strict=True))
