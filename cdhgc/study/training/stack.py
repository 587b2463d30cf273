"""Networks of one shape, trained as a single model whose tensors have an axis of members."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adam import adam

from cdhgc.models.dropout import DRAWS
from cdhgc.models.network import Batch, Network, compute_weighted_cross_entropy
from cdhgc.study.training.fitting import DivergedError

_WARM_UP_STEPS = 3


@dataclass(eq=False)
class Member:
    """A network to train, in place, on the rows `among` of its data. `history` gets its losses.

    `generator` shuffles its subjects and draws its dropout. An ensemble's members share `inputs`,
    `labels` and `weights`, which are on the network's device.
    """

    network: Network
    inputs: Batch
    labels: Tensor
    weights: Tensor
    among: Tensor
    epochs: int
    generator: torch.Generator
    name: str = "The network"
    history: list[float] = field(default_factory=list)

    @property
    def batch_sizes(self) -> Tensor:
        """Near-equal: a last batch of one subject would break batch norm."""
        steps = math.ceil(len(self.among) / self.network.recipe.batch_size)
        return torch.tensor([len(part) for part in self.among.tensor_split(steps)])

    @property
    def kin(self) -> tuple[object, ...]:
        """Equal for members that can share a stack. They take their steps together."""
        network = self.network
        return type(network), network.form or id(self), self.epochs, len(self.batch_sizes)


class Stack:
    """Adam works element by element, so each member trains as it would alone."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.epoch, self.epochs = members, 0, members[0].epochs
        self.network, self.device = members[0].network, members[0].labels.device
        networks = [member.network.train() for member in members]
        self.parameters: Batch = dict(self.network.named_parameters())
        if len(members) > 1:
            self.parameters, self.buffers = torch.func.stack_module_state(networks)
        self._gather_data()
        self.sizes = torch.stack([member.batch_sizes for member in members])
        # Adam's two moments and count are made here: a step allocates nothing that outlives it.
        count = torch.zeros((), dtype=torch.float32, device=self.device)
        self.adam = [
            (each, torch.zeros_like(each), torch.zeros_like(each), count.clone())
            for each in self.parameters.values()
        ]
        precision = torch.float64 if self.device.type == "cpu" else torch.float32  # Adam's own.
        self.rate = torch.zeros((), dtype=precision, device=self.device)
        self.loss = self.weights.new_zeros(len(members))
        self.losses = self.weights.new_zeros(self.epochs, len(members))
        self.graph: torch.cuda.CUDAGraph | None = None

    def run_epoch(self) -> None:
        """Nothing in it waits for the device."""
        recipe, plan = self.network.recipe, self._plan()
        if self.device.type == "cuda":
            plan = plan.pin_memory().to(self.device, non_blocking=True)
        self.rate.fill_(recipe.learning_rate * recipe.decay ** (self.epoch // recipe.decay_every))
        self.loss.zero_()
        for picks, widest in zip(plan, self.sizes.amax(dim=0).tolist(), strict=True):
            if self.graph is None:
                self.step(picks[..., :widest])
            else:
                self.picks.copy_(picks)
                self.graph.replay()
        self.losses[self.epoch] = self.loss / len(plan)
        self.epoch += 1

    def step(self, picks: Tensor) -> None:
        losses = self.compute_batch_losses(picks)
        losses.sum().backward()
        # An ablation leaves some weights unused.
        used = [(p, p.grad, *state) for p, *state in self.adam if p.grad is not None]
        parameters, gradients, means, squares, counts = map(list, zip(*used, strict=True))
        with torch.no_grad():
            self.loss += losses
            # The function, since making an Optimizer costs a second of imports.
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                counts,
                fused=True,
                lr=self.rate,
                weight_decay=self.network.recipe.weight_decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        for each in parameters:
            each.grad = None

    def compute_batch_losses(self, picks: Tensor) -> Tensor:
        """Each member's loss on one step of `_plan`."""
        rows, draws, present = picks
        batch = {
            name: tensor.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for name, tensor in self.inputs.items()
        }
        batch["draws"] = draws
        present = present.to(self.weights.dtype)
        labels = self.labels[rows]
        weights = self.weights[rows] * (present / present.mean(dim=1, keepdim=True))
        if len(self.members) > 1:
            logits = torch.func.vmap(self._logits)(self.parameters, self.buffers, batch)
            return compute_weighted_cross_entropy(logits, labels, weights)
        batch = {name: tensor[0] for name, tensor in batch.items()}
        logits, penalty = self.network.logits_and_penalty(batch, labels[0], weights[0], self.epoch)
        return compute_weighted_cross_entropy(logits[None], labels, weights) + penalty

    def capture(self) -> None:
        """Record a step as a CUDA graph, so that its hundreds of kernels cost one launch."""
        self.picks = self.labels.new_ones(3, len(self.members), int(self.sizes.max()))
        self.picks[0] = torch.stack([rows[:1] for rows in self.rows]).to(self.device)
        before = [each.detach().clone() for each in self.parameters.values()]
        try:
            self.graph = capture_graph(lambda: self.step(self.picks))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            print(f"Training without a CUDA graph, which is slower: {cause}", file=sys.stderr)
        with torch.no_grad():  # Recording took steps of its own.
            for (parameter, *state), initial in zip(self.adam, before, strict=True):
                parameter.copy_(initial)
                parameter.grad = None
                for each in state:
                    each.zero_()

    def read_losses(self) -> Tensor:
        """Members x epochs so far, all finite. This waits for the device."""
        losses = self.losses[: self.epoch].T.cpu()
        for member, epoch in losses.isfinite().logical_not().nonzero().tolist():
            raise DivergedError.of(
                self.members[member].name,
                f"its loss became {losses[member, epoch]} in epoch {epoch + 1} of {self.epochs}",
            )
        return losses

    @torch.no_grad()
    def finish(self) -> None:
        histories = self.read_losses().tolist()
        self.graph = None  # Freed later, it might be during another's capture, and break that.
        for index, member in enumerate(self.members):
            member.history = histories[index]
            member.network.eval()
            if len(self.members) > 1:
                for name, parameter in member.network.named_parameters():
                    parameter.copy_(self.parameters[name][index])

    def _gather_data(self) -> None:
        """Lay the members' data end to end, and note each one's `rows` there."""
        owners = list({id(member.inputs): member for member in self.members}.values())
        starts, start = {}, 0
        for owner in owners:
            starts[id(owner.inputs)], start = start, start + len(owner.labels)
        self.rows = [member.among + starts[id(member.inputs)] for member in self.members]
        self.inputs = {
            name: _concatenate_tensors([owner.inputs[name] for owner in owners])
            for name in owners[0].inputs
        }
        self.labels = _concatenate_tensors([owner.labels for owner in owners])
        self.weights = _concatenate_tensors([owner.weights for owner in owners])

    def _plan(self) -> Tensor:
        """An epoch, as steps x (rows, dropout draws, present) x members x places in a batch.

        A place that is not `present` repeats one of the member's own subjects, with no weight.
        """
        plans = []
        for member, rows, sizes in zip(self.members, self.rows, self.sizes, strict=True):
            present = torch.arange(int(self.sizes.max())) < sizes[:, None]
            order, draws = torch.full(present.shape, int(rows[0])), torch.zeros_like(present).long()
            generator = member.generator if self.network.form else None
            order[present] = rows[torch.randperm(len(rows), generator=generator)]
            if generator:
                draws[present] = torch.randint(DRAWS, rows.shape, generator=generator)
            plans.append(torch.stack([order, draws, present.long()], dim=1))
        return torch.stack(plans, dim=2)

    def _logits(self, parameters: Batch, buffers: Batch, batch: Batch) -> Tensor:
        return torch.func.functional_call(self.network, (parameters, buffers), (batch,))


def capture_graph(step: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """On a side stream and after a warm-up, as PyTorch's notes on CUDA graphs require."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        # The capture is inside too, since one that fails does not put the current stream back.
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                step()
            with torch.cuda.graph(graph, stream=stream):
                step()
    finally:
        torch.cuda.synchronize()
    return graph


def _concatenate_tensors(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]
