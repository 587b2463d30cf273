"""The linear paths: class-balanced ridge regression, solved over subjects and not over features."""

from typing import Literal

import numpy as np
from scipy import sparse

from cdhgc.study.classifiers.features import build_edge_incidence
from cdhgc.study.classifiers.plus.z_scores import ZScores
from cdhgc.study.cohort import Cohort
from cdhgc.study.splits import make_inner_splits
from cdhgc.study.training.fitting import State, compute_balanced_weights

Level = Literal["feature", "region", "brain"]

FOLDS = 10
# Against a kernel of unit variance: a prior that the features explain a third of the label.
PENALTY = 2.0


class RidgePath:
    """A coefficient is the sum of one term from each of `levels`, all equally likely to matter.

    The terms are the feature's own, one for each of its regions, and one for the whole brain.
    """

    def __init__(self, levels: tuple[Level, ...], seed: int) -> None:
        self.levels = levels
        self.seed = seed
        self.fitted: State = {}

    def fit_features(self, train: ZScores) -> None:
        """Put in `fitted` whatever `features` needs from the training subjects."""

    def features(self, z_scores: ZScores) -> np.ndarray:
        raise NotImplementedError

    def build_membership(self, regions: int) -> np.ndarray | sparse.csr_array:
        """Features x regions: how much of each feature belongs to each region."""
        return build_edge_incidence(regions)

    def fit(self, train: ZScores) -> np.ndarray:
        """Learn, and return each scan's score from a fit that left that subject out."""
        cohort = train.cohort.only([])
        self.fit_features(train)
        features = self.features(train)
        share = (cohort.weights / cohort.weights.sum()).astype(np.float32)
        self.fitted["centre"] = share @ features
        kernel = np.zeros((len(cohort), len(cohort)), dtype=np.float32)
        terms = []
        for level in self.levels:
            pooling = self._build_pooling(level, features.shape[1], train.regions)
            pooled = (features - self.fitted["centre"]) @ pooling
            variance = float(share @ np.square(pooled).sum(axis=1)) or 1
            kernel += pooled @ pooled.T / variance / len(self.levels)
            terms.append((pooling / variance / len(self.levels), pooled))

        dual, intercept = solve_ridge(kernel, cohort)
        by_level = [pooling @ (dual.astype(np.float32) @ pooled) for pooling, pooled in terms]
        self.fitted["coefficients"] = np.sum(by_level, axis=0)
        self.fitted["intercept"] = np.array([intercept])
        return compute_held_out_scores(kernel, cohort, self.seed)

    def score(self, z_scores: ZScores) -> np.ndarray:
        return (
            self._compute_contributions(z_scores).sum(axis=1, dtype=float)
            + self.fitted["intercept"]
        )

    def region_evidence(self, z_scores: ZScores) -> np.ndarray:
        return self._compute_contributions(z_scores) @ self.build_membership(z_scores.regions)

    def state(self) -> State:
        return self.fitted

    def restore(self, state: State) -> None:
        self.fitted = state

    def _compute_contributions(self, z_scores: ZScores) -> np.ndarray:
        return (self.features(z_scores) - self.fitted["centre"]) * self.fitted["coefficients"]

    def _build_pooling(self, level: Level, size: int, regions: int) -> np.ndarray | sparse.sparray:
        if level == "feature":
            return sparse.eye_array(size, dtype=np.float32, format="csr")
        return (
            self.build_membership(regions) if level == "region" else np.ones((size, 1), np.float32)
        )


class EdgePath(RidgePath):
    def __init__(self, view: str, levels: tuple[Level, ...], seed: int) -> None:
        super().__init__(levels, seed)
        self.view = view

    def features(self, z_scores: ZScores) -> np.ndarray:
        return z_scores.edges[self.view]


def compute_held_out_scores(kernel: np.ndarray, train: Cohort, seed: int) -> np.ndarray:
    scores = np.zeros(len(train))
    for fit, rows in make_inner_splits(train, FOLDS, seed):
        dual, intercept = solve_ridge(kernel[np.ix_(fit, fit)], train.take(fit))
        scores[rows] = kernel[np.ix_(rows, fit)] @ dual + intercept
    return scores


def solve_ridge(kernel: np.ndarray, train: Cohort) -> tuple[np.ndarray, float]:
    """Dual coefficients and a free intercept for targets of -1 and 1, each subject counted once."""
    from scipy import linalg

    weights = compute_balanced_weights(train) * train.weights.mean()
    sides = np.column_stack([2.0 * train.labels - 1, np.ones(len(train))]).astype(kernel.dtype)
    system = kernel.copy()
    system[np.diag_indices_from(system)] += PENALTY / weights
    # Its transpose is the same matrix in LAPACK's order, which spares another copy.
    factor = linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    for_targets, for_ones = linalg.cho_solve(factor, sides, check_finite=False).T.astype(float)
    intercept = for_targets.sum() / for_ones.sum()
    return for_targets - intercept * for_ones, intercept
