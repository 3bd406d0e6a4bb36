"""Make-A-Voice's Transformer, quantizer and phone features, with random weights."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from vchub.systems.make_a_voice.phones import SYMBOL_OFFSET, PhoneSequence, expand_durations
from vchub.systems.make_a_voice.tokenizer import FRAME_SIZE, ResidualQuantizer, TokenType
from vchub.systems.make_a_voice.transformer import FEEDBACK_INTERVAL, MultiscaleTransformer
from vchub.text.g2p import PAUSE, SYMBOLS, ZERO_DURATION_SYMBOLS, TimedPhone


@pytest.mark.parametrize("prefix_length", [2, 9, 140])
@torch.no_grad()
def test_generation_with_kv_cache_matches_teacher_forcing(prefix_length):
    torch.manual_seed(prefix_length)
    transformer = MultiscaleTransformer(
        width=128, layer_count=2, local_width=64, local_layer_count=2, expansion=2, codebook_count=3
    )
    torch.nn.init.normal_(transformer.output_head.weight, std=0.05)
    quantizer = ResidualQuantizer(codebook_count=3, codebook_size=16)
    quantizer.fit_codebooks(torch.randn(200, FRAME_SIZE))
    prefix = torch.randn(prefix_length, 128)
    conditions = torch.randn(12, 128)
    tokens = transformer.generate_tokens(prefix, conditions, TokenType.ACOUSTIC, quantizer)
    assert tokens.shape == (12, 3)

    has_feedback = torch.arange(12)[:, None] % FEEDBACK_INTERVAL == 0
    previous_frames = F.pad(quantizer.decode(tokens), (0, 0, 1, -1)) * has_feedback
    states = transformer(prefix[None], conditions[None], previous_frames[None])[0]
    logits = transformer.compute_logits(states, TokenType.ACOUSTIC, quantizer, tokens)
    assert torch.equal(logits.argmax(-1), tokens)


def test_each_codebook_reduces_quantization_error():
    frames = torch.randn(500, FRAME_SIZE, generator=torch.Generator().manual_seed(0))
    quantizer = ResidualQuantizer(codebook_count=4, codebook_size=16)
    quantizer.fit_codebooks(frames)
    partial_reconstructions = quantizer.get_code_vectors(quantizer.encode(frames)).cumsum(1)
    errors_by_depth = (partial_reconstructions - frames[:, None]).square().mean((0, 2))
    assert (errors_by_depth.diff() < 0).all()


@given(st.lists(st.tuples(st.sampled_from(SYMBOLS), st.integers(0, 30)), max_size=30))
def test_each_frame_maps_to_its_phone(symbols_with_durations):
    phones = [TimedPhone(PAUSE, 1)]
    for symbol, duration in symbols_with_durations:
        phones.append(TimedPhone(symbol, 0 if symbol in ZERO_DURATION_SYMBOLS else duration))
    sequence = PhoneSequence.from_phones(phones)
    phone_indices, _ = expand_durations(sequence.durations)
    symbol_indices = sequence.features[phone_indices, SYMBOL_OFFSET:].float().argmax(1)
    actual = "".join(SYMBOLS[index] for index in symbol_indices)
    assert actual == "".join(phone.symbol * phone.frame_count for phone in phones)
