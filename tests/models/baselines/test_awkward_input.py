import pytest
import torch
from torch.testing import assert_close

from cdhgc.models.network import compute_weighted_cross_entropy
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build

COMPARED = [name for name, spec in MODELS.items() if spec.kind == "compared"]


def awkward_subjects(regions):
    """Indefinite, singular, isolated and empty matrices, with SC in very different units."""
    fc, sc = torch.rand(2, 4, regions, regions).triu(1)
    fc, sc = (2 * fc - 1).triu(1), sc + sc.mT
    fc = fc + fc.mT + torch.eye(regions)
    fc[1] = torch.randn(regions, 3).corrcoef()
    for stack in (fc, sc):
        stack[2, :3] = stack[2, :, :3] = stack[3] = 0
    return {"fc": fc, "sc": sc * torch.tensor([1e-20, 1e20, 1, 1])[:, None, None]}


def fitted(name, matrices, labels):
    make_network = build(name, ModelSettings(), seed=0, device="cpu").make_network
    network = make_network(matrices["fc"].shape[1])
    network.prefit([matrices], labels, torch.ones(len(labels)))
    return network


def rows_of(batch, rows):
    return {name: tensor[rows] for name, tensor in batch.items()}


def assert_trains(network, batch, labels):
    network.zero_grad()
    weights = torch.ones(len(labels))
    logits, penalty = network.logits_and_penalty(batch, labels, weights, 10)
    loss = compute_weighted_cross_entropy(logits, labels, weights) + penalty
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", COMPARED)
@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0], [3, 3]], ids=["mixed", "one", "identical"])
def test_any_batch_gives_every_parameter_a_finite_gradient(name, rows):
    matrices, labels = awkward_subjects(10), torch.tensor([0, 1, 0, 1])
    network = fitted(name, matrices, labels)
    assert_trains(network, network.prepare(rows_of(matrices, rows)), labels[rows])


@pytest.mark.parametrize("name", COMPARED)
@pytest.mark.parametrize("regions", [10, 400])
def test_a_prediction_is_the_same_alone(name, regions):
    matrices = awkward_subjects(regions)
    network = fitted(name, matrices, torch.tensor([0, 1, 0, 1])).eval()
    with torch.no_grad():
        joint = network(network.prepare(matrices))
        alone = [network(network.prepare(rows_of(matrices, [row]))) for row in range(4)]
    assert joint.isfinite().all()
    assert_close(torch.cat(alone), joint, atol=1e-4, rtol=1e-4)
