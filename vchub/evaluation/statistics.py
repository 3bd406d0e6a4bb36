"""Confidence intervals, paired tests and ranks, with speakers as the independent units.

Clips of one speaker are correlated, so treating clips as independent understates the variance.
Leaderboards and listening tests share this module.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import scipy  # It loads a submodule on first use, so the app starts without any.
from numpy.typing import ArrayLike

SIGNIFICANCE_LEVEL = 0.05
UPPER_QUANTILE = 0.975  # Of a two-sided 95% interval.
Z_95 = 1.959963984540054  # The standard normal distribution's UPPER_QUANTILE.
ZERO_TOLERANCE = 1e-9


class Verdict(StrEnum):
    """The outcome of comparing two systems, as reports spell it."""

    DIFFERENT = "different"
    TIE = "tie"
    BEHIND = "behind, with failures"  # Not significant, but the worse system has failed outputs.


class Estimate(NamedTuple):
    """A mean with its cluster-robust standard error.

    A few clusters can agree by chance, which makes `standard_error` too small. Therefore no
    interval is narrower, and no p-value smaller, than that of independent clips or, for a rate,
    of independent trials.

    Attributes:
        mean: The point estimate.
        standard_error: The standard error over clusters.
        cluster_count: The number of independent units, such as speakers.
        sample_size: The number of clips, words or votes that are averaged.
        independent_error: The standard error if every clip were independent.
        exceeds_one: Whether any clip's rate is above 1, as insertions allow for WER.
    """

    mean: float
    standard_error: float
    cluster_count: int
    sample_size: float
    independent_error: float = 0
    exceeds_one: bool = False

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval, which is infinite for a single cluster."""
        if self.cluster_count < 2:
            return math.inf
        t_quantile = scipy.special.stdtrit(self.cluster_count - 1, UPPER_QUANTILE)
        return max(float(t_quantile * self.standard_error), Z_95 * self.independent_error)

    @property
    def p_value(self) -> float:
        """The two-sided p-value against a mean of zero. For a paired test, estimate differences."""
        if self.cluster_count < 2 or self.mean == 0:
            return 1.0
        magnitude = abs(self.mean)
        degrees_of_freedom = self.cluster_count - 1
        if self.standard_error <= ZERO_TOLERANCE * magnitude:
            p_value = 0.5**degrees_of_freedom  # Zero variance leaves only the sign test.
        else:
            p_value = 2 * scipy.special.stdtr(degrees_of_freedom, -magnitude / self.standard_error)
        if self.independent_error:
            p_value = max(p_value, 2 * scipy.special.ndtr(-magnitude / self.independent_error))
        return float(p_value)

    def compute_interval(self, is_rate: bool = False) -> tuple[float, float]:
        """Return the 95% confidence interval.

        A rate gets a score interval at its effective sample size, which is at most `sample_size`:
        the Wilson interval, or the Poisson one if the rate is not bounded by 1.
        """
        if not (is_rate and math.isfinite(self.margin)):
            return self.mean - self.margin, self.mean + self.margin
        trial_variance = self.mean if self.exceeds_one else self.mean * (1 - self.mean)
        z_squared_over_n = Z_95**2 / self.sample_size
        if trial_variance > ZERO_TOLERANCE:
            z_squared_over_n = max(z_squared_over_n, self.margin**2 / trial_variance)
        if self.exceeds_one:
            return compute_poisson_interval(self.mean, z_squared_over_n)
        return compute_wilson_interval(self.mean, z_squared_over_n)


def compute_wilson_interval(proportion: float, z_squared_over_n: float) -> tuple[float, float]:
    """Return the Wilson score interval for the critical value z and the sample size n."""
    center = proportion + z_squared_over_n / 2
    variance = proportion * (1 - proportion)
    half_width = math.sqrt(z_squared_over_n * variance + z_squared_over_n**2 / 4)
    scale = 1 + z_squared_over_n
    return (center - half_width) / scale, (center + half_width) / scale


def compute_poisson_interval(rate: float, z_squared_over_n: float) -> tuple[float, float]:
    """Return the Poisson score interval of `rate`, in events per trial."""
    half_width = math.sqrt(z_squared_over_n * rate + z_squared_over_n**2 / 4)
    high = rate + z_squared_over_n / 2 + half_width
    return rate**2 / high, high


def compute_mcnemar_p_value(discordant_count: float, net_wins: float) -> float:
    """Return McNemar's exact two-sided p-value of wins minus losses. Counts may be fractional."""
    if discordant_count <= ZERO_TOLERANCE:
        return 1.0
    losses = max(0, discordant_count - abs(net_wins)) / 2
    return min(1.0, float(2 * scipy.special.betainc(discordant_count - losses, losses + 1, 0.5)))


def estimate_clustered_mean(
    totals: ArrayLike, clusters: ArrayLike, counts: ArrayLike = 1
) -> Estimate:
    """Estimate `sum(totals) / sum(counts)`, with a leave-one-cluster-out jackknife.

    Args:
        totals: Each clip's score or, for a pooled rate, its error count.
        clusters: Each clip's cluster label, such as its speaker.
        counts: Each clip's weight: 1 for a plain mean, or its word count for a pooled rate.
    """
    labels, cluster_indices = np.unique(np.asarray(clusters), return_inverse=True)
    clip_totals = np.broadcast_to(np.asarray(totals, float), cluster_indices.shape)
    clip_counts = np.broadcast_to(np.asarray(counts, float), cluster_indices.shape)
    cluster_totals = np.bincount(cluster_indices, clip_totals)
    cluster_counts = np.bincount(cluster_indices, clip_counts)
    sample_size = float(cluster_counts.sum())
    mean = float(cluster_totals.sum() / cluster_counts.sum())

    remaining_counts = cluster_counts.sum() - cluster_counts
    if not remaining_counts.all():
        return Estimate(mean, math.inf, len(labels), sample_size)
    jackknife_means = (cluster_totals.sum() - cluster_totals) / remaining_counts
    return Estimate(
        mean,
        math.sqrt((len(labels) - 1) * jackknife_means.var()),
        len(labels),
        sample_size,
        independent_error=float(np.linalg.norm(clip_totals - mean * clip_counts) / sample_size),
        exceeds_one=bool((clip_totals > clip_counts).any()),
    )


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return Holm-adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()


def decide_verdicts(p_values: Sequence[float]) -> tuple[list[float], list[Verdict]]:
    """Return the Holm-adjusted p-values of a family of tests, and DIFFERENT or TIE for each."""
    adjusted_p_values = apply_holm_correction(p_values)
    verdicts = [
        Verdict.DIFFERENT if p_value < SIGNIFICANCE_LEVEL else Verdict.TIE
        for p_value in adjusted_p_values
    ]
    return adjusted_p_values, verdicts


def compute_ranks(names: Iterable[str], outcomes: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Rank each system as 1 plus the number of systems that beat it.

    Args:
        names: The systems, in the order of the result.
        outcomes: For each compared pair, the worse system and the `Verdict`.
    """
    defeat_counts = Counter(worse for worse, verdict in outcomes if verdict != Verdict.TIE)
    return {name: 1 + defeat_counts[name] for name in names}
