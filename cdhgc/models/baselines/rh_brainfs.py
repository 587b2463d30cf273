"""RH-BrainFS (Ye et al. 2023): subgraph networks whose modalities meet only in a few tokens."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import make_identity, select_strongest_edges
from cdhgc.models.baselines.layers import BatchNorm, Dropout, NodeLinear, build_mlp
from cdhgc.models.hypergraph import gather_rows, scale_sc
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 256
FEED_FORWARD = 2048
HEADS = 4
TOKENS = 4
EDGE_SHARE = 0.12
NEIGHBOURS = 5
MODALITIES = ("fc", "sc")


class RHBrainFS(Network):
    recipe = Recipe(5e-4, weight_decay=1e-3, batch_size=32, decay=0.8, decay_every=50)
    priority: Tensor

    def __init__(self, regions: int) -> None:
        super().__init__()
        # One draw for everyone, so that a subject's subgraphs depend on nobody else.
        self.register_buffer("priority", 1.0 + torch.randperm(regions**2).view(regions, regions))
        self.tokens = nn.Parameter(torch.randn(TOKENS, WIDTH))
        self.embed = nn.ModuleDict({name: NodeLinear(regions, WIDTH) for name in MODALITIES})
        self.first = FusionLayer()
        self.between = nn.Sequential(BatchNorm(WIDTH), nn.ReLU(), Dropout(0.3))
        self.second = FusionLayer()
        self.head = build_mlp(WIDTH, WIDTH, 2)

    def prepare(self, matrices: Batch) -> Batch:
        inputs = {"fc": matrices["fc"], "sc": scale_sc(matrices["sc"])}
        for name in MODALITIES:
            graph = select_strongest_edges(inputs[name], EDGE_SHARE)
            inputs[f"{name}_members"], inputs[f"{name}_links"] = sample_subgraphs(
                graph, self.priority
            )
        return inputs

    def forward(self, batch: Batch) -> Tensor:
        subject_count, regions, _ = batch["fc"].shape
        nodes = [self.embed[name](batch[name]) for name in MODALITIES]
        tokens = self.tokens.expand(subject_count, -1, -1)
        nodes, tokens = self.first(batch, nodes, tokens, update_nodes=True)
        joined = self.between(torch.cat([*nodes, tokens], dim=1))
        *nodes, tokens = joined.split([regions, regions, TOKENS], dim=1)
        # Only the tokens are read out, so the last layer need not update the nodes.
        _, tokens = self.second(batch, nodes, tokens, update_nodes=False)
        return self.head(tokens.mean(dim=1))


class FusionLayer(nn.Module):
    """Each modality has its own networks, and shares only the mean of its copy of the tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.ModuleDict({name: SubgraphGIN() for name in MODALITIES})
        self.attend = nn.ModuleDict({name: TransformerLayer() for name in MODALITIES})

    def forward(
        self, batch: Batch, nodes: list[Tensor], tokens: Tensor, *, update_nodes: bool
    ) -> tuple[list[Tensor], Tensor]:
        outputs = []
        for name, own in zip(MODALITIES, nodes, strict=True):
            local = self.local[name](own, batch[f"{name}_members"], batch[f"{name}_links"])
            sequence = torch.cat([local, tokens], dim=1)
            outputs.append(self.attend[name](sequence if update_nodes else tokens, sequence))
        fc, sc = outputs
        return [fc[:, :-TOKENS], sc[:, :-TOKENS]], (fc[:, -TOKENS:] + sc[:, -TOKENS:]) / 2


class SubgraphGIN(nn.Module):
    """One GIN layer inside each subgraph. The subgraph's mean becomes its root's feature."""

    def __init__(self) -> None:
        super().__init__()
        self.epsilon = nn.Parameter(torch.zeros(()))
        self.first = NodeLinear(WIDTH, WIDTH, bias=False)
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.second = NodeLinear(WIDTH, WIDTH, bias=False)
        self.norm = BatchNorm(WIDTH)
        self.dropout = Dropout(0.5)

    def forward(self, nodes: Tensor, members: Tensor, links: Tensor) -> Tensor:
        # The first map commutes with the sum, so it is applied to a node once, not per subgraph.
        inside = gather_rows(self.first(nodes), members)
        summed = (links + (1 + self.epsilon) * make_identity(links)) @ inside
        hidden = self.second((summed + self.bias).relu().flatten(1, 2))
        hidden = self.dropout(self.norm(hidden).relu()).view_as(inside)
        present = (members >= 0).to(hidden.dtype)[:, :, None]
        return (present / present.sum(dim=3, keepdim=True) @ hidden).squeeze(2)


class TransformerLayer(nn.Module):
    """A standard post-norm encoder layer, computed only for the rows given as `queries`."""

    def __init__(self) -> None:
        super().__init__()
        self.query = NodeLinear(WIDTH, WIDTH)
        self.key_value = NodeLinear(WIDTH, 2 * WIDTH)
        self.output = NodeLinear(WIDTH, WIDTH)
        self.widen = NodeLinear(WIDTH, FEED_FORWARD)
        self.narrow = NodeLinear(FEED_FORWARD, WIDTH)
        self.norm1 = nn.LayerNorm(WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.dropout = Dropout(0.1)

    def forward(self, queries: Tensor, sequence: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query(queries), *self.key_value(sequence).chunk(2, dim=2))
        )
        attention = self.dropout((query / query.shape[3] ** 0.5 @ key.mT).softmax(dim=3))
        heard = self.output((attention @ value).transpose(1, 2).flatten(2))
        rows = self.norm1(queries + self.dropout(heard))
        return self.norm2(rows + self.dropout(self.narrow(self.dropout(self.widen(rows).relu()))))


def sample_subgraphs(graph: Tensor, priority: Tensor) -> tuple[Tensor, Tensor]:
    """Each node with its neighbours of highest priority, -1 where it lacks one, and their edges."""
    subject_count, regions, _ = graph.shape
    chance, neighbours = (graph * priority).topk(min(NEIGHBOURS, regions))
    roots = torch.arange(regions, device=graph.device).expand(subject_count, -1)[..., None]
    members = torch.cat([roots, neighbours.masked_fill(chance == 0, -1)], dim=2)
    # Index -1 reads the added row and column of zeros.
    padded = nn.functional.pad(graph, (0, 1, 0, 1))
    subject = torch.arange(subject_count, device=graph.device)[:, None, None, None]
    return members, padded[subject, members[..., None], members[:, :, None]]
