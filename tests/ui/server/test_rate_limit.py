"""The token bucket."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub import VchubError
from vchub.ui.server.rate_limit import REFILL_SECONDS, TokenBucket

CAPACITY = 100
MAX_COST = 30


@given(st.lists(st.tuples(st.floats(0, REFILL_SECONDS / 100), st.floats(0, MAX_COST)), max_size=60))
def test_consumption_is_bounded_by_capacity_refill_and_one_overdraft(requests):
    current_time = 0.0
    consumed_tokens = 0.0
    bucket = TokenBucket(CAPACITY, "requests_each=100", lambda: current_time)
    for delay_seconds, cost in requests:
        current_time += delay_seconds
        if bucket.get_used_fraction("first") <= 1:
            bucket.check("first")
            bucket.consume("first", cost)
            consumed_tokens += cost
        else:
            with pytest.raises(VchubError, match="Rate limit reached"):
                bucket.check("first")
    assert consumed_tokens <= CAPACITY * (1 + current_time / REFILL_SECONDS) + MAX_COST + 0.001
    current_time += 1.31 * REFILL_SECONDS
    assert bucket.get_used_fraction("first") == bucket.get_used_fraction("second") == 0


def test_error_names_the_limit_and_the_delay():
    bucket = TokenBucket(10, "work_minutes_each=10", lambda: 0)
    bucket.consume("client", 10.6)
    with pytest.raises(VchubError) as raised:
        bucket.check("client")
    assert str(raised.value) == "Rate limit reached (work_minutes_each=10). Retry in 4 minutes."
