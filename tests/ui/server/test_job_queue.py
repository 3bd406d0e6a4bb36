"""The job queue's timeout, metering and scheduling."""

import threading
import time
from dataclasses import replace

from vchub.ui.server.job_queue import Job, JobQueue
from vchub.ui.server.limits import PUBLIC_LIMITS
from vchub.ui.server.rate_limit import RateLimiter

TIMEOUT_SECONDS = 60


def test_job_times_out_and_consumes_its_clients_work_quota():
    def run_forever(context):
        while True:
            context.progress(0, "Working")
            time.sleep(0.01)

    def run_and_get_error(client_id):
        job = Job(client_id, run_forever)
        queue.submit(job)
        return str(job.future.exception(TIMEOUT_SECONDS))

    limits = replace(PUBLIC_LIMITS, job_seconds=0.1, work_minutes_each=0.001)
    queue = JobQueue(limits, RateLimiter(limits))
    timeout_message = "The job exceeded job_seconds=0.1. Use a shorter input."
    assert run_and_get_error("first") == timeout_message
    assert "Rate limit reached (work_minutes_each=0.001)" in run_and_get_error("first")
    assert run_and_get_error("second") == timeout_message


def test_client_with_least_usage_runs_next():
    rate_limiter = RateLimiter(PUBLIC_LIMITS)
    rate_limiter.work_seconds.consume("heavy", 300)
    queue = JobQueue(PUBLIC_LIMITS, rate_limiter)
    release_event = threading.Event()
    actual_order = []
    queue.submit(Job("blocking", lambda context: release_event.wait(TIMEOUT_SECONDS)))
    heavy_job, light_job = (
        Job(client_id, lambda context: actual_order.append(context.client_id))
        for client_id in ("heavy", "light")
    )
    queue.submit(heavy_job)
    queue.submit(light_job)
    assert [queue.count_jobs_ahead(light_job), queue.count_jobs_ahead(heavy_job)] == [1, 2]
    release_event.set()
    heavy_job.future.result(TIMEOUT_SECONDS)
    assert actual_order == ["light", "heavy"]
