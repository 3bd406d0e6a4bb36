import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from vchub.nn.kmeans import (
    encode_residual,
    find_nearest_centroids,
    fit_kmeans,
    fit_residual_codebooks,
)


def test_two_codebooks_reconstruct_points_with_two_scales():
    points = torch.tensor([[-11.0], [-9.0], [9.0], [11.0]])
    coarse_codebook, fine_codebook = fit_residual_codebooks(points, [2, 2])
    codes = encode_residual(points, [coarse_codebook, fine_codebook])
    assert coarse_codebook[codes[:, 0]].flatten().tolist() == [-10, -10, 10, 10]
    assert fine_codebook[codes[:, 1]].flatten().tolist() == [-1, 1, -1, 1]


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 99))
def test_kmeans_assigns_nearest_centroid_with_less_error_than_the_mean(
    point_count, cluster_count, seed
):
    points = torch.randn(point_count, 3, generator=torch.Generator().manual_seed(seed))
    centroids = fit_kmeans(points, cluster_count)
    distances = (points - centroids[find_nearest_centroids(points, centroids)]).norm(dim=1)
    expected_distances = (points[:, None] - centroids).norm(dim=2).amin(1)
    np.testing.assert_allclose(distances, expected_distances, atol=1e-3)
    assert distances.square().sum() <= (points - points.mean(0)).square().sum() + 1e-4
