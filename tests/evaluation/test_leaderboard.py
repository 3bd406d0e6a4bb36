"""Ranks, row order, breakdowns and worst cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.leaderboards import METRICS, build_results
from vchub.evaluation.leaderboard import Leaderboard
from vchub.evaluation.ranking import CaseScores, compare_systems
from vchub.evaluation.reports.markdown import render_text

TYPICAL_SCORES = {"wer": 0.3, "secs": 0.4, "leak": 0.5, "mos": 3}
SCORES_WORSE_THAN_FAILURE = {"wer": 40, "secs": -0.9}


def build_leaderboard(speakers, systems, **case_columns):
    return Leaderboard(build_results(speakers, systems, **case_columns))


def get_similarity_ranks(leaderboard):
    return {
        system: (summaries["secs"].rank, summaries["secs"].is_tied)
        for system, summaries in leaderboard.summaries.items()
    }


def test_tied_systems_share_a_rank_and_rows_are_ordered_by_similarity():
    rng = np.random.default_rng(0)
    means = {"poor": 0.5, "good": 0.8, "also good": 0.799}
    systems = {name: {"secs": rng.normal(mean, 0.03, 60)} for name, mean in means.items()}
    leaderboard = build_leaderboard(np.arange(60) // 3, systems)
    expected = {"good": (1, True), "also good": (1, True), "poor": (3, False)}
    assert get_similarity_ranks(leaderboard) == expected
    assert leaderboard.table.index[-1] == "poor"


@pytest.mark.parametrize(
    ("task", "expected"), [("zero-shot", "similar"), ("emotion", "expressive")]
)
def test_rows_are_ordered_by_primary_metric_of_task_from_any_judge(task, expected):
    systems = {
        "similar": {"secs_ecapa": 0.9, "emotion_speechbrain": 0.0, "mos": 3.0},
        "expressive": {"secs_ecapa": 0.5, "emotion_speechbrain": 1.0, "mos": 3.0},
    }
    results = build_results("ab", systems)
    results.stamp["task"] = task
    assert Leaderboard(results).table.index[0] == expected


def test_paired_test_separates_systems_with_overlapping_intervals():
    baseline = np.random.default_rng(0).normal(0.7, 0.1, 20)
    improvement = np.random.default_rng(1).normal(0.01, 0.002, 20)
    systems = {"a": {"secs": baseline + improvement}, "b": {"secs": baseline}}
    leaderboard = build_leaderboard(range(20), systems)
    assert leaderboard.summaries["a"]["secs"].low < leaderboard.summaries["b"]["secs"].value
    assert get_similarity_ranks(leaderboard) == {"a": (1, False), "b": (2, False)}


def test_wer_is_reported_pooled_and_as_mean():
    leaderboard = build_leaderboard("ab", {"system": {"wer": [0.5, 0], "words": [2, 18]}})
    assert leaderboard.table.loc["system", ["wer", "wer_mean"]].tolist() == [0.05, 0.25]


@pytest.mark.parametrize("speaker_count", [4, 40])
def test_family_wise_error_rate_of_equal_systems_is_controlled(speaker_count):
    rng = np.random.default_rng(0)
    false_positives = []
    for _ in range(600):
        speakers = np.repeat(np.arange(speaker_count), rng.integers(3, 9, speaker_count))
        scores = 0.7 + rng.normal(0, 0.05, (4, speaker_count))[:, speakers]
        scores += rng.normal(0, 0.05, scores.shape)
        scores_by_system = {
            str(index): CaseScores(values, np.ones(len(values)), has_failures=False)
            for index, values in enumerate(scores)
        }
        comparisons = compare_systems(METRICS["secs"], scores_by_system, speakers)
        false_positives.append(any(comparison.verdict != "tie" for comparison in comparisons))
    assert np.mean(false_positives) <= 0.06


@given(st.integers(0, 1000), st.sampled_from(list(TYPICAL_SCORES)), st.booleans())
def test_failure_never_improves_a_rank(seed, metric_name, has_outlier):
    rng = np.random.default_rng(seed)
    system_means = TYPICAL_SCORES[metric_name] + rng.normal(0, 0.02, (3, 1))
    scores = system_means + rng.normal(0, 0.01, (3, 12))
    outlier_index = 5
    if has_outlier and metric_name in SCORES_WORSE_THAN_FAILURE:
        scores[0, outlier_index] = SCORES_WORSE_THAN_FAILURE[metric_name]
    systems = {
        name: {metric_name: values, "words": 10, "status": ["ok"] * 12}
        for name, values in zip("abc", scores, strict=True)
    }

    def compute_rank():
        return build_leaderboard(np.arange(12) // 2, systems).summaries["a"][metric_name].rank

    for case_index in [outlier_index, *rng.integers(0, 12, 2)]:
        previous_rank = compute_rank()
        systems["a"][metric_name][case_index] = METRICS[metric_name].failure_score
        systems["a"]["status"][case_index] = "missing"
        assert compute_rank() >= previous_rank


def test_rank_without_a_significant_test_is_marked_or_omitted():
    systems = {
        "a": {"secs": [0.8, 0.7, 0.8, 0.7]},
        "b": {"secs": [0.8, 0.8, 0.8, 0], "status": ["ok", "ok", "ok", "missing"]},
    }
    assert "(2†)" in render_text(build_leaderboard("wxyz", systems))
    assert get_similarity_ranks(build_leaderboard("wwww", systems))["b"] == (None, False)


def test_rank_from_clipped_rates_gets_a_note():
    systems = {"a": {"wer": [0, 0, 0, 9], "words": 10}, "b": {"wer": 0.3, "words": 10}}
    text = render_text(build_leaderboard("wxyz", systems))
    assert "counts them as 100.0, for a mean of 25.0" in text


def test_breakdown_and_worst_cases():
    scores = {"secs": [0.9, 0.0, 0.7, 0.6], "status": ["ok", "silent", "ok", "ok"]}
    leaderboard = build_leaderboard("abcd", {"system": scores}, pair=["f-f", "f-m", "f-f", "f-m"])
    means_by_pair = {
        pair: summaries["system"]["secs"].value
        for pair, summaries in leaderboard.compute_breakdown("pair").items()
    }
    assert means_by_pair == {"f-f": 0.8, "f-m": 0.3}
    worst_cases = leaderboard.find_worst_cases("system", METRICS["secs"], count=3)
    assert list(worst_cases.index) == ["case-1", "case-3", "case-2"]
