"""Find scans so alike that they are one subject's, or close relatives', under different ids."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from cdhgc.dataset.components import find_components
from cdhgc.dataset.edges import extract_edges
from cdhgc.study.cohort import Cohort
from cdhgc.study.duplicates import join_fold_groups, sample_evenly

_MIN_SCANS = 12
_MAX_EDGES = 8192
_RIDGE = 0.1
# In robust standard deviations, above the greatest similarity that normal noise would reach. Real
# cohorts have heavier tails, so the low margin applies only where such pairs prove common.
_MARGIN, _LOW_MARGIN = 3.0, 0.5
_COMMON_SHARE = 0.1
_MAX_GROUP_SIZE = 6  # A larger set of alike subjects shares an artefact.


def link_similar_scans(cohort: Cohort) -> Cohort:
    """Put such subjects in one `fold_group`, and name a partner in `similar_to`. Uses no label."""
    ids, pairs = cohort.subjects["participant_id"].to_numpy(), []
    for modality in cohort.modalities:
        step = -(-len(extract_edges(cohort.matrices[modality][0])) // _MAX_EDGES)
        values = np.array(
            [extract_edges(each)[::step] for each in cohort.matrices[modality]], np.float32
        )
        # Copies of a group template would make all other scans look alike.
        is_distinct = ~pd.Index([hash(row.tobytes()) for row in values]).duplicated()
        if is_distinct.sum() >= _MIN_SCANS:
            similarity = _compute_similarity(values[is_distinct], is_sc=modality == "sc")
            pairs += _find_pairs(similarity, ids[is_distinct])
    groups = dict(zip(ids, cohort.groups, strict=True))
    if not (pairs := [(one, other) for one, other in pairs if groups[one] != groups[other]]):
        return cohort
    subjects = cohort.subjects.assign(similar_to=cohort.subjects["participant_id"].map(dict(pairs)))
    return replace(cohort, subjects=join_fold_groups(subjects, pairs))


def _compute_similarity(values: np.ndarray, *, is_sc: bool) -> np.ndarray:
    """The partial correlation of every two scans given all others, such as those of their site."""
    from scipy.linalg import lapack

    is_known = ~np.isnan(values)
    values[~is_known] = 0
    if is_sc:
        values = np.log1p(values / np.maximum(values.mean(axis=1, keepdims=True), 1e-30))
    values -= is_known * (values.sum(axis=0) / np.maximum(is_known.sum(axis=0), 1))
    values /= np.maximum(values.std(axis=0), 1e-3)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-3)
    gram = values @ values.T + np.float32(1 / len(values))  # Centring left it singular.
    gram[np.diag_indices_from(gram)] += _RIDGE
    precision = lapack.spotri(lapack.spotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
    precision += np.triu(precision, 1).T
    scale = np.sqrt(np.diag(precision))
    return -precision / scale / scale[:, None]


def _find_pairs(similarity: np.ndarray, ids: np.ndarray) -> list[tuple[str, str]]:
    """The ids of each outlying pair of different subjects, in both directions."""
    sample = sample_evenly(np.arange(len(ids)))
    typical = similarity[np.ix_(sample, sample)][ids[sample, None] != ids[sample]]
    if not len(typical):
        return []
    centre = np.median(typical)
    spread = max(1.4826 * np.median(np.abs(typical - centre)), 1e-3)
    noise_maximum = np.sqrt(2 * np.log(len(ids) ** 2 / 2))

    def select(margin: float) -> list[tuple[str, str]]:
        outliers = ids[np.argwhere(similarity > centre + (noise_maximum + margin) * spread)]
        pairs = [(one, other) for one, other in outliers if one != other]
        groups = find_components((subject, pair) for pair in pairs for subject in pair)
        sizes = Counter(groups.values())
        return [pair for pair in pairs if sizes[groups[pair[0]]] <= _MAX_GROUP_SIZE]

    pairs = select(_MARGIN)
    are_common = len(dict(pairs)) >= _COMMON_SHARE * len(set(ids))
    return pairs + select(_LOW_MARGIN) if are_common else pairs
