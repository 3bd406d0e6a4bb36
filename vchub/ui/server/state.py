"""The state that one server's tabs, routes and middleware share."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from vchub.ui.server.job_queue import JobQueue
from vchub.ui.server.limits import Limits
from vchub.ui.server.rate_limit import RateLimiter
from vchub.ui.server.redaction import Redactor
from vchub.ui.server.storage import Storage, open_storage
from vchub.ui.server.validation import InputValidator


@dataclass(frozen=True)
class AppState:
    """One server's configuration, and the services that enforce its limits."""

    device: str
    limits: Limits
    rate_limiter: RateLimiter
    job_queue: JobQueue
    storage: Storage
    validator: InputValidator
    redactor: Redactor
    # Set when the background import of PyTorch has ended. Event handlers wait for it.
    torch_imported: threading.Event = field(default_factory=threading.Event)


@contextlib.contextmanager
def open_app_state(limits: Limits, device: str = "auto") -> Iterator[AppState]:
    """Create a server's state. On exit, cancel its jobs and then delete its files."""
    rate_limiter = RateLimiter(limits)
    job_queue = JobQueue(limits, rate_limiter)
    with open_storage(limits.retention_seconds, rate_limiter) as storage:
        try:
            yield AppState(
                device=device,
                limits=limits,
                rate_limiter=rate_limiter,
                job_queue=job_queue,
                storage=storage,
                validator=InputValidator(limits, rate_limiter),
                redactor=Redactor(storage.served_directory, limits.is_public),
            )
        finally:
            job_queue.cancel_all()
