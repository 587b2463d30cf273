import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from torch.testing import assert_close

from cdhgc.models.baselines.brainib import BrainIB, compute_entropy, compute_mutual_information


@pytest.mark.parametrize("training", [True, False])
def test_mask_keeps_one_entry_of_each_pair(matrices, training):
    network = BrainIB(13).train(training)
    mask = network.mask(matrices["fc"])
    assert mask.unique().tolist() == [0, 1]
    assert (mask[..., 0:12:2] + mask[..., 1:12:2] == 1).all()
    assert torch.equal(mask, network.mask(matrices["fc"])) != training


def test_mask_draws_at_the_softmax_of_the_pair():
    network = BrainIB(2)
    network.generator = torch.nn.Identity()
    draws = network.mask(torch.tensor([1.0, 0]).expand(10_000, 2, 2))
    assert draws[..., 0].mean().item() == pytest.approx(torch.e / (torch.e + 1), abs=0.01)


def test_both_losses_reach_the_generator_and_the_graph_is_untouched(matrices, labels):
    network = BrainIB(13)
    batch = network.prepare(matrices)
    graph = batch["graph"].clone()
    logits, penalty = network.logits_and_penalty(batch, labels, torch.ones(6), 0)
    for loss in (logits[0, 0], penalty):
        assert torch.autograd.grad(loss, network.generator[0].weight, retain_graph=True)[0].any()
    assert torch.equal(batch["graph"], graph)


def test_entropy_of_distinct_and_of_identical_subjects():
    assert compute_entropy(torch.eye(8).double()).item() == pytest.approx(3)
    assert compute_entropy(torch.ones(8, 8).double()).item() == pytest.approx(0, abs=1e-9)


def test_information_is_shared_by_a_copy_and_not_by_a_constant():
    one, other = torch.randn(2, 64, 2)
    assert_close(compute_mutual_information(one, torch.ones(64, 2)), torch.tensor(0.0))
    assert compute_mutual_information(one, one) > compute_mutual_information(one, other) + 0.5


def test_penalty_is_the_weighted_renyi_information_of_graph_and_subgraph(matrices, labels):
    network = BrainIB(13).eval()
    batch = network.prepare(matrices)
    embeddings = network.embed(batch["graph"], batch["profiles"]), network.embed_subgraph(batch)
    distances = [pdist(each.detach().double()) for each in embeddings]
    whole, part = (np.exp(-(squareform(each / each.mean()) ** 2)) for each in distances)
    spectra = (np.linalg.eigvalsh(kernel / 6) for kernel in (whole, part, whole * part))
    bits = [np.log2(np.sum(spectrum**1.01)) / -0.01 for spectrum in spectra]
    penalty = network.logits_and_penalty(batch, labels, torch.ones(6), 0)[1]
    assert penalty.item() == pytest.approx(0.001 * (bits[0] + bits[1] - bits[2]), rel=1e-4)
