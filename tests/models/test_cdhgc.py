"""CDHGC against a literal reading of its equations: one subject, region and hyperedge at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from torch.nn.functional import layer_norm

from benchmarks.plain_cdhgc import PlainCDHGC
from cdhgc.models.cdhgc import CDHGC, Architecture
from cdhgc.models.dropout import DRAWS, DrawnDropout
from cdhgc.simulate.matrices import simulate_cohort

REGIONS = 12
SMALL = Architecture(k1=3, k2=3, k3=3, m=2, k4=4, width=8, dropout=0)


def hyperedge(features, centre, candidates, k):
    def distance(j):
        return round((features[centre] - features[j]).square().sum().item(), 12)

    return [centre, *sorted((j for j in candidates if j != centre), key=distance)[: k - 1]]


def static_convolution(x, linear, design):
    hyperedges = [hyperedge(x, i, range(len(x)), design.k1) for i in range(len(x))]
    h = torch.tensor([[float(v in e) for e in hyperedges] for v in range(len(x))], dtype=x.dtype)
    dv, de = h.sum(dim=1), torch.diag(1 / h.sum(dim=0))
    if design.normalisation == "mean":
        g = torch.diag(1 / dv) @ h @ de @ h.T
    else:
        g = torch.diag(dv**-0.5) @ h @ de @ h.T @ torch.diag(dv**-0.5)
    theta, bias = linear.weight[:, :-1].T, linear.weight[:, -1]
    return hyperedges, (g @ (x @ theta + bias)).relu()


def hyperedge_feature(layer, family, xc, zs, design):
    def normalise(x):
        return layer_norm(x, x.shape[-1:]) if design.layer_norm else x

    other = zs if design.cross_modal else xc
    asks, answers = (xc, other) if design.query == "joint" else (other, xc)
    q, k = layer.query(normalise(asks)), layer.key(normalise(answers))
    rows = (q @ k.T / design.width**0.5).softmax(dim=1) @ layer.value(xc)
    pool = layer.pool[family]
    return sum(pool.weight[r] * row for r, row in enumerate(rows)) + pool.bias


def oracle(model, fc, sc, topology):
    design, regions = model.design, range(len(fc))
    phi = shortest_path(topology.numpy(), unweighted=True)
    hubs = sorted(regions, key=lambda i: -topology[i].sum())[: design.k3]
    static, zf = static_convolution(fc, model.functional, design)
    _, zs = static_convolution(sc.log1p() / (sc.log1p().max() or 1), model.structural, design)
    xc = zf if design.first_input == "convolved" else fc
    for layer in model.layers:
        families = {
            "static": static,
            "t-knn": [
                hyperedge(xc, i, np.flatnonzero(phi[i] < np.inf), design.k2) for i in regions
            ],
            "tcs": [hyperedge(xc, i, np.flatnonzero(phi[i] <= design.m), design.k4) for i in hubs],
        }
        hyperedges = [
            (e, hyperedge_feature(layer, family, xc[e], zs[e], design))
            for family in design.families
            for e in families[family]
        ]
        updated = []
        for i in regions:
            heard = [
                y for e, y in hyperedges if i in (e if design.adjacent == "incident" else e[:1])
            ]
            if heard:
                w = torch.cat([layer.score(y) for y in heard]).softmax(dim=0)
                updated.append(sum(weight * y for weight, y in zip(w, heard, strict=True)))
            else:
                updated.append(layer.value(xc[i]))
        xc = torch.stack(updated).relu()
    return model.readout(xc[None])[0]


def subjects():
    """An ordinary subject; one with an isolated region and pair; one with ties; one with no SC."""
    cohort = simulate_cohort(4, REGIONS)
    fc, sc = torch.tensor(cohort.fc).double(), torch.tensor(cohort.sc).double()
    sc[1, :3], sc[1, :, :3] = 0, 0
    sc[1, 1, 2] = sc[1, 2, 1] = 7
    twins = torch.arange(REGIONS) % 4
    fc[2] = fc[2][twins][:, twins]
    ring = torch.eye(REGIONS).roll(1, 0)
    sc[2] = 5 * (ring + ring.T)
    sc[3] = 0
    return {"fc": fc, "sc": sc, "topology": (sc > 0).double()}


def network(design=SMALL):
    torch.manual_seed(0)
    model = CDHGC(REGIONS, design).double().eval()
    with torch.no_grad():  # equal pooling weights would hide the order of a hyperedge's members
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def logits(model, matrices):
    return model(model.prepare(matrices))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"layers": 3, "k2": 5, "k3": 20, "m": 1, "k4": 14},
        {"families": ("static",)},
        {"families": ("t-knn",)},
        {"families": ("tcs",)},
        {"cross_modal": False},
        {"normalisation": "symmetric"},
        {"first_input": "raw"},
        {"first_input": "raw", "query": "structural"},
        {"adjacent": "centred"},
        {"layer_norm": False},
    ],
    ids=str,
)
def test_outputs_and_gradients_equal_the_oracle(change):
    model, matrices = network(replace(SMALL, **change)), subjects()
    batched = logits(model, matrices)
    looped = torch.stack([oracle(model, *one) for one in zip(*matrices.values(), strict=True)])
    torch.testing.assert_close(batched, looped, rtol=1e-9, atol=1e-9)
    parameters = list(model.parameters())
    gradients = [
        torch.autograd.grad(each.square().sum(), parameters, materialize_grads=True)
        for each in (batched, looped)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-8)


def test_a_subject_does_not_depend_on_the_batch():
    model = network().float()
    matrices = {name: stack.float() for name, stack in subjects().items()}
    alone = [logits(model, {k: each[[row]] for k, each in matrices.items()}) for row in range(4)]
    torch.testing.assert_close(logits(model, matrices), torch.cat(alone))


def change_with(design, **other):
    """How far the logits move when a fully connected subject takes `other` matrices."""
    subject = {name: stack[:1] for name, stack in subjects().items()}
    subject["topology"] = 1 - torch.eye(REGIONS).double()[None]
    model = network(design)
    return (logits(model, subject) - logits(model, subject | other)).abs().max()


def test_reachability_changes_the_output():
    halves = torch.block_diag(torch.ones(6, 6), torch.ones(6, 6)) - torch.eye(REGIONS)
    assert change_with(replace(SMALL, families=("t-knn",)), topology=halves[None]) > 1e-4


def test_the_hop_limit_and_the_hubs_change_the_output():
    design = replace(SMALL, families=("tcs",), m=1)
    ring = torch.eye(REGIONS).roll(1, 0)[None]
    assert change_with(design, topology=ring + ring.mT) > 1e-4
    assert change_with(replace(design, m=6), topology=ring + ring.mT) == 0
    star = torch.zeros(1, REGIONS, REGIONS)
    star[0, -1, :-1] = 1
    assert change_with(replace(design, m=6), topology=star + star.mT) > 1e-4


def test_fibre_counts_reach_the_output_through_the_attention_alone():
    sc = subjects()["sc"][2:3]
    assert change_with(SMALL, sc=sc) > 1e-4
    assert change_with(replace(SMALL, cross_modal=False), sc=sc) == 0


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones, draws = (
        DrawnDropout(10, 8, 0.2, 2),
        torch.ones(999, 10, 8),
        torch.randperm(DRAWS),
    )
    first, second = (dropout(ones, draws[:999], layer) for layer in (0, 1))
    assert first.unique().tolist() == [0, 1.25]
    torch.testing.assert_close(first.mean(dim=0), ones[0], atol=0.06, rtol=0)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first * other).mean().item() == pytest.approx(1, abs=0.02)
    assert dropout(ones, None) is ones


def test_the_benchmarks_plain_model_is_the_same_model():
    plain, model = PlainCDHGC(REGIONS, SMALL).double().eval(), network()
    plain.load_state_dict(model.state_dict())
    matrices = {name: stack[:2] for name, stack in subjects().items()}
    torch.testing.assert_close(logits(plain, matrices), logits(model, matrices))
