"""The base classes of systems, and the protocols of their optional capabilities.

Importing this module does not import torch.
"""

# Without this, `inspect.signature` fails on the names that are imported only for type checking.
from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast, runtime_checkable

from vchub.audio import Audio, read_audio
from vchub.utils.progress import ProgressCallback

if TYPE_CHECKING:
    import torch

type Options = Mapping[str, float]  # The value of each option that the system's card declares.
type BatchItem[Prepared] = tuple[Audio, Prepared | None]  # A source and its prepared voice.


class System[Prepared]:
    """A loaded system. `Prepared` is the type of its representation of a target voice.

    Attributes:
        rate: The sample rate in Hz of the audio that it receives. None keeps the input's own rate,
            up to 48 kHz.
        cleans_reference: Whether a single reference clip has its pauses removed and its loudness
            normalized before `prepare`.
        predicts_high_band: Whether the vocoder predicts its output above 8 kHz. The caller then
            corrects that band from the reference, which the system receives without it.
        device: The device that its networks run on.
    """

    rate: int | None = None
    cleans_reference = True
    predicts_high_band = False

    def __init__(self, weights: str, device: torch.device) -> None:
        """Load the system. `weights` is the card's directory or hub repository, or the user's."""
        self.device = device

    def prepare(self, reference: Audio, options: Options, progress: ProgressCallback) -> Prepared:
        """Derive the target voice from a reference. The default is the reference itself.

        The result is cached and shared between requests, so nothing may modify it afterward.

        Args:
            reference: Mono speech at `rate`, of up to a minute.
            options: The options that are declared with `affects_voice`.
            progress: Call it often in long work; it raises `CancelledError` to cancel.
        """
        return cast(Prepared, reference)

    def get_external_memory_bytes(self) -> int:
        """Return the memory held outside its tensors, as by child processes or ONNX sessions."""
        return 0

    def get_runtime_metrics(self) -> dict[str, float]:
        """Return what the system itself measured in this thread's latest conversion."""
        return {}


class Converter[Prepared](System[Prepared], ABC):
    """A voice converter. The caller decodes, validates, downmixes, resamples and saves audio."""

    @abstractmethod
    def convert(
        self, source: Audio, voice: Prepared | None, options: Options, progress: ProgressCallback
    ) -> Audio:
        """Convert a recording to the target voice.

        Args:
            source: Mono speech at `rate`.
            voice: The result of `prepare`. It is None only if the card's `needs_voice` is False.
            options: The value of every option on the card.
            progress: Call it often in long work; it raises `CancelledError` to cancel.

        Returns:
            Mono audio at any sample rate, with the duration and loudness of `source`.
        """


class TextGuidedConverter[Prepared](Converter[Prepared]):
    """A converter whose target voice is generated from a text description."""

    @abstractmethod
    def generate_voice(
        self, description: str, options: Options, progress: ProgressCallback
    ) -> Prepared:
        """Generate a voice that matches `description`. It is cached as `prepare`'s result is."""

    def render_voice_sample(
        self, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> Audio:
        """Return a clip of a generated voice, which other systems can use as a reference."""
        return self.convert(load_carrier_utterance(), voice, options, progress)


class PreparedEmotionTarget(NamedTuple):
    """The `voice` argument of `convert` in the emotion task.

    Attributes:
        emotion: The result of `prepare_emotion`.
        voice: The result of `prepare`, or None to keep the source's speaker.
    """

    emotion: Any
    voice: Any


@runtime_checkable
class SupportsEmotion(Protocol):
    """A converter that takes a `PreparedEmotionTarget` as its voice."""

    emotions: tuple[str, ...]  # The lower-case labels that it accepts. If empty, it accepts any.

    def prepare_emotion(self, emotion: str | Audio, progress: ProgressCallback) -> Any:
        """Derive the target emotion from one of `emotions`, or from a clip of any speaker."""


@runtime_checkable
class SupportsSinging[Prepared](Protocol):
    """A converter that processes singing differently from speech."""

    def convert_singing(
        self, source: Audio, voice: Prepared, options: Options, progress: ProgressCallback
    ) -> Audio:
        """Convert like `Converter.convert`, but keep the melody and the key."""


@runtime_checkable
class SupportsBatches[Prepared](Protocol):
    """A converter that needs all inputs of a batch before it converts the first."""

    def prepare_batch(
        self, items: Iterable[BatchItem[Prepared]], options: Options
    ) -> AbstractContextManager[None]:
        """Return a context within which `convert` is called for each of `items`."""


@cache
def load_carrier_utterance() -> Audio:
    """Load 9 s of synthetic speech at 16 kHz, the source for a generated voice's sample."""
    return read_audio(Path(__file__).with_name("carrier.flac"))
