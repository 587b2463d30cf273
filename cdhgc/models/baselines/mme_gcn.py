"""MME-GCN (Liu et al. 2022): structural edges that predict the label strengthen functional ones."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import (
    extract_upper_triangle,
    normalise_adjacency,
    select_strongest_edges,
)
from cdhgc.models.baselines.layers import GraphConvolution, NodeLinear, build_mlp, pool_max_and_mean
from cdhgc.models.hypergraph import scale_sc
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 64
EDGE_SHARE = 0.2
EDGES_TRIED_PER_SPLIT = 0.1


class MMEGCN(Network):
    recipe = Recipe(1e-3, batch_size=16)
    importance: Tensor

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.register_buffer("importance", torch.zeros(regions, regions))
        self.first = NodeLinear(regions, WIDTH)
        self.layers = nn.ModuleList(GraphConvolution(WIDTH, WIDTH) for _ in range(2))
        self.head = build_mlp(2 * WIDTH, WIDTH, 2, dropout=0.5)

    def prefit(self, matrices: Iterable[Batch], labels: Tensor, weights: Tensor) -> None:
        """Each SC edge's importance to boosted trees, scaled so that the greatest is 1."""
        from sklearn.ensemble import GradientBoostingClassifier

        trees = GradientBoostingClassifier(
            max_features=EDGES_TRIED_PER_SPLIT, random_state=int(torch.randint(2**31, ()))
        )
        edges = torch.cat([extract_upper_triangle(scale_sc(batch["sc"])) for batch in matrices])
        trees.fit(edges.cpu().numpy(), labels.cpu().numpy(), weights.cpu().numpy())
        gains = self.importance.new_tensor(trees.feature_importances_).nan_to_num().clamp_min(0)
        regions = len(self.importance)
        rows, columns = torch.triu_indices(regions, regions, offset=1)
        scaled = nn.functional.normalize(gains, p=torch.inf, dim=0)
        self.importance[rows, columns] = self.importance[columns, rows] = scaled

    def prepare(self, matrices: Batch) -> Batch:
        fc = matrices["fc"]
        graph = normalise_adjacency(
            fc.abs() * select_strongest_edges(fc, EDGE_SHARE) * (1 + self.importance)
        )
        return {"graph": graph, "smoothed": graph @ fc}

    def forward(self, batch: Batch) -> Tensor:
        nodes = self.first(batch["smoothed"]).relu()
        for layer in self.layers:
            nodes = layer(batch["graph"], nodes).relu()
        return self.head(pool_max_and_mean(nodes))
