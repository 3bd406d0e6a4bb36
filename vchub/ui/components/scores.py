"""The display of one clip's scores, and a button that scores a tab's result."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from vchub.evaluation.judges.registry import judges
from vchub.evaluation.metrics import create_calculator
from vchub.evaluation.reports.html import render_notes, render_score_tiles, render_word_diff
from vchub.evaluation.reports.tables import format_heading
from vchub.evaluation.scoring.clips import compute_clip_scores
from vchub.evaluation.scoring.rows import OutputScores
from vchub.ui.components.job_control import JobControl, Updates
from vchub.ui.components.status import render_status
from vchub.ui.components.widgets import InputValues
from vchub.ui.server.job_queue import JobContext
from vchub.ui.server.state import AppState


def render_clip_scores(output_scores: OutputScores) -> str:
    """Return HTML with a tile for each metric, the transcript's word errors, and the notes."""
    scores = output_scores.values
    tiles = []
    word_diffs = []
    labels_by_metric = {}
    for card in judges():
        for metric in create_calculator(card).list_metrics():
            # Pooling over cases means nothing for one clip.
            labels_by_metric[metric.name] = metric.label.replace(" pooled", "").removesuffix(", %")
            if metric.name in scores:
                heading = format_heading(metric).replace(" pooled", "")
                tiles.append((heading, metric.format_value(scores[metric.name])))
        if card.measure == "words" and f"said{card.suffix}" in scores:
            reference, hypothesis = scores[f"said{card.suffix}"], scores[f"heard{card.suffix}"]
            word_diffs.append(render_word_diff(reference, hypothesis))
        if card.measure == "emotion" and (emotion := scores.get(f"emotion_heard{card.suffix}")):
            tiles.append(("Predicted emotion", emotion))
    notes = [_format_note(note, labels_by_metric) for note in output_scores.notes]
    if scores["status"] != "ok":
        notes.insert(0, f"The output failed ({scores['status']}), so it gets the worst scores.")
    return render_score_tiles(tiles) + "".join(word_diffs) + render_notes(notes)


def _format_note(note: str, labels_by_metric: dict[str, str]) -> str:
    """Make `note` a sentence. A leading metric name, which the page never shows, gets its label."""
    first_word, _, remainder = note.partition(" ")
    subject = labels_by_metric.get(first_word) or first_word[0].upper() + first_word[1:]
    return f"{subject} {remainder}."


class ScoreButton:
    """A button that scores the displayed result, even if the tab's inputs have changed since.

    The tab must call `scores_html.render()` at the position where the scores belong.
    """

    def __init__(self, app: gr.Blocks, state: AppState, id_prefix: str = "") -> None:
        self._state = state
        self._score_arguments = gr.State()
        self.control = JobControl(
            app,
            state,
            "Score it",
            "Scored",
            f"{id_prefix}score-result",
            variant="secondary",
            size="md",
            visible=False,
        )
        self.scores_html = gr.HTML(
            elem_classes="report", elem_id=f"{id_prefix}result-scores", render=False
        )
        self.outputs = [self._score_arguments, self.scores_html, *self.control.outputs]
        event_options = self.control.get_event_options([self._score_arguments], [self.scores_html])
        self.control.start_button.click(self._handle_click, **event_options)

    def set_result(self, score_arguments: dict[str, Any] | None) -> Updates:
        """Return updates that store arguments for `compute_clip_scores`, or hide the button."""
        return {
            self._score_arguments: score_arguments,
            self.scores_html: "",
            self.control.start_button: gr.update(visible=score_arguments is not None),
            self.control.status: render_status(""),
        }

    def _handle_click(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        score_arguments = values[self._score_arguments]

        def score_result(job: JobContext) -> Updates:
            [scores] = compute_clip_scores(
                **score_arguments, device=self._state.device, progress=job.progress
            )
            return {self.scores_html: render_clip_scores(scores)}

        if score_arguments is not None:
            yield from self.control.run(score_result, {self.scores_html: ""}, request)
