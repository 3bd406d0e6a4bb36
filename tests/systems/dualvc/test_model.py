"""The layers that let DualVC 2 run both in chunks and on a whole recording."""

import pytest
import torch

from vchub.nn.conformer import ConformerLayer
from vchub.nn.streaming import StreamingState
from vchub.systems.dualvc.model import DualModeConvolution, QuietAttention


@pytest.mark.parametrize("chunk_frames", [1, 2, 5, 12])
def test_chunked_inference_equals_masked_inference(chunk_frames):
    torch.manual_seed(0)
    layer = ConformerLayer(64, QuietAttention, DualModeConvolution).eval()
    features = torch.randn(120, 64)
    state = StreamingState(chunk_frames)
    chunked_output = torch.cat([layer(chunk, state) for chunk in features.split(chunk_frames)])
    masked_output = layer(features, StreamingState(chunk_frames))
    full_context_output = layer(features, StreamingState())
    torch.testing.assert_close(chunked_output, masked_output, atol=1e-4, rtol=0)
    assert (full_context_output - chunked_output).abs().max() > 0.01


def test_dynamic_masking_varies_by_position_and_applies_only_in_training():
    torch.manual_seed(0)
    convolution = DualModeConvolution(8)
    features = torch.randn(4, 120, 8)
    training_output = convolution.train().convolve(features, StreamingState(12))
    inference_output = convolution.eval().convolve(features, StreamingState(12))
    is_unchanged = torch.isclose(training_output, inference_output).all(-1)
    assert is_unchanged[:, 11::12].all()  # A chunk's last frame has no future context to mask.
    assert 0.1 < is_unchanged[:, ::12].float().mean() < 0.5


def test_quiet_attention_can_give_every_position_zero_weight():
    attention = QuietAttention(64).requires_grad_(False)
    attention.qkv_projection.weight.zero_()
    attention.qkv_projection.bias.copy_(torch.tensor([3.0, -3.0, 1.0]).repeat_interleave(64))
    output = attention(torch.ones(9, 64), StreamingState())
    torch.testing.assert_close(output[4], attention.output_projection.bias)
