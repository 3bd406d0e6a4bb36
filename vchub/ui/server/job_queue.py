"""The queue of long-running jobs, with fair scheduling, cancellation and a timeout."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vchub.errors import CancelledError, ErrorCode, VchubError
from vchub.ui.server.limits import Limits
from vchub.ui.server.rate_limit import RateLimiter
from vchub.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 2


class JobContext(NamedTuple):
    """The argument of a job's function. `progress` raises CancelledError to stop the job."""

    client_id: str
    progress: ProgressCallback


@dataclass(eq=False)
class Job[Result]:
    """A function to run for a client, with its latest progress and its eventual result."""

    client_id: str
    function: Callable[[JobContext], Result]
    cancel_event: threading.Event = field(default_factory=threading.Event)
    future: Future[Result] = field(default_factory=Future)
    latest_progress: tuple[float, str] = (0, "Starting")  # Completed fraction, and stage name.

    def check_cancelled(self) -> None:
        """Raise CancelledError if `cancel_event` is set."""
        if self.cancel_event.is_set():
            raise CancelledError("Cancelled.")


class JobQueue:
    """Runs one job at a time, since each uses every core.

    The next job is that of the client who has used the least compute time.
    """

    def __init__(self, limits: Limits, rate_limiter: RateLimiter) -> None:
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._condition = threading.Condition()
        # A daemon, so that a job that reports no progress cannot block the process's exit.
        self._worker = threading.Thread(target=self._run_worker, name="vchub-job", daemon=True)
        self._waiting_jobs: list[Job[Any]] = []
        self._running_job: Job[Any] | None = None

    def submit(self, job: Job[Any]) -> None:
        """Enqueue `job`, or raise VchubError if that would exceed `jobs_each` or `queue`."""
        with self._condition:
            self._waiting_jobs = [
                other for other in self._waiting_jobs if not other.cancel_event.is_set()
            ]
            self._check_capacity(job.client_id)
            self._waiting_jobs.append(job)
            if not self._worker.is_alive():
                self._worker.start()
            self._condition.notify_all()

    def count_jobs_ahead(self, job: Job[Any]) -> int:
        """Return how many jobs run before `job`, or 0 if it is not waiting."""
        with self._condition:
            jobs = self._list_jobs()
        return jobs.index(job) if job in jobs else 0

    def cancel_all(self) -> None:
        """Cancel every job, and wait briefly for the running one to remove its files."""
        with self._condition:
            for job in self._list_jobs():
                job.cancel_event.set()
            self._condition.wait_for(lambda: self._running_job is None, SHUTDOWN_TIMEOUT_SECONDS)

    def _check_capacity(self, client_id: str) -> None:
        client_job_count = sum(
            job.client_id == client_id and not job.cancel_event.is_set()
            for job in self._list_jobs()
        )
        if client_job_count >= self._limits.jobs_each:
            raise VchubError(
                f"You have too many active jobs ({self._limits.format_setting('jobs_each')}). "
                "Wait for one to finish.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        if len(self._waiting_jobs) >= self._limits.queue:
            raise VchubError(
                f"The job queue is full ({self._limits.format_setting('queue')}). Retry shortly.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )

    def _list_jobs(self) -> list[Job[Any]]:
        """Return the running job, if any, and then the pending ones."""
        if self._running_job is None:
            return self._list_pending_jobs()
        return [self._running_job, *self._list_pending_jobs()]

    def _list_pending_jobs(self) -> list[Job[Any]]:
        """Return the waiting jobs that are not cancelled, in the order in which they will run."""
        jobs = [job for job in self._waiting_jobs if not job.cancel_event.is_set()]
        # Read once for each client: usage decays with time, and would reorder a client's jobs.
        bucket = self._rate_limiter.work_seconds
        usage_by_client = {job.client_id: bucket.get_used_fraction(job.client_id) for job in jobs}
        return sorted(jobs, key=lambda job: usage_by_client[job.client_id])

    def _run_worker(self) -> None:
        while True:
            self._run_next_job()  # A separate frame, so that an idle worker retains no result.

    def _run_next_job(self) -> None:
        with self._condition:
            job = self._running_job = self._condition.wait_for(self._list_pending_jobs)[0]
            self._waiting_jobs.remove(job)
            logger.debug("Starting a job; %d are waiting.", len(self._waiting_jobs))
        self._execute_job(job)
        with self._condition:
            self._running_job = None
            self._condition.notify_all()

    def _execute_job(self, job: Job[Any]) -> None:
        deadline = time.monotonic() + self._limits.job_seconds

        def report_progress(fraction: float, stage: str) -> None:
            job.latest_progress = fraction, stage
            if time.monotonic() > deadline:
                # A CancelledError, since a batch would continue after any other VchubError.
                setting = self._limits.format_setting("job_seconds")
                raise CancelledError(f"The job exceeded {setting}. Use a shorter input.")
            job.check_cancelled()

        try:
            with self._rate_limiter.meter_work(job.client_id):
                result = job.function(JobContext(job.client_id, report_progress))
            job.future.set_result(result)
        except BaseException as error:
            job.future.set_exception(error)
