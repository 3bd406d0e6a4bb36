import pytest
import torch

from vchub.dsp.constants import FFT_SIZE, HOP_LENGTH, WINDOW_LENGTH
from vchub.dsp.mel import istft


@pytest.mark.parametrize("shape", [(1,), (7,), (2, 50)])
def test_istft_matches_pytorch(shape):
    torch.manual_seed(0)
    spectrum = torch.randn(*shape, FFT_SIZE // 2 + 1, dtype=torch.complex64)
    window = torch.hann_window(WINDOW_LENGTH)
    expected = torch.istft(
        spectrum.mT, FFT_SIZE, HOP_LENGTH, WINDOW_LENGTH, window, length=shape[-1] * HOP_LENGTH
    )
    torch.testing.assert_close(istft(spectrum), expected)
