import pytest
import torch

from vchub.dsp.modulation import GAIN_RANGE, match_modulation, measure_modulation

STD_FRAMES = (2, 6, 18)
FRAMES = torch.arange(600)
ALL_VALID = torch.ones(600, dtype=torch.bool)


@pytest.mark.parametrize(
    ("target_gain", "expected_gain"),
    [(0.8, 0.8), (1.3, 1.3), (0, GAIN_RANGE[0]), (9, GAIN_RANGE[1])],
)
def test_fast_fluctuation_is_scaled_within_the_limits_and_the_mean_is_kept(
    target_gain, expected_gain
):
    fluctuation = 0.1 * (FRAMES * 2 * torch.pi / 20).sin()
    target = measure_modulation(5 + target_gain * fluctuation, ALL_VALID, STD_FRAMES)
    actual = match_modulation(5 + fluctuation, ALL_VALID, STD_FRAMES, target)
    expected = 5 + expected_gain * fluctuation
    torch.testing.assert_close(actual[60:-60], expected[60:-60], rtol=0, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_invalid_frames_have_no_effect_and_are_unchanged(seed):
    torch.manual_seed(seed)
    contour, mask, target = torch.randn(600), torch.rand(600) > 0.4, torch.rand(3)
    corrupted = torch.where(mask, contour, 100)
    actual = match_modulation(corrupted, mask, STD_FRAMES, target)
    expected = torch.where(mask, match_modulation(contour, mask, STD_FRAMES, target), 100)
    torch.testing.assert_close(actual, expected)
