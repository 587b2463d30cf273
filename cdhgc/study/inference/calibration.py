"""Platt scaling: from a model's scores to probabilities that held-out subjects bore out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from cdhgc.study.cohort import get_subject_keys
from cdhgc.study.evaluation.significance import compute_design_effect, get_subject_groups


@dataclass(frozen=True)
class Calibration:
    """`line` is the slope and intercept of the log-odds; `covariance` is their uncertainty."""

    line: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        subjects: pd.DataFrame | None = None,
    ) -> Self:
        """`scores` are out of fold. A model that was worse than chance gets a slope of 0.

        The classes count equally, so that 0.5 is the threshold however rare one of them is.
        With `subjects`, the covariance allows for the relatives among them.
        """
        from scipy.optimize import minimize

        sizes = np.bincount(labels, weights)
        # Two classes of this size would be exactly as informative as the two that there are.
        size = 2 / np.sum(1 / sizes)
        weights = weights * size / sizes[labels]
        # Platt's targets: a few well-separated subjects do not justify certainty.
        targets = (labels * size + 1) / (size + 2)
        design = _build_design(scores)

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            log_odds = design @ line
            value = weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
            return value, (weights * (expit(log_odds) - targets)) @ design

        line = minimize(loss, [0, 0], jac=True, bounds=[(0, None), (None, None)], tol=1e-12).x
        fitted = expit(design @ line)
        information = (weights * fitted * (1 - fitted) * design.T) @ design
        covariance = np.linalg.pinv(information)
        if subjects is not None:
            gradients = pd.DataFrame((weights * (fitted - targets))[:, None] * design)
            by_subject = gradients.groupby(get_subject_keys(subjects)).sum()
            covariance *= compute_design_effect(by_subject, get_subject_groups(subjects)).max()
        return cls(line, covariance)

    def log_odds(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The calibrated log-odds and their standard errors."""
        design = _build_design(scores)
        return design @ self.line, np.sqrt(np.sum(design @ self.covariance * design, axis=1))


def _build_design(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([scores, np.ones(len(scores))])
