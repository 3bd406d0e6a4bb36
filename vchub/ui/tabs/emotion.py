"""The Emotion tab: emotional voice conversion, by an emotion's name or from an example clip."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import gradio as gr

from vchub.api.conversion import convert
from vchub.errors import VchubError
from vchub.evaluation.scoring.clips import observe_excerpt
from vchub.registry import find_card
from vchub.registry.options import STRENGTH
from vchub.tasks import Task
from vchub.ui.components.charts import plot_emotion_probabilities, plot_f0_contours
from vchub.ui.components.job_control import INTERNAL_EVENT, JobControl, Updates
from vchub.ui.components.markup import render_audio_player
from vchub.ui.components.pickers import SystemPicker, VoicePicker
from vchub.ui.components.scores import ScoreButton
from vchub.ui.components.status import render_error, render_status
from vchub.ui.components.widgets import (
    COLUMN_MIN_WIDTH,
    MAX_OUTPUT_STEM_CHARACTERS,
    InputValues,
    add_audio_input,
    add_download_button,
    add_option_slider,
    add_sample_button,
    add_step_column,
    get_source_path,
    publish_output,
    show_if_set,
)
from vchub.ui.server.job_queue import JobContext
from vchub.ui.server.state import AppState
from vchub.ui.server.validation import exclude_inputs
from vchub.utils.progress import ProgressCallback, scale_progress

EMOTION_NAMES = ("angry", "happy", "sad", "neutral")  # Those that the built-in systems support.
FROM_CLIP_CHOICE = "from a clip"
CHART_SECONDS = 20
CONVERSION_PROGRESS_FRACTION = 0.8  # The remainder of the progress bar is for the charts.
CHART_NOTE = (
    f"The charts cover the first {CHART_SECONDS} s. The judge is a classifier of only these "
    "emotions. It was trained on two acted corpora, and can be much less accurate on other "
    "speakers and recordings."
)


class EmotionTab:
    """Changes a recording's emotion, and optionally its voice, and plots the difference."""

    def __init__(self, app: gr.Blocks, state: AppState) -> None:
        self._state = state
        self._add_components(app)
        self._share_strength_slider()
        inputs = {
            self._source,
            self._emotion,
            self._emotion_clip,
            self._strength,
            *self._voice_picker.inputs,
            *self._system_picker.inputs,
        }
        outputs = [
            self._player,
            self._download,
            self._chart_row,
            self._probability_chart,
            self._f0_chart,
            self._chart_note,
            *self._score_button.outputs,
        ]
        event_options = self._control.get_event_options(inputs, outputs)
        self._control.start_button.click(self._handle_convert, **event_options)

    def _add_components(self, app: gr.Blocks) -> None:
        with gr.Row():
            with add_step_column(1, "What to say", "Speech, without music under it."):
                self._source = add_audio_input("Recording", "emotion-source")
                add_sample_button(self._source)
            with add_step_column(2, "How to say it", "By name, or like a clip of anybody."):
                self._add_emotion_inputs(app)
            with add_step_column(3, "Hear it", "The same words, with that feeling."):
                self._control = JobControl(
                    app, self._state, "Change the emotion", "Changed", "change-emotion"
                )
                self._player = gr.HTML(elem_classes="report", elem_id="emotion-result")
                self._download = add_download_button("emotion-download")
                self._score_button = ScoreButton(app, self._state, "emotion-")
        self._score_button.scores_html.render()
        with gr.Row(visible=False) as self._chart_row:
            self._probability_chart = gr.Plot(
                show_label=False, min_width=COLUMN_MIN_WIDTH, elem_id="emotion-probabilities"
            )
            self._f0_chart = gr.Plot(
                show_label=False, min_width=COLUMN_MIN_WIDTH, scale=2, elem_id="emotion-f0"
            )
        self._chart_note = gr.HTML(elem_id="emotion-note")
        self._system_picker = SystemPicker(Task.EMOTION)

    def _add_emotion_inputs(self, app: gr.Blocks) -> None:
        choices = [(name.capitalize(), name) for name in (*EMOTION_NAMES, FROM_CLIP_CHOICE)]
        self._emotion = gr.Radio(
            choices, value=EMOTION_NAMES[0], label="Emotion", elem_id="emotion"
        )
        with gr.Column(visible=False) as clip_panel:
            self._emotion_clip = add_audio_input("A clip of the emotion", "emotion-clip")
        self._emotion.input(
            lambda choice: gr.Column(visible=choice == FROM_CLIP_CHOICE),
            self._emotion,
            clip_panel,
            **INTERNAL_EVENT,
        )
        self._strength = add_option_slider(STRENGTH, elem_id="strength")
        with gr.Accordion("Change the voice as well", open=False):
            self._voice_picker = VoicePicker(app, self._state, "emotion-", has_sample_buttons=True)

    def _share_strength_slider(self) -> None:
        """Use the tab's visible slider for every system that has the standard STRENGTH option."""
        for system_name, sliders in self._system_picker.sliders_by_system.items():
            if STRENGTH in find_card(system_name).options:
                sliders[STRENGTH.name].visible = False
                sliders[STRENGTH.name] = self._strength

    def _handle_convert(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        self._score_button.control.cancel_jobs(request)
        if values[self._emotion] in EMOTION_NAMES:
            exclude_inputs(request, values[self._emotion_clip])
        initial_updates = {
            self._player: "",
            self._download: gr.update(visible=False),
            self._chart_row: gr.update(visible=False),
            self._chart_note: "",
            **self._score_button.set_result(None),
        }
        yield from self._control.run(partial(self._convert, values), initial_updates, request)

    def _convert(self, values: InputValues, job: JobContext) -> Updates:
        source_path = get_source_path(values, self._source)
        emotion_name = values[self._emotion] if values[self._emotion] in EMOTION_NAMES else ""
        if not emotion_name and not values[self._emotion_clip]:
            raise VchubError("Upload or record a clip of the emotion, or choose one by name.")
        clip_paths = self._voice_picker.get_clip_paths(values)
        system_name = values[self._system_picker.radio]
        stem = source_path.stem[:MAX_OUTPUT_STEM_CHARACTERS]
        with self._state.storage.open_work_directory(job.client_id) as directory:
            output_path = directory / f"{stem}-{emotion_name or 'acted'}.wav"
            convert(
                source_path,
                output_path,
                system=system_name,
                emotion=emotion_name or Path(values[self._emotion_clip]),
                voice=clip_paths or None,
                device=self._state.device,
                progress=scale_progress(job.progress, 0, CONVERSION_PROGRESS_FRACTION),
                limits=self._state.limits.request_limits,
                **self._system_picker.get_options(values, system_name),
            )
            cached_path = publish_output(self._player, output_path)
        score_arguments = {
            "outputs": [cached_path],
            "source": source_path,
            "reference": clip_paths or source_path,
            "emotion": emotion_name,
        }
        chart_progress = scale_progress(job.progress, CONVERSION_PROGRESS_FRACTION, 1)
        return {
            self._player: render_audio_player("In the new emotion", cached_path),
            self._download: show_if_set(str(cached_path)),
            **self._score_button.set_result(score_arguments),
            **self._plot_charts(source_path, cached_path, chart_progress),
        }

    def _plot_charts(
        self, source_path: Path, output_path: Path, progress: ProgressCallback
    ) -> Updates:
        steps = list(product(("emotion", "pitch"), (source_path, output_path)))
        predictions = []
        for index, (judge_name, path) in enumerate(steps):
            progress(index / len(steps), "Judging")
            try:
                prediction = observe_excerpt(path, judge_name, CHART_SECONDS, self._state.device)
            except VchubError as error:  # The audio is still shown.
                return {self._chart_note: render_error(self._state, error)}
            predictions.append(prediction)
        source_emotion, output_emotion, source_pitch, output_pitch = predictions
        return {
            self._chart_row: gr.update(visible=True),
            self._probability_chart: plot_emotion_probabilities(
                source_emotion["chances"], output_emotion["chances"]
            ),
            self._f0_chart: plot_f0_contours(source_pitch, output_pitch),
            self._chart_note: render_status(CHART_NOTE),
        }
