"""Time warping of frame sequences by linear interpolation."""

import numpy as np
import torch
from torch import Tensor


def compute_source_positions(durations: Tensor) -> Tensor:
    """Return the fractional source frame of each output frame.

    `durations`, (source_frames,), is how many output frames each source frame lasts. The result's
    length is their rounded sum, and at least 1.
    """
    boundaries = np.r_[0, durations.cpu().double().cumsum(0).numpy()]
    frame_centers = np.arange(max(1, round(boundaries[-1]))) + 0.5
    positions = np.interp(frame_centers, boundaries, np.arange(len(boundaries))) - 0.5
    return torch.from_numpy(positions.clip(0, len(durations) - 1)).float().to(durations.device)


def interpolate_frames(frames: Tensor, positions: Tensor) -> Tensor:
    """Sample `frames`, (frames, size), at fractional `positions`, giving (positions, size)."""
    left_indices = positions.long()
    right_indices = (left_indices + 1).clamp_max(len(frames) - 1)
    return frames[left_indices].lerp(frames[right_indices], (positions - left_indices)[:, None])


def interpolate_f0(f0_hz: Tensor, positions: Tensor) -> Tensor:
    """Sample `f0_hz` at fractional `positions`, without gliding to 0 at unvoiced frames."""
    f0_and_voicing = torch.stack([f0_hz, (f0_hz > 0).float()], 1)
    weighted_f0_hz, voicing = interpolate_frames(f0_and_voicing, positions).T
    return torch.where(voicing >= 0.5, weighted_f0_hz / voicing, 0)
