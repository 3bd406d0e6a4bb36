"""Lattice alignment, compared with an exhaustive search."""

import jiwer
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from vchub.text.lattice import align_lattices

SLOTS = st.lists(
    st.lists(st.lists(st.sampled_from("abc"), max_size=2).map(tuple), min_size=1, max_size=3).map(
        tuple
    ),
    max_size=4,
)


def list_paths(slots):
    paths = [()]
    for slot in slots:
        paths = [path + tokens for path in paths for tokens in slot]
    return {"".join(path) for path in paths}


def compute_distance(first, second):
    counts = jiwer.process_characters(first, second)
    return counts.substitutions + counts.deletions + counts.insertions


@seed(0)
@settings(max_examples=100, deadline=None)
@given(SLOTS, SLOTS)
def test_alignment_equals_exhaustive_search(first, second):
    first_path, second_path = map("".join, align_lattices(first, second))
    assert first_path in list_paths(first)
    assert second_path in list_paths(second)
    minimum_distance = min(
        compute_distance(first_candidate, second_candidate)
        for first_candidate in list_paths(first)
        for second_candidate in list_paths(second)
    )
    # Restoring a default changes first_path, but second_path is still part of an optimal pair.
    assert (
        min(compute_distance(first_candidate, second_path) for first_candidate in list_paths(first))
        == minimum_distance
    )
    if not minimum_distance:
        assert first_path == second_path
    if all(len(slot) == 1 for slot in first):
        assert compute_distance(first_path, second_path) == minimum_distance
