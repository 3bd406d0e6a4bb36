"""Listening-test columns of a leaderboard, and their correlation with the automatic metrics."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vchub.evaluation.leaderboard import SUMMARY_DECIMAL_PLACES, Leaderboard
from vchub.evaluation.metrics.base import Metric
from vchub.evaluation.ranking import CaseScores
from vchub.evaluation.results import ListeningScore

MIN_CORRELATION_POINTS = 3


@dataclass(frozen=True)
class ListeningColumn:
    """The scores of one listening test, with a `name` for CSV and JSON and a `label` for tables."""

    name: str
    label: str
    scores_by_system: dict[str, ListeningScore]


@dataclass(frozen=True)
class Agreement:
    """System-level and clip-level Spearman correlations between a metric and listeners.

    They are signed so that 1 is full agreement in either metric direction, and None if undefined.
    """

    metric_name: str
    system_correlation: float | None
    system_count: int
    clip_correlation: float | None
    clip_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that leaderboard.json uses."""
        return {
            "metric": self.metric_name,
            "by_system": self.system_correlation,
            "systems": self.system_count,
            "by_clip": self.clip_correlation,
            "clips": self.clip_count,
        }


def list_listening_columns(leaderboard: Leaderboard) -> list[ListeningColumn]:
    """Return one column per listening test. Further tests of the same kind are numbered from 2."""
    scores_by_test: dict[str, dict[str, ListeningScore]] = defaultdict(dict)
    for system_name, system in leaderboard.results.systems.items():
        for test_id, score in system.listening_scores.items():
            scores_by_test[test_id][system_name] = score

    columns = []
    kind_counts: Counter[str] = Counter()
    for scores_by_system in scores_by_test.values():
        first_score = next(iter(scores_by_system.values()))
        kind = first_score.kind
        kind_counts[kind] += 1
        suffix = f" {kind_counts[kind]}" if kind_counts[kind] > 1 else ""
        name = f"listeners_{kind}{suffix}".replace("-", "_").replace(" ", "_")
        label = f"Listeners: {first_score.label}{suffix}"
        columns.append(ListeningColumn(name, label, scores_by_system))
    return columns


def compute_agreements(leaderboard: Leaderboard, column: ListeningColumn) -> list[Agreement]:
    """Correlate `column` with each ranked metric, over the clips that have both scores."""
    agreements = (
        _compute_agreement(leaderboard, column, metric)
        for metric in leaderboard.metrics
        if metric.direction
    )
    return [agreement for agreement in agreements if agreement.clip_count]


def _compute_agreement(
    leaderboard: Leaderboard, column: ListeningColumn, metric: Metric
) -> Agreement:
    clips = _join_clip_scores(leaderboard, column, metric)
    totals = clips.assign(judge=clips["judge"] * clips["weight"]).groupby("system").sum()
    listener_means = pd.Series(
        {system: score.value for system, score in column.scores_by_system.items()}
    )
    judge_scores = clips["judge"]
    if any(score.paired for score in column.scores_by_system.values()):
        # A preference compares outputs within one case, so the judge's scores are centered by case.
        judge_scores = judge_scores - judge_scores.groupby(level=0).transform("mean")
    return Agreement(
        metric.name,
        _compute_spearman(totals["judge"] / totals["weight"], listener_means[totals.index]),
        len(totals),
        _compute_spearman(judge_scores, clips["listeners"]),
        len(clips),
    )


def _join_clip_scores(
    leaderboard: Leaderboard, column: ListeningColumn, metric: Metric
) -> pd.DataFrame:
    """Return a row per rated clip, indexed by case id: judge, weight, listeners and system."""
    tables = []
    for system, listening_score in column.scores_by_system.items():
        scores = leaderboard.results.systems[system].scores
        case_scores = CaseScores.from_table(scores, metric)
        columns = {
            "judge": metric.direction * case_scores.values,
            "weight": case_scores.weights,
            "listeners": pd.Series(listening_score.by_case, dtype=float).reindex(scores.index),
            "system": system,
        }
        tables.append(pd.DataFrame(columns, scores.index).dropna())
    return pd.concat(tables)


def _compute_spearman(first: pd.Series, second: pd.Series) -> float | None:
    if len(first) < MIN_CORRELATION_POINTS or min(first.nunique(), second.nunique()) < 2:
        return None
    from scipy.stats import spearmanr  # Slow to import, and most runs have no listening test.

    return round(float(spearmanr(first, second).statistic), SUMMARY_DECIMAL_PLACES)
