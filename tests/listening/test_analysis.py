"""Intervals, pairwise tests, Bradley-Terry ratings and ranks, on simulated votes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vchub
from tests.helpers.listening import create_test, open_manager, run_session
from vchub.listening.report import Report
from vchub.listening.votes import VoteSet


def build_paired_report(rows):
    table = pd.DataFrame(rows, columns=["listener", "sample", "system", "opponent", "score"])
    return Report(VoteSet("Pairs", table.assign(reason="")))


def build_rating_report(**scores_by_system):
    """Assign each system's scores to five listeners in turn, one sample per five scores."""
    rows = [
        (index % 5, index // 5, system, score)
        for system, scores in scores_by_system.items()
        for index, score in enumerate(scores)
    ]
    table = pd.DataFrame(rows, columns=["listener", "sample", "system", "score"])
    return Report(VoteSet("Ratings", table.assign(reason="")))


def test_emotion_test_gives_accuracies_and_confusion_matrices(tmp_path):
    test_directory = create_test(
        tmp_path, "emotion", sample_count=3, listeners=3, headphone_check=False
    )
    manager = open_manager(test_directory)
    neutral_answer = manager.test.answers.index("Neutral") + 1

    def choose_answer(trial):
        return neutral_answer if trial.system == "wren" else trial.expected_answer

    for participant_id in "abc":
        run_session(manager, participant_id, choose_answer)
    report = vchub.listen.report(test_directory)
    assert list(report.systems["mean"]) == [1, 1, 1, 0]
    assert report.analyses[0].alpha == 1
    assert "Heard Neutral" in report.render_html()


def test_bradley_terry_intervals_contain_the_true_ratings():
    rng = np.random.default_rng(0)
    true_ratings = {"a": 1.0, "b": 0.2, "c": -1.2}
    rows = []
    for listener, sample in np.ndindex(40, 20):
        for system, opponent in ("ab", "cb", "ac"):
            is_win = rng.logistic() < true_ratings[system] - true_ratings[opponent]
            rows.append((listener, sample, system, opponent, float(is_win)))
    systems = build_paired_report(rows).systems.set_index("system")
    for system, expected in true_ratings.items():
        assert systems.loc[system, "rating_low"] < expected < systems.loc[system, "rating_high"]
    assert (systems["rating_high"] - systems["rating_low"]).between(0.1, 0.4).all()


@given(st.lists(st.sampled_from([0, 0.5, 1, 1, 1]), min_size=20, max_size=20))
def test_preference_is_significant_exactly_when_its_interval_excludes_half(scores):
    rows = [(index % 5, index // 5, "a", "b", score) for index, score in enumerate(scores)]
    pair = build_paired_report(rows).pairs.iloc[0]
    assert 0 <= round(pair["low"], 9) <= pair["preferred"] <= round(pair["high"], 9) <= 1
    assert (pair["verdict"] == "different") == (pair["low"] > 0.5)


@pytest.mark.parametrize(("listener_count", "sample_count"), [(5, 30), (30, 5), (3, 3)])
@pytest.mark.parametrize("non_win_score", [0, 0.5])
def test_significance_is_monotonic_in_the_win_count(listener_count, sample_count, non_win_score):
    vote_count = listener_count * sample_count

    def analyze_pair(win_count):
        rows = []
        for index in range(vote_count):
            round_index, listener = divmod(index, listener_count)
            score = 1 if index < win_count else non_win_score
            rows.append((listener, (round_index + listener) % sample_count, "a", "b", score))
        return build_paired_report(rows).pairs.iloc[0]

    win_counts = {
        *range(vote_count // 2 + 1, vote_count, max(1, vote_count // 12)),
        *range(vote_count - 2, vote_count + 1),
    }
    pairs = [analyze_pair(win_count) for win_count in sorted(win_counts)]
    is_significant = [pair["verdict"] == "different" for pair in pairs]
    assert is_significant == sorted(is_significant)
    assert pairs[-1]["p"] == min(pair["p"] for pair in pairs)
    assert is_significant[-1] == (vote_count == 150)


def test_unanimous_ratings_can_differ_and_intervals_are_clipped_to_the_scale():
    report = build_rating_report(best=[5] * 25, second=[5] * 24 + [4], worst=[1] * 25)
    systems = report.systems.set_index("system")
    pairs = report.pairs.set_index(["better", "worse"])
    assert list(pairs["verdict"]) == ["tie", "different", "different"]
    assert pairs.loc[("best", "worst"), "p"] <= pairs.loc[("second", "worst"), "p"]
    assert pairs.loc[("second", "worst"), "high"] == 4
    assert systems.loc["second", "low"] < 4.96 < systems.loc["second", "high"] == 5
    assert systems.loc[["best", "worst"], ["low", "high"]].isna().all(axis=None)


def test_ranks_follow_the_ratings_when_some_pairs_are_never_compared():
    rng = np.random.default_rng(0)
    rows = [
        (listener, sample, *pair, float(rng.random() < 0.85))
        for listener, sample in np.ndindex(15, 15)
        for pair in ("ab", "bc", "cd")
    ]
    report = build_paired_report(rows)
    assert list(report.systems["system"]) == list("abcd")
    assert list(report.systems["rank"]) == [1, 2, 3, 4]
    assert "tests of the ratings" in report.method


def test_system_with_few_votes_does_not_outrank_a_higher_mean():
    report = build_rating_report(best=[5, 5, 5, 4] * 9, fair=[3, 3, 3, 2] * 9, single_vote=[1])
    assert list(report.systems["rank"]) == [1, 2, 2]


def test_unbeaten_system_has_a_finite_rating_and_disconnected_systems_have_none():
    rows = [(listener, sample, "a", "b", 1.0) for listener, sample in np.ndindex(8, 8)]
    winner = build_paired_report(rows).systems.iloc[0]
    assert winner["low"] < winner["mean"] == 1
    assert 0 < winner["rating_low"] < winner["rating"] < winner["rating_high"] < 10
    disconnected_report = build_paired_report([*rows, (0, 0, "c", "d", 1.0)])
    assert "rating" not in disconnected_report.systems
    assert "do not link all systems" in disconnected_report.method
