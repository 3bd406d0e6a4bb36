"""Products with constant matrices whose nonzero entries lie near a curve, such as filterbanks."""

import math

import torch
from torch import Tensor

BLOCK_COUNT = 8
MIN_BLOCKWISE_ROWS = 64  # For fewer rows, the overhead of a product per block exceeds the saving.


class BandedMatrix:
    """A matrix, split into blocks of columns that are each trimmed to their nonzero rows.

    Attributes:
        dense: The whole matrix, (input_size, output_size). It must not require a gradient.
    """

    def __init__(self, dense: Tensor) -> None:
        self.dense = dense
        self._blocks: list[tuple[slice, Tensor]] = []
        for columns in dense.tensor_split(BLOCK_COUNT, 1):
            row_indices = columns.any(1).nonzero()[:, 0].tolist() or [0]
            rows = slice(row_indices[0], row_indices[-1] + 1)
            self._blocks.append((rows, columns[rows].contiguous()))

    def project(self, x: Tensor) -> Tensor:
        """Return `x @ dense`, for `x` of shape (..., input_size)."""
        if not x.is_cpu or math.prod(x.shape[:-1]) < MIN_BLOCKWISE_ROWS:
            return x @ self.dense
        flat = x.flatten(0, -2)
        output = torch.cat([flat[:, rows] @ block for rows, block in self._blocks], 1)
        return output.unflatten(0, x.shape[:-1])
