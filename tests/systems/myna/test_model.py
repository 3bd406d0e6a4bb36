import pytest
import torch

from vchub.dsp.constants import MEL_BANDS
from vchub.models.content_encoder import CONTENT_SIZE
from vchub.systems.myna.conditioning import DYNAMICS_SIZE, ConditioningFeatures
from vchub.systems.myna.model import NOISE_SIZE, KernelRegression, MynaConfig, MynaModel


@pytest.mark.parametrize("prosody_blocks", [0, 1])
@torch.no_grad()
def test_adaptation_output_equals_inference_with_the_other_crops_as_prompt(prosody_blocks):
    torch.manual_seed(0)
    model = MynaModel(
        MynaConfig(
            width=64,
            encoder_blocks=1,
            decoder_blocks=2,
            head_blocks=1,
            prosody_blocks=prosody_blocks,
        )
    )
    torch.nn.init.normal_(model.output_projection.weight, std=0.1)
    batch_shape = (2, 3, 20)  # Speakers, crops and mel frames.
    features = ConditioningFeatures(
        content=torch.randn(2, 3, 10, CONTENT_SIZE),
        f0_hz=100 + 100 * torch.rand(batch_shape),
        harmonic_template=torch.randn(*batch_shape, MEL_BANDS),
        dynamics=torch.randn(*batch_shape, DYNAMICS_SIZE),
    )
    reference_mel = torch.randn(*batch_shape, MEL_BANDS) - 6
    noise = torch.randn(*batch_shape, NOISE_SIZE)

    first_crop = features.map_tensors(lambda tensor: tensor[:, :1])
    other_crops = features.map_tensors(lambda tensor: tensor[:, 1:])
    prompt = model.encode_prompt(other_crops, reference_mel[:, 1:])
    expected = model.synthesize(first_crop, prompt, noise[:, :1]).log_mel
    actual = model(features, reference_mel, noise).log_mel
    torch.testing.assert_close(actual[:, :1], expected, atol=1e-3, rtol=0)


def test_batched_regression_is_correct_after_set_num_threads():
    torch.set_num_threads(torch.get_num_threads())
    torch.manual_seed(0)
    regression = KernelRegression()
    keys = torch.randn(3, 4, 50, 8)
    targets = torch.randn(3, 4, 50, 5)
    actual = regression.predict_leave_one_out(keys, targets)
    for index in range(3):
        expected = regression.predict_leave_one_out(keys[index, None], targets[index, None])
        torch.testing.assert_close(actual[index], expected[0], atol=1e-3, rtol=0)
