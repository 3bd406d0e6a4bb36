"""Reading a cases table, and inferring its task."""

import csv
import io
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import OTHER_REFERENCE_PATH, REFERENCE_PATH, SAMPLES_DIRECTORY, SOURCE_PATH
from tests.helpers.scoring_data import write_cases
from vchub import VchubError
from vchub.evaluation.cases import infer_table_task, read_cases
from vchub.manifests import read_table

SCORE_PATH = SAMPLES_DIRECTORY / "scores" / "twinkle.txt"
FIELD_VALUES = st.text('ab7 ,;"\té声', min_size=1).map(str.strip).filter(bool)


@pytest.fixture
def write_table(tmp_path):
    """Return a function that writes a table beside `clips/a.flac` and `b.flac`."""
    (tmp_path / "clips").mkdir()
    shutil.copy(SOURCE_PATH, tmp_path / "clips" / "a.flac")
    shutil.copy(REFERENCE_PATH, tmp_path / "b.flac")

    def write_contents(contents, filename="cases.csv"):
        path = tmp_path / filename
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return write_contents


@pytest.mark.parametrize(
    "contents",
    [
        "id,source,reference\n007,clips/a.flac,b.flac\nNA,b.flac,b.flac",
        "\ufeffID;Source;REFERENCE\r\n007;clips\\a.flac;b.flac\r\n;;\r\nNA;b.flac;b.flac\r\n",
        "My cases, June\n\nreference\tid\tsource\t\n"
        "b.flac\t007\tclips/a.flac\t\nb.flac\tNA\tb.flac\n",
        '"id", "source", "reference"\r 007 , "clips/a.flac", b.flac\r'
        "id,source,reference\rNA,b.flac,b.flac",
        'id\tsource\treference\ttext\n007\tclips/a.flac\tb.flac\t"Hi," he said\n'
        'NA\tb.flac\tb.flac\t"Go\n',
    ],
)
def test_csv_dialects_give_same_cases(write_table, tmp_path, contents):
    cases = read_cases(write_table(contents), needs_reference=True)
    assert [(case.id, case.source, case.reference) for case in cases] == [
        ("007", tmp_path / "clips" / "a.flac", tmp_path / "b.flac"),
        ("NA", tmp_path / "b.flac", tmp_path / "b.flac"),
    ]


@pytest.mark.parametrize(
    ("filename", "line"),
    [
        (
            "cases.JSONL",
            '{"ID": 1.10, "source": "clips/a.flac", "reference": "b.flac", "text": null}',
        ),
        ("non_para_reconstruct_meta.lst", '1.10|"Hello," she said.|b.flac|Goodbye.|clips/a.flac'),
    ],
)
def test_headerless_formats_are_parsed_by_line(write_table, filename, line):
    [case] = read_cases(write_table(f"\r\n{line}\r\n", filename), needs_reference=True)
    assert (case.id, case.source.name, case.reference.name) == ("1.10", "a.flac", "b.flac")
    with pytest.raises(VchubError, match="line 2: it "):
        read_cases(write_table(f"{line}\n[oops", filename), needs_reference=True)


def test_every_invalid_row_is_reported_with_its_line_number(write_table):
    lines = [
        "id,source,reference",
        "one,b.flac,b.flac",
        "ONE,b.flac,b.flac",
        "../up,b.flac,b.flac",
        "x,gone.wav,",
        "y,b.flac,b.flac,z",
    ]
    with pytest.raises(VchubError) as error_info:
        read_cases(write_table("\n".join(lines)), needs_reference=True)
    for expected_message in [
        "line 3: the id 'ONE' is already",
        "line 4: the id '../up'",
        "line 5: reference is empty",
        "line 5: there is no file",
        "line 6: it has more cells",
    ]:
        assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    ("contents", "expected_message"),
    [
        ("", "no line names the columns"),
        ("id,source,reference\n", "no rows"),
        ("id,source,source,reference\na,b.flac,b.flac,b.flac", "appears twice"),
        (
            'id,source,reference,text\na,b.flac,b.flac,"Go\nb,b.flac,b.flac,on',
            "quotation mark on line 2",
        ),
        (
            'id,source,reference,text\na,b.flac,b.flac,"Go\nb,b.flac,b.flac,on"',
            "quotation mark on line 2",
        ),
        ("id,source,reference\n你好,b.flac,b.flac".encode("gbk"), "UTF-8"),
    ],
)
def test_malformed_table_is_rejected(write_table, contents, expected_message):
    with pytest.raises(VchubError, match=expected_message):
        read_cases(write_table(contents), needs_reference=True)


@given(
    st.lists(st.tuples(FIELD_VALUES, FIELD_VALUES), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_field_values_round_trip_through_csv(tmp_path_factory, rows, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("id", "text"), *rows])
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_bytes(buffer.getvalue().encode())
    assert [tuple(row.fields.values()) for row in read_table(path, ["id", "text"])] == rows


@pytest.mark.parametrize(
    ("columns", "expected_task"),
    [
        ({}, "zero-shot"),
        ({"text": "Hello."}, "zero-shot"),
        ({"emotion": "angry"}, "emotion"),
        ({"emotion": "angry", "reference": ""}, "emotion"),
        ({"emotion": "reference.wav"}, "emotion"),
        ({"emotion": "angry", "task": "zero-shot"}, "zero-shot"),
        ({"emotion": "angry", "source": "", "text": "Hello."}, "speech"),
        ({"description": "a deep voice", "reference": ""}, "text-guided"),
        ({"description": "recorded outdoors"}, "zero-shot"),
        ({"source": "", "text": "Hello."}, "speech"),
        ({"source": "", "score": SCORE_PATH}, "singing"),
        ({"task": "Singing conversion"}, "singing-conversion"),
    ],
)
def test_columns_determine_task(tmp_path, columns, expected_task):
    assert infer_table_task(write_cases(tmp_path, **columns)) == expected_task


@pytest.mark.parametrize(
    ("filename", "expected_task", "expected_role"),
    [
        ("meta.lst", "speech", "truth"),
        ("hardcase.lst", "speech", "truth"),
        ("vctk_meta.lst", "speech", "truth"),
        ("non_para_reconstruct_meta.lst", "zero-shot", "source"),
        ("meta_vc.lst", "zero-shot", "source"),
        ("pairs.lst", "zero-shot", "source"),
    ],
)
def test_seed_tts_filename_determines_role_of_fifth_field(
    write_table, filename, expected_task, expected_role
):
    path = write_table(f"a|Prompt.|{REFERENCE_PATH}|Target.|{OTHER_REFERENCE_PATH}\n", filename)
    assert infer_table_task(path) == expected_task
    [case] = read_cases(path, True, expected_task)
    assert case.clips == {"reference": REFERENCE_PATH, expected_role: OTHER_REFERENCE_PATH}
    assert case.get_field("truth_text") == ("Target." if expected_role == "truth" else "")


def test_three_field_seed_tts_list_drops_wav_suffix_from_ids(write_table):
    path = write_table(f"a.wav|Target.|{SOURCE_PATH}\n", "meta.lst")
    assert [case.id for case in read_cases(path, True, "speech")] == ["a"]
