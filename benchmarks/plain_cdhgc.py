"""CDHGC and its training as one would first write them in batched PyTorch: the yardstick.

It has the library's weights, inputs and batch size, and a test holds it to the same logits. All
that has no weights is computed once, and there is no loop over subjects or hyperedges.
"""

import torch
from torch import Tensor
from torch.nn import functional as fn

from cdhgc.models.cdhgc import CDHGC
from cdhgc.models.network import Batch


class PlainCDHGC(CDHGC):
    def forward(self, batch: Batch) -> Tensor:
        design = self.design
        joint = self.functional(batch["functional"]).relu()
        structural = fn.layer_norm(self.structural(batch["structural"]).relu(), [design.width])
        subject = torch.arange(len(joint), device=joint.device)[:, None, None]
        for layer in self.layers:
            queries = layer.query(fn.layer_norm(joint, [design.width]))
            keys, values = layer.key(structural), layer.value(joint)
            features, incidences = [], []
            for family, (members, present) in self.nearest(joint.detach(), batch).items():
                scores = queries[subject, members] @ keys[subject, members].mT / design.width**0.5
                transform = scores.masked_fill(~present[:, :, None], -torch.inf).softmax(dim=3)
                pool = layer.pool[family]
                rows = transform @ values[subject, members]
                features.append(((pool.weight * present)[..., None] * rows).sum(dim=2) + pool.bias)
                nobody = present.new_zeros(*members.shape[:2], joint.shape[1])
                incidences.append(nobody.scatter(2, members, present))
            hyperedges, adjacent = torch.cat(features, dim=1), torch.cat(incidences, dim=1).mT
            attention = layer.score(hyperedges).mT.masked_fill(~adjacent, -torch.inf).softmax(dim=2)
            joint = fn.dropout((attention @ hyperedges).relu(), design.dropout, self.training)
        return self.readout(joint)

    def nearest(self, joint: Tensor, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        """Each family's members, centre first, and which of them are within reach."""
        distance = torch.cdist(joint, joint)
        distance.diagonal(dim1=1, dim2=2).fill_(-1)
        unreachable = batch["component"][:, None] != batch["component"][..., None]
        from_hub = distance.take_along_dim(batch["hubs"][..., None], dim=1)
        candidates = {
            "t-knn": distance.masked_fill(unreachable, torch.inf),
            "tcs": from_hub.masked_fill(batch["far_from_hub"], torch.inf),
        }
        nearest = {
            family: candidates[family].topk(k, largest=False)
            for family, k in self.design.sizes.items()
        }
        return {family: (each.indices, each.values.isfinite()) for family, each in nearest.items()}


def train_plainly(network: CDHGC, inputs: Batch, labels: Tensor, epochs: int) -> None:
    recipe = network.recipe
    optimiser = torch.optim.Adam(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )
    balance = len(labels) / (2 * labels.bincount())
    network.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(labels), device=labels.device).split(recipe.batch_size):
            logits = network({name: tensor[rows] for name, tensor in inputs.items()})
            loss = fn.cross_entropy(logits, labels[rows], weight=balance)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    network.eval()
