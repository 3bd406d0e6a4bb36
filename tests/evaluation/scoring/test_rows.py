"""The form in which score rows are cached."""

from vchub.evaluation.scoring.rows import OutputScores


def test_cached_row_has_only_exported_columns():
    scores = OutputScores({"status": "ok"}, ["one", "two"])
    assert scores.to_cache_value() == {"status": "ok", "notes": "one; two"}
    assert OutputScores.from_cache_value(scores.to_cache_value()) == scores


def test_note_with_separator_round_trips_through_cache():
    scores = OutputScores({"status": "ok"}, ["one; two"])
    assert OutputScores.from_cache_value(scores.to_cache_value()) == scores
