"""Dropout that draws no random numbers while it runs."""

import torch
from torch import Tensor, nn

DRAWS = 2**13


class DrawnDropout(nn.Module):
    """A subject's mask is a window on one long random mask, and starts where their draw says.

    So a network's masks follow from its own seed, whichever others train beside it.
    """

    kept: Tensor

    def __init__(self, regions: int, width: int, rate: float, layers: int = 1) -> None:
        super().__init__()
        kept = torch.rand(DRAWS + layers * regions, width).ge_(rate).div_(1 - rate)
        self.register_buffer("kept", kept, persistent=False)

    def forward(self, features: Tensor, draws: Tensor | None, layer: int = 0) -> Tensor:
        """`draws` has a whole number below DRAWS for each subject. Only training gives them."""
        if draws is None:
            return features
        regions = features.shape[1]
        window = torch.arange(layer * regions, (layer + 1) * regions, device=draws.device)
        return features * nn.functional.embedding(draws[:, None] + window, self.kept)
