"""Splitting long sequences into chunks with context, and cross-fading the results."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.constants import CONTENT_HOP_LENGTH, HOP_LENGTH

CROSSFADE_FRAMES = 20
MEL_FRAMES_PER_CONTENT_FRAME = CONTENT_HOP_LENGTH // HOP_LENGTH


class Chunk(NamedTuple):
    """A chunk's position in the whole sequence.

    Attributes:
        span: The chunk itself.
        padded_span: The chunk with its context on both sides.
    """

    span: slice
    padded_span: slice

    @property
    def valid_slice(self) -> slice:
        """The position of `span` within `padded_span`."""
        offset = self.padded_span.start
        return slice(self.span.start - offset, self.span.stop - offset)

    def scale(self, factor: int) -> Chunk:
        """Return this chunk at `factor` times the frame rate, such as in samples."""
        return Chunk(*(slice(span.start * factor, span.stop * factor) for span in self))


def iterate_chunks(length: int, max_chunk_length: int, context_length: int) -> Iterator[Chunk]:
    """Cover `length` with the fewest chunks of nearly equal length, in order."""
    chunk_count = math.ceil(length / max_chunk_length)
    for index in range(chunk_count):
        start = index * length // chunk_count
        stop = (index + 1) * length // chunk_count
        padded_span = slice(max(0, start - context_length), min(length, stop + context_length))
        yield Chunk(slice(start, stop), padded_span)


def render_in_chunks(
    render: Callable[[int, int], Tensor],
    frame_count: int,
    max_chunk_frames: int,
    context_frames: int,
    *,
    fade_whole_overlap: bool = False,
) -> Tensor:
    """Render a long sequence, such as a log-mel, in overlapping chunks, and cross-fade them.

    Args:
        render: Maps a chunk's start and stop, in content frames and with its context, to its mel
            frames, (2 * (stop - start), size).
        frame_count: The total number of mel frames, which must be even and positive.
        max_chunk_frames: The longest chunk without its context, in content frames.
        context_frames: The context on each side of a chunk, in content frames.
        fade_whole_overlap: Whether to fade over the whole overlap of two chunks. Otherwise, the
            left context is dropped, and the fade takes the next `CROSSFADE_FRAMES` mel frames.

    Returns:
        (frame_count, size), as float32.
    """
    content_frame_count = frame_count // MEL_FRAMES_PER_CONTENT_FRAME
    output = torch.empty(0)
    for content_chunk in iterate_chunks(content_frame_count, max_chunk_frames, context_frames):
        frames = render(content_chunk.padded_span.start, content_chunk.padded_span.stop)
        chunk = content_chunk.scale(MEL_FRAMES_PER_CONTENT_FRAME)
        if chunk.span.start == 0:
            output = frames.new_zeros(frame_count, frames.shape[1], dtype=torch.float32)
        if fade_whole_overlap:
            _fade_in_over_overlap(output, frames, chunk)
        else:
            _fade_in_after_context(output, frames, chunk)
    return output


def _fade_in_over_overlap(output: Tensor, frames: Tensor, chunk: Chunk) -> None:
    overlap_frames = 2 * chunk.valid_slice.start
    ramp = torch.arange(1, len(frames) + 1, device=frames.device)
    weights = (ramp / (overlap_frames + 1)).clamp_max(1)[:, None]
    output[chunk.padded_span].lerp_(frames, weights)


def _fade_in_after_context(output: Tensor, frames: Tensor, chunk: Chunk) -> None:
    start = chunk.span.start
    frames = frames[chunk.valid_slice.start :]
    if start > 0:  # At this position, `output` holds the previous chunk's right context.
        weights = torch.linspace(0, 1, CROSSFADE_FRAMES, device=frames.device)[:, None]
        previous_frames = output[start : start + CROSSFADE_FRAMES]
        frames[:CROSSFADE_FRAMES] = previous_frames.lerp(frames[:CROSSFADE_FRAMES], weights)
    output[start : chunk.padded_span.stop] = frames


def sample_crop_starts(
    length: int, crop_count: int, crop_length: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the ascending start positions of random, non-overlapping crops within `length`."""
    offsets = np.sort(rng.integers(length - crop_count * crop_length + 1, size=crop_count))
    return offsets + crop_length * np.arange(crop_count)
