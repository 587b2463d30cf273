"""Ways to turn a subject's matrices into a vector that a linear model can weigh."""

import numpy as np
from scipy import sparse

from cdhgc.dataset.edges import extract_edges
from cdhgc.study.cohort import Cohort
from cdhgc.study.training.fitting import (
    State,
    compute_mean_matrices,
    impute_matrices,
    nest_state,
    unnest_state,
)


class View:
    """Features, standardised on the training subjects. By default there is one for each edge."""

    required_modalities: tuple[str, ...]

    def fit_transform(self, train: Cohort) -> np.ndarray:
        self.means = compute_mean_matrices(train, self.required_modalities)
        self.fitted: State = {}
        self.fit_features(train)
        features = self._raw(train)
        share = (train.weights / train.weights.sum()).astype(np.float32)
        self.fitted["centre"] = share @ features
        features -= self.fitted["centre"]
        spread = np.sqrt(np.einsum("s,sf,sf->f", share, features, features))
        # A feature that no training subject varies in says nothing, whatever its rounding error.
        varies = spread > 1e-5 * np.abs(self.fitted["centre"]) + 1e-6
        self.fitted["gain"] = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        features *= self.fitted["gain"]
        return features

    def transform(self, cohort: Cohort) -> np.ndarray:
        features = self._raw(cohort)
        features -= self.fitted["centre"]
        features *= self.fitted["gain"]
        return features

    def fit_features(self, train: Cohort) -> None:
        """Put in `fitted` whatever `features` needs from the training subjects."""

    def features(self, matrices: State) -> np.ndarray:
        raise NotImplementedError

    def sum_by_region(self, contributions: np.ndarray) -> np.ndarray:
        """Sum scans x features into scans x regions. An edge counts in full for both its ends."""
        return contributions @ build_edge_incidence(len(self.means[self.required_modalities[0]]))

    def state(self) -> State:
        return nest_state("mean", self.means) | nest_state("fitted", self.fitted)

    def restore(self, state: State) -> None:
        self.means, self.fitted = unnest_state("mean", state), unnest_state("fitted", state)

    def _raw(self, cohort: Cohort) -> np.ndarray:
        parts = [
            self.features(chunk).astype(np.float32) for chunk in impute_matrices(cohort, self.means)
        ]
        return np.concatenate(parts)


def build_edge_incidence(regions: int) -> sparse.csr_array:
    """Edges x regions: 1 at the two ends of each edge."""
    one, other = np.triu_indices(regions, 1)
    identity = sparse.eye_array(regions, format="csr", dtype=np.float32)
    return identity[one] + identity[other]


class FcEdges(View):
    required_modalities = ("fc",)

    def features(self, matrices: State) -> np.ndarray:
        return extract_edges(matrices["fc"])


class ScEdges(View):
    """log(1 + SC), in units of a weak connection: about one fibre, when SC holds counts."""

    required_modalities: tuple[str, ...] = ("sc",)

    def fit_features(self, train: Cohort) -> None:
        weak = [np.quantile(sc[sc > 0], 0.1) for sc in train.matrices["sc"] if np.any(sc > 0)]
        self.fitted["unit"] = np.array([np.median(weak) if weak else 1], dtype=np.float32)

    def features(self, matrices: State) -> np.ndarray:
        return np.log1p(extract_edges(matrices["sc"]) / self.fitted["unit"])
