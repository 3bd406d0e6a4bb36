"""One row of a manifest, independent of the file format."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """A parsed row.

    Attributes:
        table_path: The file that contains the row.
        line_number: The row's first line, counted from 1.
        fields: The text of each cell by lowercase column name, without surrounding spaces.
        parse_error: Why the line could not be split into fields, or "".
    """

    table_path: Path
    line_number: int
    fields: dict[str, str]
    parse_error: str = ""

    def get_path(self, column: str) -> Path:
        """Resolve the path in `column` against the table's directory. Backslashes are accepted."""
        return self.table_path.parent / self.fields[column].replace("\\", "/")
