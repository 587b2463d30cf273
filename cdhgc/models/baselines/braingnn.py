"""BrainGNN (Li et al. 2021): a weight matrix for each region, and pooling that selects regions."""

import torch
from torch import Tensor, nn

from cdhgc.models.baselines.graphs import make_identity, zero_diagonal
from cdhgc.models.baselines.layers import build_mlp, pool_max_and_mean
from cdhgc.models.hypergraph import gather_rows
from cdhgc.models.network import Batch, Network, Recipe

WIDTH = 32
BASES = 8
SHRINKAGE = 0.1
PENALTY = 0.1


class BrainGNN(Network):
    recipe = Recipe(0.01, weight_decay=5e-3, batch_size=100, decay=0.5, decay_every=20)

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.first = Block(regions, regions)
        self.second = Block(regions, WIDTH)
        self.head = build_mlp(4 * WIDTH, 32, 512, 2, dropout=0.5, batch_norm=True)

    def prepare(self, matrices: Batch) -> Batch:
        edges = zero_diagonal(compute_partial_correlation(matrices["fc"]).abs())
        return {"profiles": matrices["fc"], "edges": edges, "attention": compute_attention(edges)}

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits_and_scores(batch)[0]

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor]:
        logits, first, second = self.compute_logits_and_scores(batch)
        separation = compute_separation_loss(first) + compute_separation_loss(second)
        return logits, PENALTY * (separation + compute_consistency_loss(first.sigmoid(), labels))

    def compute_logits_and_scores(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, and each block's pooling scores before their sigmoid."""
        messages = self.first.messages(batch["profiles"])
        half, kept, first_scores = self.first(batch["attention"], messages)

        edges = gather_rows(batch["edges"], kept)
        edges = edges.gather(2, kept[:, None].expand(-1, kept.shape[1], -1))
        edges += make_identity(edges)
        # Back in their own rows, the kept regions meet their own matrices in one product.
        scattered = torch.zeros_like(messages).scatter(1, kept[..., None].expand_as(half), half)
        messages = gather_rows(self.second.messages(scattered), kept)
        quarter, _, second_scores = self.second(compute_attention(edges @ edges), messages)

        logits = self.head(torch.cat([pool_max_and_mean(half), pool_max_and_mean(quarter)], dim=1))
        return logits, first_scores, second_scores


class Block(nn.Module):
    """A region-aware convolution, then pooling that keeps the better half of the nodes."""

    def __init__(self, regions: int, inputs: int) -> None:
        super().__init__()
        self.communities = nn.Parameter(torch.empty(regions, BASES).uniform_(-1, 1) / regions**0.5)
        self.bases = nn.Linear(BASES, inputs * WIDTH)
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.direction = nn.Parameter(torch.randn(WIDTH) / WIDTH**0.5)

    def messages(self, features: Tensor) -> Tensor:
        """Each region's features times that region's own mixture of the bases."""
        matrices = self.bases(self.communities.relu()).unflatten(1, (-1, WIDTH))
        return (features.transpose(0, 1) @ matrices).transpose(0, 1).contiguous()

    def forward(self, attention: Tensor, messages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The kept nodes' gated features, their indices, and every node's score."""
        nodes = torch.baddbmm(self.bias, attention, messages)
        scores = nodes @ nn.functional.normalize(self.direction, dim=0)
        best, kept = scores.topk((scores.shape[1] + 1) // 2)
        return gather_rows(nodes, kept) * best.sigmoid()[..., None], kept, scores


def compute_attention(edges: Tensor) -> Tensor:
    """The softmax of each node's edge weights, with a self-loop of weight 1."""
    return (zero_diagonal(edges) + make_identity(edges)).softmax(dim=2)


def compute_partial_correlation(fc: Tensor) -> Tensor:
    """Real FC is often singular or indefinite: negative eigenvalues are clipped, and all shrunk."""
    values, vectors = torch.linalg.eigh((zero_diagonal(fc) + make_identity(fc)).double())
    values = (1 - SHRINKAGE) * values.clamp_min(0) + SHRINKAGE
    precision = vectors / values[:, None] @ vectors.mT
    scale = precision.diagonal(dim1=1, dim2=2).rsqrt()
    return (-precision * scale[:, None] * scale[..., None]).to(fc.dtype)


def compute_separation_loss(scores: Tensor) -> Tensor:
    """Pushes the sigmoid of the upper half of the scores to 1, and of the lower half to 0."""
    ranked = scores.sort(dim=1).values
    half = max(1, scores.shape[1] // 2)
    softplus = nn.functional.softplus
    return softplus(-ranked[:, -half:]).mean() + softplus(ranked[:, :half]).mean()


def compute_consistency_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The variance of each region's score within a class, summed over regions and classes."""
    variances = [scores[labels == label].var(dim=0, correction=0) for label in labels.unique()]
    return torch.stack(variances).sum()
