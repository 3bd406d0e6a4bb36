"""The duration at which the decoding of a plugin's output stops with an error."""

from contextvars import ContextVar

from vchub.audio import MAX_RECORDING_SECONDS

# A context variable, since the public `Converter.convert` has no parameter for a limit, and one
# loaded plugin serves requests that have different limits.
max_output_seconds: ContextVar[float] = ContextVar(
    "max_output_seconds", default=MAX_RECORDING_SECONDS
)
