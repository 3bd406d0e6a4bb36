"""Moving averages, with uniform or Gaussian weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

GAUSSIAN_RADIUS_STDS = 3


def compute_moving_average(values: Tensor, window_length: int, dim: int = -1) -> Tensor:
    """Average over a centered window of odd `window_length`, truncated at the ends of axis `dim`.

    This equals `avg_pool1d` with `count_include_pad=False`, whose CPU kernel is not vectorized.
    Its cost is proportional to `window_length`, so it suits short windows.
    """
    length, radius = values.shape[dim], window_length // 2
    trailing_axis_count = values.ndim - 1 - dim % values.ndim
    padded = F.pad(values, [0, 0] * trailing_axis_count + [radius, radius])
    total = padded.narrow(dim, 0, length).clone()
    for offset in range(1, window_length):
        total += padded.narrow(dim, offset, length)
    indices = torch.arange(length, device=values.device)
    counts = 1 + indices.clamp_max(radius) + indices.flip(0).clamp_max(radius)
    return total / counts.to(values.dtype).view(-1, *[1] * trailing_axis_count)


def apply_gaussian_filter(frames: Tensor, std_frames: float) -> Tensor:
    """Smooth (..., frames, size) over time, repeating the edges. Autocast does not affect it."""
    radius = int(GAUSSIAN_RADIUS_STDS * std_frames)
    offsets = torch.arange(-radius, radius + 1, device=frames.device)
    kernel = (-0.5 * (offsets / std_frames).square()).softmax(0)
    frame_count = frames.shape[-2]
    indices = torch.arange(-radius, frame_count + radius, device=frames.device)
    padded = frames[..., indices.clamp(0, frame_count - 1), :]
    output = torch.zeros_like(frames)
    for offset, weight in enumerate(kernel):
        output.addcmul_(padded.narrow(-2, offset, frame_count), weight)
    return output
