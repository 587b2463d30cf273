"""A network as a Classifier: cohorts in, arrays out."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from cdhgc.models.network import Batch, Network
from cdhgc.study.cohort import Cohort
from cdhgc.study.splits import THRESHOLD_FOLDS, are_unequal, count_class_sizes, make_inner_splits
from cdhgc.study.training.batched_fit import Fit, run_fit
from cdhgc.study.training.devices import choose_device, seed_torch
from cdhgc.study.training.fitting import (
    State,
    compute_balanced_weights,
    compute_balancing_shift,
    compute_mean_matrices,
    impute_matrices,
    nest_state,
    unnest_state,
)
from cdhgc.study.training.stack import Member

_REGIONS_AT_ONCE = 3_000


class NetworkClassifier:
    """`history` is the training loss of each epoch. `intercept` is added to the log-odds."""

    def __init__(
        self,
        make_network: Callable[[int], Network],
        modalities: tuple[str, ...],
        epochs: int,
        *,
        seed: int,
        device: str,
    ) -> None:
        self.make_network = make_network
        self.names = (*modalities, "topology") if "sc" in modalities else modalities
        self.epochs = epochs
        self.seed = seed
        self.device = choose_device(device)
        self.history: list[float] = []
        self.intercept = 0.0
        self.needs_threshold = True  # False for a fit that only ranks subjects.

    def fit(self, train: Cohort) -> Self:
        return run_fit(self.start_fit(train))

    def start_fit(self, train: Cohort) -> Fit[Self]:
        """With unequal classes, put 0 midway between their mean scores on inner held-out folds."""
        self.intercept = 0.0
        is_needed = self.needs_threshold and are_unequal(*count_class_sizes(train.subjects))
        splits = make_inner_splits(train, THRESHOLD_FOLDS, self.seed) if is_needed else []
        scores = np.zeros(len(train))
        for fit, held_out in splits:  # In turn, so that they take the memory of one fit.
            yield from self._start_network_fit(part := train.take(fit))
            scores[held_out] = self.log_odds(train.take(held_out)) - self._measure_bias(part)
        yield from self._start_network_fit(train)
        if splits:
            scores += self._measure_bias(train)
            self.intercept = compute_balancing_shift(scores, compute_balanced_weights(train))
        return self

    def _measure_bias(self, train: Cohort) -> float:
        """Each fit drifts to a mean score of its own, which its training scans show."""
        return float(np.average(self.log_odds(train), weights=train.weights))

    def _start_network_fit(self, train: Cohort) -> Fit[None]:
        labels, weights = make_targets(train, self.device)
        self.means = compute_mean_matrices(train, self.names)
        with torch.no_grad():
            with seed_torch(self.seed) as generator:
                self.network = self.make_network(len(train.regions)).to(self.device)
                self.network.prefit(self._matrices(train), labels, weights)
            inputs = concatenate_batches(
                map(self.network.prepare, self._matrices(train)), len(train)
            )
        everyone = torch.arange(len(train))
        member = Member(self.network, inputs, labels, weights, everyone, self.epochs, generator)
        yield [member]
        self.history = member.history

    @torch.no_grad()
    def log_odds(self, cohort: Cohort) -> np.ndarray:
        scores = torch.cat([self._log_odds(batch) for batch in self._matrices(cohort)])
        return to_array(scores) + self.intercept

    @torch.no_grad()
    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        """The log-odds, less those with the region's connections set to the training mean."""
        hidden = [self._log_odds(batch) for batch in self._mask_each_region(cohort)]
        without = to_array(torch.cat(hidden).view(len(cohort), -1)) + self.intercept
        return self.log_odds(cohort)[:, None] - without

    def state(self) -> State:
        return {
            **nest_state("mean", self.means),
            **nest_state("network", get_weights(self.network)),
            "history": np.array(self.history),
            "intercept": np.array([self.intercept]),
        }

    def restore(self, state: State) -> Self:
        self.means = unnest_state("mean", state)
        self.history = state["history"].tolist()
        self.intercept = state.get("intercept", np.zeros(1)).item()  # Optional in format 1.
        with seed_torch(self.seed):
            self.network = self.make_network(len(self.means[self.names[0]])).to(self.device)
        self.network.load_state_dict(to_tensors(unnest_state("network", state), self.device))
        self.network.eval()
        return self

    def _log_odds(self, matrices: Batch) -> Tensor:
        return convert_to_log_odds(self.network(self.network.prepare(matrices)))

    def _matrices(self, cohort: Cohort) -> Iterator[Batch]:
        for chunk in impute_matrices(cohort, self.means):
            yield from iterate_batches(to_tensors(chunk, self.device), len(cohort.regions))

    def _mask_each_region(self, cohort: Cohort) -> Iterator[Batch]:
        means, regions = to_tensors(self.means, self.device), len(cohort.regions)
        only = torch.eye(regions, dtype=torch.bool, device=self.device)
        for batch in self._matrices(cohort):
            pairs = torch.arange(len(batch[self.names[0]]) * regions, device=self.device)
            for some in iterate_batches(
                {"scan": pairs // regions, "region": pairs % regions}, regions
            ):
                hidden = only[some["region"], None] | only[some["region"], :, None]
                yield {name: means[name].where(hidden, batch[name][some["scan"]]) for name in batch}


def make_targets(train: Cohort, device: torch.device) -> tuple[Tensor, Tensor]:
    """The labels, and the weights that balance them."""
    weights = torch.tensor(compute_balanced_weights(train), dtype=torch.float32, device=device)
    return torch.tensor(train.labels, device=device), weights


def iterate_batches(inputs: Batch, regions: int) -> Iterator[Batch]:
    """Few enough subjects at a time that a forward pass stays small."""
    size = max(1, _REGIONS_AT_ONCE // regions)
    for start in range(0, len(next(iter(inputs.values()))), size):
        yield {name: rows[start : start + size] for name, rows in inputs.items()}


def concatenate_batches(parts: Iterable[Batch], scans: int) -> Batch:
    """The batches end to end, without holding them all twice."""
    whole: Batch = {}
    start = 0
    for part in parts:
        whole = whole or {k: rows.new_empty(scans, *rows.shape[1:]) for k, rows in part.items()}
        for name, rows in part.items():
            whole[name][start : start + len(rows)] = rows
        start += len(rows)
    return whole


def convert_to_log_odds(logits: Tensor) -> Tensor:
    return logits[:, 1] - logits[:, 0]


def to_tensors(arrays: State, device: torch.device) -> Batch:
    # torch warns about sharing a read-only array, as a saved model's may be.
    return {
        k: torch.from_numpy(np.require(a, requirements="W")).to(device) for k, a in arrays.items()
    }


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def get_weights(network: nn.Module) -> State:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}
