"""Removal of server paths, URLs and diagnostics from messages."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub import VchubError
from vchub.ui.server.redaction import Redactor

UPLOAD_DIRECTORY = Path("/srv/uploads")
PUBLIC_REDACTOR = Redactor(UPLOAD_DIRECTORY, is_public=True)
PRIVATE_REDACTOR = Redactor(UPLOAD_DIRECTORY, is_public=False)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cannot read /home/user/a.wav: no such file.", "Cannot read a.wav: no such file."),
        ("Cannot copy /a/b.wav to /c/d.wav.", "Cannot copy b.wav to d.wav."),
        ("No program '/Users/Some User/My Models/run'.", "No program 'run'."),
        (r"Cannot read C:\Users\Some User\model.pt: denied.", "Cannot read model.pt: denied."),
        (r"Cannot read \\nas\voices\a.wav.", "Cannot read a.wav."),
        ("Cannot read ~/models/a.pt.", "Cannot read a.pt."),
        ("Cannot reach http://localhost:7861/?key=1: refused.", "Cannot reach [URL]: refused."),
        ("Line 2: clips/a.wav, 3/4 and/or <b>x</b> 1 / 2", None),
    ],
)
def test_only_public_messages_omit_directories_and_urls(message, expected):
    assert PRIVATE_REDACTOR.redact_text(message) == message
    assert PUBLIC_REDACTOR.redact_text(message) == (expected or message)


@given(st.lists(st.from_regex(r"[a-zé.-]{1,8}( [A-Z]{1,8})?", fullmatch=True), max_size=6))
def test_no_directory_name_survives_redaction(directory_names):
    message = f"Cannot read {'/'.join(['', *directory_names, 'a.wav'])}: denied."
    assert PUBLIC_REDACTOR.redact_text(message) == "Cannot read a.wav: denied."
    assert PUBLIC_REDACTOR.redact_error(VchubError(message)) == "Cannot read a.wav: denied."


def test_path_field_covers_directory_names_that_the_pattern_cannot_match(tmp_path):
    path = tmp_path / 'odd "name" ' / "a.wav"
    error = VchubError(f"Cannot read {path}: denied.", path=path)
    assert PUBLIC_REDACTOR.redact_error(error) == "Cannot read a.wav: denied."


def test_diagnostics_reach_only_the_log_of_a_public_server(caplog):
    error = VchubError("The system failed.", diagnostics="Traceback\nKeyError")
    assert "KeyError" in PRIVATE_REDACTOR.redact_error(error)
    assert PUBLIC_REDACTOR.redact_error(error) == "The system failed."
    assert "KeyError" in caplog.text
    assert PUBLIC_REDACTOR.redact_text(str(error)) == "The system failed."


def test_upload_appears_under_its_original_name():
    error = VchubError(f"Cannot use {UPLOAD_DIRECTORY / '0a1b' / 'talk.wav'}: it is silent.")
    assert PRIVATE_REDACTOR.redact_error(error) == "Cannot use talk.wav: it is silent."
