"""The cross-modal hypergraph convolution: regions to hyperedges, and back."""

import torch
from torch import Tensor, nn

from cdhgc.models.hypergraph import add_rows, gather_rows

# Added to a score to leave it out of a softmax. Unlike -inf, it gives no NaN when all are left out.
_LEFT_OUT = -1e30


class NodeConvolution(nn.Module):
    """A hyperedge's feature: attention among its k members, then a learned sum of the k rows."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((k,), 1 / k))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, scores: Tensor, values: Tensor, members: Tensor) -> Tensor:
        """`scores` holds the attention score of every pair of regions."""
        # Hyperedges go last: a softmax over a short last axis is ten times slower.
        slots, present = members.mT.clamp_min(0), (members.mT >= 0).to(values.dtype)
        pairs = slots[:, :, None] * values.shape[1] + slots[:, None]
        within = scores.flatten(1).gather(1, pairs.flatten(1)).view_as(pairs)
        transform = (within + _LEFT_OUT * (1 - present[:, None])).softmax(dim=2)
        shares = (transform * (self.weight[:, None] * present)[:, :, None]).sum(dim=1)
        return (shares[..., None] * gather_rows(values, slots)).sum(dim=1) + self.bias


class CrossModalConvolution(nn.Module):
    """One layer over families of hyperedges; `sizes` gives each family's k.

    `widths` are those of the queries, keys and values that come in. With `centred`, a region
    hears only the hyperedges that are centred on it.
    """

    def __init__(
        self, widths: tuple[int, int, int], width: int, sizes: dict[str, int], *, centred: bool
    ) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(each, width, bias=False) for each in widths)
        self.pool = nn.ModuleDict({family: NodeConvolution(k) for family, k in sizes.items()})
        self.score = nn.Sequential(
            nn.Linear(width, width // 4), nn.ReLU(), nn.Linear(width // 4, 1)
        )
        self.centred = centred

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, families: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The regions' new features, before any activation, and the hyperedges' features."""
        # (q WQ)(k WK)^T = q (WQ WK^T) k^T, which projects the regions once and not twice.
        bilinear = self.query.weight.T @ self.key.weight / self.key.out_features**0.5
        scores = queries @ bilinear @ keys.mT
        values = self.value(values)
        features = {
            family: self.pool[family](scores, values, members)
            for family, members in families.items()
        }
        return self._to_regions(values, families, features), features

    def _to_regions(
        self, values: Tensor, families: dict[str, Tensor], features: dict[str, Tensor]
    ) -> Tensor:
        heard = [members[..., :1] if self.centred else members for members in families.values()]
        pairs = list(zip(heard, features.values(), strict=True))
        scores = [self.score(feature).expand_as(members).flatten(1) for members, feature in pairs]
        indices = [members.flatten(1) for members in heard]
        attention, covered = _compute_region_softmax(
            torch.cat(scores, dim=1), torch.cat(indices, dim=1), values.shape[1]
        )
        # A region in no hyperedge keeps its own value.
        updated = values * ~covered[..., None]
        shares = attention.split([each.shape[1] for each in indices], dim=1)
        for (members, feature), share in zip(pairs, shares, strict=True):
            said = share.view_as(members)[..., None] * feature[:, :, None]
            updated = add_rows(updated, members, said)
        return updated


def _compute_region_softmax(scores: Tensor, indices: Tensor, regions: int) -> tuple[Tensor, Tensor]:
    """A softmax over the `places` that hold the same region, and whether a region has any."""
    present, indices = indices >= 0, indices.clamp_min(0)
    scores = scores.masked_fill(~present, _LEFT_OUT)
    nothing = scores.new_zeros(len(scores), regions)
    greatest = (nothing + _LEFT_OUT).scatter_reduce(1, indices, scores.detach(), "amax")
    powers = (scores - greatest.gather(1, indices)).exp() * present
    totals = nothing.scatter_add(1, indices, powers)
    return powers / totals.gather(1, indices).clamp_min(0.5), totals > 0
