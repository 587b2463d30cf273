"""A connectome's edges: one value for each pair of regions, NaN where it is not known."""

from collections.abc import Iterable
from functools import cache

import numpy as np


def extract_edges(matrices: np.ndarray) -> np.ndarray:
    """The upper triangle, row by row, of a matrix or of each in a stack."""
    regions = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], regions**2).take(
        _get_upper_indices(regions), axis=-1
    )


def compute_nan_mean(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Each edge's mean over those who have it, in the memory of one array."""
    total = subject_count = np.zeros(1)
    for values in arrays:
        missing = np.isnan(values)
        total, subject_count = total + np.where(missing, 0, values), subject_count + ~missing
    return total / np.where(subject_count > 0, subject_count, np.nan)


@cache
def _get_upper_indices(regions: int) -> np.ndarray:
    return np.flatnonzero(~np.tri(regions, dtype=bool))
