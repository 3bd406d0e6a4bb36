"""The limits that a caller, such as the app, places on a request."""

from dataclasses import dataclass

from vchub.audio import MAX_RECORDING_SECONDS


@dataclass(frozen=True)
class RequestLimits:
    """What a request may do. The defaults suit the owner of the computer.

    Attributes:
        max_output_seconds: The longest speech or song that may be synthesized.
        max_converted_seconds: The longest audio that a converter may return. A plugin's output
            file is decoded no further than this.
        allow_saved_voices: Whether a voice may be a saved voice's name, and errors may list those
            names. A public server must disable it, because the saved voices are the host's.
    """

    max_output_seconds: float = MAX_RECORDING_SECONDS
    max_converted_seconds: float = MAX_RECORDING_SECONDS
    allow_saved_voices: bool = True


DEFAULT_LIMITS = RequestLimits()
