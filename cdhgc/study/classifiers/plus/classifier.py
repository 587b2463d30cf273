"""cdhgc-plus in full: the linear paths and the hypergraph path."""

from typing import Self

from cdhgc.study.classifiers.plus.hypergraph import HypergraphPath
from cdhgc.study.classifiers.plus.model import LinearPaths
from cdhgc.study.classifiers.protocol import Hyperedges
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.training.batched_fit import Fit, run_fit
from cdhgc.study.training.devices import choose_device


class PlusClassifier(LinearPaths):
    def __init__(self, settings: ModelSettings, *, seed: int, device: str) -> None:
        super().__init__(settings, seed=seed, device=device)
        self.epochs, self.device = settings.epochs, choose_device(device)

    def fit(self, train: Cohort) -> Self:
        return run_fit(self.start_fit(train))

    def start_fit(self, train: Cohort) -> Fit[Self]:
        z_scores, held_out = self._fit_ridges(train)
        held_out.append((yield from self.hypergraph.start_fit(z_scores)))
        return self._fit_weights(train, held_out)

    @property
    def history(self) -> list[float]:
        """The hypergraph path's training loss by epoch, averaged over its members."""
        return self.hypergraph.histories.mean(axis=0).tolist()

    def hyperedges(self, cohort: Cohort) -> Hyperedges:
        return self.hypergraph.hyperedges(self._compute_z_scores(cohort))

    def _assemble(self, modalities: set[str]) -> None:
        super()._assemble(modalities)
        channels = tuple(name for name in ("tangent", "sc") if name in self.views)
        self.hypergraph = HypergraphPath(channels, self.epochs, self.seed, self.device)
        self.paths["hypergraph"] = self.hypergraph
