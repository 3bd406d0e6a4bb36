"""Results with synthetic scores, for testing statistics and reports."""

import pandas as pd

from vchub.evaluation.judges.registry import judges
from vchub.evaluation.metrics import create_calculator
from vchub.evaluation.results import CLUSTER_COLUMN, Results, SystemResults

METRICS = {
    metric.name: metric for card in judges() for metric in create_calculator(card).list_metrics()
}
STAMP = {
    "task": "zero-shot",
    "cases": "0" * 64,
    "judges": {},
    "normaliser": "vchub/1",
    "averaging": "pooled",
    "precision": "fast",
}


def build_results(speakers, systems, ids=None, **case_columns):
    """Return results with one case per speaker entry. `systems` maps names to score columns."""
    index = pd.Index(ids or [f"case-{number}" for number in range(len(speakers))], name="id")
    speaker_names = [str(speaker) for speaker in speakers]
    cases = pd.DataFrame(
        {CLUSTER_COLUMN: speaker_names, "speaker": speaker_names, "language": "en", **case_columns},
        index,
    )
    system_results = {
        name: SystemResults(pd.DataFrame({"status": "ok", "notes": "", **scores}, index))
        for name, scores in systems.items()
    }
    score_columns = next(iter(systems.values()))
    metrics = [metric for metric in METRICS.values() if metric.column in score_columns]
    return Results("Test", dict(STAMP), metrics, cases, system_results)
