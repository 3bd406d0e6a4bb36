import copy

import pytest
import torch

from vchub.nn.optimizers import ADAMW_BETAS, FunctionalAdam, Muon


@pytest.mark.parametrize("shape", [(24, 64), (64, 24)])
def test_muon_matches_pytorch_and_loads_its_state(shape):
    torch.manual_seed(0)
    actual = torch.zeros(shape, requires_grad=True)
    expected = torch.zeros(shape, requires_grad=True)
    optimizer = Muon([actual], 0.1)
    reference_optimizer = torch.optim.Muon(
        [expected], 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(3):
        optimizer.load_state_dict(copy.deepcopy(reference_optimizer.state_dict()))
        actual.grad = expected.grad = torch.randn(shape)
        optimizer.step()
        reference_optimizer.step()
    assert (actual - expected).norm() < 0.05 * expected.norm()


def test_functional_adam_matches_pytorch():
    actual = torch.linspace(-1, 1, 8, requires_grad=True)
    expected = actual.detach().clone().requires_grad_()
    optimizer = FunctionalAdam([actual])
    reference_optimizer = torch.optim.Adam([expected], 0.1, ADAMW_BETAS)
    for _ in range(3):
        optimizer.step(actual.exp().sum(), 0.1)
        reference_optimizer.zero_grad()
        expected.exp().sum().backward()
        reference_optimizer.step()
    torch.testing.assert_close(actual, expected)
