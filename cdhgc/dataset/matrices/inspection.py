"""One imported matrix: what its file holds, and its values as Pearson r or symmetric weights."""

import hashlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from cdhgc.dataset.edges import extract_edges
from cdhgc.dataset.matrices.reader import read_matrix
from cdhgc.errors import InputError

Names = tuple[str, ...]

_DIAGONAL_TOLERANCE = 0.01  # `corrcoef(x) - eye` leaves rounding errors there.
_LARGEST_Z = 5  # r = 0.9999
_LARGEST_WEIGHT = 1e15  # Its square must fit in a float32.


@dataclass
class Matrix:
    """What the survey found in one file. Unless there are `problems`, `load` gives its values.

    `order` has, for each of the cohort's regions, its row in the file or -1.
    """

    path: Path
    modality: str
    size: int = 0
    names: Names | None = None
    order: np.ndarray | None = None
    checksum: bytes = b""
    diagonal: Literal["zero", "one", "large"] = "zero"
    shows_z: bool = False  # By its own values. `is_z` also heeds the files like it.
    is_z: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def reason(self) -> str:
        """Why it is excluded, without the directories of the user's machine."""
        return self.problems[0].replace(str(self.path), self.path.name)

    def load(self) -> np.ndarray:
        values, _ = self._symmetrize(read_matrix(self.path)[0])
        if self.order is not None:
            values = np.pad(values, (0, 1), constant_values=np.nan)[np.ix_(self.order, self.order)]
        if self.modality == "sc":
            np.fill_diagonal(values, np.nan)
            np.fill_diagonal(values, np.where(np.isnan(values).all(axis=1), np.nan, 0))
            return values
        values = np.tanh(values) if self.is_z else values
        np.fill_diagonal(values, 0)
        absent = ~(np.abs(values) > 0).any(axis=1)
        np.fill_diagonal(values, 1)
        values[absent] = values[:, absent] = np.nan
        return values

    def inspect(self, listed: Names | None) -> None:
        """`listed` names the regions of a file that has as many, and no names of its own."""
        values, names = read_matrix(self.path)
        self.size = len(values)
        if names or (listed and len(listed) == self.size):
            self.names = tuple(map(sys.intern, names)) if names else listed
        if self.modality == "sc":
            np.fill_diagonal(values, 0)
            if ((values < 0) | (values > _LARGEST_WEIGHT)).any():
                raise InputError(
                    f"{self.path} has negative or infinite values, which SC cannot. Is it FC, or "
                    "a logarithm?"
                )
        values, self.notes = self._symmetrize(values)
        connections = extract_edges(values)
        self.checksum = hashlib.sha256(connections.data).digest()
        known = connections[~np.isnan(connections)]
        if self.modality == "fc":
            self._judge_fc(np.abs(known), np.nan_to_num(np.diag(values), posinf=np.inf))
        if len(known) > 3 and known.min() == known.max():
            raise InputError(f"{self.path}: every connection is {known[0]:g}. Export it again.")

    def _symmetrize(self, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The symmetric matrix, where that has one meaning, and what was done to get it."""
        above, below = extract_edges(values), extract_edges(values.T)
        has_above, has_below = ((np.abs(half) > 0).any() for half in (above, below))
        if not (has_above or has_below):
            raise InputError(f"{self.path} holds no connection: every value is 0 or missing.")
        if np.array_equal(above, below):
            return values, []
        notes, slack = [], 2e-3 * (self.modality == "fc")
        if has_above != has_below:
            values = values if has_above else values.T
            notes.append("Mirrored the one triangle that the file holds.")
        elif not np.allclose(above, below, rtol=1e-3, atol=slack, equal_nan=True):
            if self.modality == "fc":
                raise InputError(
                    f"{self.path} is not symmetric, so it is not a correlation matrix."
                )
            values = np.where(np.isnan(values), values.T, values)
            values = values / 2 + values.T / 2
            notes.append("Averaged the two directions of each connection.")
        return np.where(np.tri(len(values), dtype=bool), values.T, values), notes

    def _judge_fc(self, sizes: np.ndarray, diagonal: np.ndarray) -> None:
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        present = diagonal[np.abs(diagonal) > _DIAGONAL_TOLERANCE]
        if len(present):
            self.diagonal = "one" if (np.abs(present - 1) <= _DIAGONAL_TOLERANCE).all() else "large"
        if largest > _LARGEST_Z or (self.diagonal == "large" and (present < 2.5).any()):
            raise InputError(
                f"{self.path}: values up to {largest:.3g} and a diagonal up to "
                f"{diagonal.max():.3g} are neither Pearson's r nor Fisher's z. Is it SC, or a "
                "covariance?"
            )
        self.shows_z = self.diagonal == "large" or bool(sizes.max() > 1.001)
