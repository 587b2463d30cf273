"""Shuffle labels so that only their link to the connectomes is lost."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from cdhgc.study.cohort import get_fold_groups, get_sites, get_subject_keys


def draw_shuffled_labels(
    subjects: pd.DataFrame, rng: np.random.Generator, count: int
) -> np.ndarray:
    """`count` x scans labels, exchanged between whole fold groups and then within each group.

    Only units of one site exchange labels: what site alone says about the label survives, so a
    model has to beat that too. A unit with both labels exchanges only with one of its shape.
    """
    site, labels = get_sites(subjects), subjects["label"].to_numpy()
    subject = pd.factorize(get_subject_keys(subjects))[0]
    groups = [
        rows[np.argsort(subject[rows], kind="stable")]
        for rows in _split_rows(np.arange(len(subjects)), get_fold_groups(subjects))
    ]

    def describe(rows: np.ndarray) -> Hashable:
        if not np.ptp(labels[rows]):
            return frozenset(site[rows])
        by_subject = _split_rows(rows, subject[rows])
        return tuple((*site[own], bool(np.ptp(labels[own]))) for own in by_subject)

    shuffled = _exchange_labels(
        np.tile(labels, (count, 1)), ((describe(g), g) for g in groups), rng
    )
    members = [
        ((index, describe(own)), own)
        for index, rows in enumerate(groups)
        if np.ptp(subject[rows]) and np.ptp(labels[rows])
        for own in _split_rows(rows, subject[rows])
    ]
    return _exchange_labels(shuffled, members, rng)


def _split_rows(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)


def _exchange_labels(
    labels: np.ndarray, units: Iterable[tuple[Hashable, np.ndarray]], rng: np.random.Generator
) -> np.ndarray:
    """In each draw, give each unit (its rows) the labels of a random one with the same key."""
    blocks = defaultdict(list)
    for key, rows in units:
        blocks[key].append(rows)
    exchanged, draws = labels.copy(), np.arange(len(labels))[:, None]
    for block in blocks.values():
        width = max(map(len, block))
        padded = np.array([np.resize(rows, width) for rows in block])
        donors = rng.permuted(np.tile(np.arange(len(block)), (len(labels), 1)), axis=1)
        for rows, donor in zip(block, donors.T, strict=True):
            exchanged[:, rows] = labels[draws, padded[donor, : len(rows)]]
    return exchanged
