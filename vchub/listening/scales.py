"""Inference of a rating scale from its scores, and detection of scores that are off it."""

import math
from collections.abc import Sequence

import pandas as pd

from vchub.errors import VchubError

type Scale = tuple[float, float]  # The minimum and maximum score.

BINARY_SCALE: Scale = (0, 1)
MOS_SCALE: Scale = (1, 5)
UNBOUNDED_SCALE: Scale = (-math.inf, math.inf)
COMMON_SCALES: tuple[Scale, ...] = (
    BINARY_SCALE,
    MOS_SCALE,
    (0, 5),
    (-3, 3),
    (1, 7),
    (0, 10),
    (0, 100),
)
MAX_OUTLIER_FRACTION = 0.05
MIN_SCORES_FOR_OUTLIERS = 4
MAX_CATEGORY_SCORE = 10  # No common category scale has a score of a larger magnitude.


def infer_scale(scores: pd.Series, max_outliers: int = 0) -> Scale:
    """Return the first common scale with at most `max_outliers` scores outside it."""
    for scale in COMMON_SCALES:
        if (~scores.between(*scale)).sum() <= max_outliers:
            return scale
    return UNBOUNDED_SCALE


def validate_scale(bounds: Sequence[float]) -> Scale:
    """Return `bounds` as a Scale. Raise VchubError unless it is two finite, increasing numbers."""
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise VchubError(f"scale must be the lowest and the highest score, not {list(bounds)}.")
    return bounds[0], bounds[1]


def find_outliers(scores: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the scores that are certainly off the scale of the rest, and the ambiguous ones.

    A 44 among scores of 1 to 5 is a typo. A 0 or a 7 may be a rare vote on a wider scale.
    """
    no_scores = scores[:0]
    if len(scores) < MIN_SCORES_FOR_OUTLIERS or infer_scale(scores) in (BINARY_SCALE, MOS_SCALE):
        return no_scores, no_scores
    minimum, maximum = infer_scale(scores, max(1, int(MAX_OUTLIER_FRACTION * len(scores))))
    outliers = scores[~scores.between(minimum, maximum)]
    if outliers.empty:
        return no_scores, _find_suspect_scores(scores)
    extreme_outliers = outliers[outliers.abs() > max(MAX_CATEGORY_SCORE, 2 * maximum)]
    if extreme_outliers.empty:
        return no_scores, outliers
    # An extreme outlier counts toward `max_outliers`, and can thereby mask others.
    masked_outliers, ambiguous_scores = find_outliers(scores.drop(extreme_outliers.index))
    return pd.concat([extreme_outliers, masked_outliers]), ambiguous_scores


def _find_suspect_scores(scores: pd.Series) -> pd.Series:
    """Return a minority above MAX_OUTLIER_FRACTION that may be typos, or codes such as 99 or -1."""
    large_scores = scores[scores.abs() > MAX_CATEGORY_SCORE]
    if 0 < 2 * len(large_scores) < len(scores) and (
        large_scores.nunique() == 1
        or infer_scale(scores.drop(large_scores.index)) != UNBOUNDED_SCALE
    ):
        return large_scores
    negative_scores = scores[scores < 0]
    if (
        negative_scores.nunique() == 1
        and 2 * len(negative_scores) < len(scores)
        and infer_scale(scores) == UNBOUNDED_SCALE
    ):
        return negative_scores
    return scores[:0]
