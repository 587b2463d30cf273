"""Split fold groups, never scans or relatives, into folds that every model shares."""

import numpy as np
import pandas as pd

from cdhgc.errors import InputError
from cdhgc.study.cohort import Cohort, get_fold_groups, get_sites, get_subject_keys
from cdhgc.study.settings import Protocol

Split = tuple[np.ndarray, np.ndarray]

# With fewer, some training set has one subject of the class and nothing can be tuned on it.
MIN_PER_CLASS = 3
# The inner folds that set a network's threshold. With classes more equal than the ratio, neither
# is favoured, and those fits would only add noise.
THRESHOLD_FOLDS = 3
_MAX_EQUAL_RATIO = 1.25


def make_folds(subjects: pd.DataFrame, protocol: Protocol, repeat: int) -> np.ndarray:
    """The fold, from 1, in which each scan is held out. The order of the rows does not matter."""
    _require_both_classes(subjects, MIN_PER_CLASS, "The task")
    if protocol.split == "site":
        return _assign_site_folds(subjects)
    return (
        _assign_stratified_folds(
            subjects, protocol.folds, np.random.default_rng([protocol.seed, repeat])
        )
        + 1
    )


def select_training_rows(
    subjects: pd.DataFrame, held_out: np.ndarray, protocol: Protocol
) -> np.ndarray:
    """The rows outside a fold, less any from its site whose group is in another fold."""
    if protocol.split != "site":
        return np.flatnonzero(~held_out)
    return np.flatnonzero(
        ~held_out & ~np.isin(get_sites(subjects), _get_home_sites(subjects)[held_out])
    )


def make_inner_splits(train: Cohort, folds: int, seed: int) -> list[Split]:
    """The (fit, held-out) rows of folds inside a training set; none if a class has one group."""
    if min(count_groups(train.subjects)) < 2:
        return []
    fold = _assign_stratified_folds(train.subjects, folds, np.random.default_rng(seed))
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]


def make_site_splits(subjects: pd.DataFrame, folds: int) -> list[Split]:
    """The (fit, held-out) rows of up to `folds` sets of whole sites, if the rest can be trained."""
    home = pd.Series(_get_home_sites(subjects))
    by_size = home.value_counts().sort_index().sort_values(kind="stable").index
    fold, splits = by_size.get_indexer(pd.Index(home)) % folds, []
    for held_out in np.unique(fold)[:, None] == fold:
        fit = select_training_rows(subjects, held_out, Protocol(split="site"))
        if min(count_groups(subjects.iloc[fit])) >= MIN_PER_CLASS:
            splits.append((fit, np.flatnonzero(held_out)))
    return splits


def count_class_sizes(subjects: pd.DataFrame) -> tuple[int, int]:
    """How many subjects the negative and the positive class have."""
    return _count_by_class(get_subject_keys(subjects), subjects)


def are_unequal(negative: int, positive: int) -> bool:
    return max(negative, positive) > _MAX_EQUAL_RATIO * min(negative, positive)


def count_groups(subjects: pd.DataFrame) -> tuple[int, int]:
    """How many fold groups have a member in the negative and in the positive class."""
    return _count_by_class(get_fold_groups(subjects), subjects)


def find_external_scans(subjects: pd.DataFrame, protocol: Protocol) -> np.ndarray:
    """True for every scan of a fold group that has a scan at an external site."""
    whose = pd.Series(get_fold_groups(subjects))
    return whose.isin(whose[np.isin(get_sites(subjects), protocol.external_sites)]).to_numpy()


def require_blind_covariates(subjects: pd.DataFrame, protocol: Protocol) -> None:
    """Regressing out a copy of the diagnosis would write test subjects' labels into their data."""
    for name in filter(subjects.columns.__contains__, protocol.regress):
        labels = subjects.groupby(name)["label"]
        gives_label = labels.nunique().max() == 1 and subjects["label"].nunique() == 2
        if gives_label and labels.ngroups <= max(2, subjects[name].count() / 4):
            raise InputError(
                f"evaluation.regress names `{name}`, whose values give away the diagnosis. "
                "Regressing it out would leak the labels: remove it from the list."
            )


def _count_by_class(keys: np.ndarray, subjects: pd.DataFrame) -> tuple[int, int]:
    positive = subjects["label"].to_numpy() == 1
    return len(set(keys[~positive])), len(set(keys[positive]))


def _assign_stratified_folds(
    subjects: pd.DataFrame, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each scan's fold from 0, stratified by class. There are fewer if a class has fewer groups."""
    # Site is not balanced: every fold would then share the sample's chance link of site to label.
    _, group = np.unique(get_fold_groups(subjects), return_inverse=True)
    share = np.bincount(group, subjects["label"]) / np.bincount(group)
    # A group with both labels is dealt between the classes, and so counts towards both.
    stratum = np.sign(share) + np.floor(share)
    sizes = np.bincount(group, ~pd.Index(get_subject_keys(subjects)).duplicated())
    position = np.argsort(np.lexsort((rng.random(len(share)), sizes, stratum)))
    return position[group] % min(folds, *count_groups(subjects))


def _get_home_sites(subjects: pd.DataFrame) -> np.ndarray:
    """A group that was scanned at several sites is held out whole, with the first by name."""
    codes, names = pd.factorize(get_sites(subjects), sort=True)
    return names[pd.Series(codes).groupby(get_fold_groups(subjects)).transform("min")]


def _assign_site_folds(subjects: pd.DataFrame) -> np.ndarray:
    folds, names = pd.factorize(_get_home_sites(subjects), sort=True)
    if len(names) < 2 <= len(set(get_sites(subjects))):
        raise InputError(
            f"evaluation.split is `site`, but everyone has a scan or a relative at {names[0]}. "
            "If each site numbers its own families, make those ids unique across sites."
        )
    if len(names) < 2:
        raise InputError(
            f"evaluation.split is `site`, but everyone has the same site ({names[0]}). Name the "
            "site column under `columns`, or use `split: stratified`."
        )
    for fold, name in enumerate(names):
        train = subjects.iloc[select_training_rows(subjects, folds == fold, Protocol(split="site"))]
        _require_both_classes(train, MIN_PER_CLASS - 1, f"Without {name}, the task")
    return folds + 1


def _require_both_classes(subjects: pd.DataFrame, least: int, subject: str) -> None:
    negative, positive = count_groups(subjects)
    if min(negative, positive) < least:
        units = (
            "subjects"
            if (negative, positive) == count_class_sizes(subjects)
            else "groups of relatives"
        )
        raise InputError(
            f"{subject} has {positive} positive and {negative} negative {units} to learn from, and "
            f"needs at least {least} of each. Check `tasks` and `evaluation` in the config and "
            "the exclusions in cohort.tsv, or add subjects."
        )
