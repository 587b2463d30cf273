"""A simulated subject's head: Colin27 under a known smooth warp, so every label is known."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cdhgc.dataset.atlas import load_atlas
from cdhgc.imaging.volume import Volume, transform_points

BRAIN_CENTRE = np.array([0.0, -20.0, 8.0])
# Colin27's T1w values for pure CSF, grey matter and white matter.
TISSUE_LEVELS = (32.0, 85.0, 113.0)
_RIM, _VENTRICLE_PUSH = 0.05, 185


@dataclass(frozen=True)
class Colin:
    head: Volume
    brain: Volume
    labels: Volume

    def ventricles(self) -> np.ndarray:
        """The lateral ventricles: the two largest pools of deep CSF."""
        coarse = self.brain.like(self.brain.data > 0).coarsened(2)
        deep = coarse.like(coarse.distance_to(coarse.data < 0.5)).onto(self.brain).data > 25
        pools, _ = ndimage.label(
            ndimage.binary_erosion(deep & (self.brain.data < 50), iterations=2)
        )
        largest = 1 + np.argsort(np.bincount(pools.ravel())[1:])[-2:]
        return ndimage.binary_dilation(np.isin(pools, largest), iterations=2)


@cache
def load_colin() -> Colin:
    atlas = load_atlas("aal90")
    head, brain = (Volume.load(atlas.template.with_name(f"{x}.nii.gz")) for x in ("head", "brain"))
    return Colin(head.like(head.data.astype(np.float32)), brain, Volume.load(atlas.labels))


@cache
def compute_template_fractions() -> list[Volume]:
    """The share of CSF, grey and white matter in each 2 mm voxel of Colin27."""
    brain, values = load_colin().brain, np.arange(256)
    tables = (np.interp(values, TISSUE_LEVELS, peak) * (values > 0) for peak in np.eye(3))
    return [brain.like(table.astype(np.float32)[brain.data]).coarsened(2) for table in tables]


def synthesize_template_contrast(levels: np.ndarray) -> Volume:
    """Colin27 with these values for CSF, grey and white matter."""
    shares = compute_template_fractions()
    return shares[0].like(np.stack([share.data for share in shares], axis=-1) @ levels)


@dataclass(frozen=True)
class Head:
    """`linear` and then a sum of sine waves carry the subject's points to the template."""

    linear: np.ndarray
    wavevectors: np.ndarray
    phases: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, *, warp_mm: float = 2.0, size: float = 0.92) -> Self:
        """`warp_mm` is the typical displacement along each axis; Colin's own `size` is large."""
        turn = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix()
        matrix = turn / (size * rng.uniform(0.96, 1.04, 3))[:, None]
        waves = 6
        headings = rng.normal(size=(waves, 3))
        lengths = rng.uniform(70, 140, (waves, 1)) * np.linalg.norm(headings, axis=1, keepdims=True)
        return cls(
            from_matvec(matrix, BRAIN_CENTRE + rng.normal(0, 2, 3)),
            2 * np.pi * headings / lengths,
            rng.uniform(0, 2 * np.pi, waves),
            rng.normal(0, warp_mm * np.sqrt(2 / waves), (waves, 3)),
        )

    def to_template(self, points: np.ndarray) -> np.ndarray:
        near = transform_points(self.linear, points)
        return near + self._ripple(near)

    def from_template(self, points: np.ndarray) -> np.ndarray:
        near = points
        for _ in range(20):
            near = points - self._ripple(near)
        return transform_points(np.linalg.inv(self.linear), near)

    def warp_image(self, image: Volume, grid: Volume, order: int = 1) -> Volume:
        """A template image as it lies in this subject, on `grid`."""
        return grid.like(image.at(self.to_template(grid.points()), order).reshape(grid.shape))

    def _ripple(self, points: np.ndarray) -> np.ndarray:
        return np.sin(points @ self.wavevectors.T + self.phases) @ self.amplitudes


def simulate_atrophy(template: Colin) -> Colin:
    """Colin with the brain shrunk by 5% inside its skull, and the ventricles about doubled."""
    grid = template.brain
    pull = grid.like(template.ventricles()).coarsened(2).smoothed(7)
    slopes = [pull.like(slope) for slope in np.gradient(pull.data, *pull.spacing)]
    inside = grid.data > 0
    points = BRAIN_CENTRE + (grid.points(inside) - BRAIN_CENTRE) / (1 - _RIM)
    for _ in range(4):  # Small steps, so that the warp never folds.
        points = points + _VENTRICLE_PUSH / 4 * np.column_stack([s.at(points) for s in slopes])
    head, labels = template.head.data.copy(), np.zeros_like(template.labels.data)
    head[inside] = np.maximum(grid.like(grid.data.astype(np.float32)).at(points), TISSUE_LEVELS[0])
    labels[inside] = template.labels.at(points, order=0)
    return Colin(grid.like(head), grid.like(head * inside), grid.like(labels))
