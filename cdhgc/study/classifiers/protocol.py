"""What evaluation, explanation and saved models ask of every model."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from cdhgc.study.cohort import Cohort


class Classifier(Protocol):
    """One with a network also has `start_fit`: `fit` as a generator (see batched_fit.py)."""

    def fit(self, train: Cohort) -> Self:
        """Learn all there is to learn, imputation and scaling included, from `train` alone."""
        ...

    def log_odds(self, cohort: Cohort) -> np.ndarray:
        """Evidence for the positive class, one value a scan, whoever else is in `cohort`."""
        ...

    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        """Scans x regions: how far each region moves the log-odds from the training mean."""
        ...

    def state(self) -> dict[str, np.ndarray]:
        """All that was fitted, as numeric arrays."""
        ...

    def restore(self, state: dict[str, np.ndarray]) -> Self:
        """Become the model that gave `state`."""
        ...


@dataclass(frozen=True)
class Hyperedges:
    """What `hyperedges(cohort)` gives in the CDHGC family: one hyperedge per family and centre.

    `members` is scans x families x centres x k region indices, centre first, -1 where empty.
    `feature` is scans x families x centres, NaN where the scan has no such hyperedge.
    """

    families: tuple[str, ...]
    members: np.ndarray
    feature: np.ndarray
