"""A button that submits a job to the queue, with its Cancel button and its status line."""

import time
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import wait
from typing import Any

import gradio as gr

from vchub.audio import collect_warnings
from vchub.errors import CancelledError, VchubError
from vchub.ui.components.status import render_error, render_status, render_warnings
from vchub.ui.server.job_queue import Job, JobContext
from vchub.ui.server.state import AppState
from vchub.ui.server.validation import get_client_id
from vchub.utils.strings import format_count

type Updates = dict[Any, Any]  # A new value, or a `gr.update`, for each component.

# Event options that hide Gradio's progress overlay and keep the event out of its API.
INTERNAL_EVENT: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
POLL_INTERVAL_SECONDS = 0.2
KEEPALIVE_INTERVAL_SECONDS = 2  # Gradio detects a closed page only when a handler yields.


class JobControl:
    """Runs jobs for one button, shows their progress, and cancels them on request or on unload.

    Args:
        app: The app under construction.
        state: The server's state.
        label: The start button's text.
        completed_label: The start of the final status, as in "Converted in 2.0 s."
        element_id: The start button's id. The others append "-cancel" and "-status" to it.
        hint: The initial status.
        **button_options: Further arguments of the start button.
    """

    def __init__(
        self,
        app: gr.Blocks,
        state: AppState,
        label: str,
        completed_label: str,
        element_id: str,
        hint: str = "",
        **button_options: Any,
    ) -> None:
        self._state = state
        self._completed_label = completed_label
        self._session_by_job: dict[Job[Any], str | None] = {}
        button_options = {"variant": "primary", "size": "lg"} | button_options
        self.start_button = gr.Button(label, elem_id=element_id, **button_options)
        self._cancel_button = gr.Button(
            "Cancel", size=button_options["size"], visible=False, elem_id=f"{element_id}-cancel"
        )
        self.status = gr.HTML(render_status(hint), elem_id=f"{element_id}-status")
        self.outputs = [self.start_button, self._cancel_button, self.status]
        self._cancel_button.click(self.cancel_jobs, queue=False, **INTERNAL_EVENT)
        app.unload(self.cancel_jobs)

    def get_event_options(
        self, inputs: Collection[Any], outputs: Collection[Any]
    ) -> dict[str, Any]:
        """Return the keyword arguments of an event whose handler yields from `run`."""
        return {
            "inputs": set(inputs),
            "outputs": [*self.outputs, *outputs],
            "concurrency_limit": None,  # JobQueue serializes jobs, and can cancel waiting ones.
            **INTERNAL_EVENT,
        }

    def cancel_jobs(self, request: gr.Request) -> None:
        """Cancel the jobs that the session of `request` started with this button."""
        for job, session_hash in list(self._session_by_job.items()):
            if session_hash == request.session_hash:
                job.cancel_event.set()

    def run(
        self,
        work: Callable[[JobContext], Updates],
        initial_updates: Updates,
        request: gr.Request,
        validate: Callable[[], object] | None = None,
    ) -> Iterator[Updates]:
        """Run `work` in the job queue, and yield the page's updates until it ends.

        Args:
            work: The job's function, which returns the updates that show its result.
            initial_updates: Updates to apply first, usually to clear the previous result.
            request: The event's request.
            validate: Raises VchubError for inputs that can be rejected without queueing.
        """

        def work_with_warnings(job: JobContext) -> tuple[Updates, list[str]]:
            with collect_warnings() as warnings:
                return work(job), warnings

        self.cancel_jobs(request)
        yield initial_updates | self._show_status(render_status("Starting", 0), is_running=True)
        start_time = time.perf_counter()
        try:
            job = Job(get_client_id(request), work_with_warnings)
            updates, warnings = yield from self._submit_and_wait(job, request, validate)
        except CancelledError as error:
            yield self._show_status(render_status(self._state.redactor.redact_error(error)))
        except VchubError as error:
            yield self._show_status(render_error(self._state, error))
        except Exception:
            message = "The job failed unexpectedly; the server's log has the details."
            yield self._show_status(render_error(self._state, message))
            raise
        else:
            elapsed_seconds = time.perf_counter() - start_time
            summary = render_status(f"{self._completed_label} in {elapsed_seconds:.1f} s.")
            yield self._show_status(summary + render_warnings(self._state, warnings)) | updates

    def _submit_and_wait[Result](
        self, job: Job[Result], request: gr.Request, validate: Callable[[], object] | None
    ) -> Generator[Updates, None, Result]:
        """Yield status updates while `job` waits or runs, and return its result."""
        self._session_by_job[job] = request.session_hash
        try:
            with self._state.validator.admit(request):
                if validate is not None:
                    validate()
                self._state.job_queue.submit(job)
            previous_html = ""
            keepalive_time = 0.0
            while wait([job.future], POLL_INTERVAL_SECONDS).not_done:
                job.check_cancelled()  # The function itself stops at its next progress report.
                status_html = self._render_progress(job)
                if status_html != previous_html or time.monotonic() > keepalive_time:
                    previous_html = status_html
                    keepalive_time = time.monotonic() + KEEPALIVE_INTERVAL_SECONDS
                    yield {self.status: status_html}
            return job.future.result()
        finally:
            job.cancel_event.set()
            del self._session_by_job[job]

    def _render_progress(self, job: Job[Any]) -> str:
        completed_fraction, stage = job.latest_progress
        if ahead_count := self._state.job_queue.count_jobs_ahead(job):
            stage = f"Waiting for {format_count(ahead_count, 'other job')}"
        text = f"{self._state.redactor.redact_text(stage)}\N{HORIZONTAL ELLIPSIS}"
        return render_status(text, completed_fraction)

    def _show_status(self, status_html: str, is_running: bool = False) -> Updates:
        return {
            self.start_button: gr.update(visible=not is_running),
            self._cancel_button: gr.update(visible=is_running),
            self.status: status_html,
        }
