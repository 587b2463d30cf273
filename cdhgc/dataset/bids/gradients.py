"""Read a DWI's gradient table into the voxel axes of its RAS-ordered image."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cdhgc.dataset.bids.images import Header
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.reading import MAX_GRADIENTS_MB, read_text
from cdhgc.errors import InputError, UnusableScanError

B0_THRESHOLD = 100.0
SHELL_WIDTH = 100.0
CSF_DARK_B = 600.0
MAX_COMPONENT = 2.0  # Some schemes raise b with vectors that are longer than 1.
ROUNDING = 0.05


@dataclass(frozen=True)
class Gradients:
    """b-values in s/mm2 and unit vectors, one a volume. Unweighted volumes have zero for both."""

    bvals: np.ndarray
    bvecs: np.ndarray

    @property
    def weighted(self) -> np.ndarray:
        return self.bvals > 0

    @property
    def shells(self) -> list[np.ndarray]:
        """The volumes of each weighted shell, lowest first; 1490 and 1510 are one shell."""
        shells, left = [], self.weighted
        while left.any():
            lowest = self.bvals[left].min()
            shell = left & (self.bvals <= lowest + max(SHELL_WIDTH, 0.1 * lowest))
            shells.append(np.flatnonzero(shell))
            left = left & ~shell
        return shells

    @property
    def darkening_csf(self) -> np.ndarray:
        """The least weighted volumes that leave tissue bright and CSF dark, a dozen or more."""
        candidates = np.flatnonzero(self.bvals >= min(self.bvals.max(), CSF_DARK_B))
        twelfth = np.sort(self.bvals[candidates])[:12][-1]
        return candidates[self.bvals[candidates] <= twelfth + SHELL_WIDTH]

    def take(self, volumes: np.ndarray) -> Self:
        return type(self)(self.bvals[volumes], self.bvecs[volumes])


def read_gradients(scan: Scan, header: Header, notes: list[str]) -> Gradients:
    """A weighted volume whose vector is zero keeps its b-value: only its signal can explain it."""
    bvals, bvecs = _read_numbers(scan, "bval").ravel(), _read_numbers(scan, "bvec")
    name, volumes = scan.path.name, header.volumes
    if bvecs.shape == (3, volumes):
        bvecs = bvecs.T
    if bvecs.shape != (volumes, 3) or len(bvals) != volumes:
        raise UnusableScanError(
            f"{name} has {volumes} volumes, but {len(bvals)} b-values and b-vectors of shape "
            f"{bvecs.shape}; expected one of each a volume. Export the tables with the image."
        )
    if not np.all((bvals >= 0) & (bvals < 1e5)) or 0 < bvals.max() < 5:
        raise UnusableScanError(
            f"{name} has b-values from {bvals.min():g} to {bvals.max():g}; expected s/mm2, such "
            "as 0 and 1000. Correct its .bval file."
        )
    bvecs = np.nan_to_num(bvecs, posinf=0, neginf=0)
    if (longest := np.abs(bvecs).max()) > MAX_COMPONENT:
        raise UnusableScanError(
            f"{name} has b-vector components up to {longest:g}; expected unit vectors. Correct its "
            ".bvec file."
        )
    lengths = np.linalg.norm(bvecs, axis=1)
    directed = lengths > 0.01
    scaled = directed & (bvals > B0_THRESHOLD) & (abs(lengths - 1) > ROUNDING)
    if scaled.any():
        bvals = np.where(scaled, bvals * lengths**2, bvals)
        notes.append(
            f"{name}: {scaled.sum()} b-vectors are not of unit length; scaled their b-values by "
            "the squared length."
        )
    bvals = np.where(bvals > B0_THRESHOLD, bvals, 0)
    bvecs = bvecs * (directed & (bvals > 0))[:, None] / np.maximum(lengths, 0.01)[:, None]
    # QSIPrep writes its vectors along the voxel axes, whatever the affine's handedness.
    if np.linalg.det(header.stored_affine) > 0 and scan.preprocessed_by != "QSIPrep":
        bvecs[:, 0] *= -1  # The BIDS sign rule.
    axes, signs = header.orientation.T
    return Gradients(bvals, (bvecs * signs)[:, np.argsort(axes)])


def _read_numbers(scan: Scan, kind: str) -> np.ndarray:
    path = scan.companions.get(kind)
    if path is None or not path.exists():
        raise UnusableScanError(
            f"{scan.path.name} has no .{kind} file. Add one beside it or higher in the dataset."
        )
    try:
        lines = read_text(path, MAX_GRADIENTS_MB).replace(",", " ").splitlines()
        return np.array([line.split() for line in lines if line.strip()], dtype=float)
    except InputError as error:
        raise UnusableScanError(str(error).replace(str(path), path.name)) from None
    except ValueError as error:
        raise UnusableScanError(
            f"{path.name} cannot be read ({str(error)[:100]}); expected rows of numbers separated "
            "by spaces."
        ) from None
