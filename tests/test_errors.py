"""Error codes, diagnostics, and the collection of a batch's failures."""

import errno
import pickle
from pathlib import Path

import pytest

from vchub.errors import (
    BatchError,
    CancelledError,
    DiskFullError,
    ErrorCode,
    Failure,
    FailureCollector,
    UnusableAudioError,
    VchubError,
    translate_os_errors,
)

PLUGIN_ERROR = VchubError("The system failed.", diagnostics="Traceback\nTOKEN=secret")


def test_batch_error_shows_diagnostics_only_on_request():
    collector = FailureCollector()
    for label in ("a.wav", "b.wav"):
        with collector.catch(label):
            if label == "a.wav":
                raise PLUGIN_ERROR
    with pytest.raises(BatchError) as raised:
        collector.raise_if_any("1 of 2 failed:")
    summary = "1 of 2 failed:\n  a.wav: The system failed"
    assert raised.value.format_message(include_diagnostics=False) == f"{summary}."
    assert raised.value.message == f"{summary}."
    assert str(raised.value) == f"{summary}:\n    Traceback\n    TOKEN=secret"


@pytest.mark.parametrize("error_type", [CancelledError, DiskFullError])
def test_cancellation_and_full_disk_stop_a_batch(error_type):
    with pytest.raises(error_type), FailureCollector().catch():
        raise error_type("Stopped.")


@pytest.mark.parametrize(
    ("error_number", "expected_code"),
    [(errno.ENOSPC, ErrorCode.DISK_FULL), (errno.EACCES, ErrorCode.OS_ERROR)],
)
def test_os_error_is_translated_with_a_code_and_path(error_number, expected_code):
    with pytest.raises(VchubError) as raised, translate_os_errors("write", "a.wav"):
        raise OSError(error_number, "Failed")
    assert (raised.value.code, raised.value.path) == (expected_code, Path("a.wav"))


@pytest.mark.parametrize(
    "error",
    [
        PLUGIN_ERROR,
        BatchError("Failed:", [Failure("a", PLUGIN_ERROR)]),
        UnusableAudioError("Cannot use a.", reason="silent", code=ErrorCode.SILENT, path=Path("a")),
    ],
)
def test_error_survives_pickling_for_a_worker(error):
    actual = pickle.loads(pickle.dumps(error))
    assert type(actual) is type(error)
    assert (str(actual), actual.message) == (str(error), error.message)
    assert (actual.code, actual.path) == (error.code, error.path)
