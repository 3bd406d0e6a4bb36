"""Normalization of written text to spoken words."""

import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.helpers.readings import TEXTS, load_examples
from vchub.errors import VchubError
from vchub.text.g2p import STRESS_MARKS, check_readable, phonemize_text
from vchub.text.languages import get_region
from vchub.text.verbalizer import verbalize_text

LOCALES = ["en", "en-GB", "en-IN", "es", "es-MX", "fr", "it", "pt", "pt-PT"]


def verbalize(text, locale="en"):
    return verbalize_text(text, locale[:2], get_region(locale))


def phonemize(text, locale):
    symbols = "".join(phonemize_text(text, locale[:2], get_region(locale)))
    return re.sub(f"[{STRESS_MARKS} ,.]", "", symbols)


@pytest.mark.parametrize(
    "file_name",
    ["readings.txt", "readings_held_out.txt", "readings_everyday.txt", "readings_evaluation.txt"],
)
def test_every_example_has_an_accepted_reading(file_name):
    examples = load_examples(file_name)
    readings = {example: verbalize(example.text, example.locale) for example in examples}
    assert len(readings) >= 60
    assert [reading for example, reading in readings.items() if not example.accepts(reading)] == []


@pytest.mark.parametrize(
    ("locale", "text", "expected"),
    [
        ("en", "$3.5 trillion", "three point five trillion dollars"),
        ("en", "Flight AA100 to Boston", "Flight eigh-eigh one hundred to Boston"),
        ("en", "Seat 14A is free", "Seat fourteen eigh is free"),
        ("en", "Vitamin A is good", "Vitamin eigh is good"),
        ("en", "9am-5pm", "nine eigh-em to five pee-em"),
        ("en", "an IV line", "an eye-vee line"),
        ("en", "John XXIII", "John the twenty-third"),
        ("en", "Nguyễn", "Nguyen"),
        ("en-GB", "12/05/2024", "the twelfth of May twenty twenty-four"),
        ("es", "siglo XXI", "siglo veintiuno"),
    ],
)
def test_espeak_receives_the_reading(locale, text, expected):
    assert phonemize(text, locale) == phonemize(expected, locale)


@pytest.mark.parametrize(
    ("locale", "text", "expected"),
    [
        ("en", "10⁶ and x²", "ten to the power of six and x squared"),
        ("en", "Call 200 people", "Call two hundred people"),
        ("en", "1. Buy milk\n2) go home", "one, Buy milk. two, Go home."),
        ("en", "I told Charles I was late", "I told Charles I was late"),
        ("en", 'He said "I am 27" and left', 'He said "I am twenty-seven" and left'),
        ("en", "\uff15 \u0665", "five five"),
        ("en", "\x1b[32m№ 40\x1b[0m", "number forty"),
        ("en", "MMXXIV", "twenty twenty-four"),
        ("es", "1.250", "mil doscientos cincuenta"),
        ("es-MX", "1.25", "uno punto veinticinco"),
        ("it", "25° oggi", "venticinque gradi oggi"),
    ],
)
def test_context_selects_the_reading(locale, text, expected):
    assert verbalize(text, locale) == expected


@pytest.mark.parametrize(
    ("text", "sentence_count"),
    [
        ("We left at 9 p.m. Then it rained.", 2),
        ("We left at 9 p.m. Monday.", 1),
        ("The U.S. Army has pens, etc. It is big.", 2),
        ("Use plan B. Then go.", 2),
        ("John A. Smith left.", 1),
    ],
)
def test_period_of_an_abbreviation_can_end_a_sentence(text, sentence_count):
    assert len(list(phonemize_text(text, "en"))) == sentence_count


@pytest.mark.parametrize("word", ["東京", "Москва", "Αθήνα", "दिल्ली"])
def test_another_script_is_rejected_by_name(word):
    with pytest.raises(VchubError, match=f"Cannot read {word}:"):
        check_readable(f"We flew from London to {word} on Monday morning.")


def test_espeak_receives_every_digit_of_a_long_number():
    assert phonemize("7" * 33, "en") == phonemize("seven", "en") * 33


def test_symbols_and_accented_letters_are_readable():
    check_readable("π, 5 µm, 3.º, Dvořák, Hawai\u02bbi, \uff21")


@seed(0)
@settings(max_examples=400, deadline=None)
@given(TEXTS, st.sampled_from(LOCALES))
def test_any_text_is_verbalized_without_digits(text, locale):
    assert not re.search(r"\d", verbalize(text, locale))


@seed(0)
@settings(deadline=None)
@given(st.text("123456789", min_size=7, max_size=80), st.sampled_from(LOCALES))
def test_long_number_keeps_every_digit(digits, locale):
    assert verbalize(digits, locale).split() == [verbalize(digit, locale) for digit in digits]


def test_number_beyond_the_integer_conversion_limit_is_read():
    assert verbalize("7" * 5000).split() == ["seven"] * 5000
