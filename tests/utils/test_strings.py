"""Counts, numbers, durations and NAME=VALUE arguments."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub import VchubError
from vchub.utils.strings import (
    format_against_limit,
    format_compared_pair,
    format_count,
    format_duration,
    format_number,
    parse_assignments,
)


def test_noun_agrees_with_the_count():
    actual = [format_count(count, "note") for count in (0, 1, 1200)]
    assert actual == ["0 notes", "1 note", "1,200 notes"]
    assert format_count(2, "index", "indices") == "2 indices"


def test_duration_uses_the_largest_unit_that_divides_it():
    actual = [format_duration(seconds) for seconds in (60, 90, 120, 3600, 14_400)]
    assert actual == ["60 seconds", "90 seconds", "2 minutes", "an hour", "4 hours"]


@st.composite
def draw_close_pair(draw):
    limit = draw(st.floats(-1e9, 1e9) | st.integers(0, 4000).map(lambda count: count / 20))
    nearby_values = st.floats(limit - 0.1, limit + 0.1)
    adjacent_values = [math.nextafter(limit, -math.inf), limit, math.nextafter(limit, math.inf)]
    return draw(nearby_values | st.sampled_from(adjacent_values)), limit


def compare_numbers(first, second):
    return float(first) < float(second), float(first) > float(second)


@given(draw_close_pair(), st.integers(0, 3))
def test_rounded_value_stays_on_its_side_of_the_limit(pair, min_decimals):
    value, limit = pair
    text = format_against_limit(value, limit, min_decimals)
    assert compare_numbers(text, format_number(limit)) == compare_numbers(value, limit)
    assert float(text) == pytest.approx(value, abs=0.51 * 10**-min_decimals)
    assert compare_numbers(*format_compared_pair(value, limit)) == compare_numbers(value, limit)


def test_decimals_are_added_only_when_necessary():
    actual = [format_against_limit(value, 1) for value in (0.52, 0.96, 0.9996, 1, 1.04, math.nan)]
    assert actual == ["0.5", "0.96", "0.9996", "1.0", "1.04", "nan"]
    assert [format_number(value) for value in (2.0, 0.25, 1_234_567)] == ["2", "0.25", "1234567"]


def test_assignment_is_split_at_the_first_equals_sign():
    assert parse_assignments([" a =b=c", "d= e"], "--set") == {"a": "b=c", "d": " e"}


@pytest.mark.parametrize("item", ["a", "a=", "=b"])
def test_incomplete_assignment_is_rejected(item):
    with pytest.raises(VchubError, match=f"Write --model as NAME=PATH, not as '{item}'"):
        parse_assignments([item], "--model", "NAME=PATH")


def test_repeated_name_is_rejected_unless_allowed():
    assert parse_assignments(["a=1", "a=2"], "--set", allow_repeats=True) == {"a": "2"}
    with pytest.raises(VchubError, match="a is given to --set twice"):
        parse_assignments(["a=1", "a=2"], "--set")
