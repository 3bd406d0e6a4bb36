import pytest
import torch

from vchub.dsp.constants import MAX_F0_HZ, MIN_F0_HZ
from vchub.nn.optimizers import FunctionalAdam
from vchub.systems.myna.prosody import F0Predictor


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_no_weights_can_voice_a_frame_far_from_the_voiced_source(seed):
    torch.manual_seed(seed)
    predictor = F0Predictor(64, 1)
    torch.nn.init.normal_(predictor.output_projection.weight)
    f0_hz = torch.zeros(1, 200)
    f0_hz[:, 80:120] = 1000
    actual = predictor(torch.randn(1, 100, 64), f0_hz).to_hz()[0]
    assert not actual[:70].any()
    assert not actual[130:].any()
    assert MIN_F0_HZ <= actual[actual > 0].min() <= actual.max() <= MAX_F0_HZ


def test_predictor_learns_detail_that_smoothing_removes():
    torch.manual_seed(0)
    frames = torch.arange(200)
    detail = (frames * 2 * torch.pi / 12).sin()
    is_voiced = frames % 50 < 44
    f0_hz = 150 * (frames / 1000 + 0.05 * detail).exp() * is_voiced
    hidden = torch.stack([detail, is_voiced, torch.ones(200), -torch.ones(200)], 1).view(100, 8)
    predictor = F0Predictor(8, 1)
    optimizer = FunctionalAdam(predictor.parameters())
    for step in range(100):
        optimizer.step(predictor(hidden, f0_hz).compute_loss(f0_hz), 3e-3 * (1 - step / 100))
    torch.testing.assert_close(predictor(hidden, f0_hz).to_hz(), f0_hz, rtol=0.02, atol=0)
