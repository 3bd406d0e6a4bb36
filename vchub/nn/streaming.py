"""The state that a network carries between the chunks of a stream."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class StreamingState:
    """The chunk size of a stream, and each layer's cached left context (such as a KV cache).

    A forward pass may cover any whole number of chunks and continues from the previous pass, so
    training and live conversion run the same code.

    Attributes:
        chunk_frames: A frame attends to its own chunk and to the past. If None, the network is
            not streaming, and a frame attends to the whole input.
        left_contexts: The most recent input frames of each layer.
    """

    chunk_frames: int | None = None
    left_contexts: dict[object, Tensor] = field(default_factory=dict)

    def prepend_left_context(self, layer: object, x: Tensor, frame_count: int) -> Tensor:
        """Prepend the last `frame_count` input frames of `layer` to `x`, and update the cache.

        `x` has shape (..., time, width). At the start of a stream, the context is zeros.
        """
        left_context = self.left_contexts.get(layer)
        if left_context is None:
            x = F.pad(x, (0, 0, frame_count, 0))
        else:
            x = torch.cat([left_context, x], -2)
        self.left_contexts[layer] = x[..., x.shape[-2] - frame_count :, :]
        return x
