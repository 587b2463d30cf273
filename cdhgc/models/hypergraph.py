"""Hypergraph operations on a batch of subjects.

Hyperedges are `members`: subjects x hyperedges x k region indices, centre first, -1 where empty.
"""

import torch
from torch import Tensor, nn


def scale_sc(sc: Tensor) -> Tensor:
    """log(1 + SC) over the subject's maximum."""
    logged = sc.log1p()
    largest = logged.amax(dim=(1, 2), keepdim=True)
    return logged / largest.where(largest > 0, 1)


def count_hops(topology: Tensor) -> Tensor:
    """The length of the shortest path between each pair of regions, or -1 where there is none."""
    frontier = torch.eye(topology.shape[-1], device=topology.device).expand_as(topology) > 0
    hops = frontier.to(torch.int16) - 1
    length = 0
    while frontier.any():
        length += 1
        frontier = (frontier.to(topology.dtype) @ topology > 0) & (hops < 0)
        hops[frontier] = length
    return hops


def find_hubs(topology: Tensor, count: int) -> Tensor:
    """Subjects x count: the regions of highest degree. The lower index wins a tie."""
    return topology.sum(dim=2).argsort(dim=1, descending=True, stable=True)[:, :count]


def compute_distances(features: Tensor) -> Tensor:
    """Squared Euclidean distances between each subject's regions, as float32.

    Regions that share their hyperedges have equal features, so exact ties are common. Rounding
    in the matrix product would break them; it is done in float64, and then rounded away.
    """
    rows = features.detach().double()
    lengths = rows.square().sum(dim=2, keepdim=True)
    squared = (rows @ rows.mT).mul_(-2).add_(lengths).add_(lengths.mT).float()
    return squared.maximum(1e-12 * lengths.float())


def find_nearest(
    distance: Tensor, k: int, centres: Tensor | None = None, barred: Tensor | None = None
) -> Tensor:
    """Hyperedges of a centre and its k - 1 nearest regions, the lower index first in a tie.

    `distance` is subjects x centres x regions; a region that is `barred`, or infinitely far, may
    not join. By default every region is a centre.
    """
    if centres is None:
        centres = torch.arange(distance.shape[1], device=distance.device).expand(distance.shape[:2])
    members = [centres[..., None]]
    distance = distance if barred is None else distance.masked_fill(barred, torch.inf)
    # For the small k of a hyperedge, this is several times quicker than a stable sort.
    for _ in range(k - 1):
        distance = distance.scatter(2, members[-1].clamp_min(0), torch.inf)
        least, region = distance.min(dim=2, keepdim=True)
        members.append(region.masked_fill(least.isinf(), -1))
    return torch.cat(members, dim=2)


def build_incidence(members: Tensor, regions: int) -> Tensor:
    """Subjects x regions x hyperedges: 1 where the region is a member."""
    empty = torch.zeros(len(members), regions, members.shape[1], device=members.device)
    return empty.scatter_add(1, members.mT.clamp_min(0), (members.mT >= 0).to(empty.dtype))


def build_propagation(weights: Tensor, *, symmetric: bool = False) -> Tensor:
    """The matrix of one hypergraph convolution, given the incidence H.

    It is Dv^-1 H De^-1 H^T as in HGNN+, or the symmetric Dv^-1/2 H De^-1 H^T Dv^-1/2 of HGNN.
    """
    degree = weights.sum(dim=2, keepdim=True)
    shared = weights / weights.sum(dim=1, keepdim=True) @ weights.mT
    return shared / ((degree * degree.mT).sqrt() if symmetric else degree)


def gather_rows(features: Tensor, index: Tensor) -> Tensor:
    """Return each subject's rows of `features` at `index`. An empty slot gets row 0."""
    rows = features.flatten(0, 1).index_select(0, _flatten_index(index, features.shape[1]))
    return rows.view(*index.shape, -1)


def add_rows(features: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """The reverse of `gather_rows`: `features`, with each of `rows` added at its `index`."""
    rows = rows.flatten(0, -2)
    indices = _flatten_index(index, features.shape[1])[:, None].expand_as(rows)
    return features.flatten(0, 1).scatter_add(0, indices, rows).view_as(features)


def _flatten_index(index: Tensor, regions: int) -> Tensor:
    """Indices into everyone's rows as one matrix, where a CPU moves whole rows at a time."""
    first = torch.arange(len(index), device=index.device)[:, None] * regions
    return (index.flatten(1).clamp_min(0) + first).flatten()


def build_readout(regions: int, width: int) -> nn.Module:
    """Logits from every region's features, laid end to end."""
    return nn.Sequential(nn.Flatten(), nn.Linear(regions * width, 64), nn.ReLU(), nn.Linear(64, 2))
