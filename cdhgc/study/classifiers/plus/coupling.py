"""Paths that read how a subject's FC and SC depart together, which neither shows alone."""

import numpy as np

from cdhgc.study.classifiers.features import build_edge_incidence
from cdhgc.study.classifiers.plus.ridge import RidgePath
from cdhgc.study.classifiers.plus.z_scores import ZScores

MODES = 8
SUBJECTS_PER_MODE = 6


class EdgeCoupling(RidgePath):
    """Whether the connections with more fibres than usual are also functionally stronger."""

    def features(self, z_scores: ZScores) -> np.ndarray:
        return _compute_correlation_terms(z_scores.edges["tangent"], z_scores.edges["sc"])


class StrengthCoupling(RidgePath):
    """The same of whole regions."""

    def features(self, z_scores: ZScores) -> np.ndarray:
        ends = build_edge_incidence(z_scores.regions)
        return _compute_correlation_terms(z_scores.edges["fc"] @ ends, z_scores.edges["sc"] @ ends)

    def build_membership(self, regions: int) -> np.ndarray:
        return np.eye(regions, dtype=np.float32)


class ModeCoupling(RidgePath):
    """Products of FC's and SC's principal components, which may lie in different places."""

    def fit_features(self, train: ZScores) -> None:
        from sklearn.utils.extmath import randomized_svd

        # With about as many modes as subjects, each mode would only single out one of them.
        modes = int(np.clip(train.cohort.weights.sum() // SUBJECTS_PER_MODE, 1, MODES))
        for name in ("fc", "sc"):
            _, _, components = randomized_svd(train.edges[name], modes, random_state=self.seed)
            self.fitted[name] = np.ascontiguousarray(components)  # as a saved model holds them

    def features(self, z_scores: ZScores) -> np.ndarray:
        fc, sc = (z_scores.edges[name] @ self.fitted[name].T for name in ("fc", "sc"))
        return (fc[:, :, None] * sc[:, None]).reshape(len(fc), -1)

    def build_membership(self, regions: int) -> np.ndarray:
        fc, sc = (self.fitted[name] ** 2 @ build_edge_incidence(regions) for name in ("fc", "sc"))
        return (fc[:, None] + sc).reshape(-1, regions) / 2


def _compute_correlation_terms(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each row sums to the Pearson correlation of the two rows, or to 0 if either is flat."""
    one, other = (rows - rows.mean(axis=1, keepdims=True) for rows in (one, other))
    lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
    one *= other
    return one / np.maximum(lengths, 1e-6)[:, None]
