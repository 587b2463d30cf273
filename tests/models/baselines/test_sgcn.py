import math

import numpy as np
import pytest
import torch
from sklearn.neighbors import kneighbors_graph
from torch.testing import assert_close

from cdhgc.models.baselines.graphs import normalise_adjacency
from cdhgc.models.baselines.sgcn import SGCN, build_neighbour_graph, compute_sparsity_loss


def test_graph_is_a_gaussian_on_scikit_learns_neighbours():
    profiles = torch.randn(1, 20, 6)
    distance = kneighbors_graph(profiles[0].numpy(), 5, mode="distance").toarray()
    weights = (distance > 0) * np.exp(-(distance**2) / np.mean(distance[distance > 0] ** 2))
    np.testing.assert_allclose(
        build_neighbour_graph(profiles)[0], weights.clip(weights.T), atol=1e-5
    )


def test_prediction_masks_the_features_and_the_edges(matrices):
    network = SGCN(13).eval()
    torch.nn.init.normal_(network.feature_mask)
    batch = network.prepare(matrices)
    nodes = batch["profiles"] * network.feature_mask
    pairs = torch.cat(torch.broadcast_tensors(nodes[:, :, None], nodes[:, None]), dim=3)
    kept = (pairs @ network.edge_scorer.T.flatten()).sigmoid()
    assert_close(
        network(batch), network.classify(normalise_adjacency(batch["edges"] * kept), nodes)
    )


@pytest.mark.parametrize(("score", "loss"), [(-30, 0), (0, 2 + 2 * math.log(2)), (30, 4)])
def test_sparsity_of_closed_undecided_and_open_masks(score, loss):
    scores = torch.full((4, 8), float(score))
    assert compute_sparsity_loss(scores, scores[0]).item() == pytest.approx(loss, abs=1e-5)


def test_penalty_is_unmasked_cross_entropy_plus_a_tenth_of_sparsity(matrices, labels):
    network, weights = SGCN(13).eval(), torch.tensor([0.5, 1.5] * 3)
    for mask in (network.feature_mask, network.edge_scorer):
        torch.nn.init.zeros_(mask)
    batch = network.prepare(matrices)
    probabilities = network.classify(batch["graph"], batch["profiles"]).softmax(dim=1)
    cross_entropy = -(weights * probabilities[range(6), labels].log()).mean().item()
    penalty = network.logits_and_penalty(batch, labels, weights, 0)[1]
    assert penalty.item() == pytest.approx(cross_entropy + 0.1 * (2 + 2 * math.log(2)))
