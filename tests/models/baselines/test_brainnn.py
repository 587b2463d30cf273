import math
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from cdhgc.models.baselines.brainnn import (
    BrainNN,
    Messages,
    compute_contrastive_loss,
    compute_degree_profile,
)


def test_degree_profile_of_a_path_and_an_isolated_node():
    graph = torch.tensor([1.0, 1, 1, 0]).diag(1)[None]
    end, inner = [1, 2, 2, 2, 0], [2, 1, 2, 1.5, 0.5]
    assert compute_degree_profile(graph + graph.mT)[0].tolist() == [end, inner, inner, end, [0] * 5]


def test_messages_are_an_mlp_of_both_ends_and_the_weight():
    layer, nodes = Messages(3), torch.randn(2, 5, 3)
    graph = torch.randn(2, 5, 5) * (torch.rand(2, 5, 5) < 0.4)
    first = torch.cat([layer.own.weight, layer.other.weight, layer.edge[:, None]], dim=1)
    expected = torch.zeros(2, 5, 64)
    for subject, i, j in graph.nonzero():
        joined = torch.cat([nodes[subject, i], nodes[subject, j], graph[subject, i, j, None]])
        expected[subject, i] += layer.output.weight @ (first @ joined + layer.own.bias).relu()
    assert_close(layer(graph, nodes), expected)


def test_contrast_rewards_matching_ones_own_graph_only():
    graphs = torch.tensor([[2.0], [-2.0]])
    nodes = graphs[:, None].expand(2, 3, 1)
    assert compute_contrastive_loss(nodes, graphs).item() == pytest.approx(
        2 * math.log1p(math.exp(-4))
    )
    assert compute_contrastive_loss(nodes, -graphs).item() == pytest.approx(
        2 * math.log1p(math.exp(4))
    )


def test_penalty_contrasts_each_modalitys_nodes_with_the_others_graph(matrices, labels):
    network = BrainNN(13).eval()
    batch = network.prepare(matrices)
    fc = network.functional(batch["fc"], batch["fc_degrees"])
    sc = network.structural(batch["sc"], batch["sc_degrees"])
    expected = 0.0
    for nodes, graphs in ((fc[0], sc[1]), (sc[0], fc[1])):
        for one, other in product(range(6), repeat=2):
            agreement = (nodes[one] @ graphs[other] / 8).double().sigmoid()
            terms = -agreement.log() / 6 if one == other else -(1 - agreement).log() / 30
            expected += terms.mean().item() / 2
    penalty = network.logits_and_penalty(batch, labels, None, 0)[1]
    assert penalty.item() == pytest.approx(expected, rel=1e-4)
