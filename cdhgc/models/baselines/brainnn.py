"""BrainNN (Zhu et al. 2022): edge-weighted messages, and contrast between FC and SC."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import select_strongest_edges
from cdhgc.models.baselines.layers import BatchNorm, NodeLinear, build_mlp
from cdhgc.models.hypergraph import scale_sc
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 64
EDGE_SHARE = 0.2
DEGREE_STATISTICS = 5


class BrainNN(Network):
    recipe = Recipe(1e-3, batch_size=16)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.functional = Encoder()
        self.structural = Encoder()
        self.head = build_mlp(WIDTH, WIDTH, 2)

    def prepare(self, matrices: Batch) -> Batch:
        inputs: Batch = {}
        for name, matrix in (("fc", matrices["fc"]), ("sc", scale_sc(matrices["sc"]))):
            graph = select_strongest_edges(matrix, EDGE_SHARE)
            inputs |= {name: matrix * graph, f"{name}_degrees": compute_degree_profile(graph)}
        return inputs

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits_and_contrast(batch)[0]

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        return self.compute_logits_and_contrast(batch)

    def compute_logits_and_contrast(self, batch: Batch) -> tuple[Tensor, Tensor]:
        fc_nodes, fc_graph = self.functional(batch["fc"], batch["fc_degrees"])
        sc_nodes, sc_graph = self.structural(batch["sc"], batch["sc_degrees"])
        contrast = compute_contrastive_loss(fc_nodes, sc_graph) + compute_contrastive_loss(
            sc_nodes, fc_graph
        )
        return self.head((fc_graph + sc_graph) / 2), contrast / 2


class Encoder(nn.Module):
    """One modality's node embeddings and graph vector."""

    def __init__(self) -> None:
        super().__init__()
        self.standardise = BatchNorm(DEGREE_STATISTICS)
        self.layers = nn.ModuleList([Messages(DEGREE_STATISTICS), Messages(WIDTH)])
        self.norms = nn.ModuleList([BatchNorm(WIDTH), BatchNorm(WIDTH)])
        self.residual = build_mlp(WIDTH, WIDTH, WIDTH)

    def forward(self, graph: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        nodes = self.standardise(degrees)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            nodes = norm(layer(graph, nodes))
        pooled = nodes.mean(dim=1)
        return nodes, pooled + self.residual(pooled)


class Messages(nn.Module):
    """Node i gets the sum over its neighbours j of MLP([h_i, h_j, w_ij]).

    The MLP's first map splits into one for each argument, and its last commutes with the sum, so
    only the ReLU between them is computed for each edge.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.own = NodeLinear(inputs, WIDTH)
        self.other = NodeLinear(inputs, WIDTH, bias=False)
        self.edge = nn.Parameter(torch.empty(WIDTH).uniform_(-1, 1))
        self.output = NodeLinear(WIDTH, WIDTH, bias=False)

    def forward(self, graph: Tensor, nodes: Tensor) -> Tensor:
        subject_count, regions, _ = graph.shape
        rows = graph.flatten(0, 1)
        receiver, column = rows.nonzero(as_tuple=True)
        sender = receiver - receiver % regions + column
        own, other = self.own(nodes).flatten(0, 1), self.other(nodes).flatten(0, 1)
        hidden = own.index_select(0, receiver).add_(other.index_select(0, sender))
        hidden = hidden.addmm_(rows[receiver, column, None], self.edge[None]).relu_()
        summed = torch.zeros_like(own).index_add_(0, receiver, hidden)
        return self.output(summed.view(subject_count, regions, WIDTH))


def compute_degree_profile(graph: Tensor) -> Tensor:
    """A node's degree, and the least, greatest, mean and standard deviation of its neighbours'."""
    degree = graph.sum(dim=2)
    around = graph * degree[:, None]
    count = degree.clamp_min(1)
    mean = around.sum(dim=2) / count
    variance = (graph * (around - mean[..., None]).square()).sum(dim=2) / count
    greatest = around.amax(dim=2)
    least = around.where(graph > 0, greatest[..., None]).amin(dim=2)
    return torch.stack([degree, least, greatest, mean, variance.sqrt()], dim=2)


def compute_contrastive_loss(nodes: Tensor, graphs: Tensor) -> Tensor:
    """Jensen-Shannon: nodes should match their own subject's graph vector and nobody else's."""
    scores = (nodes @ graphs.T).transpose(1, 2) / nodes.shape[2] ** 0.5
    same = torch.eye(len(graphs), dtype=torch.bool, device=graphs.device)
    matched = nn.functional.softplus(-scores[same]).mean()
    return matched + nn.functional.softplus(scores[~same]).mean() if len(graphs) > 1 else matched
