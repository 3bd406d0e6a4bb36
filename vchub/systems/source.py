"""The `source` baseline, which gives the judges' scores for unconverted audio."""

from typing import override

from vchub.audio import Audio
from vchub.systems.converter import Converter, Options
from vchub.utils.progress import ProgressCallback


class IdentityConverter(Converter[None]):
    """A converter that returns its input unchanged."""

    @override
    def prepare(self, reference: Audio, options: Options, progress: ProgressCallback) -> None:
        return None

    @override
    def convert(
        self, source: Audio, voice: None, options: Options, progress: ProgressCallback
    ) -> Audio:
        return source
