"""How far a model's scores shift at a site that it has not seen, and each calibrated site's shift.

All quantities are in calibrated log-odds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cdhgc.dataset.tables.reader import normalize_value
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.training.harmonisation import MIN_SITE_SCANS

# The value of `site` that declares a scan to be from the scanners of the training data.
TRAINING_SITE = "training"
NO_SITE = "n/a"
# The prior: a site shifts the scores by about as much as two subjects of one class differ from
# their mean. It weighs as much as this many measured sites.
PRIOR_SHIFT_SDS = 1.0
PRIOR_SITES = 3


@dataclass(frozen=True)
class SiteOffset:
    """What `cdhgc calibrate` learnt from one site's controls. `least_peak` is that of their FC."""

    site: str
    offset: float
    variance: float
    controls: int
    least_peak: float = 1.0


@dataclass(frozen=True)
class SiteEffects:
    """`sites` are the training sites. `between_sd` is the spread of an unseen site's shift.

    `is_measured` is False for a model that was saved without these figures: its probabilities stay
    as they were, and only its intervals widen.
    """

    sites: tuple[str, ...]
    control_mean: float
    within_sd: float
    between_sd: float
    is_measured: bool = True
    offsets: tuple[SiteOffset, ...] = ()

    @classmethod
    def fit(cls, train: Cohort, out_of_fold: np.ndarray, site_held_out: np.ndarray) -> Self:
        """`site_held_out` has each scan's score from a fit without its site, or NaN."""
        labels, weights, site = train.labels, train.weights, get_sites(train.subjects)
        class_means = np.bincount(labels, weights * out_of_fold) / np.bincount(labels, weights)
        variance = np.average((out_of_fold - class_means[labels]) ** 2, weights=weights)
        names, counts = np.unique(site, return_counts=True)
        seen = [str(name) for name in names[counts >= MIN_SITE_SCANS] if name != NO_SITE]
        squares = []
        for name in seen:
            if (rows := (site == name) & ~np.isnan(site_held_out)).any():
                residuals = site_held_out[rows] - class_means[labels[rows]]
                shift = np.average(residuals, weights=weights[rows])
                squares.append(shift**2 - variance / weights[rows].sum())
        prior = PRIOR_SITES * PRIOR_SHIFT_SDS**2 * variance
        between = (prior + max(sum(squares), 0)) / (PRIOR_SITES + len(squares))
        return cls(tuple(seen), float(class_means[0]), float(variance**0.5), float(between**0.5))

    @classmethod
    def approximate(cls, seen: tuple[str, ...], auc: float, smaller_class: int) -> Self:
        """From a model's AUC alone, for normal scores of equal variance in both classes."""
        separation = np.sqrt(2) * ndtri(np.clip(auc, 0.55, 0.9999))
        # Platt's targets bound the log-odds of a class that is perfectly separated.
        control_mean = -min(separation**2 / 2, np.log(max(smaller_class, 1) + 1))
        within_sd = float(-2 * control_mean / separation)
        return cls(seen, float(control_mean), within_sd, PRIOR_SHIFT_SDS * within_sd, False)

    def look_up(self, subjects: pd.DataFrame, in_training: np.ndarray) -> pd.DataFrame:
        """Each scan's `offset`, its `variance`, the site's `least_peak` and `site_status`.

        The status is `seen`, `calibrated`, `few controls`, `unseen` or `unnamed`. A scan without a
        site is from a training site if it is `in_training`, or else from the last calibrated one.
        """
        seen = {normalize_value(name) for name in (*self.sites, TRAINING_SITE)}
        offsets = {normalize_value(each.site): each for each in self.offsets}
        if self.offsets:
            offsets.setdefault(NO_SITE, self.offsets[-1])
        rows = []
        for site, is_training_scan in zip(
            map(normalize_value, get_sites(subjects)), in_training, strict=True
        ):
            if (site == NO_SITE and is_training_scan) or (site in seen and site not in offsets):
                rows.append((0.0, 0.0, 1.0, "seen"))
            elif own := offsets.get(site):
                status = "calibrated" if own.controls >= MIN_SITE_SCANS else "few controls"
                rows.append((own.offset, own.variance, own.least_peak, status))
            else:
                status = "unnamed" if site == NO_SITE else "unseen"
                rows.append((0.0, self.between_sd**2, 1.0, status))
        return pd.DataFrame(rows, columns=["offset", "variance", "least_peak", "site_status"])

    def add_site(self, site: str, controls: Cohort, log_odds: np.ndarray, peak: float) -> Self:
        """With the posterior of `site`'s shift, given its controls' uncorrected `log_odds`."""
        count = len(set(controls.groups))
        observed = np.average(log_odds, weights=controls.weights) - self.control_mean
        prior, noise = self.between_sd**2, self.within_sd**2 / count
        trust = prior / max(prior + noise, 1e-12)
        own = SiteOffset(site, float(trust * observed), trust * noise, count, peak)
        others = (
            each for each in self.offsets if normalize_value(each.site) != normalize_value(site)
        )
        return replace(self, offsets=(*others, own))
