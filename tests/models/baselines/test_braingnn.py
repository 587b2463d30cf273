import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cdhgc.models.baselines.braingnn import (
    BrainGNN,
    compute_consistency_loss,
    compute_partial_correlation,
    compute_separation_loss,
)


def literal_block(block, edges, features, regions):
    weights = block.bases(block.communities.relu()).view(13, -1, 32)
    sent = torch.stack([h @ weights[region] for h, region in zip(features, regions, strict=True)])
    nodes = edges.clone().fill_diagonal_(1).softmax(dim=1) @ sent + block.bias
    scores = (nodes @ block.direction / block.direction.norm()).sigmoid()
    kept = scores.argsort(descending=True)[: math.ceil(len(scores) / 2)]
    looped = edges[kept][:, kept] + torch.eye(len(kept))
    return looped @ looped, nodes[kept] * scores[kept, None], regions[kept]


def test_regions_keep_their_own_matrices_through_pooling(matrices):
    network = BrainGNN(13).eval()
    network.head = torch.nn.Identity()
    batch = network.prepare(matrices)
    first = literal_block(network.first, batch["edges"][2], matrices["fc"][2], torch.arange(13))
    half, quarter = first[1], literal_block(network.second, *first)[1]
    assert (len(half), len(quarter)) == (7, 4)
    expected = torch.cat([half.amax(0), half.mean(0), quarter.amax(0), quarter.mean(0)])
    assert_close(network(batch)[2], expected)


def test_partial_correlation_follows_the_textbook_formula():
    fc = torch.tensor([[[1, 0.8, 0.5], [0.8, 1, 0.6], [0.5, 0.6, 1]]])
    xy, xz, yz = 0.9 * np.array([0.8, 0.5, 0.6])
    expected = (xz - xy * yz) / np.sqrt((1 - xy**2) * (1 - yz**2))
    assert compute_partial_correlation(fc)[0, 0, 2].item() == pytest.approx(expected, abs=1e-6)


def test_separation_loss_is_the_log_loss_of_each_half():
    scores = torch.tensor([[0.1, 0.9, 0.8, 0.3]])
    expected = -np.log([0.9, 0.8]).mean() - np.log([0.9, 0.7]).mean()
    assert compute_separation_loss(scores.logit()).item() == pytest.approx(expected)


def test_consistency_loss_counts_only_differences_within_a_class():
    scores = torch.tensor([[0.2, 0.5], [0.4, 0.5], [0.9, 0.1]])
    assert compute_consistency_loss(scores, torch.tensor([0, 0, 1])).item() == pytest.approx(0.01)


def test_penalty_with_zero_pooling_scores_is_a_tenth_of_four_log_twos(labels):
    network = BrainGNN(13)
    network.compute_logits_and_scores = lambda _: (None, torch.zeros(6, 13), torch.zeros(6, 7))
    assert network.logits_and_penalty({}, labels, None, 0)[1].item() == pytest.approx(
        0.4 * np.log(2)
    )


def test_penalty_adds_consistency_of_the_first_blocks_sigmoid_scores():
    network, first = BrainGNN(13), torch.tensor([[0.2, 0.8], [0.4, 0.8]])
    network.compute_logits_and_scores = lambda _: (None, first.logit(), torch.zeros(2, 2))
    separation = -np.log(0.8) - np.log([0.8, 0.6]).mean() + 2 * np.log(2)
    penalty = network.logits_and_penalty({}, torch.tensor([1, 1]), None, 0)[1]
    assert penalty.item() == pytest.approx(0.1 * (separation + 0.01))
