"""Excel workbooks, converted to the delimited text that the table parsers read."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from vchub.errors import ErrorCode, VchubError, translate_os_errors
from vchub.manifests.text_files import TableLimits

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Counted against the size limit for each cell of a sheet's used range, even an empty one.
BYTES_PER_CELL = 16
CELL_REFERENCE = re.compile(r"([A-Z]{1,3})([0-9]{1,7})")
FORMAT_ERRORS = (
    *(CalamineError, EOFError, LookupError, RuntimeError, ValueError),
    *(ElementTree.ParseError, zipfile.BadZipFile, zlib.error),
)


def read_sheets(path: Path, limits: TableLimits) -> Iterator[tuple[str, str]]:
    """Yield the name and the tab-separated text of each visible sheet."""
    character_count = 0
    try:
        with translate_os_errors("read", path), zipfile.ZipFile(path) as archive:
            members = _extract_xml(path, archive, limits)
        _check_expanded_size(path, members.values(), limits)
        with CalamineWorkbook.from_filelike(_repack_archive(members)) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                text = io.StringIO()
                writer = csv.writer(text, "excel-tab", quoting=csv.QUOTE_ALL, lineterminator="\n")
                for row in sheet.to_python(skip_empty_area=False, preserve_errors=True):
                    # A single column needs a tab too, or its delimiter would be ambiguous.
                    cells = [*row, ""] if len(row) == 1 else row
                    character_count += writer.writerow(map(_format_cell, cells))
                    limits.check_size(path, character_count)
                yield metadata.name, text.getvalue()
    except FORMAT_ERRORS as error:
        raise VchubError(
            f"Cannot use {path}: it is corrupt, password-protected or not an .xlsx workbook "
            f"({error}).",
            path=path,
        ) from error


def _extract_xml(path: Path, archive: zipfile.ZipFile, limits: TableLimits) -> dict[str, bytes]:
    """Return the XML members by name, if their total size is within `limits`."""
    members = [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith((".xml", ".rels"))
    ]
    limits.check_size(path, sum(member.file_size for member in members))
    contents = {}
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("unsupported compression method")  # zipfile cannot bound its output.
        with archive.open(member) as file:
            contents[member.filename] = file.read(member.file_size)
    return contents


def _repack_archive(members: dict[str, bytes]) -> io.BytesIO:
    """Build an archive of only the checked bytes: the original's declared sizes may be false."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    buffer.seek(0)
    return buffer


def _check_expanded_size(path: Path, documents: Iterable[bytes], limits: TableLimits) -> None:
    """Raise if loading would exceed `limits.max_mb`.

    calamine allocates each sheet's whole used range and copies a shared string into every cell
    that refers to it, so a few kilobytes of XML can take gigabytes.
    """
    string_lengths: Counter[int] = Counter()
    reference_counts: Counter[int] = Counter()
    cell_count = 0
    for document in documents:
        row = column = 0
        row_count = column_count = 0
        string_index = 0
        for event, element in ElementTree.iterparse(io.BytesIO(document), ("start", "end")):
            match event, element.tag.rpartition("}")[2]:
                case "start", "row":
                    row, column = int(element.get("r", row + 1)), 0
                case "end", "c":
                    cell_row, column = _parse_reference(element.get("r")) or (row, column + 1)
                    if len(element):  # A cell with only a style is outside the used range.
                        row_count = max(row_count, cell_row)
                        column_count = max(column_count, column)
                    if element.get("t") == "s":
                        reference_counts[int(element.findtext("{*}v") or 0)] += 1
                case "end", "si":
                    string_lengths[string_index] += sum(map(len, element.itertext()))
                    string_index += 1
                    element.clear()
                case "end", "row":
                    element.clear()
        cell_count += row_count * column_count
        if cell_count * BYTES_PER_CELL > limits.max_bytes:
            raise VchubError(
                f"Cannot use {path}: a sheet's used range of {row_count:,} rows by "
                f"{column_count:,} columns exceeds table_mb={limits.max_mb:g}. "
                "Delete any cells outside the table.",
                code=ErrorCode.LIMIT_EXCEEDED,
                path=path,
            )
    string_bytes = sum(string_lengths[index] * count for index, count in reference_counts.items())
    limits.check_size(path, string_bytes)


def _parse_reference(reference: str | None) -> tuple[int, int] | None:
    """Return the row and column numbers of a reference such as "AB7", or None if it is absent."""
    if reference is None:
        return None
    if not (match := CELL_REFERENCE.fullmatch(reference.upper())):
        raise ValueError(f"invalid cell reference {reference[:20]!r}")
    column = 0
    for letter in match[1]:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(match[2]), column


def _format_cell(cell: str | float | date | time | timedelta | CellError) -> str:
    """Format a value as Excel's CSV export does: the id 7 is stored as 7.0 and written as 7."""
    match cell:
        case bool():
            return str(cell).upper()
        case float():
            return f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
        case CellError():
            return cell.value
        case _:
            return str(cell).replace("\t", " ")
