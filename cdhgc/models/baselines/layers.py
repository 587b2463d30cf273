"""Layers that the compared methods share. Features are on the last axis."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class NodeLinear(nn.Linear):
    """A linear map of subjects x nodes x features."""

    def forward(self, nodes: Tensor) -> Tensor:
        if not nodes.is_cpu:
            return super().forward(nodes)
        # A 1 x 1 convolution runs on oneDNN: on AMD processors, twice as fast as MKL's product.
        # Dilation does nothing to such a kernel, but makes torch pick oneDNN for small batches too.
        image = nodes.unsqueeze(2).permute(0, 3, 1, 2)
        mapped = nn.functional.conv2d(image, self.weight[..., None, None], self.bias, dilation=2)
        return mapped.permute(0, 2, 3, 1).squeeze(2)


class BatchNorm(nn.BatchNorm1d):
    """Normalises over all leading axes. A single row has no variance, so it uses running values."""

    def forward(self, features: Tensor) -> Tensor:
        rows = features.reshape(-1, self.num_features)
        from_batch = self.training and len(rows) > 1
        return nn.functional.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, from_batch
        ).view_as(features)


class Dropout(nn.Dropout):
    """As torch's, whose Bernoulli draws take three times as long on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and self.p):
            return features
        return features * torch.rand_like(features).ge_(self.p).div_(1 - self.p)


def build_mlp(*widths: int, dropout: float = 0.0, batch_norm: bool = False) -> nn.Sequential:
    """Linear layers, with ReLU, then batch norm if asked, then dropout between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        norm = [BatchNorm(outputs)] if batch_norm else []
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), *norm, Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


class GraphConvolution(nn.Module):
    """`graph` X W + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = NodeLinear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, graph: Tensor, nodes: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, graph, self.linear(nodes))


def pool_max_and_mean(nodes: Tensor) -> Tensor:
    return torch.cat([nodes.max(dim=1).values, nodes.mean(dim=1)], dim=1)
