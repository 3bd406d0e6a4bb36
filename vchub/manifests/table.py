"""Reading and validation of a manifest in any supported format."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from vchub.errors import VchubError, format_error_list, format_name_list
from vchub.manifests.delimited import MissingHeaderError, parse_delimited
from vchub.manifests.line_formats import (
    parse_json_lines,
    parse_kaldi_directory,
    parse_seed_tts_list,
)
from vchub.manifests.row import Row
from vchub.manifests.text_files import DEFAULT_TABLE_LIMITS, TableLimits, read_text
from vchub.manifests.workbook import WORKBOOK_SUFFIXES, read_sheets

type Parser = Callable[[Path, str], Iterable[Row]]  # Takes the table's path and its text.

UNSUPPORTED_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
# Callers fill in missing fields, so a small but sparse table could exhaust memory. A dense table
# takes at least one character per cell.
MAX_CELLS_PER_CHARACTER = 4
MAX_SPARSE_COLUMNS = 50


def read_table(
    path: Path,
    required_columns: Sequence[str],
    path_columns: Collection[str] = (),
    validate_row: Callable[[Row], list[str]] | None = None,
    parser: Parser | None = None,
    *,
    limits: TableLimits = DEFAULT_TABLE_LIMITS,
) -> list[Row]:
    """Read and validate all rows of a manifest.

    Args:
        path: Delimited text, an Excel workbook, JSON Lines, a Kaldi `.scp` or a seed-tts-eval
            `.lst` file. The suffix selects the format.
        required_columns: Columns that must not be empty in any row.
        path_columns: Columns whose values, if not empty, must be existing files.
        validate_row: Returns the messages of any other errors in a row.
        parser: Replaces the parser that the suffix selects.
        limits: Applies to every file that is read.

    Raises:
        VchubError: If the file cannot be parsed or has no rows, or listing all invalid rows.
    """

    def list_row_errors(row: Row) -> list[str]:
        if row.parse_error:
            return [row.parse_error]
        messages = [f"{name} is empty" for name in required_columns if not row.fields.get(name)]
        messages += describe_missing_files(
            row.get_path(name) for name in path_columns if row.fields.get(name)
        )
        if validate_row is not None:
            messages += validate_row(row)
        return messages

    rows = _read_rows(path, parser or _select_parser(path, required_columns, limits), limits)
    if not rows:
        raise VchubError(f"Cannot use {path}: it has no rows.", path=path)
    errors = [f"line {row.line_number}: {error}" for row in rows for error in list_row_errors(row)]
    if errors:
        raise VchubError(format_error_list(f"Cannot use {path}:", errors), path=path)
    return rows


def describe_missing_files(paths: Iterable[Path]) -> list[str]:
    """Return an error message for each of `paths` that is not a file."""
    return [f"there is no file {path}" for path in paths if not os.path.isfile(path)]


def _select_parser(path: Path, required_columns: Sequence[str], limits: TableLimits) -> Parser:
    match path.suffix.lower():
        case ".scp":
            return partial(parse_kaldi_directory, limits=limits)
        case ".jsonl" | ".ndjson":
            return parse_json_lines
        case ".lst":
            return parse_seed_tts_list
        case _:
            return partial(parse_delimited, required_columns=required_columns)


def _read_rows(path: Path, parser: Parser, limits: TableLimits) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_workbook_rows(path, parser, limits)
    if suffix in UNSUPPORTED_SPREADSHEET_SUFFIXES:
        raise VchubError(
            f"Cannot use {path}: {path.suffix} is not read. Save it as .xlsx or CSV.", path=path
        )
    return _parse_rows(path, read_text(path, limits), parser)


def _parse_rows(path: Path, text: str, parser: Parser) -> list[Row]:
    """Apply `parser` to `text`, and reject a table that is both wide and sparse."""
    rows = list(parser(path, text))
    column_count = len({column for row in rows for column in row.fields})
    is_sparse = column_count * len(rows) > MAX_CELLS_PER_CHARACTER * len(text)
    if is_sparse and column_count > MAX_SPARSE_COLUMNS:
        raise VchubError(
            f"Cannot use {path}: most rows lack most of its {column_count:,} columns; "
            "remove those.",
            path=path,
        )
    return rows


def _read_workbook_rows(path: Path, parser: Parser, limits: TableLimits) -> list[Row]:
    """Return the rows of the only sheet that has the required header and data below it."""
    rows_by_sheet = {}
    header_errors = []
    for name, text in read_sheets(path, limits):
        try:
            rows_by_sheet[name] = _parse_rows(path, text, parser)
        except MissingHeaderError as error:
            header_errors.append(error)
    if header_errors and not rows_by_sheet:
        raise header_errors[0]
    sheet_names = [name for name, rows in rows_by_sheet.items() if rows]
    if len(sheet_names) > 1:
        raise VchubError(
            f"Cannot use {path}: {len(sheet_names)} sheets have the required columns "
            f"({format_name_list(sheet_names)}). Merge them, or hide all but one.",
            path=path,
        )
    return rows_by_sheet[sheet_names[0]] if sheet_names else []
