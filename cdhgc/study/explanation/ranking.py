"""Which regions and hyperedges separate the groups, tested on held-out subjects only."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdhgc.study.cohort import Cohort, get_subject_keys
from cdhgc.study.evaluation.significance import (
    average_by_subject,
    compute_held_out_t,
    compute_overlap_p,
    compute_q_values,
    get_subject_groups,
)
from cdhgc.study.explanation.localisation import ALPHA, localise_differences
from cdhgc.study.training.crossvalidation import HeldOut

TOP = 10
# A hub's hyperedge exists only in those for whom the region is a hub.
MIN_GROUP = 5
# In the share of a group whose hyperedge holds a region: what counts as gained or lost, and kept.
MIN_CHANGE = 0.1
MIN_KEPT = 0.25

_TESTS = ["t", "p", "q", "rank", "stability"]
_HYPEREDGES = ["family", "centre", *_TESTS, "index", "n_positive", "n_negative", "gained", "lost"]
_MEMBERS = ["family", "centre", "index", "rank", "member", "member_index"]
_MEMBERS += ["share_positive", "share_negative", "change"]


def explain_regions(
    cohort: Cohort, runs: Sequence[HeldOut], localised: pd.DataFrame | None = None
) -> pd.DataFrame:
    """One row a region, the most discriminative first. `runs` are one model's repeats.

    `localised` is `localise_differences(cohort)`, which all models share.
    """
    table = _test_evidence(cohort, runs, [run.arrays["regions"] for run in runs], localised)
    table.insert(0, "region", cohort.regions["name"].to_numpy())
    table["index"] = np.arange(len(table)) + 1
    return table.join(cohort.regions.filter(["x", "y", "z"])).sort_values("rank")


def explain_hyperedges(
    cohort: Cohort, runs: Sequence[HeldOut], localised: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tested hyperedges, the most discriminative first, and the members of the top ones."""
    families = [key.partition(".")[2] for key in runs[0].arrays if key.startswith("features.")]
    if not families:
        return pd.DataFrame(columns=_HYPEREDGES), pd.DataFrame(columns=_MEMBERS)
    names = cohort.regions["name"].to_numpy()
    features = [np.hstack([run.arrays[f"features.{name}"] for name in families]) for run in runs]
    present = ~np.isnan(features[0])
    counts = [
        average_by_subject(present[rows], get_subject_keys(cohort.subjects)[rows])
        .gt(0)
        .sum()
        .to_numpy()
        for rows in (cohort.labels == 1, cohort.labels == 0)
    ]
    enough = np.minimum(*counts) >= min(MIN_GROUP, *map(max, counts))
    tested = [np.where(enough, each, np.nan) for each in features]
    table = _test_evidence(cohort, runs, tested, localised).assign(
        family=np.repeat(families, len(names)),
        centre=np.tile(names, len(families)),
        index=np.tile(np.arange(len(names)) + 1, len(families)),
        n_positive=counts[0],
        n_negative=counts[1],
    )
    table = table.dropna(subset="t").sort_values("rank", ignore_index=True)
    members = pd.DataFrame(
        [
            (*edge, *member)
            for edge in table[["family", "centre", "index", "rank"]][:TOP].itertuples(index=False)
            for member in _compare_members(cohort, runs, edge[0], edge[2] - 1)
        ],
        columns=_MEMBERS,
    )
    for change in ("gained", "lost"):
        changed = members[members["change"] == change].groupby("rank")["member"].agg(", ".join)
        table[change] = table["rank"].map(changed)
    return table[_HYPEREDGES], members


def _test_evidence(
    cohort: Cohort,
    runs: Sequence[HeldOut],
    values: list[np.ndarray],
    localised: pd.DataFrame | None,
) -> pd.DataFrame:
    """A finding separates held-out subjects, and its region or centre itself differs.

    Repeats are not new evidence, so their t values are averaged.
    """
    subjects = cohort.subjects
    whose, groups = get_subject_keys(subjects), get_subject_groups(subjects)
    labels = average_by_subject(subjects[["label"]], whose)["label"].to_numpy()
    ts, dofs, in_top, fold_sizes = [], [], [], []
    for run, scans in zip(runs, values, strict=True):
        folds = average_by_subject(run.scores[["fold"]], whose)["fold"].to_numpy()
        each = average_by_subject(scans.astype(float), whose).reset_index(drop=True)
        t, dof = compute_held_out_t(each, labels, folds, groups)
        ts.append(t)
        dofs.append(dof)
        for rows in np.unique(folds)[:, None] == folds:
            alone = compute_held_out_t(
                each[rows].reset_index(drop=True), labels[rows], folds[rows]
            )[0]
            if not np.isnan(alone).all():
                in_top.append(pd.Series(alone).rank(ascending=False, method="first") <= TOP)
                fold_sizes.append(rows.sum())
    t = pd.DataFrame(ts).mean().to_numpy()
    p = compute_overlap_p(t, np.min(dofs, axis=0))
    table = pd.DataFrame({"t": t, "p": p, "q": compute_q_values(p)})
    if localised is None and cohort.modalities:
        localised = localise_differences(cohort)
    if localised is not None:  # Both nulls must be rejected, so the greater p-value holds.
        table["p"] = np.maximum(table["p"], np.resize(localised["p"], len(table)))
        table["q"] = np.maximum(table["q"], np.resize(localised["p_fwe"], len(table)))
    return table.assign(
        rank=np.argsort(np.lexsort((-t, p, ~(table["q"] < ALPHA)))) + 1,
        stability=np.average(in_top, axis=0, weights=fold_sizes) if in_top else np.nan,
    )


def _compare_members(
    cohort: Cohort, runs: Sequence[HeldOut], family: str, centre: int
) -> list[tuple[str, int, float, float, str]]:
    """How often each region joins this centre in either group. Descriptive: nothing is tested."""
    members = _pool_members(
        [run.arrays[f"members.{family}"][:, centre] for run in runs], len(cohort.regions)
    )
    labels, weights = np.tile(cohort.labels, len(runs)), np.tile(cohort.weights, len(runs))
    positive, negative = (
        np.average(members[rows], axis=0, weights=weights[rows])
        for rows in (members[:, centre] & (labels == label) for label in (1, 0))
    )
    difference = (positive - negative).round(9)
    change = np.select(
        [difference >= MIN_CHANGE, difference <= -MIN_CHANGE, negative + positive >= 2 * MIN_KEPT],
        ["gained", "lost", "kept"],
        "",
    )
    return [
        (cohort.regions["name"].iloc[i], i + 1, positive[i], negative[i], change[i])
        for i in np.argsort(-np.abs(difference), kind="stable").tolist()
        if change[i] and i != centre
    ]


def _pool_members(indices: list[np.ndarray], regions: int) -> np.ndarray:
    """Each repeat's scans x places of region indices, as one array of scans x regions flags."""
    return np.concatenate([(each[..., None] == np.arange(regions)).any(axis=1) for each in indices])
