"""HGNN (Feng et al. 2019): convolution over a fixed hypergraph of nearest neighbours."""

import torch
from torch import Tensor

from cdhgc.models.baselines.layers import Dropout, NodeLinear
from cdhgc.models.hypergraph import (
    build_incidence,
    build_propagation,
    build_readout,
    compute_distances,
    find_nearest,
)
from cdhgc.models.network import Batch, Network, Recipe

HYPEREDGE_SIZE = 10
HIDDEN = 128
WIDTH = 32


class HGNN(Network):
    recipe = Recipe(1e-3, weight_decay=5e-4, batch_size=32, decay=0.9, decay_every=100)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.first = NodeLinear(regions + 1, HIDDEN, bias=False)
        self.dropout = Dropout(0.5)
        self.second = NodeLinear(HIDDEN, WIDTH)
        self.head = build_readout(regions, WIDTH)

    def prepare(self, matrices: Batch) -> Batch:
        fc = matrices["fc"]
        graph = build_propagation(compute_soft_incidence(fc), symmetric=True)
        # G (X W + b) = G [X, 1] [W; b], so the first layer's product with G is taken only once.
        ones = torch.ones_like(fc[..., :1])
        return {"graph": graph, "smoothed": graph @ torch.cat([fc, ones], dim=2)}

    def forward(self, batch: Batch) -> Tensor:
        hidden = self.dropout(self.first(batch["smoothed"]).relu())
        return self.head(batch["graph"] @ self.second(hidden))


def compute_soft_incidence(profiles: Tensor) -> Tensor:
    """Return subjects x regions x hyperedges of weights that fall with distance from the centre."""
    squared = compute_distances(profiles)
    spread = squared.sqrt().mean(dim=2, keepdim=True).square().clamp_min(1e-12)
    members = build_incidence(find_nearest(squared, HYPEREDGE_SIZE), profiles.shape[1])
    return members * torch.exp(-squared / spread).mT
