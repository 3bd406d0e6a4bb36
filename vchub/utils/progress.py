"""Progress callbacks, through which long jobs report their state and are cancelled."""

from collections.abc import Callable

# Takes the completed fraction (0 to 1) and the name of the current step. It is called frequently,
# and may raise `CancelledError` to stop the job.
type ProgressCallback = Callable[[float, str], None]


def ignore_progress(fraction: float, step: str) -> None:
    """Discard a progress report. This is the default callback."""


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps a subtask's 0 to 1 onto `start` to `end` of `progress`."""
    return lambda fraction, step: progress(start + fraction * (end - start), step)
