"""Class-balanced L2 logistic regression, its strength chosen on inner folds."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from cdhgc.study.classifiers.features import FcEdges, ScEdges, View
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.splits import Split, make_inner_splits
from cdhgc.study.training.fitting import (
    State,
    compute_balanced_weights,
    compute_balancing_shift,
    nest_state,
    unnest_state,
)

INNER_FOLDS = 5
# Inverse L2 penalties times the feature count, so that one grid suits every atlas. They scale the
# sample weights, since scikit-learn names the penalty `C` before 1.10 and `alpha` from then on.
STRENGTHS = np.logspace(-1, 3, 9)


class LinearClassifier:
    """Uses those of `views` whose matrices the training cohort has."""

    def __init__(self, views: dict[str, View], seed: int) -> None:
        self.offered = views
        self.seed = seed

    def fit(self, train: Cohort) -> Self:
        present = train.matrices.keys()
        usable = {
            name: view
            for name, view in self.offered.items()
            if present >= {*view.required_modalities}
        }
        self.views = usable or self.offered  # with none usable, the first says what is missing
        weights = compute_balanced_weights(train)
        blocks = {name: view.fit_transform(train) for name, view in self.views.items()}
        coefficients, self.intercept = fit_logistic(
            np.hstack(list(blocks.values())),
            train.labels,
            weights * train.weights.mean(),
            make_inner_splits(train, INNER_FOLDS, self.seed),
        )
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        self.coefficients = dict(zip(blocks, np.split(coefficients, ends[:-1]), strict=True))
        return self

    def log_odds(self, cohort: Cohort) -> np.ndarray:
        terms = [each.sum(axis=1, dtype=float) for _, each in self._compute_contributions(cohort)]
        return self.intercept + np.sum(terms, axis=0)

    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        terms = [view.sum_by_region(each) for view, each in self._compute_contributions(cohort)]
        return np.sum(terms, axis=0, dtype=float)

    def state(self) -> State:
        state = nest_state("coefficients", self.coefficients) | {
            "intercept": np.array([self.intercept])
        }
        for name, view in self.views.items():
            state |= nest_state(name, view.state())
        return state

    def restore(self, state: State) -> Self:
        self.coefficients = unnest_state("coefficients", state)
        self.intercept = state["intercept"].item()
        self.views = {
            name: view for name, view in self.offered.items() if name in self.coefficients
        }
        for name, view in self.views.items():
            view.restore(unnest_state(name, state))
        return self

    def _compute_contributions(self, cohort: Cohort) -> Iterator[tuple[View, np.ndarray]]:
        for name, view in self.views.items():
            yield view, view.transform(cohort) * self.coefficients[name]


def build_linear(settings: ModelSettings, *, seed: int, device: str) -> LinearClassifier:
    return LinearClassifier({"fc": FcEdges(), "sc": ScEdges()}, seed)


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, splits: list[Split]
) -> tuple[np.ndarray, float]:
    """Coefficients and intercept at the strength with the least held-out log loss.

    The coefficients lie in the span of the subjects, so with more features than subjects the
    problem is solved there, exactly, and mapped back.
    """
    from sklearn.linear_model import LogisticRegression

    scans, size = features.shape
    if size > scans:
        values, vectors = np.linalg.eigh((features @ features.T).astype(float))
        kept = values > 1e-6 * max(values[-1], 1)
        lengths = np.sqrt(values[kept])
        coordinates = vectors[:, kept] * lengths
    else:
        coordinates = features.astype(float)
    if not coordinates.any():
        return np.zeros(size, dtype=np.float32), 0.0
    coordinates /= np.sqrt(size)

    scores = np.zeros((len(STRENGTHS), scans))
    for fit, held_out in splits:
        model = LogisticRegression(warm_start=True, max_iter=1000)
        for index, strength in enumerate(STRENGTHS):
            model.fit(coordinates[fit], labels[fit], strength * weights[fit])
            scores[index, held_out] = model.decision_function(coordinates[held_out])
    best = np.argmin([weights @ compute_log_loss(each, labels) for each in scores])
    model = LogisticRegression(max_iter=1000, tol=1e-6)
    coefficients = model.fit(coordinates, labels, STRENGTHS[best] * weights).coef_[0] / np.sqrt(
        size
    )
    if size > scans:
        coefficients = (vectors[:, kept] @ (coefficients / lengths)).astype(np.float32) @ features
    intercept = model.intercept_.item() + compute_balancing_shift(scores[best], weights)
    return coefficients.astype(np.float32), intercept


def compute_log_loss(log_odds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, log_odds * (1 - 2 * labels))
