"""How a new connectome stands to the training cohort: far outside it, ordinary, or part of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from cdhgc.dataset.edges import extract_edges
from cdhgc.study.cohort import Cohort
from cdhgc.study.duplicates import draw_random_signs, sample_evenly, sketch_edges
from cdhgc.study.training.fitting import State

# docs/diagnosis.md says how often real subjects of another site fall outside these limits.
MIN_COVERED = 0.5
COVERAGE_SLACK = 0.05
MIN_RESEMBLANCE = 0.4
MAX_DISTANCE = 3.0
SCALE_SDS = 3.0
ORDINARY_SCALE = 1.5
SCALE_SLACK = 1.25

SAME_SCAN = 0.999
SAME_SUBJECT_SDS = 4.0
_SDS_PER_MAD = 1.4826


@dataclass(frozen=True)
class Reference:
    """One modality of the training cohort.

    A fingerprint folds a scan's deviation from `mean` into a few numbers, by adding up edges with
    random `signs`: enough to know the scan again, and too few to rebuild it.
    """

    mean: np.ndarray
    signs: np.ndarray
    fingerprints: np.ndarray
    least_covered: np.ndarray
    least_resemblance: np.ndarray
    most_distance: np.ndarray
    scale: np.ndarray
    scale_limits: np.ndarray
    # Optional in format 1: a model without it refuses nobody for their peak.
    least_peak: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def fit(cls, train: Cohort, modality: str) -> Self:
        total = count = np.zeros(1)
        for profile, _ in _iterate_profiles(train, modality):
            missing = np.isnan(profile)
            total, count = total + np.where(missing, 0, profile), count + ~missing
        mean = total / np.where(count > 0, count, np.nan)
        others, signs = np.where(count > 1, count - 1, np.nan), draw_random_signs(len(mean))
        measures, fingerprints = [], []
        for profile, own_scale in _iterate_profiles(train, modality):
            against_others = _compare_with_mean(profile, (total - profile) / others)
            measures.append(
                [
                    _measure_coverage(profile, mean),
                    own_scale,
                    _measure_peak(profile),
                    *against_others,
                ]
            )
            fingerprints.append(_compute_fingerprint(profile - mean, signs))
        covered, scale, peak, resemblance, distance = np.transpose(measures)
        typical, usual_scale = np.median(resemblance), np.median(scale) or 1.0
        return cls(
            mean,
            signs,
            np.array(fingerprints, dtype=np.float16),
            np.array([max(MIN_COVERED, covered.min() - COVERAGE_SLACK)]),
            # The second terms hold where a cohort shares no pattern, or hardly varies.
            np.array([min(MIN_RESEMBLANCE * typical, typical - 6 * _compute_mad(resemblance))]),
            np.array([max(MAX_DISTANCE * np.median(distance), np.nanstd(mean))]),
            np.array([usual_scale]),
            _scale_limits(scale / usual_scale),
            # Subjects differ widely in their mean correlation, but little in their strongest.
            np.array([np.quantile(peak, 0.05) / SCALE_SLACK if modality == "fc" else 0]),
        )

    @property
    def usual_peak(self) -> float:
        """The 5th percentile of the training scans' strongest correlation; 0 if it is not known."""
        return self.least_peak.item() * SCALE_SLACK

    def objections(self, cohort: Cohort, modality: str) -> list[str | None]:
        """For each scan, why the model has no business judging it, or None."""
        reasons = (self._find_objection(*each) for each in _iterate_profiles(cohort, modality))
        start = f"{modality.upper()} is far outside the training cohort"
        return [reason and f"{start}: {reason}" for reason in reasons]

    def find_uncovered(self, cohort: Cohort, modality: str) -> np.ndarray:
        """Scans x regions: True where the training subjects have a region and the scan does not."""
        apart = ~np.eye(len(cohort.regions), dtype=bool)
        known = np.zeros_like(apart)
        known[np.triu(apart)] = ~np.isnan(self.mean)
        lacking = (np.isnan(cohort.matrices[modality]) | ~apart).all(axis=2)
        return (known | known.T).any(axis=1) & lacking

    def similarity(self, cohort: Cohort, modality: str) -> np.ndarray:
        """Scans x training scans: 1 for the same scan, and around 0 for two subjects."""
        profiles = _iterate_profiles(cohort, modality)
        new = np.array(
            [_compute_fingerprint(profile - self.mean, self.signs) for profile, _ in profiles]
        )
        return new @ self.fingerprints.astype(float).T

    def state(self) -> State:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _find_objection(self, profile: np.ndarray, own_scale: float) -> str | None:
        least, most = self.least_resemblance.item(), self.most_distance.item()
        needed, (low, high) = self.least_covered.item(), self.scale_limits
        if (covered := _measure_coverage(profile, self.mean)) < needed:
            return f"it covers only {covered:.0%} of the regions, and {needed:.0%} are needed"
        r, distance = _compare_with_mean(profile, self.mean)
        if r < least:
            return f"it correlates with their mean at r = {r:.2f}, and {least:.2f} is needed"
        if not low <= (scale := own_scale / self.scale.item()) <= high:
            return (
                f"its weights are {scale:.3g} times theirs, and {low:.2f} to {high:.2f} is "
                "allowed; check the units and the processing"
            )
        if distance > most:
            return f"its edges differ from their mean by {distance:.2f}, and {most:.2f} is allowed"
        if (peak := _measure_peak(profile)) < self.least_peak.item():
            return (
                f"its strongest correlation is {peak:.2f}, and {self.least_peak.item():.2f} is "
                "needed; check that it is Pearson's r, without shrinkage"
            )
        return None


def detect_training_scans(
    references: dict[str, Reference], training_ids: np.ndarray, cohort: Cohort
) -> np.ndarray:
    """True for a training scan under any id, and for another scan of a training subject.

    Every study has a sub-01, so an id counts only if the connectome bears it out.
    """
    similarities = [each.similarity(cohort, name) for name, each in references.items()]
    same_scan = np.max(similarities, axis=(0, 2)) > SAME_SCAN
    prints = [sample_evenly(each.fingerprints).astype(float) for each in references.values()]
    between, ids = np.mean([each @ each.T for each in prints], axis=0), sample_evenly(training_ids)
    by_chance = between[ids[:, None] != ids].std()
    similarity = np.mean(similarities, axis=0)
    named = training_ids[similarity.argmax(axis=1)] == cohort.subjects["participant_id"].to_numpy()
    return same_scan | (named & (similarity.max(axis=1) > SAME_SUBJECT_SDS * by_chance))


def measure_peaks(cohort: Cohort) -> np.ndarray:
    """Each scan's strongest correlation."""
    return np.array(
        [_measure_peak(extract_edges(matrix)) for matrix in cohort.matrices["fc"]], dtype=float
    )


def _iterate_profiles(cohort: Cohort, modality: str) -> Iterator[tuple[np.ndarray, float]]:
    """Each scan's edges, with SC compressed and free of its unit, and their mean size."""
    for matrix in cohort.matrices[modality]:
        profile = extract_edges(matrix).astype(float)
        known = profile[~np.isnan(profile)]
        scale = float(np.abs(known).mean()) if len(known) else 0.0
        yield np.log1p(profile / (scale or 1)) if modality == "sc" else profile, scale


def _measure_coverage(profile: np.ndarray, mean: np.ndarray) -> float:
    return np.sqrt(1 - np.isnan(profile)[~np.isnan(mean)].mean())


def _measure_peak(profile: np.ndarray) -> float:
    return np.nanmax(np.abs(profile), initial=0)


def _compute_mad(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def _scale_limits(ratios: np.ndarray) -> np.ndarray:
    """The least and greatest scale allowed, as multiples of the training median."""
    spread = _SDS_PER_MAD * _compute_mad(np.log(ratios[ratios > 0])) if ratios.any() else 0
    # A few similar subjects understate the spread, and the spread ignores a smaller site.
    factor = max(np.exp(SCALE_SDS * spread), ORDINARY_SCALE)
    low, high = np.quantile(ratios, [0.05, 0.95])
    return np.array([min(1 / factor, low / SCALE_SLACK), max(factor, high * SCALE_SLACK)])


def _compare_with_mean(profile: np.ndarray, mean: np.ndarray) -> tuple[float, float]:
    """Correlation and root-mean-square difference, over the edges that both have."""
    both = ~np.isnan(difference := profile - mean)
    if not both.any():
        return 0, 0
    one, other = profile[both], mean[both]
    one, other = one - one.mean(), other - other.mean()
    r = one @ other / max(np.sqrt((one @ one) * (other @ other)), 1e-12)
    return r, np.sqrt(np.square(difference[both]).mean())


def _compute_fingerprint(deviation: np.ndarray, signs: np.ndarray) -> np.ndarray:
    folded = sketch_edges(deviation, signs)
    # A scan that is the mean, up to rounding, has no fingerprint.
    return folded / (length if (length := np.linalg.norm(folded)) > 1e-4 else np.inf)
