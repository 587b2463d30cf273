"""BrainIB (Zheng et al. 2024): classify a learned subgraph, under an information bottleneck."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import make_identity, select_strongest_edges
from cdhgc.models.baselines.layers import BatchNorm, Dropout, NodeLinear
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 128
LAYERS = 4
EDGE_SHARE = 0.2
BOTTLENECK = 0.001
RENYI_ORDER = 1.01
KERNEL_NEIGHBOURS = 10


class BrainIB(Network):
    recipe = Recipe(1e-3, batch_size=32, decay=0.5, decay_every=50)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.generator = nn.Sequential(
            NodeLinear(regions, 32), nn.ReLU(), NodeLinear(32, regions + regions % 2), nn.Sigmoid()
        )
        self.layers = nn.ModuleList(map(_build_gin_layer, [regions] + [WIDTH] * (LAYERS - 1)))
        self.head = nn.Sequential(Dropout(0.5), nn.Linear(regions + LAYERS * WIDTH, 2))

    def prepare(self, matrices: Batch) -> Batch:
        return {
            "profiles": matrices["fc"],
            "graph": select_strongest_edges(matrices["fc"], EDGE_SHARE),
        }

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.embed_subgraph(batch))

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        # The whole graph is a fixed reference. It must not enter the running statistics, because
        # only subgraphs are classified.
        self.layers.eval()
        with torch.no_grad():
            whole = self.embed(batch["graph"], batch["profiles"])
        self.layers.train(self.training)
        part = self.embed_subgraph(batch)
        return self.head(part), BOTTLENECK * compute_mutual_information(whole, part)

    def mask(self, profiles: Tensor) -> Tensor:
        """Keeps one entry of each neighbouring pair: a draw in training, else the likelier.

        The draw is a hard Gumbel-softmax, which for two choices is a sigmoid with logistic noise.
        """
        pairs = self.generator(profiles).unflatten(2, (-1, 2))
        margin = pairs[..., 0] - pairs[..., 1]
        if self.training:
            margin = margin + torch.rand_like(margin).logit_(eps=1e-7)
        soft = margin.sigmoid()
        first = (margin > 0) + (soft - soft.detach())
        return torch.stack([first, 1 - first], dim=3).flatten(2)[..., : profiles.shape[1]]

    def embed_subgraph(self, batch: Batch) -> Tensor:
        return self.embed(batch["graph"] * self.mask(batch["profiles"]), batch["profiles"])

    def embed(self, graph: Tensor, nodes: Tensor) -> Tensor:
        """The node means of the input and of each GIN layer."""
        looped = graph + make_identity(graph)
        sums = [nodes.sum(dim=1)]
        for layer in self.layers:
            nodes = layer(looped @ nodes)
            sums.append(nodes.sum(dim=1))
        return torch.cat(sums, dim=1) / nodes.shape[1]


def _build_gin_layer(inputs: int) -> nn.Module:
    return nn.Sequential(
        NodeLinear(inputs, WIDTH),
        nn.ReLU(),
        NodeLinear(WIDTH, WIDTH, bias=False),
        BatchNorm(WIDTH),
        nn.ReLU(),
    )


def compute_mutual_information(first: Tensor, second: Tensor) -> Tensor:
    """The matrix-based Renyi estimate, in bits, from two embeddings of the same subjects."""
    one, other = _compute_kernel(first), _compute_kernel(second)
    return (compute_entropy(one) + compute_entropy(other) - compute_entropy(one * other)).to(
        second.dtype
    )


def compute_entropy(kernel: Tensor) -> Tensor:
    spectrum = torch.linalg.eigvalsh(kernel / kernel.trace()).abs()
    return spectrum.pow(RENYI_ORDER).sum().log2() / (1 - RENYI_ORDER)


def _compute_kernel(embedding: Tensor) -> Tensor:
    """Gaussian, as wide as the mean distance to a subject's nearest others."""
    rows = embedding.double()
    squared = torch.cdist(rows, rows).square()
    nearest = squared.detach().sort(dim=1).values[:, 1 : KERNEL_NEIGHBOURS + 1].sqrt()
    width = nearest.mean().nan_to_num().clamp_min(1e-4)
    return torch.exp(-squared / width**2)
