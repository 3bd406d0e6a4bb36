import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vchub.dsp.chunking import iterate_chunks, render_in_chunks


@given(st.integers(1, 5000), st.integers(1, 900), st.integers(0, 50))
def test_chunks_cover_each_index_once(length, max_chunk_length, context_length):
    indices = list(range(length))
    chunk_indices = [
        indices[chunk.padded_span][chunk.valid_slice]
        for chunk in iterate_chunks(length, max_chunk_length, context_length)
    ]
    assert [index for chunk in chunk_indices for index in chunk] == indices
    assert max(map(len, chunk_indices)) <= max_chunk_length


@pytest.mark.parametrize(
    ("fade_whole_overlap", "fade_start", "expected_fade"),
    [(False, 100, torch.linspace(0, 1, 20)), (True, 70, torch.arange(1, 61) / 61)],
)
def test_adjacent_chunks_are_cross_faded(fade_whole_overlap, fade_start, expected_fade):
    def render_constant(start, stop):
        return torch.full((2 * (stop - start), 1), 0.0 if start == 0 else 1.0)

    actual = render_in_chunks(render_constant, 200, 50, 15, fade_whole_overlap=fade_whole_overlap)
    expected = torch.cat([torch.zeros(fade_start), expected_fade, torch.ones(200)])[:200]
    torch.testing.assert_close(actual[:, 0], expected)
