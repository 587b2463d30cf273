"""The one training loop: sort networks into stacks, and take each through its epochs."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from contextlib import ExitStack
from time import monotonic

import torch

from cdhgc.study.training.devices import use_generator
from cdhgc.study.training.fitting import DivergedError
from cdhgc.study.training.stack import Member, Stack

SECONDS_BETWEEN_REPORTS = 15
# A step takes about 20 times the memory of its inputs, so this bounds a stack near 3 GB.
_INPUT_VALUES_PER_STEP = 2**25


def train_members(members: Sequence[Member], threads: Executor) -> None:
    """Run every epoch of every member, with no early stopping.

    A GPU takes wide stacks one after another. A CPU is fastest with stacks of one, which stay in
    its cache, side by side.
    """
    progress = _Progress(sum(member.epochs for member in members))
    if all(member.labels.is_cpu and member.network.form for member in members):
        _train_concurrently([Stack([member]) for member in members], threads, progress)
    else:
        for relatives in group_stackable(members):
            _train_stack(relatives, progress)


def group_stackable(members: Sequence[Member]) -> Iterator[list[Member]]:
    """The members that can train as one model, as many at a time as memory allows."""
    families: dict[Hashable, list[Member]] = {}
    for member in members:
        families.setdefault(member.kin, []).append(member)
    for family in families.values():
        values = sum(tensor[0].numel() for tensor in family[0].inputs.values())
        width = max(1, _INPUT_VALUES_PER_STEP // (values * family[0].network.recipe.batch_size))
        yield from (family[start : start + width] for start in range(0, len(family), width))


def _train_stack(members: list[Member], progress: "_Progress") -> None:
    first, device = members[0], members[0].labels.device
    with ExitStack() as context:
        if device.type == "cuda":
            context.enter_context(torch.cuda.device(device))
        stack = Stack(members)
        if not first.network.form:
            context.enter_context(use_generator(first.generator, device))
        elif device.type == "cuda":
            stack.capture()
        for _ in range(stack.epochs):
            try:
                stack.run_epoch()
            except torch.linalg.LinAlgError as error:  # It meets the NaN before the loss does.
                symptom = f"its features stopped being finite in epoch {stack.epoch + 1}"
                raise DivergedError.of(first.name, symptom) from error
            progress.report_epoch(stack)
        stack.finish()


def _train_concurrently(stacks: list[Stack], threads: Executor, progress: "_Progress") -> None:
    """Taking turns by epochs keeps two threads busy to the end of five folds."""
    running = {threads.submit(stack.run_epoch): stack for stack in stacks}
    while running:
        for epoch in wait(running, return_when=FIRST_COMPLETED).done:
            epoch.result()
            stack = running.pop(epoch)
            progress.report_epoch(stack)
            if stack.epoch < stack.epochs:
                running[threads.submit(stack.run_epoch)] = stack
    for stack in stacks:
        stack.finish()


class _Progress:
    def __init__(self, epochs: int) -> None:
        self.epochs, self.done = epochs, 0
        self.started = self.reported = monotonic()

    def report_epoch(self, stack: Stack) -> None:
        self.done += len(stack.members)
        if monotonic() - self.reported > SECONDS_BETWEEN_REPORTS:
            loss = stack.read_losses()[0, -1]
            self.reported = monotonic()
            left = (self.reported - self.started) * (self.epochs / self.done - 1)
            state = f"epoch {stack.epoch} of {stack.epochs}, loss {loss:.3f}, {left:.0f} s left"
            print(f"{stack.members[0].name}: {state}", file=sys.stderr, flush=True)
