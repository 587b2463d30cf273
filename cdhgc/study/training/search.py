"""The opt-in search over the paper's grid, nested inside the training subjects."""

import sys
from dataclasses import replace
from functools import partial
from itertools import batched, product
from typing import Self

import numpy as np

from cdhgc.models.padded import PaddedCDHGC
from cdhgc.study.classifiers.paper import CdhgcClassifier
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.splits import Split, make_inner_splits
from cdhgc.study.training.batched_fit import Fit, combine_fits, count_concurrent_fits
from cdhgc.study.training.fitting import State, compute_balanced_weights

INNER_FOLDS = 3
GRID = {
    "k2": (2, 3, 4, 5),
    "k3": (6, 7, 8, 9, 10, 11, 12),
    "m": (1, 2, 3, 4),
    "k4": (4, 5, 6, 7, 8),
    "layers": (1, 2, 3),
}


class SearchedCdhgc(CdhgcClassifier):
    """`trials` has a row for each point tried: its values in GRID's order, then its inner AUC."""

    def __init__(self, settings: ModelSettings, *, seed: int, device: str) -> None:
        super().__init__(settings, seed=seed, device=device)
        self.settings = resolve_settings("", settings)

    def start_fit(self, train: Cohort) -> Fit[Self]:
        points = list_grid_points(self.settings, self.seed)
        splits = make_inner_splits(train, INNER_FOLDS, self.seed)
        _print_progress(f"{len(points)} points on {len(splits)} inner folds of {len(train)} scans")
        k2, k3, _, k4, _ = np.max(points, axis=0).tolist()
        fits = (self._run_trial(train, *pair, (k2, k3, k4)) for pair in product(points, splits))
        aucs = []
        for group in batched(fits, count_concurrent_fits(train)):
            aucs += yield from combine_fits(group)
        means = np.reshape(aucs or [0.5] * len(points), (len(points), -1)).mean(axis=1)
        for point, auc in zip(points, means, strict=True):
            named = ", ".join(f"{name} {value}" for name, value in zip(GRID, point, strict=True))
            _print_progress(f"{named}: inner AUC {auc:.3f}")
        self._select_best(np.column_stack([points, means]))
        return (yield from super().start_fit(train))

    def state(self) -> State:
        return super().state() | {"trials": self.trials}

    def restore(self, state: State) -> Self:
        self._select_best(state["trials"])
        return super().restore(state)

    def _select_best(self, trials: np.ndarray) -> None:
        self.trials = trials
        best = trials[trials[:, -1].argmax(), :-1].astype(int)
        self.make_network = self._at(best.tolist()).make_network

    def _at(self, point: list[int]) -> CdhgcClassifier:
        k2, k3, m, k4, layers = point
        settings = replace(self.settings, k2=k2, k3=k3, m=m, k4=k4, layers=layers)
        return CdhgcClassifier(settings, seed=self.seed, device=str(self.device))

    def _run_trial(
        self, train: Cohort, point: list[int], split: Split, room: tuple[int, int, int]
    ) -> Fit[float]:
        """A point's AUC on one inner fold."""
        from sklearn.metrics import roc_auc_score

        trial = self._at(point)
        trial.make_network = partial(PaddedCDHGC, design=trial.design, room=room)
        trial.needs_threshold = False
        yield from trial.start_fit(train.take(split[0]))
        held_out = train.take(split[1])
        weights = compute_balanced_weights(held_out)
        return roc_auc_score(held_out.labels, trial.log_odds(held_out), sample_weight=weights)


def list_grid_points(settings: ModelSettings, seed: int) -> list[list[int]]:
    """The settings' own point, which wins a tie, and a random draw of the others."""
    own = [getattr(settings, name) for name in GRID]
    others = [point for point in map(list, product(*GRID.values())) if point != own]
    drawn = np.random.default_rng(seed).permutation(others)[: settings.search_budget - 1]
    return [own, *drawn.tolist()]


def build_cdhgc(settings: ModelSettings, *, seed: int, device: str) -> CdhgcClassifier:
    kind = SearchedCdhgc if settings.search else CdhgcClassifier
    return kind(settings, seed=seed, device=device)


def _print_progress(line: str) -> None:
    print(f"Search: {line}", file=sys.stderr, flush=True)
