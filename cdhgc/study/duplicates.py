"""Find one subject under two ids, who would otherwise be tested on their own training scan."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from cdhgc.dataset.components import Link, find_components
from cdhgc.dataset.edges import extract_edges
from cdhgc.study.cohort import Cohort, get_fold_groups

# As a share of the typical distance between two scans, and of the two scans' own size: allows
# for rounding, and nothing more.
COPY_DISTANCE = 0.02
FOLDED = 512
_SCANS_AT_ONCE = 500


def merge_duplicates(cohort: Cohort) -> Cohort:
    """Add `person`, which ids with a copy of one matrix share, and complete `fold_group`."""
    from scipy.sparse.csgraph import connected_components

    ids = cohort.subjects["participant_id"]
    codes = pd.factorize(ids)[0]
    copies = [_find_copies(cohort.matrices[modality]) for modality in cohort.modalities]
    same = (codes[:, None] == codes) | np.all(copies, axis=0)
    for each in copies:
        # One that many share, who differ in the other modality, is a group template.
        same |= each & (each.sum(axis=1, keepdims=True) <= max(3, len(ids) // 10))
    _, component = connected_components(sparse.csr_array(same), directed=False)
    subject = ids.groupby(component).transform("min")
    subjects = join_fold_groups(cohort.subjects, zip(ids, subject, strict=True))
    return replace(cohort, subjects=subjects.assign(person=subject))


def join_fold_groups(subjects: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """Fill `fold_group` for every scan, with each of the `pairs` of ids in one group."""
    ids = subjects["participant_id"].tolist()
    links: list[Link] = [*zip(ids, get_fold_groups(subjects), strict=True)]
    links += [(subject, pair) for pair in pairs for subject in pair]
    groups = find_components(links)
    return subjects.assign(fold_group=[groups.get(subject, subject) for subject in ids])


def draw_random_signs(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1, 1], count).astype(np.int8)


def sketch_edges(values: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """One scan's edges as `FOLDED` sums, which keep distances to within a few percent."""
    padded = np.zeros(-(-len(signs) // FOLDED) * FOLDED)
    np.multiply(values, signs, out=padded[: len(signs)], where=~np.isnan(values))
    return padded.reshape(-1, FOLDED).sum(axis=0)


def sample_evenly(rows: np.ndarray) -> np.ndarray:
    """Few enough rows, from all through the cohort, to compare each with every other."""
    return rows[:: -(-len(rows) // _SCANS_AT_ONCE)]


def _find_copies(stack: np.ndarray) -> np.ndarray:
    signs = draw_random_signs(len(extract_edges(stack[0])))
    points = np.array([sketch_edges(extract_edges(matrix), signs) for matrix in stack])
    sizes = np.square(points).sum(axis=1)
    points -= points.mean(axis=0)
    sample = sample_evenly(points)
    limit = COPY_DISTANCE**2 * np.median(_compute_squared_distances(sample, sample))
    limit -= 1e-12 * np.square(points).sum(axis=1).max()
    copies = np.empty((len(points),) * 2, dtype=bool)
    for start in range(0, len(points), _SCANS_AT_ONCE):
        rows = slice(start, start + _SCANS_AT_ONCE)
        own_limit = COPY_DISTANCE**2 * np.minimum.outer(sizes[rows], sizes)
        copies[rows] = _compute_squared_distances(points[rows], points) < np.minimum(
            limit, own_limit
        )
    return copies


def _compute_squared_distances(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    lengths = np.add.outer(np.square(ones).sum(axis=1), np.square(others).sum(axis=1))
    return np.maximum(lengths - 2 * ones @ others.T, 0)
