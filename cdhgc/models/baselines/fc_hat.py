"""FC-HAT (Ji et al. 2022): attention over hyperedges that each layer rebuilds from its input."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import normalise_adjacency, select_strongest_edges
from cdhgc.models.baselines.layers import NodeLinear, build_mlp
from cdhgc.models.hypergraph import compute_distances, find_nearest, gather_rows
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 32
EDGE_SHARE = 0.2
HYPEREDGE_SIZE = 4
CLUSTERS = 20
KMEANS_STEPS = 5


class FCHAT(Network):
    recipe = Recipe(1e-3, batch_size=32)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            NodeLinear(regions, WIDTH), nn.ReLU(), HypergraphAttention(), HypergraphAttention()
        )
        self.head = build_mlp(WIDTH, WIDTH, 2, dropout=0.5)

    def prepare(self, matrices: Batch) -> Batch:
        fc = matrices["fc"]
        return {
            "smoothed": normalise_adjacency(fc.abs() * select_strongest_edges(fc, EDGE_SHARE)) @ fc
        }

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.encoder(batch["smoothed"]).sum(dim=1))


class HypergraphAttention(nn.Module):
    """Each node becomes a weighted mean of two hyperedges: its nearest nodes, and its cluster."""

    def __init__(self) -> None:
        super().__init__()
        self.neighbours = NodesToHyperedge()
        self.cluster = NodesToHyperedge()
        self.score = nn.Linear(WIDTH, 1, bias=False)

    def forward(self, nodes: Tensor) -> Tensor:
        regions = nodes.shape[1]
        members, cluster = run_kmeans(nodes, max(1, min(CLUSTERS, regions // HYPEREDGE_SIZE)))
        near = self.neighbours(
            gather_rows(nodes, find_nearest(compute_distances(nodes), HYPEREDGE_SIZE))
        )
        far = gather_rows(self.cluster(gather_rows(nodes, members)), cluster)
        # A softmax over two linear scores is the sigmoid of their difference.
        difference = near - far
        return far + self.score(difference).sigmoid() * difference


class NodesToHyperedge(nn.Module):
    """Conv1D(T Z), where the members Z themselves give the row-stochastic matrix T."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = NodeLinear(HYPEREDGE_SIZE * WIDTH, HYPEREDGE_SIZE**2)
        self.kernel = nn.Parameter(torch.full((HYPEREDGE_SIZE,), 1 / HYPEREDGE_SIZE))
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, members: Tensor) -> Tensor:
        """Subjects x hyperedges x members x features, to subjects x hyperedges x features."""
        # Softmax over a last axis of four is slow, so the hyperedges go last.
        scores = self.transform(members.flatten(2)).mT.unflatten(1, (HYPEREDGE_SIZE, -1))
        shares = (self.kernel[:, None, None] * scores.softmax(dim=2)).sum(dim=1)
        return (shares.mT[..., None] * members).sum(dim=2) + self.bias


@torch.no_grad()
def run_kmeans(nodes: Tensor, clusters: int) -> tuple[Tensor, Tensor]:
    """Each cluster's members, nearest its centre first, and each node's cluster.

    Clusters start from evenly spaced regions, so a subject always gets the same ones. They are cut
    to the size of a hyperedge, or padded with the nodes nearest to them.
    """
    # Float64, so that rounding seldom decides between two nearly equal distances.
    nodes = nodes.double()
    centres = nodes[:, torch.arange(clusters) * nodes.shape[1] // clusters]
    for _ in range(KMEANS_STEPS):
        belongs = _assign_clusters(nodes, centres)[0].mT
        sizes = belongs.sum(dim=2, keepdim=True)
        centres = torch.where(sizes > 0, belongs @ nodes / sizes, centres)
    belongs, offsets = _assign_clusters(nodes, centres)
    squared = (offsets + nodes.square().sum(dim=2, keepdim=True)).clamp_min(0)
    outsiders_last = squared + (1 - belongs) * (2 * squared.amax(dim=(1, 2), keepdim=True))
    members = outsiders_last.mT.float().topk(HYPEREDGE_SIZE, largest=False).indices
    return members, belongs.max(dim=2).indices


def _assign_clusters(nodes: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Subjects x nodes x clusters: 1 at the nearest centre; |node - centre|^2 - |node|^2."""
    offsets = torch.baddbmm(centres.square().sum(dim=2)[:, None], nodes, centres.mT, alpha=-2)
    closest = offsets.min(dim=2, keepdim=True).indices
    return torch.zeros_like(offsets).scatter_(2, closest, 1.0), offsets
