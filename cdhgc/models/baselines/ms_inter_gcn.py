"""MS-Inter-GCN (Xia et al. 2025): one graph of both modalities, joined by learned couplings."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import (
    normalise_adjacency,
    select_strongest_in_rows,
    zero_diagonal,
)
from cdhgc.models.baselines.layers import Dropout, GraphConvolution, NodeLinear, build_mlp
from cdhgc.models.network import Batch, Network, Recipe

CODE = 64
WIDTH = 32
EDGE_SHARE = 0.1
MODALITIES = ("fc", "sc")


class MSInterGCN(Network):
    # A weight decay of 1e-3 is the gradient of the penalty 0.0005 |W|^2.
    recipe = Recipe(8e-4, weight_decay=1e-3, batch_size=5, decay=0.5, decay_every=6)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleDict({name: NodeLinear(regions, CODE) for name in MODALITIES})
        self.decoder = nn.ModuleDict({name: GraphConvolution(CODE, regions) for name in MODALITIES})
        self.interaction = nn.Sequential(
            nn.Linear(2 * CODE, 1), nn.Flatten(), build_mlp(regions, 29, regions), nn.ReLU()
        )
        self.convolution = GraphConvolution(CODE, WIDTH)
        self.head = nn.Sequential(
            nn.Flatten(), Dropout(0.5), build_mlp(2 * regions * WIDTH, 128, 2)
        )

    def prepare(self, matrices: Batch) -> Batch:
        inputs: Batch = {}
        for name in MODALITIES:
            profiles = zero_diagonal(matrices[name])
            largest = profiles.abs().amax(dim=(1, 2), keepdim=True)
            profiles = profiles / largest.where(largest > 0, 1)
            count = max(1, round(EDGE_SHARE * profiles.shape[1]))
            edges = profiles.abs() * select_strongest_in_rows(profiles, count)
            graph = normalise_adjacency(edges)
            inputs |= {
                name: profiles,
                f"{name}_edges": edges,
                f"{name}_graph": graph,
                f"{name}_smoothed": graph @ profiles,
            }
        return inputs

    def forward(self, batch: Batch) -> Tensor:
        return self.classify(batch, self.encode(batch))

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        codes = self.encode(batch)
        errors = [
            nn.functional.mse_loss(self.decoder[name](batch[f"{name}_graph"], code), batch[name])
            for name, code in zip(MODALITIES, codes, strict=True)
        ]
        return self.classify(batch, codes), torch.stack(errors).mean()

    def encode(self, batch: Batch) -> list[Tensor]:
        return [self.encoder[name](batch[f"{name}_smoothed"]).relu() for name in MODALITIES]

    def classify(self, batch: Batch, codes: list[Tensor]) -> Tensor:
        coupling = self.interaction(torch.cat(codes, dim=2))
        graph = normalise_adjacency(
            build_joint_graph(batch["fc_edges"], batch["sc_edges"], coupling)
        )
        return self.head(self.convolution(graph, torch.cat(codes, dim=1)).relu())


def build_joint_graph(fc: Tensor, sc: Tensor, coupling: Tensor) -> Tensor:
    """[[FC, diag u], [diag u, SC]]: a region's two nodes are linked by its coupling u."""
    link = coupling.diag_embed()
    return torch.cat([torch.cat([fc, link], dim=2), torch.cat([link, sc], dim=2)], dim=1)
