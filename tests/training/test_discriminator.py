import pytest
import torch

from vchub.dsp.constants import MEL_BANDS
from vchub.systems.myna.training import MynaTrainingConfig
from vchub.training.discriminator import Discriminator


@pytest.fixture
def discriminator():
    torch.manual_seed(0)
    return Discriminator(is_conditional=False, schedule=MynaTrainingConfig(adversarial_from=0.5))


def test_adversarial_loss_starts_on_schedule_and_ramps_up(discriminator):
    generated_mel, real_mel = torch.randn(2, 1, 32, MEL_BANDS) - 6

    def compute_losses(training_progress):
        return discriminator.compute_losses(generated_mel, real_mel, None, training_progress)

    assert compute_losses(0.5) == {}
    final_losses = compute_losses(0.9)
    torch.testing.assert_close(compute_losses(0.52)["adversarial"], final_losses["adversarial"] / 2)
    torch.testing.assert_close(compute_losses(0.54), final_losses)
    discriminator.eval()
    assert compute_losses(0.9) == {}


def test_each_loss_trains_only_its_own_network(discriminator):
    generated_mel = torch.randn(1, 32, MEL_BANDS, requires_grad=True)
    losses = discriminator.compute_losses(generated_mel, torch.randn(1, 32, MEL_BANDS), None, 0.9)
    inputs = [generated_mel, next(discriminator.parameters())]

    def get_gradient_flags(loss):
        gradients = torch.autograd.grad(loss, inputs, allow_unused=True)
        return [gradient is not None for gradient in gradients]

    assert get_gradient_flags(losses["adversarial"]) == [True, False]
    assert get_gradient_flags(losses["critic"]) == [False, True]
