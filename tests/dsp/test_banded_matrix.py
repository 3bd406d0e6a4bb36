import pytest
import torch

from vchub.dsp.banded_matrix import MIN_BLOCKWISE_ROWS, BandedMatrix


@pytest.mark.parametrize("leading_shape", [(), (3,), (MIN_BLOCKWISE_ROWS,), (2, 3, 50)])
@pytest.mark.parametrize("matrix_shape", [(40, 13), (13, 40), (9, 3)])
def test_product_and_gradient_equal_the_dense_ones(leading_shape, matrix_shape):
    generator = torch.Generator().manual_seed(0)
    # With 40 columns, the last blocks are all zero. With 3, they are empty.
    dense = torch.randn(matrix_shape, generator=generator).tril(2).triu(-4)
    x = torch.randn(*leading_shape, len(dense), generator=generator, requires_grad=True)
    actual, expected = BandedMatrix(dense).project(x), x @ dense
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), x), torch.autograd.grad(expected.sum(), x)
    )
