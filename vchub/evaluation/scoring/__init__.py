"""Scoring of systems' outputs.

`pipeline.score` combines four parts:

- `evaluation_set.EvaluationSet`: the validated cases.
- `config.ScoringConfig`: the judges, their models and the scoring rules.
- `predictions.run_judges`: model inference, which `PredictionCache` wraps.
- `rows.compute_score_rows`: the pure functions of `evaluation.metrics`, applied to predictions.
"""
