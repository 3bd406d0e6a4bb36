"""Velocity parameterization, DDIM sampling and classifier-free guidance."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from vchub.nn.diffusion import (
    add_diffusion_noise,
    apply_classifier_free_guidance,
    predict_clean_data,
    sample_ddim,
)


@given(st.floats(0, 1), st.integers(0, 99))
def test_true_velocity_recovers_clean_data(time_value, seed):
    clean, noise = torch.randn(2, 1, 8, generator=torch.Generator().manual_seed(seed))
    time = torch.tensor([time_value])
    noisy, velocity = add_diffusion_noise(clean, noise, time)
    torch.testing.assert_close(predict_clean_data(noisy, velocity, time), clean)

    def compute_true_velocity(x, step_time):
        angle = step_time * math.pi / 2
        return (angle.cos() * x - clean) / angle.sin()

    actual = sample_ddim(compute_true_velocity, noise, 5)
    torch.testing.assert_close(actual, clean, atol=1e-4, rtol=0)


def test_guidance_is_rescaled_toward_the_conditional_std():
    generator = torch.Generator().manual_seed(0)
    conditional, unconditional = torch.randn(2, 1, 500, generator=generator)
    unguided = apply_classifier_free_guidance(conditional, unconditional, 1)
    torch.testing.assert_close(unguided, conditional)

    extrapolated = unconditional + 4 * (conditional - unconditional)
    expected = 0.7 * extrapolated * conditional.std() / extrapolated.std() + 0.3 * extrapolated
    actual = apply_classifier_free_guidance(conditional, unconditional, 4)
    torch.testing.assert_close(actual, expected)
