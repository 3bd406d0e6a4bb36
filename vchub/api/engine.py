"""The engine: a loaded system, with an LRU cache of the voices that it has prepared.

Importing this module imports torch.
"""

import logging
import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from vchub.api.reference import (
    MAX_NATIVE_SAMPLE_RATE,
    compute_clip_digest,
    extract_emotion_speech,
    extract_reference_speech,
    read_raw_reference,
)
from vchub.audio import Audio
from vchub.card import Card
from vchub.errors import VchubError
from vchub.nn.devices import select_device
from vchub.registry import find_card
from vchub.systems.converter import Options, SupportsEmotion, System, TextGuidedConverter
from vchub.systems.emotion_labels import resolve_emotion_label
from vchub.utils.files import StrPath
from vchub.utils.model_cache import MODEL_CACHE, ModelCache
from vchub.utils.progress import ProgressCallback

MAX_CACHED_VOICES = 8

logger = logging.getLogger(__name__)


class Engine:
    """Prepares a system's targets, and caches them by the clips' contents rather than their paths.

    Attributes:
        card: The system's card.
        system: The loaded system.
    """

    def __init__(self, card: Card, weights: str, device: str) -> None:
        """Load the system of `card` and its helpers. Use `load_engine`, which caches the result."""
        logger.info("Loading the system %s on the device %s.", card.name, device)
        torch_device = select_device(device)
        helpers = [load_engine(find_card(name), None, device).system for name in card.helpers]
        self.card = card
        self.system: System[Any] = card.create_system(weights, torch_device, helpers)
        self._target_cache = ModelCache(budget_bytes=math.inf, max_entries=MAX_CACHED_VOICES)
        self._preparation_lock = threading.Lock()

    def prepare_voice(
        self, clips: Sequence[Path | Audio], options: Options, progress: ProgressCallback
    ) -> Any:
        """Return the system's prepared voice for reference `clips`, or None if there are none."""
        if not clips:
            return None
        voice_options = self._select_voice_options(options)

        def prepare() -> Any:
            is_cleaned = self.system.cleans_reference
            read_reference = extract_reference_speech if is_cleaned else read_raw_reference
            reference = read_reference(clips, partial(progress, 0, "Reading the voice"))
            return self.system.prepare(self._resample(reference), voice_options, progress)

        digests = tuple(map(compute_clip_digest, clips))
        return self._get_or_prepare(("voice", digests, *voice_options.items()), prepare)

    def generate_voice(self, description: str, options: Options, progress: ProgressCallback) -> Any:
        """Return a text-guided system's prepared voice for `description`."""
        converter = cast(TextGuidedConverter[Any], self.system)
        voice_options = self._select_voice_options(options)
        return self._get_or_prepare(
            ("description", description, *voice_options.items()),
            lambda: converter.generate_voice(description, voice_options, progress),
        )

    def prepare_emotion(self, emotion: str | Path | Audio, progress: ProgressCallback) -> Any:
        """Return an emotion converter's prepared emotion for a label or a clip."""
        converter = cast(SupportsEmotion, self.system)
        if isinstance(emotion, str):
            label = resolve_emotion_label(emotion, converter.emotions)
            return self._get_or_prepare(
                ("emotion label", label), lambda: converter.prepare_emotion(label, progress)
            )

        def prepare_from_clip() -> Any:
            check_cancelled = partial(progress, 0, "Reading the emotion")
            if self.system.cleans_reference:
                reference = extract_emotion_speech(emotion, check_cancelled)
            else:
                reference = read_raw_reference([emotion], check_cancelled)
            return converter.prepare_emotion(self._resample(reference), progress)

        key = ("emotion clip", compute_clip_digest(emotion))
        return self._get_or_prepare(key, prepare_from_clip)

    def select_sample_rate(self, input_sample_rate: int) -> int:
        """Return the sample rate at which the system receives audio of `input_sample_rate`."""
        return self.system.rate or min(input_sample_rate, MAX_NATIVE_SAMPLE_RATE)

    def measure_growth_bytes(self) -> int:
        """Return the memory that it holds in addition to the tensors that it was loaded with."""
        return self._target_cache.size_bytes + self.system.get_external_memory_bytes()

    def _select_voice_options(self, options: Options) -> Options:
        return {
            option.name: options[option.name]
            for option in self.card.options
            if option.affects_voice
        }

    def _resample(self, audio: Audio) -> Audio:
        return audio.resample(self.select_sample_rate(audio.rate))

    def _get_or_prepare(self, key: tuple[Hashable, ...], prepare: Callable[[], Any]) -> Any:
        with self._preparation_lock:  # A system's preparation need not be thread-safe.
            if key in self._target_cache:
                logger.info("The system %s reuses a cached %s.", self.card.name, key[0])
            return self._target_cache.get_or_load(key, prepare)


def load_engine(card: Card, weights: StrPath | None, device: str) -> Engine:
    """Return the cached engine of a system. It is reloaded when its weights change on disk.

    Args:
        card: The system's card.
        weights: A directory or hub repository that replaces the card's weights.
        device: A torch device name, or "auto".

    Raises:
        VchubError: If the weights or the device cannot be used.
    """
    if weights is not None and not card.weights:
        raise VchubError(f"The system {card.name} has no weights to replace.")
    weights_source = card.weights if weights is None else os.fspath(weights)
    paths = sorted(Path(weights_source).glob("*.safetensors")) if weights_source else []
    weights_version = tuple((path.resolve(), path.stat().st_mtime_ns) for path in paths)
    return MODEL_CACHE.get_or_load(
        (card, weights_source, device, weights_version),
        lambda: Engine(card, weights_source, device),
        Engine.measure_growth_bytes,
    )
