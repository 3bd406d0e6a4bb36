import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter1d

from vchub.dsp.smoothing import apply_gaussian_filter, compute_moving_average


@pytest.mark.parametrize("window_length", [1, 3, 9])
@pytest.mark.parametrize("dim", [-1, -2, 0])
def test_moving_average_equals_average_pooling(window_length, dim):
    values = torch.randn(1, 4, 20, generator=torch.Generator().manual_seed(0))
    expected = F.avg_pool1d(
        values.movedim(dim, -1), window_length, 1, window_length // 2, count_include_pad=False
    ).movedim(-1, dim)
    torch.testing.assert_close(compute_moving_average(values, window_length, dim), expected)


@pytest.mark.parametrize("std_frames", [1.5, 6, 18])
def test_gaussian_filter_equals_scipy(std_frames):
    frames = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
    expected = gaussian_filter1d(frames, std_frames, 1, mode="nearest", radius=int(3 * std_frames))
    torch.testing.assert_close(apply_gaussian_filter(frames, std_frames), torch.tensor(expected))
