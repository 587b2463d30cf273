"""A final model: trained on everyone, calibrated out of fold, and aware of its limits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.inference.calibration import Calibration
from cdhgc.study.inference.reference_distribution import Reference, detect_training_scans
from cdhgc.study.inference.site_effects import NO_SITE, SiteEffects
from cdhgc.study.registry import MODELS
from cdhgc.study.splits import make_site_splits
from cdhgc.study.training.pipeline import Learner, Pipeline

_Z_95 = 1.96
_SITE_FOLDS = 3


@dataclass(frozen=True)
class CalibratedModel:
    learner: Learner
    regions: pd.DataFrame
    training_ids: np.ndarray
    pipeline: Pipeline
    calibration: Calibration
    references: dict[str, Reference]
    site_effects: SiteEffects

    @classmethod
    def fit(cls, train: Cohort, learner: Learner, out_of_fold: pd.DataFrame) -> Self:
        """`out_of_fold` has each scan's `standardised` score from cross-validating `learner`."""
        train = train.only(MODELS[learner.model].modalities or train.modalities)
        scores = out_of_fold["standardised"].to_numpy()
        calibration = Calibration.fit(scores, train.labels, train.weights, train.subjects)
        # A model learns to cancel the sites that it sees, so only unseen ones show their shift.
        is_by_site = learner.protocol.split == "site"
        site_held_out = scores if is_by_site else _score_unseen_sites(train, learner)
        log_odds = (calibration.log_odds(each)[0] for each in (scores, site_held_out))
        return cls(
            learner,
            train.regions,
            train.subjects["participant_id"].to_numpy(),
            learner.fit(train),
            calibration,
            {modality: Reference.fit(train, modality) for modality in train.modalities},
            SiteEffects.fit(train, *log_odds),
        )

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(self.references)

    def compute_log_odds(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """The calibrated log-odds and their standard errors, as at a training site."""
        raw = self.pipeline.log_odds(cohort.only(self.modalities))
        return self.calibration.log_odds(self.pipeline.standardise(raw))

    def score(self, cohort: Cohort) -> pd.DataFrame:
        """Everyone's calibrated probability with its 95% interval, whatever they look like.

        Both allow for what is unknown about the site: see `SiteEffects.look_up` for its columns.
        """
        log_odds, error = self.compute_log_odds(cohort)
        in_training = get_sites(cohort.subjects) == NO_SITE
        if in_training.any():
            in_training &= self.is_in_training(cohort)
        table = self.site_effects.look_up(cohort.subjects, in_training)
        centre, variance = log_odds - table["offset"], table["variance"]
        margin = _Z_95 * np.sqrt(error**2 + variance)
        # The mean of the logistic function over a normal shift (MacKay 1992).
        marginal = centre / np.sqrt(1 + np.pi / 8 * variance * self.site_effects.is_measured)
        return table.assign(
            log_odds=marginal,
            probability=expit(marginal),
            probability_low=np.minimum(expit(centre - margin), expit(marginal)),
            probability_high=np.maximum(expit(centre + margin), expit(marginal)),
            adjusted=self.pipeline.adjustment.complete(cohort.subjects, self.learner.protocol),
        )

    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        """Scans x regions, in calibrated log-odds."""
        evidence = self.pipeline.region_evidence(cohort.only(self.modalities))
        return evidence * self.calibration.line[0] / self.pipeline.moments[1]

    def objections(self, cohort: Cohort) -> list[str | None]:
        """For each scan, why it is too unlike the training cohort to be judged, or None."""
        reasons = [each.objections(cohort, name) for name, each in self.references.items()]
        return ["; ".join(filter(None, scan)) or None for scan in zip(*reasons, strict=True)]

    def find_uncovered(self, cohort: Cohort) -> np.ndarray:
        """Scans x regions: True where the training mean stands in for a region."""
        return np.any(
            [each.find_uncovered(cohort, name) for name, each in self.references.items()], 0
        )

    def is_in_training(self, cohort: Cohort) -> np.ndarray:
        return detect_training_scans(self.references, self.training_ids, cohort)


def _score_unseen_sites(train: Cohort, learner: Learner) -> np.ndarray:
    """Each scan's standardised score from a fit without its site, or NaN if there is none."""
    scores, splits = np.full(len(train), np.nan), make_site_splits(train.subjects, _SITE_FOLDS)
    fits = (learner.start_fit(train.take(fit), 0, n) for n, (fit, _) in enumerate(splits, 1))
    for (_, rows), pipeline in zip(splits, learner.run_fits(fits, train), strict=True):
        scores[rows] = pipeline.standardise(pipeline.log_odds(train.take(rows)))
    return scores
