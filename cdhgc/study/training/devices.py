"""Where a network runs, and with which random numbers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cdhgc.errors import InputError

_GLOBAL_GENERATOR = threading.RLock()


def choose_device(name: str) -> torch.device:
    """`name` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    indices = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not indices):
        return torch.device("cpu")
    if name not in ("auto", "cuda", *(f"cuda:{index}" for index in range(indices))) or not indices:
        found = f"only cuda:{', cuda:'.join(map(str, range(indices)))}" if indices else "no GPU"
        raise InputError(
            f"`device` is {name}, but PyTorch {torch.__version__} finds {found} here. Set "
            f"`device: auto` or `device: cpu`{'' if indices else ', or install a CUDA build'}."
        )
    return torch.device("cuda", int(name.partition(":")[2] or 0))


@contextmanager
def seed_torch(seed: int) -> Iterator[torch.Generator]:
    """Seed what torch draws on the CPU, without disturbing the caller's or another thread's draws.

    Afterwards, the generator given goes on from where the block left off.
    """
    onward = torch.Generator()
    with _GLOBAL_GENERATOR, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield onward
        onward.set_state(torch.get_rng_state())


@contextmanager
def use_generator(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """For a network that takes its random numbers from torch's global generators."""
    indices = [device.index] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(indices):
        torch.set_rng_state(generator.get_state())
        for index in indices:
            torch.cuda.default_generators[index].manual_seed(generator.initial_seed())
        yield
