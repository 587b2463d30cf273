"""Tests on cross-validated values, which are not independent."""

import numpy as np
import pandas as pd
from scipy import stats

from cdhgc.study.cohort import get_fold_groups, get_subject_keys

# Each pair of folds meets twice, once in either role, so a statistic that is pooled over folds
# has up to twice the variance that independent subjects would give it.
OVERLAP = 2.0


def average_by_subject(values: np.ndarray | pd.DataFrame, subjects: np.ndarray) -> pd.DataFrame:
    """Average each subject's sessions."""
    return pd.DataFrame(values).groupby(subjects).mean()


def get_subject_groups(subjects: pd.DataFrame) -> np.ndarray:
    """Each subject's fold group, in the row order of `average_by_subject`."""
    return (
        pd.Series(get_fold_groups(subjects)).groupby(get_subject_keys(subjects)).first().to_numpy()
    )


def compute_design_effect(terms: pd.DataFrame, groups: np.ndarray | None) -> np.ndarray:
    """The factor, at least 1, by which relatives raise the variance of each column's sum.

    `terms` has a row a subject, and `groups` their fold groups.
    """
    if groups is None or len(set(groups)) == len(groups):
        return np.ones(terms.shape[1])
    centred = terms - terms.mean()
    ratio = (centred.groupby(groups).sum() ** 2).sum() / (centred**2).sum()
    return np.fmax(ratio.to_numpy(), 1)


def compute_held_out_t(
    values: pd.DataFrame, labels: np.ndarray, folds: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Student's t for each column of subjects x values, and its degrees of freedom.

    Each fold comes from another model, so it is centred and scaled on its own, at the cost of two
    degrees of freedom. NaN is skipped, and so is a fold with one class or one value.
    """
    label = pd.DataFrame(np.where(values.isna(), np.nan, labels[:, None]))
    by_label, by_value = label.groupby(folds), values.groupby(folds)
    centre, spread = by_value.transform("mean"), by_value.transform("std")
    used = values.notna() & (spread > 1e-6 * centre.abs()) & (by_label.transform("std") > 0)
    scaled = ((values - centre) / spread).where(used)
    contrast = (label - by_label.transform("mean")).where(used)
    r = (scaled * contrast).sum() / ((scaled**2).sum() * (contrast**2).sum()) ** 0.5
    dof = (used.sum() - 2 * used.groupby(folds).any().sum()).to_numpy()
    dof = dof / compute_design_effect(scaled * contrast, groups)
    return np.where(dof > 0, convert_r_to_t(r.to_numpy(), dof), np.nan), dof


def convert_r_to_t(r: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return r * np.sqrt(np.maximum(dof, 1) / np.maximum(1 - r**2, 1e-12))


def compute_overlap_p(t: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """One-sided: only a value that points the way its training subjects did is a finding."""
    return stats.norm.sf(stats.norm.isf(stats.t.sf(t, dof)) / np.sqrt(OVERLAP))


def compute_q_values(p: np.ndarray | pd.Series) -> np.ndarray:
    """Benjamini-Hochberg q-values; NaN stays NaN and is not counted as a test."""
    q = np.array(p, dtype=float)
    tested = ~np.isnan(q)
    q[tested] = stats.false_discovery_control(q[tested])
    return q
