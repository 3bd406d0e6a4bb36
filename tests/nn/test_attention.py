import torch

from vchub.nn.attention import attend_heads_fused, compute_attention, split_heads


def test_explicit_attention_with_a_bias_equals_fused_attention_with_a_mask():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 5, 128)
    causal_mask = torch.ones(5, 5, dtype=torch.bool).tril()
    actual = compute_attention(query, key, value, causal_mask.float().log())
    expected = attend_heads_fused(*map(split_heads, (query, key, value)), causal_mask)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(actual[:, 0], value[:, 0])
