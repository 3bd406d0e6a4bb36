"""K-means by Lloyd's algorithm, and residual vector quantization with k-means codebooks."""

from collections.abc import Iterable

import torch
from torch import Tensor

POINTS_PER_BLOCK = 2048
ITERATION_COUNT = 12


def find_nearest_centroids(points: Tensor, centroids: Tensor) -> Tensor:
    """Return the index of the nearest of `centroids`, (count, size), for `points`, (..., size)."""
    with torch.autocast(points.device.type, enabled=False):
        half_squared_norms = 0.5 * centroids.square().sum(1)
        indices = [
            torch.addmm(half_squared_norms, block, centroids.T, alpha=-1).min(1).indices
            for block in points.flatten(0, -2).split(POINTS_PER_BLOCK)
        ]
    return torch.cat(indices).view(points.shape[:-1])


def fit_kmeans(points: Tensor, centroid_count: int) -> Tensor:
    """Cluster `points`, (count, size), deterministically, and return (centroid_count, size)."""
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(max(centroid_count, len(points)), generator=generator) % len(points)
    centroids = points[order[:centroid_count]]
    for _ in range(ITERATION_COUNT):
        assignments = find_nearest_centroids(points, centroids)
        sums = torch.zeros_like(centroids).index_add_(0, assignments, points)
        cluster_sizes = assignments.bincount(minlength=centroid_count)[:, None]
        centroids = torch.where(cluster_sizes > 0, sums / cluster_sizes, centroids)
    return centroids


def fit_residual_codebooks(points: Tensor, codebook_sizes: Iterable[int]) -> list[Tensor]:
    """Fit each codebook to the residual that the previous ones leave of `points`, (count, size)."""
    codebooks = []
    residual = points
    for codebook_size in codebook_sizes:
        codebook = fit_kmeans(residual, codebook_size)
        codebooks.append(codebook)
        residual = residual - codebook[find_nearest_centroids(residual, codebook)]
    return codebooks


def encode_residual(points: Tensor, codebooks: Iterable[Tensor]) -> Tensor:
    """Quantize `points`, (..., size), to one index per codebook, (..., codebook_count).

    The sum of the indexed centroids approximates the point. No codebook may be empty.
    """
    codes = []
    residual = points
    for codebook in codebooks:
        indices = find_nearest_centroids(residual, codebook)
        codes.append(indices)
        residual = residual - codebook[indices]
    return torch.stack(codes, -1)
