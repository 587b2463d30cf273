"""These need only the training stack: `pytest tests/training --confcutdir tests/training`."""

from dataclasses import replace

import pytest
import torch

from cdhgc.models.padded import PaddedCDHGC
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import build
from cdhgc.study.training.stack import Stack

POINTS = [{"k2": 2, "k3": 3, "m": 1, "k4": 5}, {"k2": 4, "k3": 2, "m": 2, "k4": 3}, {"k3": 4}]


@pytest.fixture(params=["cdhgc", "cdhgc-no-tdhg", "cdhgc-no-chgconv", "cdhgc-plus", "search"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def members():
    """Untrained members of three fits to other subjects, in batches of different sizes."""

    def make(kind, device="cpu", dtype=torch.float64, dropout=0.0, padded=True):
        found = []
        sizes = (42, 53, 80) if kind == "cdhgc-plus" else (33, 41, 48)
        for seed, (subject_count, point) in enumerate(zip(sizes, POINTS, strict=True)):
            epochs = 15 if kind == "cdhgc-plus" else 3
            settings = ModelSettings(epochs=epochs, width=8, dropout=dropout)
            if kind == "search":
                model = build("cdhgc", replace(settings, **point), seed=seed, device=device)
                if padded:
                    model.make_network = lambda n, own=model.design: PaddedCDHGC(n, own, (4, 4, 5))
            else:
                model = build(kind, settings, seed=seed, device=device)
            yielded = next(model.start_fit(simulate_cohort(subject_count, 10, seed=seed)))[:2]
            inputs = yielded[0].inputs
            inputs |= {k: each.to(dtype) for k, each in inputs.items() if each.is_floating_point()}
            for member in yielded:
                member.network.to(dtype)
                member.weights = member.weights.to(dtype)
            found += yielded
        assert len({member.kin for member in found}) == 1 or not padded
        return found

    return make


@pytest.fixture(scope="session")
def trained():
    """Each member's losses and weights after training as one stack."""

    def train(members, *, capture=False):
        stack = Stack(members)
        if capture:
            stack.capture()
        for _ in range(stack.epochs):
            stack.run_epoch()
        stack.finish()
        return [
            {"history": torch.tensor(member.history, dtype=torch.float64)}
            | {name: each.detach().cpu() for name, each in member.network.named_parameters()}
            for member in members
        ]

    return train
