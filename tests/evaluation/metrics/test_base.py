"""Serialization of metric definitions."""

import json

from tests.helpers.leaderboards import METRICS
from vchub import JudgeCard
from vchub.evaluation.metrics import RUNTIME_METRICS, create_calculator
from vchub.evaluation.metrics.base import Metric, MetricKind

BUILTIN_METRICS = [*METRICS.values(), *RUNTIME_METRICS]


def test_metric_keeps_its_stored_keys():
    assert METRICS["wer_ctc"].to_dict() == {
        "name": "wer_ctc",
        "label": "WER pooled [ctc]",
        "suffix": "_ctc",
        "better": -1,
        "worst": 1,
        "digits": 1,
        "percent": True,
        "headline": True,
        "averaged": "wer_ctc",
        "weighted_by": "words_ctc",
        "optional": False,
        "kind": "wer",
    }


def test_metric_survives_json_round_trip():
    for expected in BUILTIN_METRICS:
        actual = Metric.from_dict(json.loads(json.dumps(expected.to_dict())))
        assert actual == expected
        assert actual.kind is expected.kind


def test_metric_stored_without_kind_gets_its_declared_kind():
    for expected in BUILTIN_METRICS:
        stored_fields = expected.to_dict()
        del stored_fields["kind"]
        assert Metric.from_dict(stored_fields) == expected


def test_plugin_column_name_does_not_determine_kind():
    card = JudgeCard("lab", "", "quality", "lab:Judge", "", columns=("emotionality",))
    [metric] = create_calculator(card).list_metrics()
    assert metric.kind is MetricKind.PREDICTED_MOS
