"""Dense graphs from connectomes. Every tensor is subjects x regions x regions."""

import torch
from torch import Tensor


def make_identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def zero_diagonal(matrices: Tensor) -> Tensor:
    return matrices * (1 - make_identity(matrices))


def extract_upper_triangle(matrices: Tensor) -> Tensor:
    """Subjects x pairs of regions."""
    regions = matrices.shape[1]
    rows, columns = torch.triu_indices(regions, regions, offset=1, device=matrices.device)
    return matrices[:, rows, columns]


def select_strongest_edges(matrices: Tensor, share: float) -> Tensor:
    """1 for the `share` of a subject's edges that are largest in magnitude, and 0 elsewhere.

    Edges tied with the weakest one are all kept, so the order of regions does not matter. A zero
    is never an edge.
    """
    strength = zero_diagonal(matrices.abs())
    pairs = extract_upper_triangle(strength)
    kept = max(1, round(share * pairs.shape[1]))
    weakest = pairs.kthvalue(pairs.shape[1] - kept + 1).values
    return _threshold_edges(strength, weakest[:, None, None])


def select_strongest_in_rows(matrices: Tensor, count: int) -> Tensor:
    """Return 1 for each edge that is among the `count` strongest at either of its ends."""
    strength = zero_diagonal(matrices.abs())
    weakest = strength.topk(min(count, strength.shape[2])).values[..., -1:]
    return _threshold_edges(strength, weakest)


def normalise_adjacency(adjacency: Tensor) -> Tensor:
    """D^-1/2 (A + I) D^-1/2, for A >= 0: the matrix of one graph convolution."""
    looped = adjacency + make_identity(adjacency)
    scale = looped.sum(dim=2, keepdim=True).rsqrt()
    return scale * looped * scale.mT


def _threshold_edges(strength: Tensor, weakest: Tensor) -> Tensor:
    kept = (strength >= weakest) & (strength > 0)
    return (kept | kept.mT).to(strength.dtype)
