"""A system's card: its name, tasks, options and provenance, available without loading it."""

# Without this, `inspect.signature` fails on the names that are imported only for type checking.
from __future__ import annotations

import math
import numbers
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vchub.errors import VchubError
from vchub.tasks import Task, parse_task
from vchub.utils.strings import format_number

if TYPE_CHECKING:
    import torch

    from vchub.systems.converter import System

# Audio comments store this text, and it is read back to recognize a re-implementation's output.
COMPACT_LABEL = "compact re-implementation"
COMPACT_DISCLAIMER = f"{COMPACT_LABEL}, not the authors' weights"


@dataclass(frozen=True)
class Option:
    """A numeric option of a system, which becomes a keyword, a flag and a slider.

    Attributes:
        name: The keyword. The flag has hyphens in place of its underscores.
        label: The slider's label.
        help: One or two sentences for `--help` and the slider.
        default: The default value. If it is an `int`, the option takes only integers.
        minimum: The smallest valid value.
        maximum: The largest valid value.
        step: The slider's increment.
        affects_voice: Whether the option is passed to `prepare`, and keys its cached result.
        requires_step_multiple: Whether a value must be a multiple of `step`.
    """

    name: str
    label: str
    help: str
    default: float
    minimum: float
    maximum: float
    step: float = 1
    affects_voice: bool = False
    requires_step_multiple: bool = False

    def validate(self, value: object) -> float:
        """Return `value`, a number or its text, as the option's numeric type.

        Raises:
            VchubError: If `value` is not a number, is out of range, or is not a valid multiple.
        """
        is_integer = isinstance(self.default, int)
        try:
            number = float(value if isinstance(value, numbers.Real) else str(value))
        except ValueError:
            number = math.nan
        if not self.minimum <= number <= self.maximum or (is_integer and not number.is_integer()):
            expected_type = "a whole number" if is_integer else "a number"
            raise VchubError(
                f"The option {self.name} must be {expected_type} from "
                f"{format_number(self.minimum)} to {format_number(self.maximum)}, not {value!r}."
            )
        if self.requires_step_multiple and number % self.step:
            raise VchubError(
                f"The option {self.name} must be a multiple of {format_number(self.step)}, "
                f"not {value!r}."
            )
        return int(number) if is_integer else number


@dataclass(frozen=True)
class Card:
    """The registry's description of a system.

    Attributes:
        name: The name that users select it by, in lower case.
        summary: One or two sentences for `vchub systems` and the app.
        loader: "module:name" of its `System` subclass, which is imported on first use.
        tasks: The tasks that it performs. Plain strings are converted to `Task`.
        options: Its numeric options.
        needs_voice: Whether a request must include a reference.
        languages: The codes of the languages that it was tested on.
        licence: The licenses of its code and weights.
        paper: The paper that it implements, if any.
        is_compact: Whether it is this project's small re-implementation of `paper`.
        weights: The directory or hub repository of its default weights.
        objective: "module:name" of its training `Objective`, if it is trainable.
        built_on: The pretrained models inside it. Reports warn if a judge uses one of them.
        helpers: The systems that it depends on, which its constructor receives in this order.
        uses_vocoder: Whether it uses the shared vocoder. Read only if it has no weights or helpers.
    """

    name: str
    summary: str
    loader: str
    tasks: tuple[Task, ...] = (Task.ZERO_SHOT,)
    options: tuple[Option, ...] = ()
    needs_voice: bool = True
    languages: tuple[str, ...] = ()
    licence: str = "MIT"
    paper: str = ""
    is_compact: bool = False
    weights: str = ""
    objective: str = ""
    built_on: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    uses_vocoder: bool = False

    def __post_init__(self) -> None:
        """Convert task names to `Task` members."""
        object.__setattr__(self, "tasks", tuple(map(parse_task, self.tasks)))

    @property
    def converts_audio(self) -> bool:
        """Whether any of its tasks takes a recording as input."""
        return any(task.spec.converts_audio for task in self.tasks)

    @property
    def accepts_description(self) -> bool:
        """Whether it generates the target voice from a text description."""
        return Task.TEXT_GUIDED in self.tasks

    @property
    def accepts_emotion(self) -> bool:
        """Whether it converts emotion."""
        return Task.EMOTION in self.tasks

    @property
    def first_stage_system(self) -> str | None:
        """The system that converts the voice first, if an emotion request includes a voice."""
        return Task.ZERO_SHOT.spec.default_system if self.accepts_emotion else None

    @property
    def is_external(self) -> bool:
        """Whether it is a plugin, which runs in a process of its own."""
        return False

    @property
    def is_remote(self) -> bool:
        """Whether it sends audio to another computer, so that it must run only when named."""
        return False

    @property
    def title(self) -> str:
        """The name, labeled if the system is a re-implementation."""
        return format_system_title(self.name, self.is_compact)

    @property
    def provenance(self) -> str:
        """The disclaimer shown with a re-implementation and its outputs; otherwise empty."""
        if not self.is_compact:
            return ""
        return f"A {COMPACT_LABEL} of {self.paper}, not the authors' weights."

    @property
    def description(self) -> str:
        """The provenance, followed by the summary."""
        return f"{self.provenance} {self.summary}".strip()

    def validate_options(self, overrides: Mapping[str, object]) -> dict[str, float]:
        """Return the value of every option: the validated override, or else the default.

        Raises:
            VchubError: If `overrides` has an unknown name or an invalid value.
        """
        valid_names = [option.name for option in self.options]
        if unknown_names := [name for name in overrides if name not in valid_names]:
            raise VchubError(
                f"The system {self.name} has no option {unknown_names[0]} "
                f"(its options: {', '.join(valid_names) or 'none'})."
            )
        return {
            option.name: option.validate(overrides.get(option.name, option.default))
            for option in self.options
        }

    def create_system(
        self, weights: str, device: torch.device, helpers: Sequence[System[Any]]
    ) -> System[Any]:
        """Import `loader` and instantiate it. `helpers` are the loaded `self.helpers`."""
        return pkgutil.resolve_name(self.loader)(weights, device, *helpers)


def format_system_title(name: str, is_compact: bool) -> str:
    """Return `name`, followed by the re-implementation label if `is_compact`."""
    return f"{name} ({COMPACT_LABEL})" if is_compact else name
