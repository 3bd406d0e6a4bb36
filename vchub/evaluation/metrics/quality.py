"""Predicted mean opinion scores (MOS), from 1 to 5."""

from typing import override

from vchub.evaluation.metrics.base import (
    HIGHER_IS_BETTER,
    ItemScores,
    Metric,
    MetricCalculator,
    MetricKind,
    PredictionsByRole,
    ScoringItem,
)

MIN_MOS = 1


class PredictedQuality(MetricCalculator):
    """Reports each of the card's `columns` as predicted. The first is the headline metric."""

    @override
    def list_metrics(self) -> list[Metric]:
        return [
            self._define_metric(
                column,
                f"Predicted {column.upper().replace('_', ' ')}",
                kind=MetricKind.PREDICTED_MOS,
                direction=HIGHER_IS_BETTER,
                failure_score=MIN_MOS,
                decimal_places=2,
                is_headline=index == 0,
            )
            for index, column in enumerate(self.card.columns)
        ]

    @override
    def get_required_roles(self, item: ScoringItem) -> list[str]:
        return ["output"]

    @override
    def compute_scores(self, item: ScoringItem, predictions: PredictionsByRole) -> ItemScores:
        if "output" not in predictions:
            return self._build_scores(dict.fromkeys(self.card.columns, MIN_MOS))
        output = predictions["output"]
        return self._build_scores({column: output[column] for column in self.card.columns})
