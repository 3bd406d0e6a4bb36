"""`speak`, `sing` and `read_song`: speech from text, and singing from a score."""

import logging
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, override

from vchub.api.limits import DEFAULT_LIMITS, RequestLimits
from vchub.api.requests import Request, SystemConfig
from vchub.api.voices import VoiceInput, resolve_voice_clips
from vchub.audio import Audio, Samples, check_output_path, write_audio
from vchub.audio.resampling import resample_output_blocks
from vchub.card import Card
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE
from vchub.errors import ErrorCode, VchubError
from vchub.music.melody import check_verse
from vchub.music.score_files import read_score
from vchub.music.song import Song
from vchub.music.text_notation import parse_text_notation
from vchub.registry import check_supports_task, find_card
from vchub.registry.options import DEFAULT_FIT_OCTAVE, SPEED, TRANSPOSE, VIBRATO
from vchub.tasks import Task
from vchub.text.g2p import check_readable
from vchub.text.languages import get_region, resolve_synthesis_language
from vchub.text.syllabification import assign_lyrics, check_lyrics
from vchub.utils.files import StrPath, check_not_inputs
from vchub.utils.model_cache import MODEL_CACHE
from vchub.utils.progress import ProgressCallback, ignore_progress, scale_progress
from vchub.utils.strings import format_duration

if TYPE_CHECKING:
    from vchub.dsp.high_band import HighBandCorrection
    from vchub.systems.synthesizer import Synthesizer

type ScoreInput = StrPath | Song

CHARACTERS_PER_SECOND = 16
EXTRA_CHARACTERS_PER_DIGIT = 6  # When a number is written out in words.
# For progress reports: preparing a voice takes about as long as synthesizing this much audio.
PREPARATION_COST_SECONDS = 30
PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
FILENAME_SUFFIX = re.compile(r"\w\.[^\W\d]\w{1,8}$")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SynthesisRequest(Request, ABC):
    """Synthesis in `language`, a code that the system supports."""

    language: str

    @property
    @abstractmethod
    def estimated_seconds(self) -> float:
        """The approximate duration of the output."""

    @abstractmethod
    def synthesize_blocks(
        self, synthesizer: Synthesizer[Any], voice: Any, progress: ProgressCallback
    ) -> Iterator[Samples]:
        """Return the output as consecutive mono blocks, in the result of `prepare_voice`."""

    def _load_high_band_correction(self, progress: ProgressCallback) -> HighBandCorrection | None:
        from vchub.api.high_band import load_high_band_correction  # Imports torch.

        return load_high_band_correction(self.voice_clips, lambda: progress(0, "Reading the voice"))


@dataclass(frozen=True, kw_only=True)
class SpeechRequest(SynthesisRequest):
    """Text-to-speech. `region` selects a variant of the language, and may be empty."""

    text: str
    region: str
    speed: float

    @property
    @override
    def estimated_seconds(self) -> float:
        return estimate_speech_seconds(self.text, self.speed)

    @override
    def synthesize_blocks(
        self, synthesizer: Synthesizer[Any], voice: Any, progress: ProgressCallback
    ) -> Iterator[Samples]:
        from vchub.systems.synthesizer import synthesize_speech  # Imports torch.

        return synthesize_speech(
            synthesizer,
            PARAGRAPH_BREAK.split(self.text),
            self.language,
            self.region,
            self.speed,
            voice,
            self._load_high_band_correction(progress),
            self.system.options,
            progress,
        )


@dataclass(frozen=True, kw_only=True)
class SingingRequest(SynthesisRequest):
    """Singing synthesis.

    Attributes:
        song: The notes and their syllables.
        score_path: The file that `song` was read from, if any.
        fit_octave: Whether to move the song into the voice's range before transposing it.
        transpose_semitones: The sum of the `transpose` argument and the `semitones` option.
        vibrato_cents: The peak deviation of the vibrato on long notes.
    """

    song: Song
    score_path: Path | None
    fit_octave: bool
    transpose_semitones: float
    vibrato_cents: float

    @property
    @override
    def input_paths(self) -> list[Path]:
        score_paths = [self.score_path] if self.score_path else []
        return [*score_paths, *super().input_paths]

    @property
    @override
    def estimated_seconds(self) -> float:
        return self.song.seconds

    @override
    def synthesize_blocks(
        self, synthesizer: Synthesizer[Any], voice: Any, progress: ProgressCallback
    ) -> Iterator[Samples]:
        from vchub.systems.synthesizer import fit_song_octave, synthesize_song  # Imports torch.

        song = fit_song_octave(self.song, voice) if self.fit_octave else self.song
        song = song.transpose(self.transpose_semitones)
        song.check_range()
        options = self.system.options
        high_band = self._load_high_band_correction(progress)
        return synthesize_song(
            synthesizer,
            song,
            self.language,
            self.vibrato_cents,
            voice,
            high_band,
            options,
            progress,
        )


def speak(
    text: str,
    output: StrPath | None = None,
    *,
    voice: VoiceInput,
    language: str = "en",
    speed: float = SPEED.default,
    system: str = Task.SPEECH.spec.default_system,
    sample_rate: int | None = None,
    weights: StrPath | None = None,
    device: str = "auto",
    limits: RequestLimits = DEFAULT_LIMITS,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Any:
    """Synthesize speech from text, in a target voice.

    Args:
        text: The text. A blank line separates paragraphs, and adds a longer pause.
        output: The file to write, whose suffix selects the format. None returns the audio.
        voice: The target voice: a clip, a list of clips, a directory of clips, or the name of a
            saved voice. Its clips may be in any language.
        language: The text's language, as a code or a name, such as "es", "pt-BR" or "French".
        speed: The speaking rate, from 0.5 to 2.
        system: The name of a system of the speech task.
        sample_rate: The output's sample rate in Hz, from 8,000 to 384,000. The default is the
            system's own, which is 24,000 for the built-in ones.
        weights: A directory or hub repository that replaces the system's weights.
        device: A torch device name, or "auto".
        limits: The limits that a server places on the request.
        progress: Is called with the fraction completed and the name of the stage. It can raise
            `CancelledError` to cancel.
        **options: The system's options, such as `semitones=2`.

    Returns:
        A mono `Audio` if `output` is None; otherwise the output's path.

    Raises:
        VchubError: If an argument is invalid, the text is unreadable or would last over 4 hours,
            the voice is unusable, or the system fails.
        CancelledError: If `progress` raises it. No partial file is left.
    """
    card = find_card(system)
    check_supports_task(card, Task.SPEECH)
    request = SpeechRequest(
        text=text,
        region=get_region(language),
        language=_resolve_language(language, card),
        speed=SPEED.validate(speed),
        voice_clips=resolve_voice_clips(voice, limits),
        system=SystemConfig.create(card, options, weights, device, sample_rate),
    )
    check_output_duration(request.estimated_seconds, "The text", limits)
    check_readable(text)
    return _run_synthesis(request, output, progress)


def sing(
    score: ScoreInput,
    output: StrPath | None = None,
    *,
    voice: VoiceInput,
    lyrics: str | None = None,
    language: str = "en",
    track: int | str | None = None,
    verse: int | None = None,
    transpose: float = TRANSPOSE.default,
    fit_octave: bool = DEFAULT_FIT_OCTAVE,
    vibrato: float = VIBRATO.default,
    system: str = Task.SINGING.spec.default_system,
    sample_rate: int | None = None,
    weights: StrPath | None = None,
    device: str = "auto",
    limits: RequestLimits = DEFAULT_LIMITS,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Any:
    """Synthesize singing from a score, in a target voice.

    Args:
        score: A MIDI, MusicXML or text file, notes in text notation such as "C4 D4 E4:2", or the
            result of `read_song`.
        output: The file to write, whose suffix selects the format. None returns the audio.
        voice: The target voice, as for `speak`.
        lyrics: Replaces the score's own lyrics.
        language: The language of the lyrics, as a code or a name.
        track: The melody's track or part, by name or by number from 1.
        verse: One of a MusicXML score's stacked verses, from 1. None sings all of them.
        transpose: Semitones up or down, from -48 to 48, applied after `fit_octave`.
        fit_octave: Whether to move the song by whole octaves into the voice's range. If False, it
            is sung in the written octave.
        vibrato: The peak deviation on long notes, from 0 to 100 cents.
        system: The name of a system of the singing task.
        sample_rate: The output's sample rate in Hz, from 8,000 to 384,000. The default is the
            system's own, which is 24,000 for the built-in ones.
        weights: A directory or hub repository that replaces the system's weights.
        device: A torch device name, or "auto".
        limits: The limits that a server places on the request.
        progress: Is called with the fraction completed and the name of the stage. It can raise
            `CancelledError` to cancel.
        **options: The system's options, such as `seed=1`.

    Returns:
        A mono `Audio` if `output` is None; otherwise the output's path.

    Raises:
        VchubError: If an argument is invalid, `read_song` rejects the score, a note is out of
            range, the voice is unusable, or the system fails.
        CancelledError: If `progress` raises it. No partial file is left.
    """
    card = find_card(system)
    check_supports_task(card, Task.SINGING)
    language = _resolve_language(language, card)
    config = SystemConfig.create(card, options, weights, device, sample_rate)
    request = SingingRequest(
        config,
        resolve_voice_clips(voice, limits),
        language=language,
        vibrato_cents=VIBRATO.validate(vibrato),
        song=read_song(score, lyrics=lyrics, language=language, track=track, verse=verse),
        score_path=None if isinstance(score, Song) else Path(score),
        fit_octave=fit_octave,
        transpose_semitones=TRANSPOSE.validate(transpose) + config.options.get("semitones", 0),
    )
    check_output_duration(request.estimated_seconds, "The song", limits)
    if not fit_octave:  # The range does not depend on the voice, so check it before loading.
        request.song.transpose(request.transpose_semitones).check_range()
    return _run_synthesis(request, output, progress)


def read_song(
    score: ScoreInput,
    *,
    lyrics: str | None = None,
    language: str = "en",
    track: int | str | None = None,
    verse: int | None = None,
) -> Song:
    """Read a score's melody, and assign syllables to its notes.

    Args:
        score: A MIDI, MusicXML or text file, notes in text notation such as "C4 D4 E4:2", or a
            `Song`.
        lyrics: Replaces the score's own lyrics.
        language: The language in which the lyrics are split into syllables, as a code or a name.
        track: The melody's track or part, by name or by number from 1.
        verse: One of a MusicXML score's stacked verses, from 1. None selects all of them.

    Returns:
        The song, which `sing` accepts as its `score`.

    Raises:
        VchubError: If the score is unreadable, `track` or `verse` does not exist, or the lyrics
            are missing or do not fit the notes.
    """
    if verse is not None and (not isinstance(verse, Integral) or verse < 1):
        raise VchubError(f"verse must be an integer of at least 1, not {verse!r}.")
    lyrics = (lyrics or "").strip()
    if isinstance(score, Song):
        check_verse(verse, 1, score.name)
        song, embedded_lyrics = score, ""
    elif isinstance(score, str) and _is_text_notation(score):
        song, embedded_lyrics = parse_text_notation(score)
        check_verse(verse, 1, song.name)
    else:
        song, embedded_lyrics = read_score(
            Path(score), track, verse, use_embedded_lyrics=not lyrics
        )
    if lyrics or embedded_lyrics:
        song = assign_lyrics(song, lyrics or embedded_lyrics, resolve_synthesis_language(language))
    check_lyrics(song)
    return song


def estimate_speech_seconds(text: str, speed: float) -> float:
    """Estimate the spoken duration of `text` from its length, without loading a model."""
    digit_count = sum(map(str.isdigit, text))
    return (len(text) + EXTRA_CHARACTERS_PER_DIGIT * digit_count) / CHARACTERS_PER_SECOND / speed


def check_output_duration(
    seconds: float, subject: str, limits: RequestLimits = DEFAULT_LIMITS
) -> None:
    """Raise a `VchubError` about `subject`, such as "The text", if `seconds` exceeds `limits`."""
    if seconds > limits.max_output_seconds:
        raise VchubError(
            f"{subject} would last about {math.ceil(seconds):,} seconds, and the limit is "
            f"{format_duration(limits.max_output_seconds)}. Split it into parts.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )


def _is_text_notation(score: str) -> bool:
    """Return whether `score` is neither an existing path nor shaped like a file name."""
    resembles_filename = "\n" not in score and FILENAME_SUFFIX.search(score)
    return not (resembles_filename or os.path.exists(score))


def _resolve_language(language: str, card: Card) -> str:
    return resolve_synthesis_language(language, card.languages, f"The system {card.name}")


def _run_synthesis(
    request: SynthesisRequest, output: StrPath | None, progress: ProgressCallback
) -> Audio | Path:
    """Prepare the voice, and write or collect the blocks as they are synthesized."""
    requested_rate = request.system.output_sample_rate
    if output is not None:
        check_output_path(Path(output), sample_rate=requested_rate)
        check_not_inputs([Path(output)], request.input_paths)
    card = request.system.card
    progress(0, "Loading the model")
    engine = request.system.load_engine()
    synthesizer = cast("Synthesizer[Any]", engine.system)
    duration_seconds = request.estimated_seconds
    logger.info("Synthesizing about %.0f s with %s.", duration_seconds, card.name)
    preparation_fraction = PREPARATION_COST_SECONDS / (PREPARATION_COST_SECONDS + duration_seconds)
    with request.system.wrap_unexpected_errors():
        voice = request.prepare_voice(scale_progress(progress, 0, preparation_fraction), engine)
        MODEL_CACHE.evict_to_budget()
        synthesis_progress = scale_progress(progress, preparation_fraction, 1)
        mono_blocks = request.synthesize_blocks(synthesizer, voice, synthesis_progress)
        blocks = (block[:, None] for block in mono_blocks)
        output_rate = requested_rate or OUTPUT_SAMPLE_RATE
        output_blocks = resample_output_blocks(blocks, OUTPUT_SAMPLE_RATE, output_rate)
        if output is None:
            return Audio.from_blocks(output_blocks, output_rate)
        return write_audio(Path(output), output_blocks, output_rate, 1, comment=card.provenance)
