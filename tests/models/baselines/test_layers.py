import pytest
import torch
from torch.testing import assert_close

from cdhgc.models.baselines.layers import BatchNorm, GraphConvolution, NodeLinear


@pytest.mark.parametrize("shape", [(1, 1, 5), (3, 7, 5), (20, 300, 5)])
def test_node_linear_is_a_linear_map(shape):
    layer, nodes = NodeLinear(5, 4), torch.randn(shape)
    assert_close(layer(nodes), nodes @ layer.weight.T + layer.bias)


def test_batch_norm_is_torchs_over_subjects_and_nodes():
    ours, theirs, nodes = BatchNorm(4), torch.nn.BatchNorm1d(4), 3 + torch.randn(2, 5, 4)
    for training in (True, False):
        assert_close(ours.train(training)(nodes), theirs.train(training)(nodes.mT).mT)


def test_batch_norm_of_one_row_uses_and_keeps_the_running_values():
    norm, row = BatchNorm(2), torch.tensor([[3.0, -1]])
    assert_close(norm(row), row, atol=1e-4, rtol=0)
    assert not norm.running_mean.any()


def test_graph_convolution_adds_its_bias_after_the_graph():
    layer, graph, nodes = GraphConvolution(3, 2), torch.rand(2, 4, 4), torch.randn(2, 4, 3)
    torch.nn.init.ones_(layer.bias)
    assert_close(layer(graph, nodes), graph @ nodes @ layer.linear.weight.T + 1)
