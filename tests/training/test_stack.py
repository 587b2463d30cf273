"""What can be shown of stacks, and of their CUDA graphs, without a GPU."""

from copy import deepcopy
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cdhgc.models.network import Recipe, compute_weighted_cross_entropy
from cdhgc.study.training import loop
from cdhgc.study.training import stack as stacks
from cdhgc.study.training.fitting import DivergedError
from cdhgc.study.training.stack import Stack

EXACT = {"rtol": 1e-8, "atol": 1e-9}


class Tape(TorchDispatchMode):
    """Replays as a CUDA graph does: the same kernels on the same memory, and no Python."""

    def __init__(self, step):
        super().__init__()
        self.calls = []
        step()
        with self:
            step()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        result = kernel(*args, **(kwargs or {}))
        self.calls.append((kernel, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, result in self.calls:
            again = kernel(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_a_member_trains_in_a_stack_as_it_does_alone(members, trained, kind, dropout):
    alone = [trained([member])[0] for member in members(kind, dropout=dropout)]
    assert_close(trained(members(kind, dropout=dropout)), alone, **EXACT)


def test_a_stack_equals_a_textbook_loop(members, trained):
    stacked = members("cdhgc")
    for member in stacked:
        member.among = member.among[:12]  # One batch, so that the order does not matter.
        member.network.recipe = Recipe(0.01, weight_decay=0.1, decay=0.5, decay_every=2)
    for member, found in zip(deepcopy(stacked), trained(stacked), strict=True):
        optimiser = torch.optim.Adam(member.network.parameters(), 0.01, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
        for loss_found in found.pop("history"):
            logits = member.network({name: rows[:12] for name, rows in member.inputs.items()})
            loss = compute_weighted_cross_entropy(logits, member.labels[:12], member.weights[:12])
            assert_close(loss_found, loss, **EXACT)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        assert_close(found, dict(member.network.named_parameters()), **EXACT)


def test_a_padded_point_of_the_search_trains_as_the_point_itself(members, trained):
    plain = [trained([member])[0] for member in members("search", dropout=0.5, padded=False)]
    for padded, own in zip(trained(members("search", dropout=0.5)), plain, strict=True):
        assert_close({name: padded[name][: len(own[name])] for name in own}, own, **EXACT)


def test_a_member_reads_only_its_own_training_subjects(members, trained):
    def first_after(spoil):
        first, *others = members("cdhgc-plus")
        left_out = torch.ones(len(first.labels), dtype=torch.bool).index_fill(0, first.among, False)
        if spoil:
            first.inputs["sc"][left_out] = 4
            first.labels[left_out] = 1 - first.labels[left_out]
            others[-1].inputs["sc"] *= -1
        return trained([first, *others])[0]

    assert_close(first_after(spoil=True), first_after(spoil=False), rtol=0, atol=0)


@pytest.mark.parametrize("width", [1, 3])
def test_replaying_a_step_equals_taking_steps(members, trained, kind, width, monkeypatch, capsys):
    """So the warm-up leaves no trace, and batches, dropout and the schedule reach the graph."""
    monkeypatch.setattr(stacks, "capture_graph", Tape)
    eager, recorded = (members(kind, dropout=0.5)[:width] for _ in range(2))
    for member in (*eager, *recorded):
        member.network.recipe = replace(member.network.recipe, decay=0.5)
    assert_close(trained(recorded, capture=True), trained(eager), **EXACT)
    assert not capsys.readouterr().err


def test_a_capture_that_fails_leaves_the_same_results(members, trained, monkeypatch, capsys):
    def fail(step):
        step()
        with monkeypatch.context() as patch:  # Midway: the gradients are there, and not yet used.
            patch.setattr(stacks, "adam", Mock(side_effect=RuntimeError("not permitted")))
            step()

    monkeypatch.setattr(stacks, "capture_graph", fail)
    assert_close(trained(members("cdhgc"), capture=True), trained(members("cdhgc")), **EXACT)
    assert "without a CUDA graph, which is slower: not permitted" in capsys.readouterr().err


@pytest.mark.parametrize("width", [1, 3])
def test_a_step_reads_no_value_and_draws_no_random_number(members, kind, width, monkeypatch):
    monkeypatch.setattr(stacks, "capture_graph", Tape)
    stack = Stack(members(kind, dropout=0.5)[:width])
    stack.capture()
    tags = torch.Tag
    barred = {tags.data_dependent_output, tags.nondeterministic_seeded, tags.dynamic_output_shape}
    for kernel, args, _, _ in stack.graph.calls:
        if kernel is torch.ops.aten.index.Tensor:  # Only a mask makes its shape depend on data.
            assert all(index.dtype == torch.long for index in args[1])
        else:
            assert not barred & set(kernel.tags), kernel
        assert "lift_fresh" not in str(kernel)  # A tensor from Python values is a host copy.


@pytest.mark.parametrize("width", [1, 3])
def test_a_step_makes_every_tensor_on_the_device(members, kind, width):
    class OnDevice(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
            result = kernel(*args, **(kwargs or {}))
            tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
            assert all(tensor.is_meta for tensor in tensors), kernel
            return result

    moved = members(kind, dtype=torch.float32, dropout=0.5)[:width]
    for member in moved:
        member.network.to("meta")
        member.inputs = {name: rows.to("meta") for name, rows in member.inputs.items()}
        member.labels, member.weights = member.labels.to("meta"), member.weights.to("meta")
    stack = Stack(moved)
    picks = stack._plan()[0].to("meta")
    with OnDevice():
        stack.compute_batch_losses(picks).sum().backward()
    # Fused Adam on a GPU refuses a gradient that is laid out unlike its parameter.
    for each in stack.parameters.values():
        assert each.is_contiguous() and (each.grad is None or each.grad.is_contiguous())


def test_no_operation_falls_back_to_a_loop_over_members(members, kind):
    torch._C._functorch._set_vmap_fallback_enabled(False)
    try:
        stack = Stack(members(kind, dropout=0.5))
        stack.run_epoch()
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(True)
    assert stack.read_losses().shape == (len(stack.members), 1)


def test_the_member_that_diverges_is_named(members, trained):
    stacked = members("cdhgc")
    stacked[1].name, stacked[1].inputs["functional"][5] = "fold 2", torch.nan
    with pytest.raises(DivergedError, match="fold 2 diverged: its loss became nan in epoch 1 of 3"):
        trained(stacked)


def test_stacks_hold_one_shape_and_keep_to_their_memory(members, monkeypatch):
    mixed = members("cdhgc") + members("cdhgc-no-tdhg")
    assert [len(stack) for stack in loop.group_stackable(mixed)] == [3, 3]
    monkeypatch.setattr(loop, "_INPUT_VALUES_PER_STEP", 16 * 400 * 2)
    assert [len(stack) for stack in loop.group_stackable(mixed)] == [2, 1, 2, 1]
    mixed[0].among = mixed[0].among[:20]
    assert [len(stack) for stack in loop.group_stackable(mixed[:3])] == [1, 2]
