"""Importing plain tables of votes."""

import gzip

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vchub
from tests.helpers.cli import run_cli
from tests.helpers.listening import VOTE_COLUMNS, get_means, write_votes
from vchub import VchubError

HEADER = ",".join(VOTE_COLUMNS)
VOTE_STRATEGY = st.tuples(
    st.sampled_from("pq"), st.sampled_from("ab"), st.sampled_from("xy"), st.integers(2, 10)
)


def read_means(directory, text, filename="votes.csv"):
    contents = text.encode()
    path = directory / filename
    path.write_bytes(gzip.compress(contents) if filename.endswith(".gz") else contents)
    return get_means(vchub.listen.report(path))


@given(
    votes=st.lists(VOTE_STRATEGY, min_size=1),
    delimiter=st.sampled_from([";", "\t", "|"]),
    decimal_mark=st.sampled_from(".,"),
    preamble=st.sampled_from(["", "\ufeff", "My test\n\n"]),
    filename=st.sampled_from(["votes.csv", "votes.CSV.gz"]),
)
def test_means_are_independent_of_the_csv_dialect(
    tmp_path_factory, votes, delimiter, decimal_mark, preamble, filename
):
    rows = [[column.title() for column in VOTE_COLUMNS]]
    for *keys, doubled_score in votes:
        rows.append([*keys, str(doubled_score / 2).replace(".", decimal_mark)])
    text = preamble + "\r\n\r\n".join(delimiter.join(row) for row in rows)
    expected = pd.DataFrame(votes, columns=VOTE_COLUMNS).groupby("system")["score"].mean() / 2
    actual = read_means(tmp_path_factory.mktemp("votes"), text, filename)
    assert actual == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("is_likert", [False, True])
@pytest.mark.parametrize("file_format", ["cp1252", "utf-16", "xlsx"])
def test_means_are_independent_of_the_excel_export_format(tmp_path, file_format, is_likert):
    votes = [("Zo\xeb", "caf\xe9", "x", 4), ("Ren\xe9", "caf\xe9", "x", 5)]
    rows = [VOTE_COLUMNS, *votes]
    if is_likert:
        rows = [["name", "trial_id", "stimuli_rating", "stimuli", "rating_time"]]
        rows += [[name, sample, score, system, 900] for name, system, sample, score in votes]
    if file_format == "xlsx":
        path = tmp_path / "votes.xlsx"
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.create_sheet("Notes").append(["Collected in May"])
        workbook.save(path)
    else:
        path = write_votes(tmp_path, rows, file_format, ";" if file_format == "cp1252" else "\t")
    assert get_means(vchub.listen.report(path)) == {"caf\xe9": 4.5}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("who,what\n1,2", "no line names the columns listener, system, sample, score"),
        (HEADER, "no rows"),
        (f"{HEADER}\np,a,x,good", "line 2: the score is not a plain number"),
        (f"{HEADER}\np,a,x,inf", "not a plain number"),
        (f"{HEADER},aspect\np,a,x,3,timbre\np,a,x,5,noise", "line 3 .* Pass --by aspect"),
        (f'{HEADER}\np,a,x,"1,234"', "not a plain number"),
        (f"{HEADER}\np,a,x,3,5", "more cells than the header"),
        (f"{HEADER}\np,,x,3", "line 2: system is empty"),
        (f"{HEADER}\np,a,x,3\np,A,x,3", "line 3: system differs .* only in letter case"),
        (f"{HEADER}\np,\xe9,x,3\np,e\u0301.,x,3", "line 3: system differs"),
        (f"{HEADER},task\np,a,x,3,one\np,a,y,3,", "line 3: task is empty"),
        (f"{HEADER},valid\np,a,x,3,maybe", "neither 1 nor 0"),
        (f"{HEADER},opponent\np,a,x,3,b", "1, 0.5 or 0"),
        (f"{HEADER},opponent\np,a,x,1,b\np,a,x,3,", "mix pairs with ratings"),
        ("trial_id,rating_non_reference_score\n1,4", "bs1116.csv"),
        ("name,trial_id,rating_stimulus,rating_score\np,1,a,4\nq,2,a,4", "no session_uuid"),
        ("trial_id,choice_reference,choice_answer\n1,a,correct", "not which clip was preferred"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(tmp_path, text, expected_message):
    with pytest.raises(VchubError, match=expected_message):
        read_means(tmp_path, text)


@pytest.mark.parametrize(
    "column", ["question_type", "Attribute", "sub task", "metric", "criterion", "scale", "aspect"]
)
def test_question_column_splits_the_analysis(tmp_path, column):
    rows = [[*VOTE_COLUMNS, column], ["p", "a", "x", 5, "noise"], ["p", "a", "x", 1, "timbre"]]
    group_columns = [column] if column == "aspect" else []
    report = vchub.listen.report(write_votes(tmp_path, rows), by=group_columns)
    assert list(report.systems["mean"]) == [5, 1]


def test_missing_and_invalid_scores_are_exclusions(tmp_path):
    scores = [(4, 1)] * 5 + [("", 1), ("NA", 1), ("", 0), ("skipped", 0), (99, 0)]
    rows = [("p", "a", index, score, is_valid) for index, (score, is_valid) in enumerate(scores)]
    report = vchub.listen.report(write_votes(tmp_path, [[*VOTE_COLUMNS, "valid"], *rows]))
    assert list(report.systems["mean"]) == [4]
    assert report.votes.exclusions.set_index("reason")["votes"].to_dict() == {
        "no score": 2,
        "marked as not valid in the table": 3,
    }
    assert not report.votes.warnings


def test_labels_option_maps_worded_scores(tmp_path):
    scores = ["Very good", "bad", "none", "NA"]
    rows = [(f"p{index % 2}", "a", index, score) for index, score in enumerate(scores)]
    path = write_votes(tmp_path, [VOTE_COLUMNS, *rows])
    with pytest.raises(VchubError, match="--labels"):
        vchub.listen.report(path)
    options = ["--labels", "very good=5", "bad=1", "none=0", "--scale", "0", "5"]
    assert run_cli("listen", "report", path, *options, "-o", tmp_path / "report").returncode == 0
    assert "\na,2.0," in (tmp_path / "report" / "systems.csv").read_text()


@pytest.mark.corpus
def test_vcc2020_means_equal_a_direct_calculation(corpus):
    path = corpus / "listening-tests" / "vcc2020-votes.csv.gz"
    votes = pd.read_csv(path)
    assert len(votes) == 119_040
    valid_votes = votes[votes["valid"] == 1]

    panel_report = vchub.listen.report(path, by="panel")
    expected = valid_votes.groupby(["panel", "task", "question", "system"])["score"].mean()
    actual = get_means(panel_report, "panel", "task", "question")
    assert actual == pytest.approx(expected.to_dict(), abs=1e-12)
    systems = panel_report.systems
    assert systems["mean"].between(systems["low"], systems["high"]).all()

    pooled_report = vchub.listen.report(path)
    expected = valid_votes.groupby(["task", "question", "system"])["score"].mean()
    actual = get_means(pooled_report, "task", "question")
    assert actual == pytest.approx(expected.to_dict(), abs=1e-12)
    assert not pooled_report.votes.warnings
