"""The CSV writer for files that users open in a spreadsheet. Text is never written as a formula."""

import re

import pandas as pd
from pandas.api.types import is_numeric_dtype

# Some locales split a CSV file at ";" or a tab and ignore its quotes, so a cell can also start
# after one of those or after a line break. The full-width signs start a formula in Japanese Excel.
FORMULA_START = re.compile(
    r"(?:\A|(?<=[;\t\r\n]))(?=[=+@\uff1d\uff0b\uff0d\uff20]|-(?![\d.]+\Z))|\A(?=[\t\r\n])"
)


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Return `table` as CSV, with an apostrophe before each formula in its header and cells."""
    escaped = table.rename(columns=_escape_formula)
    for index, dtype in enumerate(table.dtypes):
        if not is_numeric_dtype(dtype):
            cells = [_escape_formula(cell) for cell in table.iloc[:, index]]
            escaped.isetitem(index, pd.Series(cells, table.index, dtype=object))
    return escaped.to_csv(index=False, header=header, lineterminator="\n")


def _escape_formula[Cell](cell: Cell) -> Cell | str:
    return FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell
