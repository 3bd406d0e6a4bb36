"""Parsing of language codes, tags and names."""

import pytest

from vchub import VchubError
from vchub.text.languages import parse_language_code, resolve_synthesis_language


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" pt_BR", "pt"),
        ("English", "en"),
        ("deu", "de"),
        ("cmn", "zh"),
        ("NA", ""),
        ("-", None),
        ("EN", "en"),
        ("en-US", "en"),
        ("German", "de"),
        (" ", ""),
        ("klingonese", None),
        ("Swahili", "sw"),
        ("Greek", "el"),
        ("arb", "ar"),
        ("zh-yue", "yue"),
        ("hr", "hr"),
    ],
)
def test_language_is_parsed_to_its_code(value, expected):
    assert parse_language_code(value) == expected


def test_synthesis_language_must_be_supported():
    assert resolve_synthesis_language("es-MX", ["en", "es"]) == "es"
    with pytest.raises(VchubError, match=r"does not speak 'fr'; choose from en \(English\)\.$"):
        resolve_synthesis_language("fr", ["en"])
