"""Everything that is fitted on one training set: the adjustment, then the model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cdhgc.study.classifiers.protocol import Classifier
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build
from cdhgc.study.settings import Protocol
from cdhgc.study.training.adjustment import Adjustment
from cdhgc.study.training.batched_fit import Fit, count_concurrent_fits, run_fits
from cdhgc.study.training.fitting import DivergedError, State, compute_balanced_weights, nest_state


@dataclass(frozen=True)
class Pipeline:
    """`moments` are the mean and standard deviation of the training subjects' log-odds."""

    adjustment: Adjustment
    classifier: Classifier
    moments: np.ndarray

    def log_odds(self, cohort: Cohort) -> np.ndarray:
        return self.classifier.log_odds(self.adjustment.apply(cohort))

    def standardise(self, log_odds: np.ndarray) -> np.ndarray:
        """Fits differ in bias and confidence. On this scale one calibration serves them all."""
        return (log_odds - self.moments[0]) / self.moments[1]

    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        return self.classifier.region_evidence(self.adjustment.apply(cohort))

    def state(self) -> State:
        return {
            **nest_state("adjustment", self.adjustment.arrays),
            **nest_state("classifier", self.classifier.state()),
            "moments": self.moments,
        }


@dataclass(frozen=True)
class Learner:
    """A named model and how to train it."""

    model: str
    protocol: Protocol
    training: ModelSettings
    device: str = "auto"

    def fit(self, train: Cohort) -> Pipeline:
        return next(self.run_fits([self.start_fit(train)], train))

    def start_fit(self, train: Cohort, repeat: int = 0, fold: int = 0) -> Fit[Pipeline]:
        """`repeat` and `fold` only choose the random numbers, and name the fit."""
        name = f"{self.model}, repeat {repeat}, fold {fold}" if fold else f"The final {self.model}"
        seed = int(np.random.default_rng([self.protocol.seed, repeat, fold]).integers(2**31))
        adjustment = Adjustment.fit(train, self.protocol)
        adjusted = adjustment.apply(train)
        classifier = build(self.model, self.training, seed=seed, device=self.device)
        if hasattr(classifier, "start_fit"):
            for members in classifier.start_fit(adjusted):
                for member in members:
                    member.name = name
                yield members
        else:
            classifier.fit(adjusted)
        log_odds, weights = classifier.log_odds(adjusted), compute_balanced_weights(train)
        if not np.isfinite(log_odds).all():
            raise DivergedError.of(name, "its scores of the training subjects are not finite")
        mean = np.average(log_odds, weights=weights)
        sd = np.sqrt(np.average((log_odds - mean) ** 2, weights=weights))
        return Pipeline(adjustment, classifier, np.array([mean, max(sd, 1e-6)]))

    def run_fits[T](self, fits: Iterable[Fit[T]], cohort: Cohort) -> Iterator[T]:
        """The results of fits to `cohort`'s subjects, with as many under way as is of any use."""
        # This loads torch, if it is needed, in time for its threads to be limited.
        classifier = build(self.model, self.training, seed=0, device=self.device)
        # A search fills the device by itself, and a compared method trains alone.
        if MODELS[self.model].kind == "compared" or (
            self.training.search and self.model == "cdhgc"
        ):
            return run_fits(fits)
        on_cpu = str(getattr(classifier, "device", "cpu")) == "cpu"
        return run_fits(fits, count_concurrent_fits(cohort, on_cpu=on_cpu))
