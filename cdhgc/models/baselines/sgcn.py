"""SGCN (Zhou et al. 2024): a GCN with sparse, learned masks on its features and edges."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import normalise_adjacency, zero_diagonal
from cdhgc.models.baselines.layers import GraphConvolution, build_mlp
from cdhgc.models.hypergraph import build_incidence, compute_distances, find_nearest, scale_sc
from cdhgc.models.network import Batch, Network, Recipe, compute_weighted_cross_entropy

WIDTH = 10
NEIGHBOURS = 5
PENALTY = 0.1
ORIGINAL_FEATURES = 3


class SGCN(Network):
    recipe = Recipe(1e-3, batch_size=32, decay=0.5, decay_every=50)

    def __init__(self, regions: int) -> None:
        super().__init__()
        features = 2 * regions
        self.feature_mask = nn.Parameter(torch.ones(regions, features))
        self.edge_scorer = nn.Parameter(torch.empty(features, 2).uniform_(-1, 1) / features**0.5)
        self.layers = nn.ModuleList(GraphConvolution(n, WIDTH) for n in (features, WIDTH, WIDTH))
        self.head = build_mlp(regions * 3 * WIDTH, 64, 2, dropout=0.5)

    def prepare(self, matrices: Batch) -> Batch:
        profiles = torch.cat([matrices["fc"], scale_sc(matrices["sc"])], dim=2)
        edges = build_neighbour_graph(profiles)
        return {"profiles": profiles, "edges": edges, "graph": normalise_adjacency(edges)}

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_masked_logits(batch)[0]

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        logits, edge_scores = self.compute_masked_logits(batch)
        plain = self.classify(batch["graph"], batch["profiles"])
        sparsity = compute_sparsity_loss(self.feature_mask, edge_scores[batch["edges"] > 0])
        return logits, compute_weighted_cross_entropy(plain, labels, weights) + PENALTY * sparsity

    def compute_masked_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits of the masked graph, and the log-odds of keeping each edge."""
        nodes = batch["profiles"] * self.feature_mask
        own, other = (nodes @ self.edge_scorer).unbind(dim=2)
        edge_scores = own[..., None] + other[:, None]
        return self.classify(
            normalise_adjacency(batch["edges"] * edge_scores.sigmoid()), nodes
        ), edge_scores

    def classify(self, graph: Tensor, nodes: Tensor) -> Tensor:
        outputs = []
        for layer in self.layers:
            nodes = layer(graph, nodes).relu()
            outputs.append(nodes)
        return self.head(torch.cat(outputs, dim=2).flatten(1))


def build_neighbour_graph(profiles: Tensor) -> Tensor:
    """Each region's nearest others, weighted by a Gaussian as wide as their typical distance."""
    squared = compute_distances(profiles)
    chosen = zero_diagonal(
        build_incidence(find_nearest(squared, NEIGHBOURS + 1), profiles.shape[1])
    )
    spread = (chosen * squared).sum(dim=(1, 2), keepdim=True) / chosen.sum(dim=(1, 2), keepdim=True)
    return chosen.maximum(chosen.mT) * torch.exp(-squared / spread.clamp_min(1e-12))


def compute_sparsity_loss(feature_scores: Tensor, edge_scores: Tensor) -> Tensor:
    """The size of both masks, and their entropy, from their log-odds.

    The features' L1 norm is scaled to what it is with the original's three features a region.
    """
    size = ORIGINAL_FEATURES * feature_scores.sigmoid().mean() + edge_scores.sigmoid().mean()
    return size + _compute_mean_entropy(feature_scores) + _compute_mean_entropy(edge_scores)


def _compute_mean_entropy(scores: Tensor) -> Tensor:
    return (nn.functional.softplus(scores) - scores * scores.sigmoid()).mean()
