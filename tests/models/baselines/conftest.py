import pytest
import torch

from cdhgc.simulate.matrices import simulate_cohort


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def matrices():
    """Six subjects with 13 regions: an odd number, which cannot be halved or paired off."""
    return {name: torch.tensor(stack) for name, stack in simulate_cohort(6, 13).matrices.items()}


@pytest.fixture
def labels():
    return torch.tensor([0, 1, 0, 1, 0, 1])
