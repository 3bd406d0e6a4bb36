"""The Speak and Sing tab: text-to-speech, singing synthesis and singing voice conversion."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import plotly.graph_objects as go
from gradio.components import Component

from vchub.api.conversion import convert
from vchub.api.synthesis import (
    check_output_duration,
    estimate_speech_seconds,
    read_song,
    sing,
    speak,
)
from vchub.errors import VchubError
from vchub.music.score_files import SCORE_SUFFIXES
from vchub.music.song import Song
from vchub.music.text_notation import parse_text_notation
from vchub.registry.options import DEFAULT_FIT_OCTAVE, SPEED, TRANSPOSE, VIBRATO
from vchub.tasks import Task
from vchub.text.languages import SYNTHESIS_LANGUAGES
from vchub.ui.components.job_control import INTERNAL_EVENT, JobControl, Updates
from vchub.ui.components.pickers import SystemPicker, VoicePicker
from vchub.ui.components.widgets import (
    COLUMN_MIN_WIDTH,
    InputValues,
    add_audio_input,
    add_audio_output,
    add_chip_button,
    add_download_button,
    add_option_slider,
    add_step_column,
    add_step_heading,
    get_stripped_text,
    publish_output,
    reset_inputs_on,
    show_if_set,
)
from vchub.ui.server.job_queue import JobContext
from vchub.ui.server.state import AppState
from vchub.ui.server.validation import exclude_inputs
from vchub.utils.files import get_bundled_directory
from vchub.utils.progress import scale_progress

TASK_LABELS = {
    Task.SPEECH: "Speak",
    Task.SINGING: "Sing",
    Task.SINGING_CONVERSION: "Convert singing",
}
INITIAL_TASK = Task.SPEECH
EXAMPLE_TEXT = (
    "Dr. Lee's ferry leaves at 9:30 on March 3rd, and a ticket costs $12.50. Bring a warm coat!"
)
NOTES_HELP = "C4 is middle C, :2 is two beats and r is a rest. After a note, ~ ties and > glides."
LYRICS_HELP = "A syllable for each note; _ holds one. Leave it empty to sing the file's own."
VERSE_PATTERN = re.compile("[0-9]{1,4}")
SYNTHESIS_PROGRESS_FRACTION = 0.97  # The remainder of the progress bar is for the piano roll.


class SongInputs:
    """Inputs for a song, as typed notes or a score file, and for how it is sung."""

    def __init__(self) -> None:
        example_paths = sorted(
            path
            for path in get_bundled_directory("samples").glob("scores/*")
            if path.suffix in SCORE_SUFFIXES
        )
        with gr.Row(elem_classes="chip-row", elem_id="example-scores"):
            buttons = {path: add_chip_button(path.stem.capitalize()) for path in example_paths}
        options_panel = self._add_components()
        self.song_inputs = [self._notes, self._lyrics, self._score, self._track, self._verse]
        self.option_inputs = [self._fit_octave, self._transpose, self._vibrato]

        for path, button in buttons.items():
            load_example = partial(self._load_example, path)
            button.click(load_example, None, self.song_inputs, **INTERNAL_EVENT)
        example_texts = {text for path in example_paths for text in _read_example_text(path)}
        clear_example_text = partial(_clear_example_text, example_texts)
        text_boxes = [self._notes, self._lyrics]
        self._score.upload(clear_example_text, text_boxes, text_boxes, **INTERNAL_EVENT)
        reset_inputs_on(
            [self._score.upload, self._score.clear],
            {self._track: "", self._verse: ""},
            if_closed=options_panel,
        )

    def read_song(self, values: InputValues, language: str) -> Song:
        """Parse the typed notes, which are never interpreted as a file name, or the score file."""
        notes = get_stripped_text(values, self._notes)
        score_path = Path(values[self._score]) if values[self._score] else None
        if notes and score_path is not None:
            raise VchubError(
                f"Both typed notes and the score {score_path.name} are given. "
                "Clear the Notes box or remove the score."
            )
        score: Song | Path
        if notes:
            score, embedded_lyrics = parse_text_notation(notes)
        elif score_path is not None:
            score, embedded_lyrics = score_path, ""
        else:
            raise VchubError("Type some notes, upload a score, or choose an example.")
        verse = get_stripped_text(values, self._verse)
        if verse and not VERSE_PATTERN.fullmatch(verse):
            raise VchubError(f"Verse must be a whole number from 1, or empty, not {verse!r}.")
        return read_song(
            score,
            lyrics=get_stripped_text(values, self._lyrics) or embedded_lyrics,
            language=language,
            track=get_stripped_text(values, self._track) or None,
            verse=int(verse) if verse else None,
        )

    def get_singing_options(self, values: InputValues) -> dict[str, Any]:
        """Return the corresponding keyword arguments of `sing`."""
        return {
            "fit_octave": values[self._fit_octave],
            "transpose": values[self._transpose],
            "vibrato": values[self._vibrato],
        }

    def _add_components(self) -> gr.Accordion:
        """Add the inputs, and return the collapsible panel that holds the less common ones."""
        self._notes = gr.Textbox(
            label="Notes",
            info=NOTES_HELP,
            placeholder="tempo=100 C4 D4 E4 G4:2 r",
            lines=2,
            elem_id="sing-notes",
        )
        self._lyrics = gr.Textbox(label="Lyrics", info=LYRICS_HELP, lines=2, elem_id="sing-lyrics")
        self._score = gr.File(label="Or MIDI or MusicXML", height=130, elem_id="sing-score")
        self._fit_octave = gr.Checkbox(
            DEFAULT_FIT_OCTAVE, label="Move by octaves to suit the voice", elem_id="sing-fit"
        )
        with gr.Accordion(
            "Key, vibrato, track and verse", open=False, elem_id="sing-panel"
        ) as panel:
            self._transpose = add_option_slider(TRANSPOSE, elem_id="sing-transpose")
            self._vibrato = add_option_slider(VIBRATO, elem_id="sing-vibrato")
            self._track = gr.Textbox(
                label="Track", info="The melody's name or number.", elem_id="sing-track"
            )
            self._verse = gr.Textbox(
                label="Verse",
                info="Empty sings every verse of a MusicXML score.",
                elem_id="sing-verse",
            )
        return panel

    def _load_example(self, path: Path) -> Updates:
        notes, lyrics = _read_example_text(path)
        score = None if path.suffix == ".txt" else self._score.move_resource_to_block_cache(path)
        return {
            self._notes: notes,
            self._lyrics: lyrics,
            self._score: score,
            self._track: "",
            self._verse: "",
        }


class SynthesisTab:
    """Runs one of three tasks, which share the voice picker and the result's components."""

    def __init__(self, app: gr.Blocks, state: AppState) -> None:
        self._state = state
        self._tasks_by_panel: dict[gr.Column, tuple[Task, ...]] = {}
        self._add_components(app)
        self._content_inputs_by_task: dict[Task, list[Any]] = {
            Task.SPEECH: [self._text],
            Task.SINGING: self._song.song_inputs,
            Task.SINGING_CONVERSION: [self._source],
        }

        task_outputs = [*self._tasks_by_panel, self._control.start_button]
        self._task.input(self._show_task, self._task, task_outputs, **INTERNAL_EVENT)
        inputs: set[Component] = {
            self._task,
            self._speed,
            self._language,
            *self._song.option_inputs,
        }
        inputs.update(self._voice_picker.inputs)
        for task in TASK_LABELS:
            inputs.update(self._content_inputs_by_task[task], self._system_pickers[task].inputs)
        self._outputs = [self._player, self._download, self._piano_roll]
        event_options = self._control.get_event_options(inputs, self._outputs)
        self._control.start_button.click(self._handle_start, **event_options)

    def _add_components(self, app: gr.Blocks) -> None:
        choices = [(label, task.value) for task, label in TASK_LABELS.items()]
        self._task = gr.Radio(
            choices, value=INITIAL_TASK.value, container=False, elem_id="synthesis-task"
        )
        with gr.Row():
            with gr.Column(min_width=COLUMN_MIN_WIDTH):
                self._add_content_inputs()
            with gr.Column(min_width=COLUMN_MIN_WIDTH, scale=2):
                with gr.Row():
                    self._add_voice_and_result_columns(app)
                self._piano_roll = gr.Plot(show_label=False, visible=False, elem_id="piano-roll")
        self._system_pickers = {}
        for task in TASK_LABELS:
            with self._add_task_panel(task):
                self._system_pickers[task] = SystemPicker(task)

    def _add_task_panel(self, *tasks: Task) -> gr.Column:
        """Add a column that is visible only while one of `tasks` is selected."""
        panel = gr.Column(visible=INITIAL_TASK in tasks)
        self._tasks_by_panel[panel] = tasks
        return panel

    def _add_content_inputs(self) -> None:
        with self._add_task_panel(Task.SPEECH):
            add_step_heading(1, "What to say", "Numbers, dates and abbreviations are read out.")
            self._text = gr.Textbox(EXAMPLE_TEXT, label="Text", lines=6, elem_id="speak-text")
            self._speed = add_option_slider(SPEED, elem_id="speak-speed")
        with self._add_task_panel(Task.SINGING):
            add_step_heading(1, "What to sing", "Type the notes, or upload a score.")
            self._song = SongInputs()
        with self._add_task_panel(Task.SINGING_CONVERSION):
            add_step_heading(1, "What to convert", "One singer, without music under it.")
            self._source = add_audio_input("Singing", "singing-source")
        with self._add_task_panel(Task.SPEECH, Task.SINGING):
            choices = [(language.name, code) for code, language in SYNTHESIS_LANGUAGES.items()]
            choices.insert(1, ("English (UK dates)", "en-GB"))
            self._language = gr.Dropdown(choices, label="Language", elem_id="synthesis-language")

    def _add_voice_and_result_columns(self, app: gr.Blocks) -> None:
        with add_step_column(2, "Whose voice", "Ten seconds of one person, in any language."):
            self._voice_picker = VoicePicker(
                app, self._state, "synthesis-", has_sample_buttons=True
            )
        with add_step_column(3, "Hear it", "In that voice."):
            self._control = JobControl(
                app, self._state, TASK_LABELS[INITIAL_TASK], "Made", "synthesize"
            )
            self._player = add_audio_output("Result", "synthesis-result")
            self._download = add_download_button("synthesis-download")

    def _show_task(self, task: Task) -> list[Any]:
        panels = [gr.update(visible=task in tasks) for tasks in self._tasks_by_panel.values()]
        return [*panels, gr.update(value=TASK_LABELS[task])]

    def _handle_start(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        for task, components in self._content_inputs_by_task.items():
            if task != values[self._task]:
                exclude_inputs(request, *(values[component] for component in components))
        yield from self._control.run(
            partial(self._synthesize, values),
            {component: show_if_set(None) for component in self._outputs},
            request,
            validate=partial(self._check_duration, values),
        )

    def _check_duration(self, values: InputValues) -> None:
        limits = self._state.limits.request_limits
        match values[self._task]:
            case Task.SPEECH:
                seconds = estimate_speech_seconds(values[self._text] or "", values[self._speed])
                check_output_duration(seconds, "The text", limits)
            case Task.SINGING:
                song = self._song.read_song(values, values[self._language])
                check_output_duration(song.seconds, "The song", limits)

    def _synthesize(self, values: InputValues, job: JobContext) -> Updates:
        clip_paths = self._voice_picker.get_clip_paths(values)
        if not clip_paths:
            raise VchubError("Choose a voice first: a sample, a clip or a recording.")
        task = Task(values[self._task])
        system_name = values[self._system_pickers[task].radio]
        arguments = {
            "system": system_name,
            "voice": clip_paths,
            "device": self._state.device,
            "progress": scale_progress(job.progress, 0, SYNTHESIS_PROGRESS_FRACTION),
            "limits": self._state.limits.request_limits,
            **self._system_pickers[task].get_options(values, system_name),
        }
        with self._state.storage.open_work_directory(job.client_id) as directory:
            output_path = directory / f"{task}-{system_name}.wav"
            piano_roll = self._run_task(task, values, output_path, arguments)
            cached_path = str(publish_output(self._player, output_path))
        return {
            self._player: show_if_set(cached_path),
            self._download: show_if_set(cached_path),
            self._piano_roll: show_if_set(piano_roll),
        }

    def _run_task(
        self, task: Task, values: InputValues, output_path: Path, arguments: dict[str, Any]
    ) -> go.Figure | None:
        """Write the task's result to `output_path`, and return its piano roll if it is sung."""
        from vchub.ui.components import piano_roll  # Imports torch.

        language = values[self._language]
        if task is Task.SPEECH:
            text = values[self._text] or ""
            speak(text, output_path, language=language, speed=values[self._speed], **arguments)
            return None
        if task is Task.SINGING:
            song = self._song.read_song(values, language)
            singing_options = self._song.get_singing_options(values)
            sing(song, output_path, language=language, **singing_options, **arguments)
            return piano_roll.plot_pitch_over_notes(output_path, song)
        if not values[self._source]:
            raise VchubError("Upload or record some singing first.")
        source_path = Path(values[self._source])
        convert(source_path, output_path, singing=True, **arguments)
        return piano_roll.plot_pitch_over_source(output_path, source_path)


def _read_example_text(path: Path) -> tuple[str, str]:
    """Return the notes and the lyrics of a typed example, or empty strings for another format."""
    text = path.read_text("utf-8") if path.suffix == ".txt" else ""
    notes, _, lyrics = text.partition("lyrics:")
    return notes.strip(), lyrics.strip()


def _clear_example_text(example_texts: set[str], *texts: str | None) -> list[Any]:
    """Clear each of `texts` that an example filled in, and keep each that the user edited."""
    return ["" if text in example_texts else gr.skip() for text in texts]
