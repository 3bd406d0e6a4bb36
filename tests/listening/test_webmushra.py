"""webMUSHRA's result files: MUSHRA post-screening, and Likert tables."""

import itertools

import pytest

import vchub
from tests.helpers.listening import get_means, write_votes

MUSHRA_COLUMNS = ["session_uuid", "trial_id", "rating_stimulus", "rating_score"]
LIKERT_TRAILING_COLUMNS = ["stimuli", "rating_time"]


def test_low_hidden_reference_excludes_the_listener(tmp_path):
    rows = [["session_test_id", "age", *MUSHRA_COLUMNS, "rating_comment"]]
    for listener, reference_score, system_score in [("p", 100, 70), ("q", 95, 60), ("r", 40, 100)]:
        scores = {"reference": reference_score, "C1": system_score, "anchor35": 20}
        rows += [["t", 30, listener, "trial1", name, score, ""] for name, score in scores.items()]
    report = vchub.listen.report(write_votes(tmp_path, rows))
    assert get_means(report) == {"reference": 97.5, "C1": 65, "anchor35": 20}


def test_high_mid_anchor_excludes_the_listener_and_training_is_dropped(tmp_path):
    rows = [MUSHRA_COLUMNS]
    for listener, trial_id in itertools.product("pqrsd", ["Training_1", "normal", "mild"]):
        # Every listener rates the anchor of "mild" high, so that trial counts against none.
        is_anchor_high = trial_id == "mild" or listener == "d"
        scores = {"reference": 100, "anchor70": 95 if is_anchor_high else 50, "C1": 60}
        for name, score in scores.items():
            rows.append([listener, trial_id, name, 0 if trial_id == "Training_1" else score])
    report = vchub.listen.report(write_votes(tmp_path, rows))
    assert list(report.systems["mean"]) == [100, 72.5, 60]
    assert list(report.votes.exclusions["listener"]) == ["d"]
    assert "mid anchor" in report.votes.exclusions["reason"][0]
    assert "not counted: Training_1" in report.method


def test_likert_scores_can_be_quoted_and_padded(tmp_path):
    path = tmp_path / "lss.csv"
    path.write_text(
        "session_test_id,listener,trial_id,stimuli_rating,stimuli,rating_time\n"
        't,p,trial1," 4 ",reference,900\n'
        't,p,trial1," 2 ",C1,900'
    )
    assert list(vchub.listen.report(path).systems["mean"]) == [4, 2]


def test_default_lms_file_has_worded_ratings_and_no_session_column(tmp_path):
    rows = [["session_test_id", "email", "trial_id", "stimuli_rating", *LIKERT_TRAILING_COLUMNS]]
    for email, first_rating, second_rating in [
        ("", "much", "a bit"),
        ("", "much", "NA"),
        ("x", "a bit", "not at all"),
    ]:
        rows.append(["t", email, "lms1", f" {first_rating} ", "C1", 900])
        rows.append(["t", email, "lms1", f" {second_rating} ", "C2", 900])
    report = vchub.listen.report(write_votes(tmp_path, rows))
    assert get_means(report) == pytest.approx({"C1": 11 / 3, "C2": 2})
    assert report.systems["listeners"].tolist() == [3, 2]
    assert report.systems["high"].max() == 4
    assert "not at all = 1" in report.method


@pytest.mark.parametrize(
    "rating_columns", [["stimuli_rating1", "stimuli_rating2"], ["stimuli_rating"]]
)
def test_default_lss_file_gives_one_analysis_per_scale(tmp_path, rating_columns):
    """The header has one rating column if the session's first trial has one scale."""
    rows = [["session_test_id", "trial_id", *rating_columns, *LIKERT_TRAILING_COLUMNS]]
    for quality in (5, 4):
        rows.append(["t", "one scale", 3, "C2", 700])
        rows.append(["t", "two scales", quality, 1, "C1", 900])
        rows.append(["t", "two scales", 2, 4 if quality == 5 else "NA", "C2", 800])
    path = write_votes(tmp_path, rows)
    report = vchub.listen.report(path, tmp_path / "report")
    assert get_means(report, "scale") == {
        ("stimuli_rating1", "C1"): 4.5,
        ("stimuli_rating1", "C2"): 2.5,
        ("stimuli_rating2", "C2"): 4,
        ("stimuli_rating2", "C1"): 1,
    }
    assert report.votes.exclusions.to_numpy().tolist() == [["session 2", "no score", 1]]
    assert vchub.listen.report(path, scale=(2, 5)).systems["votes"].sum() == 7


def test_reordered_rating_columns_keep_their_scales(tmp_path):
    rows = [
        ["listener", "trial_id", "stimuli_rating2", "stimuli_rating1", *LIKERT_TRAILING_COLUMNS],
        ["p", "trial1", 2, 5, "C1", 900],
    ]
    assert get_means(vchub.listen.report(write_votes(tmp_path, rows)), "scale") == {
        ("stimuli_rating1", "C1"): 5,
        ("stimuli_rating2", "C1"): 2,
    }


def test_sessions_with_random_subsets_of_stimuli_are_separated(tmp_path):
    rows = [["session_test_id", "trial_id", "stimuli_rating", *LIKERT_TRAILING_COLUMNS]]
    rows += [["t", "lss3", 3, f"C{stimulus}", 900] for stimulus in "123113"]
    listeners = vchub.listen.report(write_votes(tmp_path, rows)).votes.table["listener"]
    assert listeners.tolist() == [f"session {number}" for number in "112233"]
