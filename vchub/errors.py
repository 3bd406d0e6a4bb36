"""Errors that are reported to the user, and helpers that create and collect them."""

import errno
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import ClassVar, NamedTuple, override

MAX_LISTED_ERRORS = 50
MAX_LISTED_NAMES = 10
DIAGNOSTICS_INDENT = "    "

logger = logging.getLogger(__name__)


class ErrorCode(StrEnum):
    """The category of a `VchubError`. Callers branch on this, never on the message."""

    INVALID_INPUT = auto()
    CANCELLED = auto()
    DISK_FULL = auto()
    OS_ERROR = auto()
    DOWNLOAD_FAILED = auto()
    UNEXPECTED = auto()
    LIMIT_EXCEEDED = auto()  # A size or duration limit that the caller passed to a reader.

    # Codes of `UnusableAudioError`.
    UNREADABLE = auto()
    EMPTY = auto()
    NON_FINITE = auto()
    SILENT = auto()
    NO_SPEECH = auto()
    TOO_SHORT = auto()
    TOO_LONG = auto()


class VchubError(Exception):
    """An error that the user can correct. `str(error)` is the message with its diagnostics.

    Attributes:
        message: One sentence that names the item and the cause.
        code: The category of the error.
        path: The file or directory that caused the error, if there is one.
        diagnostics: Text for the operator only, such as a plugin's output.
    """

    default_code: ClassVar[ErrorCode] = ErrorCode.INVALID_INPUT

    def __init__(
        self,
        message: str = "",
        *,
        code: ErrorCode | None = None,
        path: Path | None = None,
        diagnostics: str = "",
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.code = code or self.default_code
        self.path = path
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        """Return the message with its diagnostics."""
        return self.format_message(include_diagnostics=True)

    def format_message(self, include_diagnostics: bool) -> str:
        """Return the text to display. A public server must not include the diagnostics."""
        if not (include_diagnostics and self.diagnostics):
            return self.message
        lines = [DIAGNOSTICS_INDENT + line for line in self.diagnostics.splitlines()]
        return "\n".join([self.message.removesuffix(".") + ":", *lines])


class CancelledError(VchubError):
    """Raised by a progress callback to stop its job."""

    default_code = ErrorCode.CANCELLED


class DiskFullError(VchubError):
    """The disk is full, so a batch stops instead of continuing with its next item."""

    default_code = ErrorCode.DISK_FULL


class UnusableAudioError(VchubError):
    """The contents of a recording are unusable, so the result can be cached by their digest.

    Attributes:
        reason: The cause as a clause without the file name, such as "it is silent".
    """

    default_code = ErrorCode.UNREADABLE

    def __init__(
        self,
        message: str,
        *,
        reason: str = "",
        code: ErrorCode | None = None,
        path: Path | None = None,
    ) -> None:
        super().__init__(message, code=code, path=path)
        self.reason = reason


class Failure(NamedTuple):
    """The error of one item of a batch. `label` names the item, and may be empty."""

    label: str
    error: VchubError

    def format_message(self, include_diagnostics: bool) -> str:
        """Return the error's text, prefixed with the label."""
        message = self.error.format_message(include_diagnostics)
        return f"{self.label}: {message}" if self.label else message


class BatchError(VchubError):
    """The errors of several items, listed under a heading."""

    def __init__(self, heading: str, failures: Sequence[Failure] = ()) -> None:
        self.heading = heading
        self.failures = list(failures)
        super().__init__(self.format_message(include_diagnostics=False))

    @override
    def format_message(self, include_diagnostics: bool) -> str:
        messages = [failure.format_message(include_diagnostics) for failure in self.failures]
        return format_error_list(self.heading, messages)


class FailureCollector:
    """Lets a batch continue after an item fails, and keeps the errors in `failures`."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []

    @contextmanager
    def catch(self, label: str = "") -> Iterator[None]:
        """Record and suppress a `VchubError`. Cancellation and a full disk propagate."""
        try:
            yield
        except CancelledError, DiskFullError:
            raise
        except VchubError as error:
            self.failures.append(Failure(label, error))

    def raise_if_any(self, heading: str) -> None:
        """Raise a `BatchError` that lists the failures under `heading`, if there are any."""
        if self.failures:
            raise BatchError(heading, self.failures)


def format_error_list(heading: str, messages: Sequence[str]) -> str:
    """Return `heading`, followed by at most `MAX_LISTED_ERRORS` indented `messages`."""
    lines = [heading, *messages[:MAX_LISTED_ERRORS]]
    if len(messages) > MAX_LISTED_ERRORS:
        lines.append(f"and {len(messages) - MAX_LISTED_ERRORS} more")
    return "\n  ".join(lines)


def format_name_list(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names` with commas, and count the rest."""
    text = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES} more"
    return text


@contextmanager
def translate_os_errors(operation: str, path: Path | str) -> Iterator[None]:
    """Re-raise an `OSError` as a `VchubError` that reads "Cannot `operation` `path`: cause."."""
    try:
        yield
    except OSError as error:
        prefix = f"Cannot {operation} {path}"
        if error.errno == errno.ENOSPC:
            raise DiskFullError(f"{prefix}: the disk is full.", path=Path(path)) from error
        reason = (error.strerror or str(error)).lower().removesuffix(".")
        raise VchubError(
            f"{prefix}: {reason}.", code=ErrorCode.OS_ERROR, path=Path(path)
        ) from error


@contextmanager
def wrap_unexpected_errors(component: str) -> Iterator[None]:
    """Log an unexpected exception and re-raise it as a `VchubError`, so that a batch continues.

    `component` is the subject of the message, such as "The system myna". An `OSError` propagates.
    """
    try:
        yield
    except VchubError, OSError:
        raise
    except Exception as error:
        logger.exception("%s failed.", component)
        raise VchubError(
            f"{component} failed unexpectedly ({type(error).__name__}).", code=ErrorCode.UNEXPECTED
        ) from error
