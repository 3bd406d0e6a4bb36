"""A panel that runs several systems on one input, and shows the results side by side."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr

from vchub.errors import CancelledError, FailureCollector, VchubError
from vchub.evaluation.scoring.clips import compute_clip_scores
from vchub.registry import find_card, list_cards
from vchub.tasks import Task
from vchub.ui.components.job_control import JobControl, Updates
from vchub.ui.components.markup import (
    render_audio_player,
    render_hint,
    render_section,
    render_side_by_side,
)
from vchub.ui.components.pickers import list_system_choices
from vchub.ui.components.scores import render_clip_scores
from vchub.ui.components.status import render_error
from vchub.ui.components.widgets import InputValues
from vchub.ui.server.job_queue import JobContext
from vchub.ui.server.state import AppState
from vchub.utils.progress import scale_progress

PRESELECTED_SYSTEM_COUNT = 3
CONVERSION_PROGRESS_FRACTION = 0.6  # The remainder of the progress bar is for scoring.


class ConversionResult(NamedTuple):
    """A converted file in Gradio's cache, and its spectrogram."""

    path: Path
    spectrogram_html: str


class ComparisonPanel:
    """The "Compare systems" panel. A system that fails does not stop the others.

    Args:
        app: The app under construction.
        state: The server's state.
        task: The task whose systems to offer.
        inputs: The tab's components that the two functions below read.
        get_score_arguments: Validates the inputs, and returns arguments for scoring.
        convert: Runs the system of the given name.
    """

    def __init__(
        self,
        app: gr.Blocks,
        state: AppState,
        task: Task,
        inputs: set[Any],
        get_score_arguments: Callable[[InputValues], dict[str, Any]],
        convert: Callable[[InputValues, str, JobContext], ConversionResult],
    ) -> None:
        self._state = state
        self._get_score_arguments = get_score_arguments
        self._convert = convert
        cards = list_cards(task)
        local_names = [card.name for card in cards if not card.is_remote]
        with gr.Accordion("Compare systems", open=False, elem_id="compare-panel"):
            self._systems = gr.CheckboxGroup(
                list_system_choices(cards),
                value=local_names[:PRESELECTED_SYSTEM_COUNT],
                label="Systems",
                info="Each converts the clips above, with its own options.",
                elem_id="compare-systems",
            )
            self._should_score = gr.Checkbox(True, label="Score them", container=False)
            self._control = JobControl(app, state, "Compare", "Compared", "compare", size="md")
            self._results = gr.HTML(elem_classes="report", elem_id="comparison")
        event_options = self._control.get_event_options(
            {*inputs, self._systems, self._should_score}, [self._results]
        )
        self._control.start_button.click(self._handle_compare, **event_options)

    def _handle_compare(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        work = partial(self._compare_systems, values)
        yield from self._control.run(work, {self._results: ""}, request)

    def _compare_systems(self, values: InputValues, job: JobContext) -> Updates:
        score_arguments = self._get_score_arguments(values)
        if not values[self._systems]:
            raise VchubError("Choose the systems to compare first.")
        html_by_system, output_by_system = self._convert_with_each_system(values, job)
        error_html = ""
        if values[self._should_score] and output_by_system:
            try:
                output_scores = compute_clip_scores(
                    list(output_by_system.values()),
                    **score_arguments,
                    device=self._state.device,
                    progress=scale_progress(job.progress, CONVERSION_PROGRESS_FRACTION, 1),
                )
            except CancelledError:
                raise
            except VchubError as error:  # The audio is still shown.
                error_html = render_error(self._state, error)
            else:
                for name, scores in zip(output_by_system, output_scores, strict=True):
                    html_by_system[name] += render_clip_scores(scores)
        sections = [
            render_section(name, find_card(name).provenance, html_by_system[name])
            for name in values[self._systems]
        ]
        return {self._results: error_html + render_side_by_side(sections)}

    def _convert_with_each_system(
        self, values: InputValues, job: JobContext
    ) -> tuple[dict[str, str], dict[str, Path]]:
        """Return each system's result or error as HTML, and the outputs of those that succeeded."""
        names = values[self._systems]
        step = (CONVERSION_PROGRESS_FRACTION if values[self._should_score] else 1) / len(names)
        html_by_system = {}
        output_by_system = {}
        collector = FailureCollector()
        for index, name in enumerate(names):
            progress = scale_progress(job.progress, index * step, (index + 1) * step)
            start_time = time.perf_counter()
            with collector.catch(name):
                result = self._convert(values, name, job._replace(progress=progress))
                timing = f"{time.perf_counter() - start_time:.1f} s, with any loading"
                player_html = render_audio_player(find_card(name).title, result.path)
                html_by_system[name] = player_html + render_hint(timing) + result.spectrogram_html
                output_by_system[name] = result.path
        for name, error in collector.failures:
            html_by_system[name] = render_error(self._state, error)
        return html_by_system, output_by_system
