"""Paired comparisons between models that were tested on the same folds."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from cdhgc.study.evaluation.metrics import Performance, average_folds, compute_fold_variance
from cdhgc.study.evaluation.significance import compute_q_values

_FIRST = {"cdhgc-plus": 0, "cdhgc": 1}
_COLUMNS = ["model", "reference", "metric", "difference", "ci_low", "ci_high", "p"]


def compare_models(performances: dict[str, Performance], distinct_repeats: int) -> pd.DataFrame:
    """Every pair of models once. Repeats of leave-one-site-out share their folds and count as 1."""
    names = sorted(performances, key=lambda name: _FIRST.get(name, len(_FIRST)))
    rows = []
    for model, reference in combinations(names, 2):
        one, other = performances[model], performances[reference]
        for metric in ("auc", "bacc"):
            differences = one.values[metric] - other.values[metric]
            repeats = differences.shape[1] // one.folds
            weights = one.weights[metric]
            tests = compute_fold_variance(differences[0], weights)[1] * distinct_repeats / repeats
            result = run_corrected_t_test(differences, one.folds, tests, weights)
            rows.append((model, reference, metric, *result))
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.assign(q=table.groupby("metric")["p"].transform(compute_q_values))


def run_corrected_t_test(
    differences: np.ndarray, folds: int, tests: float, weights: np.ndarray | None = None
) -> tuple[float, float, float, float]:
    """The mean difference, its 95% interval and p, by Nadeau and Bengio (2003).

    `differences` is draws x folds. A few folds can agree by chance, so the variance is never taken
    to be below that from resampling subjects.
    """
    weights = np.ones(differences.shape[1]) if weights is None else weights
    means = average_folds(differences, weights)
    if not tests > 1.5:
        return means[0], np.nan, np.nan, np.nan
    variance, _ = compute_fold_variance(differences[0], weights)
    between_folds = variance * (1 / tests + 1 / (folds - 1))
    error = np.sqrt(max(between_folds, np.nanvar(means), 1e-24))
    margin = stats.t.ppf(0.975, tests - 1) * error
    p = 2 * stats.t.sf(abs(means[0]) / error, tests - 1)
    return means[0], round(means[0] - margin, 9), round(means[0] + margin, 9), p
