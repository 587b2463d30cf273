"""FC in the tangent space at the training subjects' mean."""

from collections.abc import Callable

import numpy as np

from cdhgc.dataset.edges import extract_edges
from cdhgc.study.classifiers.features import View
from cdhgc.study.classifiers.linear import LinearClassifier
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.training.fitting import State


class Tangent(View):
    """The matrix logarithm of each subject's FC, whitened by the mean FC.

    Real FC is singular or indefinite. Every matrix gets one repair, whether it needs it or not: a
    unit diagonal, negative eigenvalues set to zero, then `shrinkage` toward the identity.
    """

    required_modalities = ("fc",)

    def __init__(self, shrinkage: float = 0.1) -> None:
        self.shrinkage = shrinkage

    def fit_features(self, train: Cohort) -> None:
        self.fitted["whitener"] = _map_eigenvalues(
            self._repair(self.means["fc"]), lambda v: v**-0.5
        )

    def features(self, matrices: State) -> np.ndarray:
        whitener = self.fitted["whitener"]
        return extract_edges(
            _map_eigenvalues(whitener @ self._repair(matrices["fc"]) @ whitener, np.log)
        )

    def _repair(self, fc: np.ndarray) -> np.ndarray:
        unit = np.where(np.eye(fc.shape[-1], dtype=bool), 1, fc.astype(float))
        return _map_eigenvalues(
            unit, lambda v: (1 - self.shrinkage) * v.clip(min=0) + self.shrinkage
        )


def build_tangent(settings: ModelSettings, *, seed: int, device: str) -> LinearClassifier:
    return LinearClassifier({"tangent": Tangent()}, seed)


def _map_eigenvalues(
    matrices: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT
