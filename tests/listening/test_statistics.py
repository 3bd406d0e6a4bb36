"""Interval coverage in simulation, and Krippendorff's alpha against its published example."""

import numpy as np
import pandas as pd
import pytest

from vchub.listening.statistics import GroupMeans, compute_krippendorff_alpha


def simulate_equal_systems(rng, listener_count, sample_count, system_count=2):
    """Return the means of systems with a true score of 0 and crossed random effects."""
    grid = np.indices((listener_count, sample_count, system_count)).reshape(3, -1)
    listeners, samples, systems = grid[:, rng.random(grid.shape[1]) < 0.6]
    listener_effects = rng.normal(0, 0.4, (listener_count, system_count))
    sample_effects = rng.normal(0, 0.4, (sample_count, system_count))
    noise = rng.normal(size=len(samples))
    scores = listener_effects[listeners, systems] + sample_effects[samples, systems] + noise
    votes = pd.DataFrame({"listener": listeners, "sample": samples, "score": scores})
    return GroupMeans(votes, systems)


@pytest.mark.parametrize(("listener_count", "sample_count"), [(30, 40), (30, 8), (8, 30)])
def test_coverage_and_false_positive_rate_are_nominal(listener_count, sample_count):
    rng = np.random.default_rng(0)
    simulations = [simulate_equal_systems(rng, listener_count, sample_count) for _ in range(400)]
    estimates = [means.estimate_contrast([0]) for means in simulations]
    coverage = np.mean([abs(estimate.mean) <= estimate.margin for estimate in estimates])
    assert 0.92 <= coverage <= 0.99
    differences = [means.estimate_contrast([0, 1], (1, -1)) for means in simulations]
    assert np.mean([difference.p_value < 0.05 for difference in differences]) <= 0.07


def test_alpha_matches_krippendorffs_example():
    coder_rows = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    ratings = [
        (item, int(value)) for row in coder_rows for item, value in enumerate(row) if value != "."
    ]
    table = pd.DataFrame(ratings, columns=["item", "score"])
    interval_alpha = compute_krippendorff_alpha(table[["score"]], table["item"])
    assert interval_alpha == pytest.approx(0.849, abs=5e-4)
    one_hot_scores = pd.get_dummies(table["score"], dtype=float)
    nominal_alpha = compute_krippendorff_alpha(one_hot_scores, table["item"])
    assert nominal_alpha == pytest.approx(0.743, abs=5e-4)
