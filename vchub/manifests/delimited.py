"""CSV and other delimited text, with detection of the header line and the delimiter."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vchub.errors import VchubError
from vchub.manifests.row import Row

type Record = tuple[int, list[str]]  # A line number, counted from 1, and the line's cells.

DELIMITERS = ",\t;|"
UNQUOTED_DELIMITERS = "\t|"  # Speech corpora use these without quoting.
MAX_HEADER_LINE_NUMBER = 100


class MissingHeaderError(VchubError):
    """No line of the text names all the required columns."""


def parse_delimited(path: Path, text: str, required_columns: Sequence[str]) -> Iterator[Row]:
    """Yield the rows below the header, skipping blank lines and repetitions of the header."""
    header, records = split_records(path, text, required_columns)
    for name, count in Counter(header).items():
        if name and count > 1:
            raise VchubError(f"Cannot use {path}: the column {name} appears twice.", path=path)
    for line_number, cells in records:
        if not any(cells) or _to_column_names(cells) == header:
            continue
        parse_error = ""
        if any(cells[len(header) :]):
            parse_error = "it has more cells than the header (quote cells with separators)"
        yield Row(path, line_number, dict(zip(header, cells, strict=False)), parse_error)


def split_records(
    path: Path, text: str, required_columns: Sequence[str]
) -> tuple[list[str], list[Record]]:
    """Return the lowercase header and the records below it.

    The header is the first line that contains `required_columns` when split at one of `DELIMITERS`.

    Raises:
        MissingHeaderError: If there is no such line.
    """
    lines = io.StringIO(text).readlines()
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER], 1):
        prefix = line[: csv.field_size_limit()]  # A longer line is not a header.
        for delimiter in DELIMITERS:
            cells = next(csv.reader([prefix], delimiter=delimiter, skipinitialspace=True))
            header = _to_column_names(cells)
            if set(required_columns) <= set(header):
                return header, _read_records(path, lines, line_number, delimiter, len(header))
    raise MissingHeaderError(
        f"Cannot use {path}: no line names the columns {', '.join(required_columns)}.", path=path
    )


def _to_column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _read_records(
    path: Path, lines: list[str], start_index: int, delimiter: str, column_count: int
) -> list[Record]:
    """Parse `lines[start_index:]` strictly, so that a stray quotation mark cannot merge rows."""
    reader = csv.reader(
        lines[start_index:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    records = []
    line_number = start_index + 1
    try:
        for cells in reader:
            if _has_embedded_row(cells, delimiter, column_count):
                break
            records.append((line_number, [cell.strip() for cell in cells]))
            line_number = start_index + reader.line_num + 1
        else:
            return records
    except csv.Error as error:
        # csv.Error has no code. An unclosed quotation mark reaches the field limit too, but only
        # after many lines.
        last_line = lines[start_index + reader.line_num - 1]
        if "field limit" in str(error) and len(last_line) > csv.field_size_limit() // 2:
            raise VchubError(
                f"Cannot use {path}: a cell on line {line_number} exceeds the limit of "
                f"{csv.field_size_limit():,} characters.",
                path=path,
            ) from error
    if delimiter in UNQUOTED_DELIMITERS:  # The quotation marks are part of the text.
        return [
            (number, [cell.strip() for cell in line.split(delimiter)])
            for number, line in enumerate(lines[start_index:], start_index + 1)
        ]
    raise VchubError(
        f"Cannot use {path}: a quotation mark on line {line_number} does not enclose its cell.",
        path=path,
    )


def _has_embedded_row(cells: list[str], delimiter: str, column_count: int) -> bool:
    """Return whether a continuation line of a quoted cell has the delimiters of a whole row."""
    continuation_lines = (line for cell in cells for line in cell.split("\n")[1:])
    return any(line.count(delimiter) >= column_count - 1 for line in continuation_lines)
