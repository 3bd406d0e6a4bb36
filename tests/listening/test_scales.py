"""Scale inference, and scores that are off the scale."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vchub
from tests.helpers.listening import VOTE_COLUMNS, get_means, write_votes
from vchub import VchubError


def write_scores(directory, scores):
    rows = [(f"p{index % 2}", "a", index, score) for index, score in enumerate(scores)]
    return write_votes(directory, [VOTE_COLUMNS, *rows])


@pytest.mark.parametrize("outlier", [44, 11, -99, 1000])
def test_extreme_outlier_is_excluded(tmp_path, outlier):
    report = vchub.listen.report(write_scores(tmp_path, [3, 4, 5, 4, outlier]))
    assert get_means(report) == {"a": 4}
    assert report.votes.exclusions["reason"].tolist() == ["off the scale"]
    assert f"not counted: line 6 ({outlier})" in str(report)


@pytest.mark.parametrize("outliers", [[0], [-1], [7], [99, 99], [44, 55], [-1, -1]])
def test_ambiguous_score_requires_an_explicit_scale(tmp_path, outliers):
    scores = [3, 4, 5, 4, *outliers]
    path = write_scores(tmp_path, scores)
    with pytest.raises(VchubError, match=rf"line 6 \({outliers[0]}\).* --scale LOW HIGH"):
        vchub.listen.report(path)
    assert get_means(vchub.listen.report(path, scale=(1, 5))) == {"a": 4}
    wide_scale_report = vchub.listen.report(path, scale=(-1, 100))
    assert get_means(wide_scale_report) == pytest.approx({"a": sum(scores) / len(scores)})


def test_extreme_outlier_does_not_mask_another(tmp_path):
    report = vchub.listen.report(write_scores(tmp_path, [3, 4, 5, 4, 44, 444]))
    assert get_means(report) == {"a": 4}
    with pytest.raises(VchubError, match=r"wider scale: line 6 \(0\)\."):
        vchub.listen.report(write_scores(tmp_path, [3, 4, 5, 4, 0, 44]))


@pytest.mark.parametrize(
    "scores",
    [
        [0, 5, 35, 60, 80, 100],
        list(range(0, 101, 10)),
        [-1, -1, 0, 1, 2, 3],
        [-40, -8, -2, 0, 3, 9, 25, 120],
    ],
)
def test_scores_that_span_a_wide_scale_are_all_included(tmp_path, scores):
    report = vchub.listen.report(write_scores(tmp_path, scores))
    assert report.systems["votes"].tolist() == [len(scores)]
    assert not report.votes.warnings


@given(st.lists(st.integers(1, 5), min_size=1))
def test_scores_from_1_to_5_are_all_included(tmp_path_factory, scores):
    report = vchub.listen.report(write_scores(tmp_path_factory.mktemp("votes"), scores))
    assert report.systems["votes"].tolist() == [len(scores)]


@pytest.mark.parametrize("scale", [(5, 1), (1,), (1, float("nan"))])
def test_invalid_scale_is_rejected(tmp_path, scale):
    with pytest.raises(VchubError, match="scale must be"):
        vchub.listen.report(write_scores(tmp_path, [3]), scale=scale)
