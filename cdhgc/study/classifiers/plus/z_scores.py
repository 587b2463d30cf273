"""What every path reads: how each edge of a subject departs from the training subjects'."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from cdhgc.dataset.edges import extract_edges
from cdhgc.study.classifiers.features import ScEdges
from cdhgc.study.cohort import Cohort
from cdhgc.study.training.fitting import State

FURTHEST = 4


@dataclass(frozen=True)
class ZScores:
    """`edges` holds scans x edges under `fc`, `tangent` and `sc`, as far as `cohort` has them."""

    cohort: Cohort
    edges: State

    @classmethod
    def clipped(cls, cohort: Cohort, edges: State) -> Self:
        """Few training subjects can understate an edge's spread many times over."""
        return cls(cohort, {k: z.clip(-FURTHEST, FURTHEST, out=z) for k, z in edges.items()})

    @property
    def regions(self) -> int:
        return len(self.cohort.regions)


class Path(Protocol):
    def score(self, z_scores: ZScores) -> np.ndarray: ...

    def region_evidence(self, z_scores: ZScores) -> np.ndarray: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class CommonScEdges(ScEdges):
    """Each edge's variance is the share of subjects who have it, so stray fibres count little."""

    def fit_transform(self, train: Cohort) -> np.ndarray:
        features = super().fit_transform(train)
        found = sum(
            weight * (sc > 0)
            for weight, sc in zip(train.weights, train.matrices["sc"], strict=True)
        )
        prevalence = extract_edges(np.asarray(found))
        emphasis = np.sqrt(prevalence / (prevalence.mean() or 1)).astype(np.float32)
        self.fitted["gain"] *= emphasis
        features *= emphasis
        return features
