"""The base class of emotion converters, and the pipeline that also converts the voice."""

from abc import abstractmethod
from typing import Any, override

from vchub.audio import Audio
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.systems.converter import Converter, Options, PreparedEmotionTarget
from vchub.utils.progress import ProgressCallback, scale_progress

VOICE_STAGE_FRACTION = 0.4  # Of the two-stage pipeline's progress.


class EmotionConverter[PreparedEmotion](Converter[PreparedEmotionTarget]):
    """Converts the emotion of speech, and keeps its speaker.

    `convert` also accepts another converter's output, which is at `OUTPUT_SAMPLE_RATE`.

    Its card must declare the options `strength` and `seed`.

    Attributes:
        emotions: The lower-case labels that it accepts.
    """

    rate: int = SAMPLE_RATE
    predicts_high_band = True
    emotions: tuple[str, ...] = ()

    @abstractmethod
    def prepare_emotion(self, emotion: str | Audio, progress: ProgressCallback) -> PreparedEmotion:
        """Derive the target emotion from one of `emotions`, or from a clip of any speaker."""

    @abstractmethod
    def convert_emotion(
        self,
        source: Audio,
        prepared_emotion: PreparedEmotion,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        """Convert `source`. Duration and loudness follow the emotion; `pace=0` keeps the timing."""

    @override
    def convert(
        self,
        source: Audio,
        voice: PreparedEmotionTarget | None,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        assert voice is not None
        if options["strength"] == 0:
            return source.resample(OUTPUT_SAMPLE_RATE)
        return self.convert_emotion(source.resample(self.rate), voice.emotion, options, progress)


class VoiceAndEmotionConverter(Converter[PreparedEmotionTarget]):
    """A two-stage pipeline: voice conversion, then emotion conversion of its output."""

    def __init__(
        self,
        voice_converter: Converter[Any],
        voice_options: Options,
        emotion_converter: Converter[PreparedEmotionTarget],
    ) -> None:
        """Chain two converters of one input rate. The options of `convert` go to the second."""
        super().__init__("", emotion_converter.device)
        self.rate = emotion_converter.rate
        self.voice_converter = voice_converter
        self.voice_options = voice_options
        self.emotion_converter = emotion_converter

    @override
    def convert(
        self,
        source: Audio,
        voice: PreparedEmotionTarget | None,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        assert voice is not None
        voice_progress = scale_progress(progress, 0, VOICE_STAGE_FRACTION)
        emotion_progress = scale_progress(progress, VOICE_STAGE_FRACTION, 1)
        converted = self.voice_converter.convert(
            source, voice.voice, self.voice_options, voice_progress
        )
        return self.emotion_converter.convert(converted, voice, options, emotion_progress)
