"""Text in a CSV file that vchub writes stays text in a spreadsheet."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vchub
from vchub.manifests.csv_writer import format_csv


def parse_csv(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
@pytest.mark.parametrize("text", ["=task", "+a", "-a", "@a", "-1+1", "\uff1da"])
def test_formulas_are_escaped_in_header_and_cells(text, dtype):
    table = pd.DataFrame({text: pd.Series([text, "-1.5", None], dtype=dtype), "n": -0.5})
    assert parse_csv(format_csv(table)) == [
        [f"'{text}", "n"],
        [f"'{text}", "-0.5"],
        ["-1.5", "-0.5"],
        ["", "-0.5"],
    ]


@given(st.text('=+@a;,"\t\r\n ', min_size=1))
def test_no_cell_is_a_formula_and_only_apostrophes_are_added(text):
    csv_text = format_csv(pd.DataFrame({"id": ["x"], text: [text]}))
    assert [row[1].replace("'", "") for row in parse_csv(csv_text)] == [text, text]
    assert not any(row[1].startswith(tuple("=+@\t\r")) for row in parse_csv(csv_text))


@pytest.mark.parametrize("delimiter", ";\t")
def test_no_cell_is_a_formula_under_another_list_separator(delimiter):
    csv_text = format_csv(pd.DataFrame({"id": ["x"], "text": [f"a{delimiter}=1{delimiter}"]}))
    assert parse_csv(csv_text, delimiter)[1][1] == "'=1"


def test_listening_report_escapes_a_question_column(tmp_path):
    (votes := tmp_path / "in.csv").write_text("listener,system,sample,score,=task\np,a,x,3,@one")
    vchub.listen.report(votes, tmp_path / "out")
    header, row = parse_csv((tmp_path / "out" / "systems.csv").read_text())
    assert (header[0], row[0]) == ("'=task", "'@one")
    assert (tmp_path / "out" / "agreement.csv").read_text().startswith("'=task,")
