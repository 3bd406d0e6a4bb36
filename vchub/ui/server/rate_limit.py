"""Per-client rate limits on compute time, requests and storage, implemented as token buckets."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

from cachetools import LRUCache

from vchub.errors import ErrorCode, VchubError
from vchub.ui.server.limits import BYTES_PER_MB, Limits
from vchub.utils.strings import format_count

REFILL_SECONDS = 3600
MAX_TRACKED_CLIENTS = 100_000
ALL_CLIENTS = ""  # The key of a bucket that every client shares.


class TokenBucket:
    """A token bucket for each client, which refills from empty to full in `REFILL_SECONDS`.

    The cost of a job is known only afterwards, so `consume` may overdraw a bucket, and `check`
    rejects its client until the debt is repaid. Client addresses are kept only in memory.

    Args:
        capacity: The tokens in a full bucket. It may be infinite.
        setting: The limit as error messages name it, such as "requests_each=5000".
        clock: Returns a monotonic time in seconds.
    """

    def __init__(
        self, capacity: float, setting: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._capacity = capacity
        self._setting = setting
        self._clock = clock
        self._full_at_seconds: LRUCache[str, float] = LRUCache(MAX_TRACKED_CLIENTS)
        self._lock = threading.RLock()

    def get_used_fraction(self, client_id: str) -> float:
        """Return 0 for a full bucket, 1 for an empty one, and more for an overdrawn one."""
        with self._lock:
            full_at_seconds = self._full_at_seconds.get(client_id, -math.inf)
            return max(0, full_at_seconds - self._clock()) / REFILL_SECONDS

    def consume(self, client_id: str, token_count: float) -> None:
        """Remove `token_count` tokens from the client's bucket, even if that overdraws it."""
        with self._lock:
            used_fraction = self.get_used_fraction(client_id) + token_count / self._capacity
            self._full_at_seconds[client_id] = self._clock() + used_fraction * REFILL_SECONDS

    def check(self, client_id: str) -> None:
        """Raise VchubError if the client's bucket is overdrawn."""
        debt_seconds = (self.get_used_fraction(client_id) - 1) * REFILL_SECONDS
        if debt_seconds > 0:
            delay = format_count(math.ceil(debt_seconds / 60), "minute")
            raise VchubError(
                f"Rate limit reached ({self._setting}). Retry in {delay}.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )


class RateLimiter:
    """The server's token buckets."""

    def __init__(self, limits: Limits) -> None:
        def create_bucket(name: str, tokens_per_unit: float) -> TokenBucket:
            return TokenBucket(getattr(limits, name) * tokens_per_unit, limits.format_setting(name))

        self.work_seconds = create_bucket("work_minutes_each", 60)
        self._requests = create_bucket("requests_each", 1)
        self._client_bytes = create_bucket("upload_mb_each", BYTES_PER_MB)
        self._total_bytes = create_bucket("upload_mb_all", BYTES_PER_MB)

    def charge_request(self, client_id: str, weight: int = 1) -> None:
        """Count a request `weight` times, or raise VchubError if the client is over its limit."""
        self._requests.check(client_id)
        self._requests.consume(client_id, weight)

    def check_storage(self, client_id: str) -> None:
        """Raise VchubError if this client, or all clients together, stored too many bytes."""
        self._client_bytes.check(client_id)
        self._total_bytes.check(ALL_CLIENTS)

    def charge_storage(self, client_id: str, byte_count: int) -> None:
        """Count `byte_count` against the client's storage limit and the server's."""
        self._client_bytes.consume(client_id, byte_count)
        self._total_bytes.consume(ALL_CLIENTS, byte_count)

    @contextlib.contextmanager
    def meter_work(self, client_id: str) -> Iterator[None]:
        """Charge the block's wall time to the client, or raise VchubError if it has none left."""
        self.work_seconds.check(client_id)
        start_time = time.monotonic()
        try:
            yield
        finally:
            self.work_seconds.consume(client_id, time.monotonic() - start_time)
