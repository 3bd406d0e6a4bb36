"""The SSIM loss of Vec-Tok-VC+'s training."""

import pytest
import torch.nn.functional as F

from tests.helpers.audio import SOURCE_PATH, load_waveform
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.systems.vec_tok.training import compute_ssim_loss


def test_ssim_loss_penalizes_blur_more_than_a_constant_offset():
    mel = compute_log_mel(normalize_rms(load_waveform(SOURCE_PATH)))[None].clamp_min(-10)
    blurred_mel = F.avg_pool2d(mel, 7, stride=1, padding=3, count_include_pad=False)
    assert compute_ssim_loss(mel, mel) == pytest.approx(0, abs=1e-4)
    assert compute_ssim_loss(blurred_mel, mel) > 10 * compute_ssim_loss(mel + 0.1, mel) > 0
