"""Cross-GNN (Yang et al. 2023): a graph learned from how FC and SC agree, and distillation."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.layers import BatchNorm, Dropout, NodeLinear, build_mlp
from cdhgc.models.hypergraph import scale_sc
from cdhgc.models.network import Batch, Network, Recipe

CODE = 32
WIDTH = 64
DROPOUT = 0.2
DISTILLATION = 0.8
WARM_UP_EPOCHS = 50


class CrossGNN(Network):
    recipe = Recipe(3e-4, weight_decay=5e-5, batch_size=64)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.encoder = nn.GRU(regions, CODE, batch_first=True)
        self.functional = Stream()
        self.structural = Stream()
        self.head = build_mlp(regions * 2 * WIDTH, 128, 128, 30, 2, dropout=DROPOUT)

    def prepare(self, matrices: Batch) -> Batch:
        return {"fc": matrices["fc"], "sc": scale_sc(matrices["sc"])}

    def forward(self, batch: Batch) -> Tensor:
        return self.fuse(*self.encode(batch))

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        fc, sc = self.encode(batch)
        logits = self.fuse(fc, sc)
        from_fc = self.functional.side_head(fc.mean(dim=1))
        from_sc = self.structural.side_head(sc.mean(dim=1))
        strength = DISTILLATION * min(epoch / WARM_UP_EPOCHS, 1)
        return logits, strength * compute_distillation_loss(logits, from_fc, from_sc)

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The shared GRU runs along a subject's regions, never from one subject to the next."""
        fc, sc = self.encoder(torch.cat([batch["fc"], batch["sc"]]))[0].chunk(2)
        return self.functional.norm(fc), self.structural.norm(sc)

    def fuse(self, fc: Tensor, sc: Tensor) -> Tensor:
        graph = compute_correspondence(fc, sc)
        streams = [self.functional(graph, fc), self.structural(graph, sc)]
        return self.head(torch.cat(streams, dim=2).flatten(1))


class Stream(nn.Module):
    """One modality's layers."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = BatchNorm(CODE)
        self.side_head = build_mlp(CODE, 128, 30, 2, dropout=DROPOUT)
        self.transform = nn.Sequential(
            NodeLinear(2 * CODE, 128),
            nn.ReLU(),
            Dropout(DROPOUT),
            NodeLinear(128, WIDTH, bias=False),
            BatchNorm(WIDTH),
        )
        self.dropout = Dropout(DROPOUT)

    def forward(self, graph: Tensor, codes: Tensor) -> Tensor:
        nodes = self.transform(torch.cat([codes, graph @ codes], dim=2))
        for _ in range(2):
            nodes = self.dropout(nn.functional.leaky_relu(graph @ nodes))
        return nodes


def compute_correspondence(fc: Tensor, sc: Tensor) -> Tensor:
    """How well each region's code in one modality matches each in the other. Columns sum to 1."""
    agreement = fc @ sc.mT
    return ((agreement + agreement.mT) / 2).softmax(dim=2).mT


def compute_distillation_loss(fused: Tensor, fc: Tensor, sc: Tensor) -> Tensor:
    """KL(fused || FC) + KL(fused || SC) + KL(FC || SC) from logits, as means over elements."""
    first = torch.stack([fused, fused, fc]).log_softmax(dim=2)
    second = torch.stack([fc, sc, sc]).log_softmax(dim=2)
    return (first.exp() * (first - second)).sum(dim=0).mean()
