"""The Text-guided tab: conversion to several voices that are sampled from a description."""

import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from vchub.api.conversion import convert, describe_voice
from vchub.api.requests import MAX_DESCRIPTION_CHARACTERS
from vchub.api.voices import save_voice
from vchub.card import Card
from vchub.errors import VchubError
from vchub.registry import find_card
from vchub.registry.options import VOICE_SEED
from vchub.tasks import Task
from vchub.ui.components.job_control import INTERNAL_EVENT, JobControl, Updates
from vchub.ui.components.markup import render_audio_player, render_section, render_side_by_side
from vchub.ui.components.pickers import SystemPicker
from vchub.ui.components.spectrogram import render_spectrogram
from vchub.ui.components.status import render_status
from vchub.ui.components.widgets import (
    InputValues,
    add_audio_input,
    add_chip_button,
    add_sample_button,
    add_step_column,
    get_source_path,
    publish_output,
)
from vchub.ui.server.job_queue import JobContext
from vchub.ui.server.state import AppState
from vchub.utils.progress import scale_progress

EXAMPLE_DESCRIPTIONS = (
    "a deep, slightly raspy older man",
    "a bright, lively young woman",
    "a calm woman with a low, warm voice",
    "a cheerful high-pitched boy",
)
DEFAULT_CANDIDATE_COUNT = 3
MAX_CANDIDATE_COUNT = 4


class TextGuidedTab:
    """Converts a recording to candidate voices, one for each seed, and saves the selected one."""

    def __init__(self, app: gr.Blocks, state: AppState) -> None:
        self._state = state
        # The arguments of `describe_voice` for each displayed candidate, by its title.
        self._arguments_by_candidate = gr.State({})
        self._add_components(app)

        inputs = {self._source, self._description, self._count, *self._system_picker.inputs}
        outputs = [
            self._candidates,
            self._arguments_by_candidate,
            self._save_panel,
            self._selected_candidate,
            self._save_control.status,
            self._candidate_clip,
        ]
        event_options = self._control.get_event_options(inputs, outputs)
        triggers = [self._control.start_button.click, self._description.submit]
        gr.on(triggers, self._handle_generate, **event_options)
        seed_sliders = [
            sliders["seed"]
            for sliders in self._system_picker.sliders_by_system.values()
            if "seed" in sliders
        ]
        reseed_event = self._reseed_button.click(
            partial(_draw_seeds, seed_sliders), None, seed_sliders, **INTERNAL_EVENT
        )
        reseed_event.then(self._handle_generate, **event_options)

    def _add_components(self, app: gr.Blocks) -> None:
        with gr.Row():
            with add_step_column(1, "What to say", "Speech, without music under it."):
                self._source = add_audio_input("Recording", "text-guided-source")
                add_sample_button(self._source)
            with add_step_column(2, "Describe a voice", "Sex, pitch, age, brightness, liveliness."):
                self._add_description_input()
            with add_step_column(3, "Hear it", "Each seed is another person who fits."):
                self._count = gr.Slider(
                    1, MAX_CANDIDATE_COUNT, DEFAULT_CANDIDATE_COUNT, step=1, label="Voices at once"
                )
                self._control = JobControl(
                    app, self._state, "Make voices", "Made", "generate-voices"
                )
                self._reseed_button = gr.Button("New seeds", size="md", elem_id="reseed")
        self._candidates = gr.HTML(elem_classes="report", elem_id="candidates")
        self._add_save_panel(app)
        self._system_picker = SystemPicker(Task.TEXT_GUIDED)

    def _add_description_input(self) -> None:
        self._description = gr.Textbox(
            label="Description",
            placeholder=EXAMPLE_DESCRIPTIONS[0],
            max_length=MAX_DESCRIPTION_CHARACTERS,
            elem_id="description",
        )
        with gr.Row(elem_classes="chip-row"):
            for text in EXAMPLE_DESCRIPTIONS:
                button = add_chip_button(text)
                button.click(partial(str, text), None, self._description, **INTERNAL_EVENT)

    def _add_save_panel(self, app: gr.Blocks) -> None:
        """Add controls that save a candidate, or on a public server only download its clip."""
        can_save = not self._state.limits.is_public
        label, completed_label = ("Save voice", "Saved") if can_save else ("Get its clip", "Made")
        with gr.Column(visible=False) as self._save_panel:
            with gr.Row(equal_height=True):
                self._selected_candidate = gr.Radio(
                    [], label="Keep one", scale=3, elem_id="selected-candidate"
                )
                self._voice_name = gr.Textbox(
                    label="Name", visible=can_save, scale=2, elem_id="candidate-name"
                )
                with gr.Column(min_width=200):
                    self._save_control = JobControl(
                        app,
                        self._state,
                        label,
                        completed_label,
                        "save-candidate",
                        variant="secondary",
                        size="md",
                    )
            self._candidate_clip = gr.HTML(elem_classes="report", elem_id="candidate-clip")
        inputs = {self._arguments_by_candidate, self._selected_candidate, self._voice_name}
        event_options = self._save_control.get_event_options(inputs, [self._candidate_clip])
        self._save_control.start_button.click(self._handle_save, **event_options)

    def _handle_generate(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        initial_updates = {
            self._candidates: "",
            self._save_panel: gr.update(visible=False),
            self._save_control.status: "",
            self._candidate_clip: "",
        }
        work = partial(self._generate_candidates, values)
        yield from self._control.run(work, initial_updates, request)

    def _generate_candidates(self, values: InputValues, job: JobContext) -> Updates:
        source_path = get_source_path(values, self._source)
        card = find_card(values[self._system_picker.radio])
        description = values[self._description] or ""
        candidates = _list_candidates(
            card, self._system_picker.get_options(values, card.name), int(values[self._count])
        )
        sections = []
        for index, (title, options) in enumerate(candidates.items()):
            step = 1 / len(candidates)
            with self._state.storage.open_work_directory(job.client_id) as directory:
                output_path = directory / f"{card.name}-{index + 1}.wav"
                convert(
                    source_path,
                    output_path,
                    system=card.name,
                    describe=description,
                    device=self._state.device,
                    progress=scale_progress(job.progress, index * step, (index + 1) * step),
                    limits=self._state.limits.request_limits,
                    **options,
                )
                body_html = self._render_player(title, output_path)
                body_html += render_spectrogram("Converted", output_path)
            sections.append(render_section(title, card.title, body_html))
        titles = list(candidates)
        return {
            self._candidates: render_side_by_side(sections),
            self._arguments_by_candidate: {
                title: {"description": description, "system": card.name, **options}
                for title, options in candidates.items()
            },
            self._save_panel: gr.update(visible=True),
            self._selected_candidate: gr.update(choices=titles, value=titles[0]),
        }

    def _handle_save(self, values: InputValues, request: gr.Request) -> Iterator[Updates]:
        work = partial(self._save_candidate, values)
        yield from self._save_control.run(work, {self._candidate_clip: ""}, request)

    def _save_candidate(self, values: InputValues, job: JobContext) -> Updates:
        arguments = values[self._arguments_by_candidate].get(values[self._selected_candidate])
        if arguments is None:
            raise VchubError("Make some voices first.")
        audio = describe_voice(
            device=self._state.device,
            progress=job.progress,
            limits=self._state.limits.request_limits,
            **arguments,
        )
        if self._state.limits.is_public:
            message = "Download this clip, and use it as a voice in any tab."
        else:
            name = save_voice(values[self._voice_name], audio).stem
            message = f"{name} is now among the saved voices in every tab."
        with self._state.storage.open_work_directory(job.client_id) as directory:
            player_html = self._render_player(
                "The voice's clip", audio.save(directory / "voice.wav")
            )
        return {self._candidate_clip: render_status(message) + player_html}

    def _render_player(self, label: str, path: Path) -> str:
        return render_audio_player(label, publish_output(self._candidates, path))


def _list_candidates(card: Card, options: dict[str, Any], count: int) -> dict[str, dict[str, Any]]:
    """Return options by title for `count` consecutive seeds, or once for a system with no seed."""
    if "seed" not in options:
        return {card.name: options}
    max_seed = next(option.maximum for option in card.options if option.name == "seed")
    seeds = [int((options["seed"] + offset) % (max_seed + 1)) for offset in range(count)]
    return {f"Seed {seed}": options | {"seed": seed} for seed in seeds}


def _draw_seeds(seed_sliders: list[gr.Slider]) -> Updates:
    return {
        slider: secrets.randbelow(int(min(slider.maximum, VOICE_SEED.maximum)) + 1)
        for slider in seed_sliders
    }
