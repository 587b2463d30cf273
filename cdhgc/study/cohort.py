"""The subjects of one task and their connectomes: what every model is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cdhgc.dataset.edges import extract_edges
from cdhgc.dataset.files import read_table, write_atomically, write_table

_STACKS = ("fc", "sc", "topology")


@dataclass(frozen=True)
class Cohort:
    """One row of `subjects`, and one matrix of each modality, per scan.

    Attributes
    ----------
    subjects : DataFrame
        `participant_id`, `session_id` and, where known, `label`, `fold_group`, `site`, `age`,
        `sex` and the QC measures of cohort.tsv.
    regions : DataFrame
        `name` and, where known, `x`, `y`, `z` in MNI millimetres, in matrix order.
    fc, sc, topology : ndarray of shape (n_scans, n_regions, n_regions), or None
        Pearson's r, non-negative weights, and those binarised. They are float32, with NaN for a
        region that the scan does not cover. A modality that the cohort lacks is None.
    """

    subjects: pd.DataFrame
    regions: pd.DataFrame
    fc: np.ndarray | None = None
    sc: np.ndarray | None = None
    topology: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def matrices(self) -> dict[str, np.ndarray]:
        stacks = {name: getattr(self, name) for name in _STACKS}
        return {name: stack for name, stack in stacks.items() if stack is not None}

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(name for name in self.matrices if name != "topology")

    @property
    def labels(self) -> np.ndarray:
        """1 for the positive class and 0 for the negative, of shape (n_scans,)."""
        return self.subjects["label"].to_numpy(dtype=int)

    @property
    def groups(self) -> np.ndarray:
        """Keys of shape (n_scans,) that are equal for scans that must share a fold."""
        return get_fold_groups(self.subjects)

    @property
    def weights(self) -> np.ndarray:
        return compute_scan_weights(self.subjects)

    def to_array(self) -> np.ndarray:
        """Return `X` for `ConnectomeClassifier`, of shape (n_scans, [2,] n_regions, n_regions)."""
        stacks = [self.matrices[name] for name in self.modalities]
        return np.stack(stacks, axis=1) if len(stacks) > 1 else stacks[0]

    def take(self, rows: np.ndarray) -> Self:
        """Return a copy with the scans that the indices or the boolean mask `rows` select."""
        matrices = {name: stack[rows] for name, stack in self.matrices.items()}
        return replace(self, subjects=self.subjects.iloc[rows].reset_index(drop=True), **matrices)

    def only(self, modalities: Sequence[str]) -> Self:
        kept = {*modalities, "topology"} if "sc" in modalities else {*modalities}
        unused: dict[str, Any] = {name: None for name in _STACKS if name not in kept}
        return replace(self, **unused)

    def edges(self, modality: str) -> np.ndarray:
        """Scans x region pairs: the upper triangles."""
        return extract_edges(self.matrices[modality])


def get_subject_keys(subjects: pd.DataFrame) -> np.ndarray:
    """Whose each scan is: its `person` where two ids have been merged, or else its id."""
    return subjects["person" if "person" in subjects else "participant_id"].to_numpy()


def compute_scan_weights(subjects: pd.DataFrame) -> np.ndarray:
    """Weights that count each subject once, however many sessions they have."""
    subject = pd.factorize(get_subject_keys(subjects))[0]
    return 1 / np.bincount(subject)[subject]


def get_fold_groups(subjects: pd.DataFrame) -> np.ndarray:
    """For each scan, a key that is equal for scans that must share a fold: relatives and repeats.

    Every split, permutation and resampling takes these groups as its independent units.
    """
    if "fold_group" not in subjects:
        return get_subject_keys(subjects)
    return np.where(
        subjects["fold_group"].isna(), get_subject_keys(subjects), subjects["fold_group"]
    )


def get_sites(subjects: pd.DataFrame) -> np.ndarray:
    """Each scan's site as text; scans without one share the site `n/a`."""
    if "site" not in subjects:
        return np.full(len(subjects), "n/a")
    return subjects["site"].astype(object).fillna("n/a").to_numpy(dtype=str)


def save_cohort(cohort: Cohort, directory: Path) -> None:
    write_table(directory / "people.tsv", cohort.subjects)
    write_table(directory / "regions.tsv", cohort.regions)
    for name in _STACKS:
        path = directory / f"{name}.npy"
        if name in cohort.matrices:
            with write_atomically(path) as scratch:
                np.save(scratch, cohort.matrices[name].astype(np.float32, copy=False))
        else:
            path.unlink(missing_ok=True)


def open_cohort(directory: Path) -> Cohort:
    """The matrices are mapped, so only those that are used are read, and jobs share them."""
    paths = {name: path for name in _STACKS if (path := directory / f"{name}.npy").exists()}
    stacks = {name: np.asarray(np.load(path, mmap_mode="c")) for name, path in paths.items()}
    return Cohort(
        read_table(directory / "people.tsv"), read_table(directory / "regions.tsv"), **stacks
    )
