"""The text encoder and its input validation."""

import pytest
import torch

from vchub import VchubError
from vchub.systems.dream.text_encoder import (
    TEXT_MODEL,
    TRAINING_VOCABULARY,
    load_text_encoder,
    validate_description_language,
)


def test_hidden_states_match_transformers():
    from transformers import AutoModel

    encoder = load_text_encoder()
    token_ids = encoder.tokenize("A deep, slightly raspy older man.")
    reference_model = AutoModel.from_pretrained(TEXT_MODEL)
    with torch.no_grad():
        expected = reference_model(torch.tensor([token_ids])).last_hidden_state
    actual = encoder.encode([token_ids])[:, 1:]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_description_over_the_token_limit_is_rejected():
    encoder = load_text_encoder()
    assert len(encoder.tokenize("a " * 126)) == 128
    with pytest.raises(VchubError, match="it has 129 tokens, and the text encoder's limit is 128"):
        encoder.tokenize("a " * 127)


def test_training_vocabulary_has_phrases_but_no_keys_or_template_fields():
    assert {"slightly", "grandmother", "raspy", "whose", "without"} <= TRAINING_VOCABULARY
    assert TRAINING_VOCABULARY.isdisjoint({"traits", "suffixes", "tensed", "possessive", "rest"})


@pytest.mark.parametrize("description", ["rasp", "more breath", "plain", "some power", "a monk"])
def test_short_english_description_outside_the_vocabulary_is_accepted(description):
    assert TRAINING_VOCABULARY.isdisjoint(description.split())
    validate_description_language(description)
