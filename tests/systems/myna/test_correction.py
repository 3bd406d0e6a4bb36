import pytest
import torch

from vchub.dsp.constants import MEL_BANDS, TYPICAL_LOG_MEL
from vchub.systems.myna.correction import MelCorrection

FRAMES_PER_PHONE = 80


def expand_phones(values):
    return values.repeat_interleave(FRAMES_PER_PHONE, 0)


@pytest.mark.parametrize("seed", range(3))
def test_error_of_each_phone_is_recalled_in_another_order(seed):
    torch.manual_seed(seed)
    states = torch.randn(6, 16)
    errors = 0.3 * torch.randn(6, 1) * torch.linspace(-1, 1, MEL_BANDS)
    predicted_mel = torch.full((12 * FRAMES_PER_PHONE, MEL_BANDS), TYPICAL_LOG_MEL)
    reference_mel = predicted_mel + expand_phones(errors).repeat_interleave(2, 0)
    correction = MelCorrection.fit(expand_phones(states), predicted_mel, reference_mel)
    order = torch.randperm(6)
    offsets = correction.predict(expand_phones(states[order]))
    assert offsets.shape == predicted_mel.shape
    phone_centers = offsets[FRAMES_PER_PHONE :: 2 * FRAMES_PER_PHONE]
    torch.testing.assert_close(phone_centers, errors[order], rtol=0, atol=0.05)


def test_noise_in_the_pauses_is_not_copied():
    states = expand_phones(torch.eye(2))
    predicted_mel = expand_phones(torch.tensor([[-4.0], [-4], [-12], [-12]])).expand(-1, MEL_BANDS)
    correction = MelCorrection.fit(states, predicted_mel, predicted_mel.clamp_min(-8.5))
    assert correction.predict(states).abs().max() < 0.01


def test_one_second_reference_gets_no_correction():
    states = torch.randn(50, 16, generator=torch.Generator().manual_seed(0))
    predicted_mel = torch.full((100, MEL_BANDS), TYPICAL_LOG_MEL)
    assert not MelCorrection.fit(states, predicted_mel, predicted_mel + 1).predict(states).any()
