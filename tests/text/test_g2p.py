"""Conversion of text to sentences of IPA symbols."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vchub.text.g2p import MAX_SENTENCE_SYMBOLS, PUNCTUATION, STRESS_MARKS, SYMBOLS, phonemize_text


def list_sentence_phones(text, language="en"):
    return [
        "".join(symbol for symbol in sentence if symbol not in STRESS_MARKS + PUNCTUATION + " ")
        for sentence in phonemize_text(text, language)
    ]


@pytest.mark.parametrize(
    ("written", "spoken", "language"),
    [
        ("Dr. Lee paid $3.50.", "Doctor Lee paid three dollars and fifty cents.", "en"),
        ("On March 3rd, 1984.", "On March third nineteen eighty four.", "en"),
        ("It is -5°C.", "It is minus five degrees Celsius.", "en"),
        ("LET US DO IT", "Let us do it.", "en"),
        ("It\u2019s **very**\r\ncold.", "It's very cold.", "en"),
        ("At 9 in the morning.", "At nine in the morning.", "en"),
        ("A 10 in. nail.", "A ten inch nail.", "en"),
        ("- pears\r\n* plums", "Pears. Plums.", "en"),
        ("-  pears,  \r\n-  ripe   plums!", "Pears, ripe plums!", "en"),
        ("$5M in the '80s.", "Five million dollars in the eighties.", "en"),
        ("World War II.", "World War two.", "en"),
        ("El Sr. Gil pagó 3 €.", "El señor Gil pagó tres euros.", "es"),
        ("Le 12/05/2024.", "Le douze mai deux mille vingt-quatre.", "fr"),
        ("Sono 2 kg.", "Sono due chilogrammi.", "it"),
        ("Custa R$ 3,50.", "Custa três reais e cinquenta centavos.", "pt"),
    ],
)
def test_written_and_spoken_forms_give_the_same_phones(written, spoken, language):
    assert list_sentence_phones(written, language) == list_sentence_phones(spoken, language)


@pytest.mark.parametrize(
    ("words", "language"),
    [("In the sun", "en"), ("En el mar", "es"), ("La mer", "fr"), ("Tenho dez", "pt")],
)
def test_sentence_final_word_is_not_read_as_an_abbreviation(words, language):
    assert list_sentence_phones(f"{words}. {words}.", language) == 2 * list_sentence_phones(
        words, language
    )


def test_initial_does_not_end_a_sentence():
    assert len(list_sentence_phones("Mr. J. K. Smith left. Did he? Yes!")) == 3


def test_splitting_a_long_text_keeps_every_phone():
    assert "".join(list_sentence_phones("sheep " * 700)) == list_sentence_phones("sheep")[0] * 700


@given(st.text(max_size=200) | st.text("aA1.,- $:/", max_size=700), st.sampled_from(["en", "fr"]))
def test_any_text_gives_valid_sentences(text, language):
    for sentence in phonemize_text(text, language):
        assert set(sentence) <= set(SYMBOLS)
        assert 1 < len(sentence) <= MAX_SENTENCE_SYMBOLS
        assert sentence[-1] in PUNCTUATION
