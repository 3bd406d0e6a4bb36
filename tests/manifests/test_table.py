"""Tables and text files in the encodings and formats that Excel and Notepad save."""

import csv
import gzip
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.workbooks import write_workbook
from vchub import VchubError
from vchub.errors import ErrorCode
from vchub.evaluation.cases import read_cases
from vchub.manifests import DEFAULT_TABLE_LIMITS, TableLimits, read_table
from vchub.manifests.keywords import read_keywords
from vchub.manifests.text_files import decode_text

PUBLIC_LIMITS = TableLimits(max_mb=1, allow_cwd_paths=False)
HEADER = ["id", "speaker", "text"]
ROWS = [["7", "José", "It\u2019s 5 €, “señor”"], ["1.5", "0042", "Go,\non, and, on"]]
EXPECTED = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def read_fields(path, required_columns=("id",), limits=DEFAULT_TABLE_LIMITS):
    return [row.fields for row in read_table(path, required_columns, limits=limits)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("delimiter", ";\t")
def test_encodings_give_the_same_cells(tmp_path, encoding, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([HEADER, *ROWS])
    (path := tmp_path / "cases.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_fields(path) == EXPECTED
    (compressed := tmp_path / "cases.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert read_fields(compressed) == EXPECTED


@pytest.mark.parametrize(
    "text", ["café", "É", "Søren", "ação", "Größe", "þýðing", "œuf", "£5", "«\xa0É\xa0»", "“é…”"]
)
def test_short_cp1252_text_is_decoded_and_logged(text, caplog):
    for prefix in ("", "a,b\n" * 60_000):
        assert decode_text((prefix + text).encode("cp1252"), "notes.txt") == prefix + text
    assert "notes.txt was decoded as Windows-1252" in caplog.text


@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_text_round_trips(text, encoding):
    assert decode_text(text.encode(encoding), "text") == text


@pytest.mark.parametrize(
    "contents",
    [
        "id,text\n1,你好".encode("gbk"),
        "id,text\n1,こんにちは".encode("shift_jis"),
        "id,text\n1,Привет".encode("cp1251"),
        "id,text\n1,José\n".encode() + "2,Zoë\n".encode("cp1252"),
        "id,text\n1,a".encode("utf-16")[:-1],
        b"fLaC\0\0\0\x22\x10\0",
    ],
)
def test_other_encodings_are_rejected(contents):
    with pytest.raises(VchubError, match="not text in UTF-8, UTF-16 or Windows-1252"):
        decode_text(contents, "cases.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_kaldi_and_keyword_files_use_the_shared_decoder(tmp_path, encoding):
    (tmp_path / "wav.scp").write_text("é1 a.wav\n", encoding)
    (tmp_path / "text").write_text("é1 déjà vu\n", encoding)
    assert read_fields(tmp_path / "wav.scp") == [{"id": "é1", "source": "a.wav", "text": "déjà vu"}]
    (tmp_path / "words.csv").write_text("Zoë|very clear\n", encoding)
    assert read_keywords(tmp_path / "words.csv") == {"Zoë": {"clear": 1.5}}


def test_workbook_gives_the_same_cells_as_csv(tmp_path):
    rows = [["Title"], [], [None, *HEADER], [None, 7, *ROWS[0][1:]], [None, 1.5, *ROWS[1][1:]]]
    path = write_workbook(tmp_path / "cases.XLSX", notes=[["Read me"]], cases=rows)
    table = read_table(path, ["id"])
    assert [{name: row.fields[name] for name in HEADER} for row in table] == EXPECTED
    assert [row.line_number for row in table] == [4, 5]


def test_workbook_values_are_formatted_as_excel_exports_them(tmp_path):
    values = [123456789012, 0.1 + 0.2, True, "#N/A", "007", 'a, "b"']
    path = write_workbook(tmp_path / "ids.xlsx", ids=[["id"], *([value] for value in values)])
    expected = ["123456789012", "0.3", "TRUE", "#N/A", "007", 'a, "b"']
    assert [fields["id"] for fields in read_fields(path)] == expected


def test_workbook_needs_exactly_one_visible_table(tmp_path):
    path, sheets = tmp_path / "cases.xlsx", {"old": [["id"], [1]], "new": [["id"], [2]]}
    with pytest.raises(VchubError, match=r"2 sheets have the required columns \(old, new\)"):
        read_fields(write_workbook(path, **sheets))
    assert read_fields(write_workbook(path, hidden=["old"], **sheets))[0]["id"] == "2"
    with pytest.raises(VchubError, match="no line names the columns source"):
        read_fields(path, ["source"])


def test_workbook_expansion_is_limited_to_max_mb(tmp_path):
    path = tmp_path / "cases.xlsx"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 2_000_000)
    with pytest.raises(VchubError, match="over the limit of 1 MB"):
        read_fields(path, limits=PUBLIC_LIMITS)

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
        archive.writestr("xl/sheet.xml", "<row>" + '<c t="s"><v>0</v></c>' * 100 + "</row>")
    with pytest.raises(VchubError, match="over the limit of 1 MB"):
        read_fields(path, limits=PUBLIC_LIMITS)

    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["CV900000"] = "id"
    workbook.save(path)
    with pytest.raises(VchubError, match="used range of 900,000 rows by 100 columns"):
        read_fields(path)


@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=3))
def test_corrupt_workbook_is_read_correctly_or_rejected(tmp_path_factory, position, replacement):
    path = write_workbook(tmp_path_factory.getbasetemp() / "corrupt.xlsx", cases=[HEADER, *ROWS])
    contents = path.read_bytes()
    index = int(position * len(contents))
    path.write_bytes(contents[:index] + replacement + contents[index + 2 :])
    try:
        assert read_fields(path) == EXPECTED
    except VchubError as error:
        assert "corrupt.xlsx" in str(error)


def test_unsupported_spreadsheet_format_is_named(tmp_path):
    (path := tmp_path / "cases.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(VchubError, match=r"\.xls is not read\. Save it as \.xlsx"):
        read_fields(path)


@pytest.mark.parametrize("template", ["id,text\n1,{}\n", 'id\ttext\n1\t"{}"\n'])
def test_oversized_cell_is_reported_with_the_limit(tmp_path, template):
    (path := tmp_path / "cases.csv").write_text(template.format("a" * 131_072))
    assert len(read_fields(path)[0]["text"]) == 131_072
    path.write_text(template.format("a" * 131_073))
    with pytest.raises(VchubError, match="cell on line 2 exceeds the limit of 131,072 characters"):
        read_fields(path)


def test_unclosed_quotation_mark_in_a_large_table_is_not_an_oversized_cell(tmp_path):
    (path := tmp_path / "cases.csv").write_text('id,text\n1,"Go\n' + "2,on\n" * 40_000)
    with pytest.raises(VchubError, match="quotation mark on line 2"):
        read_fields(path)


def test_nul_character_is_named():
    with pytest.raises(VchubError, match="contains a NUL character"):
        decode_text(b"id,text\n1,a\0b\n", "cases.csv")


@pytest.mark.parametrize("name", ["cp1252.csv", "utf-16.csv", "cases.xlsx"])
def test_cases_match_the_utf8_table(tmp_path, name):
    rows = [["id", "source", "text"], [7, "café.wav", "Déjà vu"]]
    (tmp_path / "café.wav").touch()
    for encoding in ("utf-8", "cp1252", "utf-16"):
        (tmp_path / f"{encoding}.csv").write_text("id,source,text\n7,café.wav,Déjà vu", encoding)
    write_workbook(tmp_path / "cases.xlsx", cases=rows)
    for table in ("utf-8.csv", name):
        (case,) = read_cases(tmp_path / table, needs_reference=False)
        assert (case.id, case.source, case.get_field("text")) == (
            "7",
            tmp_path / "café.wav",
            "Déjà vu",
        )


@pytest.mark.parametrize("oversized_name", ["wav.scp", "text"])
def test_size_limit_applies_to_every_kaldi_file(tmp_path, oversized_name):
    (tmp_path / "wav.scp").write_text("a a.wav")
    (tmp_path / oversized_name).write_text("a " + "b" * 1_000_000)
    with pytest.raises(VchubError, match="over the limit of 1 MB") as raised:
        read_fields(tmp_path / "wav.scp", limits=PUBLIC_LIMITS)
    assert raised.value.code is ErrorCode.LIMIT_EXCEEDED
    assert raised.value.path == tmp_path / oversized_name


def test_kaldi_path_resolves_against_the_working_directory_only_if_allowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").touch()
    path = tmp_path / "data" / "wav.scp"
    path.parent.mkdir()
    path.write_text("a a.wav")
    assert read_fields(path)[0]["source"] == str(tmp_path / "a.wav")
    assert read_fields(path, limits=PUBLIC_LIMITS)[0]["source"] == "a.wav"
