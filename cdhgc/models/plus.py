"""The hypergraph network inside cdhgc-plus."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from cdhgc.models.cdhgc import Architecture, Families, generate_hyperedges
from cdhgc.models.convolution import CrossModalConvolution
from cdhgc.models.dropout import DrawnDropout
from cdhgc.models.network import Batch, Network, Recipe


class CompactCDHGC(Network):
    """One of CDHGC's dynamic layers, with structure in the values, a residual and a linear readout.

    A batch holds the topology's guides and, under each of `channels`, subjects x edges: how far
    each edge is from the training mean. The last channel gives the attention's keys.
    """

    recipe = Recipe(learning_rate=1e-2, weight_decay=0.1, batch_size=32)
    design = Architecture(width=32, layers=1)

    edge_at: Tensor

    def __init__(self, regions: int, channels: tuple[str, ...]) -> None:
        super().__init__()
        self.form = regions, channels
        width = self.design.width
        self.encoders = nn.ModuleDict({name: nn.Linear(regions, width) for name in channels})
        self.layer = CrossModalConvolution((width,) * 3, width, self.design.sizes, centred=False)
        self.readout = nn.Linear(regions * width, 1)
        nn.init.zeros_(self.readout.weight)
        self.dropout = DrawnDropout(regions, width, self.design.dropout)
        # With this gain, one weight decay is as strong for every atlas.
        self.gain = 10 / (regions * width) ** 0.5
        one, other = torch.triu_indices(regions, regions, 1)
        edge_at = torch.zeros(regions, regions, dtype=torch.long)
        edge_at[one, other] = 1 + torch.arange(len(one))
        self.register_buffer("edge_at", edge_at + edge_at.T, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        return pad(self.readout(self.embed(batch)[0].flatten(1) * self.gain), (1, 0))

    def embed(self, batch: Batch) -> tuple[Tensor, Families, Families]:
        """The regions' features, the hyperedges and their features."""
        encoded = [encode(self._matrix(batch[name])) for name, encode in self.encoders.items()]
        joint = torch.stack(encoded).sum(dim=0)
        families = generate_hyperedges(joint, batch, self.design)
        queries, keys = (layer_norm(each, each.shape[-1:]) for each in (joint, encoded[-1]))
        heard, features = self.layer(queries, keys, joint, families)
        return self.dropout((joint + heard).relu(), batch.get("draws")), families, features

    def _matrix(self, edges: Tensor) -> Tensor:
        flat = pad(edges, (1, 0)).gather(1, self.edge_at.view(1, -1).expand(len(edges), -1))
        return flat.view(-1, *self.edge_at.shape)
