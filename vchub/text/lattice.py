"""Alignment of two token lattices: the pair of paths with the minimum edit distance."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

type Slot = tuple[tuple[str, ...], ...]  # Alternative token sequences, the default first.

MAX_UNSPLIT_SLOTS = 24
CONTEXT_SLOTS = 4  # Equal slots on each side of a difference that are searched with it.
MAX_SEARCH_CELLS = 1_000_000  # A larger difference keeps its default readings.
EDIT_COST = 10_000  # A non-default reading costs 1, which only breaks ties.


class Edge(NamedTuple):
    """An incoming edge of a lattice node, from the node with the index `source`."""

    source: int
    token: str  # Empty for a transition that consumes nothing.
    cost: int
    slot_index: int


class Step(NamedTuple):
    """An aligned pair of tokens. Either can be empty."""

    token: str
    other_token: str
    slot_index: int  # Of `token`, in the first sequence.


def align_lattices(
    first: Sequence[Slot], second: Sequence[Slot], context: int = CONTEXT_SLOTS
) -> tuple[list[str], list[str]]:
    """Return the tokens of each sequence.

    A slot of `first` that matches no token of `second` keeps its default, so that the length of
    `first` varies only with the alternatives that `second` supports.
    The search is split wherever the default readings agree for 2 * `context` slots.
    """
    defaults = _get_default_path(first), _get_default_path(second)
    if defaults[0] == defaults[1] or all(len(slot) == 1 for slot in (*first, *second)):
        return defaults
    if not context or len(first) * len(second) <= MAX_UNSPLIT_SLOTS**2:
        return _search_paths(first, second)
    split_indices = [(0, 0)]
    opcodes = Levenshtein.opcodes(*([slot[0] for slot in slots] for slots in (first, second)))
    for first_start, second_start, size in opcodes.as_matching_blocks():
        if size >= 2 * context:
            split_indices += [
                (first_start + step, second_start + step) for step in (context, size - context)
            ]
    first_tokens, second_tokens = [], []
    for start, end in pairwise([*split_indices, (len(first), len(second))]):
        paths = align_lattices(first[start[0] : end[0]], second[start[1] : end[1]], context - 1)
        first_tokens += paths[0]
        second_tokens += paths[1]
    return first_tokens, second_tokens


def _get_default_path(slots: Sequence[Slot]) -> list[str]:
    return [token for slot in slots for token in slot[0]]


def _build_graph(slots: Sequence[Slot]) -> list[list[Edge]]:
    """Return the incoming edges of each node, in topological order. Prefixes share their nodes."""
    graph: list[list[Edge]] = [[]]
    for slot_index, slot in enumerate(slots):
        start, final_edges = len(graph) - 1, []
        children: dict[tuple[int, str], int] = {}
        for index, tokens in enumerate(slot):
            node = start
            for token in tokens[:-1]:
                if (node, token) not in children:
                    children[node, token] = len(graph)
                    graph.append([Edge(node, token, 0, slot_index)])
                node = children[node, token]
            final_edges.append(Edge(node, tokens[-1] if tokens else "", min(index, 1), slot_index))
        graph.append(final_edges)
    return graph


def _search_paths(first: Sequence[Slot], second: Sequence[Slot]) -> tuple[list[str], list[str]]:
    """Run the Levenshtein recurrence over the product of the two graphs."""
    rows, columns = _build_graph(first), _build_graph(second)
    if sum(map(len, rows)) * sum(map(len, columns)) > MAX_SEARCH_CELLS:
        return _get_default_path(first), _get_default_path(second)
    costs = [[0] * len(columns) for _ in rows]

    def list_steps(row: int, column: int) -> Iterator[tuple[int, int, int, str, str]]:
        """Yield the total cost, previous cell and two tokens of each step into a cell."""
        for source, token, cost, _ in rows[row]:
            edit = EDIT_COST if token else 0
            yield costs[source][column] + cost + edit, source, column, token, ""
            for other_source, other_token, other_cost, _ in columns[column]:
                edit = EDIT_COST if token != other_token else 0
                total = costs[source][other_source] + cost + other_cost + edit
                yield total, source, other_source, token, other_token
        for source, token, cost, _ in columns[column]:
            edit = EDIT_COST if token else 0
            yield costs[row][source] + cost + edit, row, source, "", token

    for row in range(len(rows)):
        for column in range(0 if row else 1, len(columns)):
            costs[row][column] = min(list_steps(row, column))[0]
    steps = []
    row, column = len(rows) - 1, len(columns) - 1
    while row or column:
        slot_index = rows[row][0].slot_index if row else -1
        _, row, column, token, other_token = min(list_steps(row, column))
        steps.append(Step(token, other_token, slot_index))
    steps.reverse()
    second_path = [step.other_token for step in steps if step.other_token]
    return _restore_unmatched_defaults(first, steps), second_path


def _restore_unmatched_defaults(slots: Sequence[Slot], steps: Sequence[Step]) -> list[str]:
    """Return the tokens of `steps`, with the default for each slot that has only mismatches."""
    path: list[str] = []
    for slot_index, group in groupby(
        (step for step in steps if step.token), attrgetter("slot_index")
    ):
        slot_steps = list(group)
        has_match = any(step.token == step.other_token for step in slot_steps)
        path += [step.token for step in slot_steps] if has_match else slots[slot_index][0]
    return path
