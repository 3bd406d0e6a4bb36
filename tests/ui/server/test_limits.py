"""Parsing VCHUB_LIMITS, and the limits that the app passes to the library."""

from dataclasses import replace

import pytest

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from vchub import VchubError, convert, save_voice, saved_voices
from vchub.ui.server.limits import PUBLIC_LIMITS, load_limits


def test_variable_overrides_only_the_named_limits(monkeypatch):
    monkeypatch.setenv("VCHUB_LIMITS", " queue = 50, files=9,")
    assert load_limits(is_public=True) == replace(PUBLIC_LIMITS, queue=50, files=9)


@pytest.mark.parametrize(
    "text",
    [
        "queue",
        "queue=0",
        "queue=-1",
        "public=1",
        "is_public=1",
        "length=3",
        "recording_seconds=14401",
    ],
)
def test_invalid_limit_is_rejected(monkeypatch, text):
    monkeypatch.setenv("VCHUB_LIMITS", text)
    with pytest.raises(VchubError, match="VCHUB_LIMITS"):
        load_limits(is_public=True)


def test_public_limits_hide_saved_voices(tmp_path):
    save_voice("operator", REFERENCE_PATH)
    limits = PUBLIC_LIMITS.request_limits
    with pytest.raises(VchubError, match="Cannot use operator"):
        convert(SOURCE_PATH, voice="operator", limits=limits)
    with pytest.raises(VchubError) as raised:
        convert(SOURCE_PATH, voice=tmp_path / "expired.wav", limits=limits)
    assert "operator" not in str(raised.value)
    assert saved_voices() == ["operator"]
