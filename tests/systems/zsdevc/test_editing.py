"""Expressive guidance, on a decoder with random weights."""

import pytest
import torch

from vchub.systems.zsdevc.editing import sample_target_delta
from vchub.systems.zsdevc.features import COARSE_BANDS, TARGET_SIZE
from vchub.systems.zsdevc.model import (
    EMOTION_STYLE_SIZE,
    SPEAKER_STYLE_SIZE,
    DiffusionDecoder,
    StyleEmbeddings,
    ZsdevcConfig,
)

FRAME_COUNT = 21


def sample_style():
    return StyleEmbeddings(torch.randn(1, SPEAKER_STYLE_SIZE), torch.randn(1, EMOTION_STYLE_SIZE))


@torch.no_grad()
def test_guidance_extrapolates_from_the_negative_style():
    torch.manual_seed(0)
    decoder = DiffusionDecoder(ZsdevcConfig(width=64, blocks=2, slow_blocks=1))
    source_target = torch.randn(1, FRAME_COUNT, TARGET_SIZE)
    source = sample_style()
    reference = sample_style()
    positive = source._replace(emotion=reference.emotion)

    def sample_delta(positive_style, negative_style, guidance):
        return sample_target_delta(
            decoder,
            source_target,
            average_voice=torch.zeros(1, FRAME_COUNT, COARSE_BANDS),
            source_style=source,
            positive_style=positive_style,
            negative_style=negative_style,
            guidance=guidance,
            generator=torch.Generator().manual_seed(0),
        )

    unguided_delta = sample_delta(positive, source, 1)
    guided_delta = sample_delta(positive, source, 3)
    assert sample_delta(source, source, 3).abs().max() < 1e-4
    assert guided_delta.norm() / unguided_delta.norm() == pytest.approx(3, rel=0.15)
    assert torch.allclose(sample_delta(positive, positive, 3), unguided_delta, atol=1e-4)
    assert not torch.allclose(sample_delta(positive, reference, 3), guided_delta, atol=0.01)
