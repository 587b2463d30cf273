"""What the training loop asks of a network."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn

Batch = dict[str, Tensor]
"""Named tensors whose first axis is subjects."""


@dataclass(frozen=True)
class Recipe:
    """Adam's settings. The learning rate is multiplied by `decay` every `decay_every` epochs."""

    learning_rate: float
    weight_decay: float = 0.0
    batch_size: int = 16
    decay: float = 1.0
    decay_every: int = 1


class Network(nn.Module):
    """Built from the number of regions. `forward(batch)` gives logits, subjects x 2.

    `matrices` holds `fc`, or `fc`, `sc` and `topology` (0 or 1): float32, subjects x regions x
    regions, without NaN. In evaluation mode a subject's logits depend on nobody else in the batch.

    Networks of one class and one `form` train as one stacked model. To have a form, a network must
    have no penalty and no running statistics, shapes that no data decide, and no randomness but
    `batch["draws"]` (see DrawnDropout).
    """

    recipe: Recipe
    form: Hashable | None = None

    def prefit(self, matrices: Iterable[Batch], labels: Tensor, weights: Tensor) -> None:
        """Fit what gradients do not, on the training subjects. Store it in buffers to save it."""

    def prepare(self, matrices: Batch) -> Batch:
        """Each subject's inputs, computed once, from their own matrices and what `prefit` kept."""
        return matrices

    def logits_and_penalty(
        self, batch: Batch, labels: Tensor, weights: Tensor, epoch: int
    ) -> tuple[Tensor, Tensor | float]:
        """The training pass. The penalty is added to the weighted cross-entropy of the logits."""
        return self(batch), 0.0


def compute_weighted_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean over the last axis of `labels`.

    `weights` average 1 over the training set, so a batch's classes need not be balanced.
    """
    each = nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    return (each.view_as(weights) * weights).mean(dim=-1)
