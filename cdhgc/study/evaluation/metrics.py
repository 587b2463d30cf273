"""Performance per fold, and its uncertainty from resampling subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, expit

from cdhgc.study.cohort import compute_scan_weights, get_fold_groups, get_sites
from cdhgc.study.evaluation.significance import OVERLAP
from cdhgc.study.splits import count_groups

RESAMPLES = 2000
CALIBRATION_BINS = 10
# For an AUC's score interval. It exceeds OVERLAP, since a model that weighs its parts on inner
# folds has heavier tails than the linear ones for which that bound holds.
_AUC_OVERLAP = 2.5
_Z_95 = 1.96
# The folds of a stratified split differ by fewer subjects than this, and weigh the same.
_UNEVEN_FOLDS = 3


@dataclass(frozen=True)
class Performance:
    """`values[metric]` is draws x folds: draw 0 is the observed sample, the rest resample it.

    The draws depend on the subjects alone, so those of two models are paired. A metric that a fold
    cannot give, such as the AUC of one class, is NaN there. `weights[metric]` has each fold's
    weight, and `null_variances` the variance of each kind of AUC for random scores.
    """

    values: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    null_variances: dict[str, float]
    folds: int
    group_counts: tuple[int, int]

    @classmethod
    def of(
        cls, subjects: pd.DataFrame, repeats: Sequence[pd.DataFrame], resamples: int = RESAMPLES
    ) -> Self:
        """Each of `repeats` has `fold` and `log_odds`, in the order of `subjects`."""
        labels, site = subjects["label"].to_numpy(dtype=int), get_sites(subjects)
        draws = _draw_bootstrap_weights(subjects, resamples)
        columns: dict[str, list[np.ndarray]] = {}
        for scores in repeats:
            log_odds = scores["log_odds"].to_numpy()
            for rows in scores.groupby("fold").indices.values():
                fold = _compute_fold_metrics(
                    log_odds[rows], labels[rows], site[rows], draws[:, rows]
                )
                for metric, value in fold.items():
                    columns.setdefault(metric, []).append(value)
            columns.setdefault("ece", []).append(
                _compute_calibration_error(log_odds, labels, draws)
            )
        if len(set(site)) < 2:
            del columns["auc_within_site"]
        values = {metric: np.column_stack(each) for metric, each in columns.items()}
        folds = [scores["fold"].to_numpy() for scores in repeats]
        by_repeat = [compute_fold_weights(subjects, each) for each in folds]
        weights = {
            metric: np.concatenate([each.get(metric, [1.0]) for each in by_repeat])
            for metric in values
        }
        strata = {"auc": np.zeros(len(subjects)), "auc_within_site": site} if resamples else {}
        null_variances = {
            metric: _compute_null_variance(subjects, folds[0], each, by_repeat[0][metric])
            for metric, each in strata.items()
        }
        return cls(values, weights, null_variances, len(set(folds[0])), count_groups(subjects))

    def table(self) -> pd.DataFrame:
        rows = []
        for metric, values in self.values.items():
            means = average_folds(values, self.weights[metric])
            sd = np.sqrt(compute_fold_variance(values[0], self.weights[metric])[0])
            rows.append((metric, means[0], sd, *self._compute_interval(metric, means)))
        return pd.DataFrame(rows, columns=["metric", "mean", "sd", "ci_low", "ci_high"])

    def _compute_interval(self, metric: str, means: np.ndarray) -> tuple[float, float]:
        estimate, draws = means[0], means[1:][~np.isnan(means[1:])]
        if not len(draws):
            return np.nan, np.nan
        stretch = np.sqrt(OVERLAP) if self.folds > 1 else 1
        low, high = estimate + stretch * (np.quantile(draws, [0.025, 0.975]) - draws.mean())
        exact_low, exact_high = self._compute_exact_interval(metric, estimate)
        return max(min(low, exact_low), 0), min(max(high, exact_high), 1)

    def _compute_exact_interval(self, metric: str, estimate: float) -> tuple[float, float]:
        """The tightest interval allowed: resampling shows too little doubt near 0 and near 1."""
        negative, positive = self.group_counts
        pairs = min(negative, positive)
        trials = {"acc": negative + positive, "sen": positive, "spe": negative, "bacc": 2 * pairs}
        if metric in trials:
            right, wrong = trials[metric] * estimate + 1e-9, trials[metric] * (1 - estimate) + 1e-9
            return betaincinv(right, wrong + 1, 0.025), betaincinv(right + 1, wrong, 0.975)
        if metric.startswith("auc"):
            perfect = 0.025 ** (1 / pairs)
            # Wilson's score interval, for as many trials as give the AUC's variance at 0.5.
            overlap = _AUC_OVERLAP if self.folds > 1 else 1
            spread = 4 * _Z_95**2 * overlap * self.null_variances[metric]
            centre = (estimate + spread / 2) / (1 + spread)
            margin = np.sqrt(spread * (estimate * (1 - estimate) + spread / 4)) / (1 + spread)
            return min(centre - margin, perfect), max(centre + margin, 1 - perfect)
        return estimate, estimate


def compute_fold_weights(subjects: pd.DataFrame, folds: np.ndarray) -> dict[str, np.ndarray]:
    """By metric, each fold's weight. Uneven folds, such as sites, count by their subjects."""
    fold, labels = np.unique(folds, return_inverse=True)[1], subjects["label"].to_numpy(dtype=int)
    scan_weights = compute_scan_weights(subjects)
    negative, positive = (np.bincount(fold, scan_weights * (labels == y)) for y in (0, 1))
    size = negative + positive
    pairs = negative * positive / size  # About the inverse of an AUC's variance.
    weights = {"acc": size, "brier": size, "sen": positive, "spe": negative}
    weights |= dict.fromkeys(("auc", "auc_within_site", "bacc"), pairs)
    is_even = round(np.ptp(size)) < _UNEVEN_FOLDS
    return dict.fromkeys(weights, np.ones(len(size))) if is_even else weights


def average_folds(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _divide_or_nan(np.nan_to_num(values) @ weights, ~np.isnan(values) @ weights)


def compute_fold_variance(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted sample variance of one value a fold, and the effective number of folds."""
    weights = weights * ~np.isnan(values)
    count = float(_divide_or_nan(weights.sum() ** 2, np.sum(weights**2)))
    squares = average_folds((values - average_folds(values, weights)) ** 2, weights)
    return float(_divide_or_nan(squares * count, np.array(round(count - 1, 9)))), count


def compute_mean_auc(subjects: pd.DataFrame, *repeats: pd.DataFrame) -> float:
    performance = Performance.of(subjects, repeats, resamples=0)
    return float(average_folds(performance.values["auc"][0], performance.weights["auc"]))


def compute_reliability(subjects: pd.DataFrame, repeats: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tabulate ten probability bins: the mean, the positive fraction and the subject count."""
    probability = np.concatenate([expit(scores["log_odds"]) for scores in repeats])
    weight = np.tile(compute_scan_weights(subjects), len(repeats)) / len(repeats)
    labels = np.tile(subjects["label"], len(repeats))
    sums = pd.DataFrame({"probability": probability * weight, "observed": labels * weight})
    sums = sums.assign(people=weight).groupby(_assign_bins(probability)).sum()
    sums[["probability", "observed"]] = sums[["probability", "observed"]].div(
        sums["people"], axis=0
    )
    return sums.reset_index(drop=True)


def _compute_null_variance(
    subjects: pd.DataFrame, folds: np.ndarray, strata: np.ndarray, weights: np.ndarray
) -> float:
    """The Mann-Whitney variance of the mean AUC over pairs in one stratum, by fold groups."""
    units = pd.DataFrame({"fold": folds, "stratum": strata, "group": get_fold_groups(subjects)})
    units = units.assign(label=subjects["label"].to_numpy()).drop_duplicates()
    counts = units.groupby(["fold", "stratum"])["label"].agg(["sum", "size"])
    pairs = counts["sum"] * (counts["size"] - counts["sum"])
    by_fold = (pairs * (counts["size"] + 1) / 12).groupby("fold").sum().to_numpy()
    variances = _divide_or_nan(by_fold, pairs.groupby("fold").sum().to_numpy() ** 2)
    used = weights * ~np.isnan(variances)
    return float(_divide_or_nan(np.nansum(used**2 * variances), used.sum() ** 2))


def _draw_bootstrap_weights(subjects: pd.DataFrame, resamples: int) -> np.ndarray:
    """Draws x scans weights. Whole fold groups are drawn, within their class."""
    _, group = np.unique(get_fold_groups(subjects), return_inverse=True)
    positive = np.bincount(group, subjects["label"]) > 0
    counts = np.ones((1 + resamples, len(positive)))
    rng = np.random.default_rng(0)
    for members in (positive, ~positive):
        if size := members.sum():
            counts[1:, members] = rng.multinomial(size, np.full(size, 1 / size), resamples)
    return counts[:, group] * compute_scan_weights(subjects)


def _compute_fold_metrics(
    log_odds: np.ndarray, labels: np.ndarray, site: np.ndarray, draws: np.ndarray
) -> dict[str, np.ndarray]:
    positive, negative = labels == 1, labels == 0
    correct = (log_odds >= 0) == positive
    # Scores that differ by rounding alone are tied.
    wins = (np.sign((log_odds[positive, None] - log_odds[negative]).round(6)) + 1) / 2
    same_site = site[positive, None] == site[negative]

    def mean(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return _divide_or_nan(draws @ (values * among), draws @ among)

    def over_pairs(values: np.ndarray) -> np.ndarray:
        return np.sum(draws[:, positive] @ values * draws[:, negative], axis=1)

    sen, spe = mean(correct, positive), mean(correct, negative)
    return {
        "acc": mean(correct, positive | negative),
        "sen": sen,
        "spe": spe,
        "auc": _divide_or_nan(over_pairs(wins), over_pairs(np.ones_like(wins))),
        "bacc": (sen + spe) / 2,
        "auc_within_site": _divide_or_nan(over_pairs(wins * same_site), over_pairs(same_site)),
        "brier": mean((expit(log_odds) - labels) ** 2, positive | negative),
    }


def _compute_calibration_error(
    log_odds: np.ndarray, labels: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    probability = expit(log_odds)
    errors = (probability - labels)[:, None] * np.eye(CALIBRATION_BINS)[_assign_bins(probability)]
    return np.abs(draws @ errors).sum(axis=1) / draws.sum(axis=1)


def _assign_bins(probability: np.ndarray) -> np.ndarray:
    return np.minimum(probability * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)


def _divide_or_nan(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
