"""The linear paths of cdhgc-plus as a Classifier."""

from typing import Self

import numpy as np

from cdhgc.errors import InputError
from cdhgc.study.classifiers.features import FcEdges, View
from cdhgc.study.classifiers.plus.coupling import EdgeCoupling, ModeCoupling, StrengthCoupling
from cdhgc.study.classifiers.plus.ridge import EdgePath, RidgePath
from cdhgc.study.classifiers.plus.stacking import fit_stacking_weights
from cdhgc.study.classifiers.plus.z_scores import CommonScEdges, Path, ZScores
from cdhgc.study.classifiers.tangent import Tangent
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.splits import count_groups
from cdhgc.study.training.fitting import (
    State,
    compute_balanced_weights,
    compute_balancing_shift,
    nest_state,
    unnest_state,
)

TANGENT_SHRINKAGE = 0.3
# The chance, before any data, that a path adds to the others.
PRIORS = {
    "fc": 0.2,
    "tangent": 0.5,
    "sc": 0.4,
    "coupling": 0.2,
    "local-coupling": 0.1,
    "strength-coupling": 0.1,
    "mode-coupling": 0.1,
    "hypergraph": 0.3,
}


class LinearPaths:
    """cdhgc-plus without its hypergraph path. `weights` gives each path's say in the log-odds."""

    def __init__(self, settings: ModelSettings, *, seed: int, device: str) -> None:
        self.seed = seed

    def fit(self, train: Cohort) -> Self:
        return self._fit_weights(train, self._fit_ridges(train)[1])

    def log_odds(self, cohort: Cohort) -> np.ndarray:
        z_scores = self._compute_z_scores(cohort)
        terms = [w * self.paths[name].score(z_scores) for name, w in self.weights.items()]
        return self.intercept + np.sum(terms, axis=0)

    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        z_scores = self._compute_z_scores(cohort)
        terms = [w * self.paths[name].region_evidence(z_scores) for name, w in self.weights.items()]
        return np.sum(terms, axis=0, dtype=float)

    def state(self) -> State:
        state = {f"weight.{name}": np.array([weight]) for name, weight in self.weights.items()}
        state["intercept"] = np.array([self.intercept])
        for name, view in self.views.items():
            state |= nest_state(f"view.{name}", view.state())
        for name, path in self.paths.items():
            state |= nest_state(f"path.{name}", path.state())
        return state

    def restore(self, state: State) -> Self:
        self._assemble({"fc", "sc"} & unnest_state("weight", state).keys())
        self.weights = {name: state[f"weight.{name}"].item() for name in self.paths}
        self.intercept = state["intercept"].item()
        for name, view in self.views.items():
            view.restore(unnest_state(f"view.{name}", state))
        for name, path in self.paths.items():
            path.restore(unnest_state(f"path.{name}", state))
        return self

    def _fit_ridges(self, train: Cohort) -> tuple[ZScores, list[np.ndarray]]:
        """The training subjects' z-scores, and each linear path's held-out scores."""
        if min(count_groups(train.subjects)) < 2:
            compute_balanced_weights(train)  # It has the better message for a missing class.
            raise InputError(
                "cdhgc-plus weighs its paths on held-out subjects, so it needs at least two "
                "training subjects in each class. Add subjects, or use `linear`."
            )
        self._assemble(set(train.modalities))
        z_scores = ZScores.clipped(
            train, {k: v.fit_transform(train) for k, v in self.views.items()}
        )
        ridges = [path for path in self.paths.values() if isinstance(path, RidgePath)]
        return z_scores, [path.fit(z_scores) for path in ridges]

    def _fit_weights(self, train: Cohort, held_out: list[np.ndarray]) -> Self:
        scores, weights = np.array(held_out), compute_balanced_weights(train) * train.weights.mean()
        priors = np.array([PRIORS[name] for name in self.paths])
        stacked = fit_stacking_weights(scores, train.labels, weights, priors)
        self.weights = dict(zip(self.paths, stacked.tolist(), strict=True))
        self.intercept = compute_balancing_shift(stacked @ scores, weights)
        return self

    def _assemble(self, modalities: set[str]) -> None:
        self.views: dict[str, View] = {}
        self.paths: dict[str, Path] = {}
        if "fc" in modalities:
            self.views |= {"fc": FcEdges(), "tangent": Tangent(TANGENT_SHRINKAGE)}
            self.paths |= {name: EdgePath(name, ("feature",), self.seed) for name in self.views}
        if "sc" in modalities:
            self.views["sc"] = CommonScEdges()
            self.paths["sc"] = EdgePath("sc", ("feature", "region"), self.seed)
        if modalities == {"fc", "sc"}:
            self.paths |= {
                "coupling": EdgeCoupling(("brain",), self.seed),
                "local-coupling": EdgeCoupling(("feature", "region"), self.seed),
                "strength-coupling": StrengthCoupling(("brain",), self.seed),
                "mode-coupling": ModeCoupling(("feature",), self.seed),
            }

    def _compute_z_scores(self, cohort: Cohort) -> ZScores:
        return ZScores.clipped(
            cohort, {k: view.transform(cohort) for k, view in self.views.items()}
        )
