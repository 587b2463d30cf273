"""Say in plain words what a reader must know before believing the scores."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from cdhgc.dataset.validation_issues import format_items
from cdhgc.study.cohort import get_fold_groups, get_sites, get_subject_keys
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import count_class_sizes, count_groups

WarningRow = tuple[str, str]

NOTABLE_AUC = 0.6
DECISIVE_AUC = 0.9
SMALL_CLASS = 20
EXTERNAL_FAILURE = "External validation failed"
_PLAIN = {"site": "Site", "age": "Age", "sex": "Sex"}
_KINDS = {
    "site": "The scanner",
    "motion": "Head motion",
    "coverage": "The number of missing regions",
    "acquisition": "The acquisition",
    "route": "The processing route",
}


def is_decisive(confounds: pd.DataFrame) -> pd.Series:
    is_single = confounds["group"] != "all"
    return is_single & (confounds["auc"] >= DECISIVE_AUC) & (confounds["p"] <= 0.1)


def check_confounds(confounds: pd.DataFrame, added: pd.DataFrame) -> Iterator[WarningRow]:
    single = confounds[confounds["group"] != "all"]
    found = single[is_decisive(single) | ((single["auc"] >= NOTABLE_AUC) & (single["q"] < 0.05))]
    for row in found.to_dict("records"):
        name = row["confound"]
        subject = _PLAIN.get(name, f"{_KINDS.get(row['group'], row['group'].title())} ({name})")
        figures = f"(AUC {row['auc']:.2f}, p = {row['p']:.1g})"
        if row["auc"] >= DECISIVE_AUC:
            meaning = "These scores cannot be read as evidence about the diagnosis."
            yield "warning", f"{subject} alone explains the label {figures}: a confound. {meaning}"
        else:
            meaning = "A model may have learnt this confound in place of the diagnosis."
            yield "warning", f"{subject} alone predicts the label {figures}. {meaning}"
    if found.empty:
        return
    baseline = f"the confounds, which together reach AUC {added['auc_confounds'].iloc[0]:.2f}"
    adding = added.loc[added["adds"], "model"]
    if adding.empty:
        yield "warning", f"No model is shown to add anything to {baseline}."
    else:
        yield "note", f"These models do add to {baseline}: {', '.join(adding)}."


def check_exclusion_balance(exclusions: pd.DataFrame) -> Iterator[WarningRow]:
    """`exclusions` begins with the negative and the positive class's totals."""
    subjects, lost = exclusions[["people", "excluded"]].to_numpy()[:2].T
    if stats.fisher_exact([lost, subjects - lost]).pvalue < 0.05:
        yield (
            "warning",
            f"Exclusion is uneven: {lost[1]} of {subjects[1]} positive and {lost[0]} of "
            f"{subjects[0]} negative subjects were left out. Those who remain may not be typical "
            "of their class.",
        )


def check_duplicates(subjects: pd.DataFrame) -> Iterator[WarningRow]:
    ids = subjects.groupby("person")["participant_id"].unique()
    if pairs := [" and ".join(each) for each in ids if len(each) > 1]:
        yield (
            "warning",
            f"These ids have the same connectome, so each set was treated as one subject and kept "
            f"in one fold: {'; '.join(pairs)}. Remove the duplicates, and check their labels.",
        )


def describe_fold_groups(subjects: pd.DataFrame) -> Iterator[WarningRow]:
    sizes = pd.Series(get_subject_keys(subjects)).groupby(get_fold_groups(subjects)).nunique()
    if len(shared := sizes[sizes > 1]):
        yield (
            "note",
            f"{shared.sum()} subjects form {len(shared)} groups of relatives or possible repeats. "
            "Each group shares a fold, and is resampled as one.",
        )
    partners = subjects.reindex(columns=["participant_id", "similar_to"]).dropna().to_numpy()
    if pairs := sorted({" and ".join(sorted(pair)) for pair in partners}):
        yield (
            "note",
            "These subjects' connectomes are as alike as one subject's or close relatives', so "
            f"they share a fold: {format_items(pairs, 4)}.",
        )


def check_external_metrics(metrics: pd.DataFrame) -> Iterator[WarningRow]:
    """A model fails if it is not shown to beat chance at ranking, or at its threshold."""
    for model, table in metrics.groupby("model", sort=False):
        scores = table.dropna(subset="mean").set_index("metric")
        # A cohort of one class has only that class's rate.
        judged = scores.index.intersection(["auc", "bacc"] if "auc" in scores.index else ["acc"])
        if (scores.loc[judged, "ci_low"] <= 0.5).any():
            names = {"auc": "AUC", "sen": "sensitivity", "spe": "specificity"}
            shown = (f"{names[m]} {scores['mean'][m]:.2f}" for m in names if m in scores.index)
            yield (
                "warning",
                f"{EXTERNAL_FAILURE} for {model}: it is not shown to beat chance in the external "
                f"cohort ({', '.join(shown)}).",
            )


def check_sample_size(
    subjects: pd.DataFrame, folds: pd.Series, protocol: Protocol
) -> Iterator[WarningRow]:
    smaller, group_count = min(count_class_sizes(subjects)), min(count_groups(subjects))
    if protocol.split == "stratified" and folds.max() < protocol.folds:
        units = "subjects" if group_count == smaller else "groups of relatives"
        yield (
            "warning",
            f"The smaller class has {group_count} {units}, so there are {folds.max()} folds in "
            f"place of {protocol.folds}.",
        )
    if one_class := (subjects["label"].groupby(folds).nunique() < 2).sum():
        yield (
            "warning",
            f"{one_class} of {folds.max()} held-out sites have only one class, so they count "
            "towards neither AUC nor balanced accuracy.",
        )
    if both := sum(count_class_sizes(subjects)) - subjects["person"].nunique():
        yield "note", f"{both} subjects change class between sessions, and count in both."
    if smaller < SMALL_CLASS:
        yield "note", f"With {smaller} subjects in the smaller class, read the intervals."


def check_adjustment(
    subjects: pd.DataFrame, adjusted: np.ndarray, kind: str
) -> Iterator[WarningRow]:
    if not adjusted.all():
        names = ", ".join(np.unique(get_sites(subjects)[~adjusted]))
        yield (
            "warning",
            f"{np.sum(~adjusted)} of {len(subjects)} {kind} scans passed partly or wholly "
            "unadjusted, because their site was unseen, tiny or the only one in training, or a "
            f"covariate is missing. Their sites: {names}.",
        )


def check_sc_use(sc_use: pd.DataFrame) -> Iterator[WarningRow]:
    blind = sc_use.loc[sc_use["probability_shift"] < 0.01, "model"]
    if len(blind):
        yield (
            "note",
            f"Another subject's SC moves the probability by under 0.01 for: {', '.join(blind)}. "
            "These models make almost no use of structural connectivity.",
        )
