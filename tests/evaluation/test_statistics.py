"""Clustered estimates, intervals, tests and ranks, against SciPy and by simulation."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vchub.evaluation.statistics import (
    Verdict,
    apply_holm_correction,
    compute_mcnemar_p_value,
    compute_ranks,
    decide_verdicts,
    estimate_clustered_mean,
)

SIMULATION_COUNT = 1500


def test_one_clip_per_speaker_matches_students_t_test():
    values = [0.3, 1.2, -0.4, 2.0, 0.9]
    actual = estimate_clustered_mean(values, list("abcde"))
    expected = stats.ttest_1samp(values, 0)
    assert actual.p_value == pytest.approx(expected.pvalue)
    assert actual.mean + actual.margin == pytest.approx(expected.confidence_interval().high)


def test_rates_are_pooled_not_averaged():
    assert estimate_clustered_mean([1, 0], list("ab"), counts=[2, 18]).mean == 0.05


def test_perfect_rate_has_a_nonzero_interval():
    estimate = estimate_clustered_mean([1] * 16, list("abcd") * 4)
    assert estimate.compute_interval(is_rate=True) == pytest.approx((0.806, 1), abs=1e-3)


def test_single_speaker_gives_no_confidence_interval():
    estimate = estimate_clustered_mean([1.0, 1.1, 0.9], list("aaa"))
    assert (estimate.margin, estimate.p_value) == (math.inf, 1)


def test_two_identical_speakers_give_sign_test_p_value():
    assert estimate_clustered_mean([1, 1], list("ab")).p_value == 0.5


def test_margin_is_at_least_that_of_independent_clips():
    estimate = estimate_clustered_mean([0.1, 0.5] * 4, list("aabbccdd"))
    assert estimate.margin == pytest.approx(1.96 * 0.2 / 8**0.5, rel=1e-3)
    assert estimate.p_value == 0.125


@pytest.mark.parametrize("speaker_count", [4, 40])
def test_coverage_and_false_positive_rate_are_nominal(speaker_count):
    rng = np.random.default_rng(0)
    mean_covered, rate_covered, false_positives = [], [], []
    for _ in range(SIMULATION_COUNT):
        speakers = np.repeat(np.arange(speaker_count), rng.integers(3, 9, speaker_count))
        speaker_effects = rng.normal(0, 1, (2, speaker_count))[:, speakers]
        first_scores, second_scores = speaker_effects + rng.normal(0, 1, (2, len(speakers)))
        word_counts = rng.integers(5, 30, len(speakers))
        speaker_rates = 0.05 * rng.lognormal(-0.18, 0.6, speaker_count)  # Their mean is 0.05.
        error_counts = rng.binomial(word_counts, speaker_rates[speakers])

        mean = estimate_clustered_mean(first_scores, speakers)
        mean_covered.append(abs(mean.mean) <= mean.margin)
        rate = estimate_clustered_mean(error_counts, speakers, word_counts)
        low, high = rate.compute_interval(is_rate=True)
        rate_covered.append(low <= 0.05 <= high)
        difference = estimate_clustered_mean(first_scores - second_scores, speakers)
        false_positives.append(difference.p_value < 0.05)
    assert np.mean(mean_covered) == pytest.approx(0.95, abs=0.03)
    assert np.mean(rate_covered) == pytest.approx(0.95, abs=0.03)
    assert np.mean(false_positives) <= 0.06


@pytest.mark.parametrize(("speaker_count", "trial_count"), [(2, 12), (3, 6), (4, 3)])
def test_every_outcome_contains_wilson_interval_and_every_rate_is_covered(
    speaker_count, trial_count
):
    outcomes = np.array(list(itertools.product(range(trial_count + 1), repeat=speaker_count)))
    estimates = [
        estimate_clustered_mean(successes, range(speaker_count), trial_count)
        for successes in outcomes
    ]
    lows, highs = np.transpose([estimate.compute_interval(is_rate=True) for estimate in estimates])
    total_trials = speaker_count * trial_count
    wilson_lows, wilson_highs = np.transpose(
        [
            stats.binomtest(count, total_trials).proportion_ci(method="wilson")
            for count in range(total_trials + 1)
        ]
    )
    assert (lows <= wilson_lows[outcomes.sum(axis=1)] + 1e-9).all()
    assert (highs >= wilson_highs[outcomes.sum(axis=1)] - 1e-9).all()
    for rate in np.arange(0.05, 1, 0.05):
        probabilities = stats.binom.pmf(outcomes, trial_count, rate).prod(axis=1)
        assert probabilities[(lows <= rate) & (rate <= highs)].sum() >= 0.92


def test_error_rate_above_one_is_covered():
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(500):
        error_counts = rng.poisson(20 * rng.gamma(4, 1.5 / 4, 6))
        estimate = estimate_clustered_mean(error_counts, range(6), counts=20)
        low, high = estimate.compute_interval(is_rate=True)
        is_covered.append(0 < low <= 1.5 <= high)
    assert np.mean(is_covered) >= 0.92


@given(st.integers(0, 30), st.integers(1, 30))
def test_mcnemar_matches_binomial_test(wins, losses):
    expected = stats.binomtest(wins, wins + losses).pvalue
    assert compute_mcnemar_p_value(wins + losses, wins - losses) == pytest.approx(expected)


def test_holm_correction():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert apply_holm_correction([]) == []


def test_verdicts_use_adjusted_p_values():
    _, verdicts = decide_verdicts([0.04, 0.01, 0.6])
    assert verdicts == [Verdict.TIE, Verdict.DIFFERENT, Verdict.TIE]


def test_rank_counts_every_verdict_but_ties():
    outcomes = [("b", Verdict.TIE), ("c", Verdict.DIFFERENT), ("c", Verdict.BEHIND)]
    assert compute_ranks("abc", outcomes) == {"a": 1, "b": 1, "c": 3}
