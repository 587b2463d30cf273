"""How well things other than the brain predict the label, and whether a model adds to them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from cdhgc.dataset.tables.columns import MOTION
from cdhgc.study.cohort import Cohort, get_sites, get_subject_keys
from cdhgc.study.evaluation.metrics import compute_mean_auc
from cdhgc.study.evaluation.significance import (
    average_by_subject,
    compute_design_effect,
    compute_overlap_p,
    compute_q_values,
    convert_r_to_t,
    get_subject_groups,
)
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import MIN_PER_CLASS, count_groups, make_folds

# The names, among the columns of `Cohort.subjects`, of each group of confounds. Only some may
# follow any word: illness_duration and onset_age belong to the diagnosis.
_ANY, _SCAN = r"(\w+_)?", "((bold|dwi|fc|sc|func|fmri|mri|rest|scan|n|num)_)*"
GROUPS = {
    "site": f"{_ANY}(site|scanner|manufacturer|field_strength)",
    "age": "((scan|mri|interview)_)?age(_at_scan)?",
    "sex": f"{_ANY}sex",
    "motion": MOTION,
    "coverage": f"{_ANY}missing_regions",
    "acquisition": f"{_ANY}(tr|repetition_time|directions|b_value|voxel_size)"
    f"|{_SCAN}(seconds|duration|volumes)",
    "route": f"{_ANY}(slice_timing|registration)|{_SCAN}(route|distortion)",
}
_MOST_SETTINGS = 8
_REPEATS = 3


@dataclass(frozen=True)
class Audit:
    """`confounds` has a row a scan: a float column for a quantity, a text one for a category."""

    subjects: pd.DataFrame
    confounds: pd.DataFrame

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        subjects = cohort.subjects.copy()
        for modality in cohort.modalities:
            uncovered = np.isnan(cohort.matrices[modality]).sum(axis=2) >= len(cohort.regions) - 1
            subjects[f"{modality}_missing_regions"] = uncovered.sum(axis=1)
        columns = {
            name: _convert_column(subjects[name], group)
            for name in subjects.columns
            if (group := _get_confound_group(name)) and subjects[name].notna().any()
        }
        return cls(cohort.subjects, pd.DataFrame(columns, index=subjects.index))

    def table(self) -> pd.DataFrame:
        """Test each confound, then all jointly, on each subject's first session in a class."""
        whose = self.subjects.assign(person=get_subject_keys(self.subjects))
        first = ~whose.duplicated(["person", "label"]).to_numpy()
        rows = [
            (
                name,
                *_test_confound(self.subjects[first], column[first]),
                _get_confound_group(str(name)),
            )
            for name, column in self.confounds.items()
        ]
        table = pd.DataFrame(rows, columns=["confound", "auc", "p", "n", "group"])
        table.insert(3, "q", compute_q_values(table["p"]))
        table = table.sort_values("auc", ascending=False, kind="stable", ignore_index=True)
        repeats = _predict_label(self.subjects, self._design())
        p = _test_added_value(self.subjects, repeats, np.empty((len(self.subjects), 0)))[1]
        joint = ("all", compute_mean_auc(self.subjects, *repeats), p, p, first.sum(), "all")
        return pd.concat([table, pd.DataFrame([joint], columns=table.columns)], ignore_index=True)

    def compute_added_value(self, models: dict[str, Sequence[pd.DataFrame]]) -> pd.DataFrame:
        """Whether each model's held-out scores go with the label once the confounds are removed."""
        design = self._design()
        baseline = _predict_label(self.subjects, design)
        rows = [
            (
                model,
                compute_mean_auc(self.subjects, *repeats),
                *_test_added_value(self.subjects, repeats, design),
            )
            for model, repeats in models.items()
        ]
        table = pd.DataFrame(rows, columns=["model", "auc_model", "partial_r", "p"])
        table.insert(1, "auc_confounds", compute_mean_auc(self.subjects, *baseline))
        return table.assign(adds=table["p"] < 0.05)

    def _design(self) -> np.ndarray:
        # That a measure was recorded for one class alone would give the label away.
        both = self.confounds.notna().groupby(self.subjects["label"]).any().all()
        blocks = [_build_regressors(column) for _, column in self.confounds.loc[:, both].items()]
        return np.column_stack([np.ones(len(self.subjects)), *blocks])


def count_exclusions(labelled: pd.DataFrame) -> pd.DataFrame:
    """Subjects, and those left with no usable session, by class: in all, then at each site."""
    sessions = labelled.assign(site=get_sites(labelled), excluded=~labelled["included"])
    lost = sessions.groupby(["site", "label", "participant_id"], as_index=False)[["excluded"]].all()
    everywhere = lost.groupby(["label", "participant_id"], as_index=False)[["excluded"]].all()
    parts = [everywhere.assign(site="all"), *([lost] if lost["site"].nunique() > 1 else [])]
    counts = [
        part.groupby(["site", "label"])["excluded"].agg(people="size", excluded="sum")
        for part in parts
    ]
    return pd.concat(counts).reset_index()


def _get_confound_group(name: str) -> str | None:
    return next((group for group, names in GROUPS.items() if re.fullmatch(names, name)), None)


def _convert_column(column: pd.Series, group: str) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    is_quantity = group not in ("site", "sex", "route") and numbers.count() > column.count() / 2
    # Three repetition times are three protocols, and the middle one may be the patients'.
    if is_quantity and (group != "acquisition" or numbers.nunique() > _MOST_SETTINGS):
        return numbers
    return column.astype(object).fillna("n/a").astype(str)


def _build_regressors(column: pd.Series) -> np.ndarray:
    if column.dtype != float:
        return pd.get_dummies(column).to_numpy(dtype=float)
    scaled = (column - column.mean()) / (column.std(ddof=0) or 1)
    return np.column_stack([scaled.fillna(0), column.isna()])


def _test_confound(subjects: pd.DataFrame, column: pd.Series) -> tuple[float, float, int]:
    """A confound's AUC, its p-value, and the number of subjects who have it."""
    subjects, column = subjects[column.notna()], column.dropna()
    positive = subjects["label"].to_numpy() == 1
    if positive.all() or not positive.any():
        return np.nan, np.nan, len(subjects)
    if column.nunique() == 1:
        return 0.5, np.nan, len(subjects)
    if column.dtype == float:
        test = stats.mannwhitneyu(column[positive], column[~positive])
        auc = test.statistic / positive.sum() / (~positive).sum()
        return max(auc, 1 - auc), test.pvalue, len(subjects)
    counts = pd.crosstab(column.to_numpy(), positive).to_numpy()
    if len(counts) == 2:
        shares = counts[0] / counts.sum(axis=0)
        return (
            (1 + abs(shares[1] - shares[0])) / 2,
            stats.fisher_exact(counts).pvalue,
            len(subjects),
        )
    # Many categories fit any labels, so their AUC is cross-validated.
    repeats = _predict_label(subjects, _build_regressors(column))
    auc = compute_mean_auc(subjects, *repeats) if repeats else np.nan
    return auc, stats.chi2_contingency(counts).pvalue, len(subjects)


def _predict_label(subjects: pd.DataFrame, design: np.ndarray) -> list[pd.DataFrame]:
    from sklearn.linear_model import LogisticRegression

    labels, repeats = subjects["label"].to_numpy(), []
    for repeat in range(_REPEATS if min(count_groups(subjects)) >= MIN_PER_CLASS else 0):
        folds, log_odds = make_folds(subjects, Protocol(), repeat + 1), np.empty(len(subjects))
        for test in np.unique(folds)[:, None] == folds:
            model = LogisticRegression(class_weight="balanced", max_iter=1000)
            log_odds[test] = model.fit(design[~test], labels[~test]).decision_function(design[test])
        repeats.append(pd.DataFrame({"fold": folds, "log_odds": log_odds}))
    return repeats


def _test_added_value(
    subjects: pd.DataFrame, repeats: Sequence[pd.DataFrame], design: np.ndarray
) -> tuple[float, float]:
    """The partial correlation of score rank with label, given confounds and fold, and its p."""
    correlations, dofs, groups = [], [], get_subject_groups(subjects)
    for scores in repeats:
        rank = scores.groupby("fold")["log_odds"].rank(pct=True)
        columns = np.column_stack([rank, subjects["label"], pd.get_dummies(scores["fold"]), design])
        pair, given = np.hsplit(
            average_by_subject(columns, get_subject_keys(subjects)).to_numpy(dtype=float), [2]
        )
        slopes, _, used, _ = np.linalg.lstsq(given, pair)
        rest = pair - given @ slopes
        correlations.append(np.corrcoef(rest.T)[0, 1] if rest.std(axis=0).min() > 1e-8 else np.nan)
        terms = pd.DataFrame(rest.prod(axis=1))
        dofs.append((len(pair) - used - 1) / compute_design_effect(terms, groups).item())
    r, dof = np.mean(correlations), np.array(min(dofs))
    return float(r), float(compute_overlap_p(convert_r_to_t(np.array(r), dof), dof))
