"""Coarse-to-fine linear registration of two brains of any contrast and orientation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from cdhgc.imaging.registration.linear import (
    RIGID,
    SIMILARITY,
    Fit,
    Target,
    compute_intensity_classes,
    compute_multiple_correlation,
    refine_transform,
    sample_points,
)
from cdhgc.imaging.volume import IDENTITY, Volume, transform_points


class Level(NamedTuple):
    sigma_mm: float
    margin_mm: float
    point_count: int


COARSE, MEDIUM, FINE = Level(6, 12, 1200), Level(3, 8, 6000), Level(2, 4, 40000)
CORTEX_DEPTH_MM = (6, 20)
DETAIL_SIGMAS_MM = (1.5, 4.0)


class FixedBrain:
    """A fixed image and its brain mask, sampled once for any number of moving images.

    Transforms map fixed points to moving points. A moving image may cover part of the brain,
    should be dark outside it, and is ignored outside `field_of_view`.
    """

    def __init__(self, image: Volume, mask: np.ndarray) -> None:
        self.image, self.mask = image, image.like(mask)
        self._channels = [
            channel.coarsened(2) for channel in compute_intensity_classes(image, mask)
        ]
        self._coarse_mask = self.mask.coarsened(2)
        self._targets: dict[Level, Target] = {}

    def register(
        self, moving: Volume, motions: np.ndarray = RIGID, field_of_view: Volume | None = None
    ) -> Fit:
        """Start from the header's alignment and from 60 orientations, and refine the best fit."""
        rotations = Rotation.create_group("I").as_matrix()
        volume_ratio = np.sum(moving.data > 0) * moving.voxel_mm3 / self._volume_mm3
        if motions is not RIGID and (scale := np.cbrt(volume_ratio)) < 0.8:
            rotations = np.concatenate([rotations, scale * rotations])  # A small brain, or a slab.
        source, target = self._centre, _smooth_for_level(moving, COARSE).centre_of_mass
        starts = [IDENTITY, *(from_matvec(each, target - each @ source) for each in rotations)]
        return self._register_from(starts, moving, motions, field_of_view)

    def register_mirrored(
        self, moving: Volume, transform: np.ndarray, field_of_view: Volume | None = None
    ) -> Fit:
        """Find the best rigid fit of the handedness opposite to that of `transform`."""
        # The fixed header need not say which axis is left-right, so each of the three is tried.
        reflections = (np.diag(signs) for signs in 1 - 2 * np.eye(3))
        starts = [transform @ from_matvec(r, self._centre - r @ self._centre) for r in reflections]
        return self._register_from(starts, moving, RIGID, field_of_view, final_level=MEDIUM)

    def refine(
        self,
        moving: Volume,
        start: np.ndarray,
        motions: np.ndarray = RIGID,
        field_of_view: Volume | None = None,
    ) -> Fit:
        weights = _compute_weights(field_of_view)
        target = self._get_target(FINE)
        return refine_transform(
            _smooth_for_level(moving, FINE), target, start, motions, weights, steps=30
        )

    def compute_match(self, moving: Volume, transform: np.ndarray) -> float:
        """Return the correlation of `moving` with its prediction, 10 mm or more inside the brain.

        The outline is left out, because any ball matches it.
        """
        points = transform_points(transform, self._interior.points)
        covered = moving.like(moving.data > 0).coarsened(3).smoothed(3).at(points) > 0.99
        if covered.sum() < 100:
            return 0.0
        values = moving.coarsened(3).smoothed(2).at(points[covered])
        return compute_multiple_correlation(self._interior.features[covered], values)

    def compute_folding_match(self, moving: Volume, transform: np.ndarray) -> float:
        """Return the correlation of fine detail in the cortex, which is unique to a hemisphere.

        It is near 0 for another subject's brain and for the mirror image of the same brain.
        """
        points = transform_points(transform, self._cortex.points)
        coarse = moving.coarsened(2)
        covered = coarse.like(coarse.data > 0).smoothed(2).at(points) > 0.95
        if covered.sum() < 100:
            return 0.0
        values = _extract_detail(coarse, coarse.data > 0).at(points[covered])
        return compute_multiple_correlation(self._cortex.features[covered], values)

    def _register_from(
        self,
        starts: list[np.ndarray],
        moving: Volume,
        motions: np.ndarray,
        field_of_view: Volume | None,
        final_level: Level = FINE,
    ) -> Fit:
        weights = _compute_weights(field_of_view)
        image, target = _smooth_for_level(moving, COARSE), self._get_target(COARSE)
        fits = [
            refine_transform(image, target, start, RIGID, weights, steps=10, tolerance_mm=0.5)
            for start in starts
        ]
        fits.sort(key=lambda fit: -fit.correlation)

        image, target = _smooth_for_level(moving, MEDIUM), self._get_target(MEDIUM)
        medium_motions = RIGID if motions is RIGID else SIMILARITY
        fits = [
            refine_transform(image, target, fit.transform, medium_motions, weights)
            for fit in _remove_duplicates(fits)[:6]
        ]
        best = max(fits, key=lambda fit: fit.correlation)
        if final_level is MEDIUM:
            return best
        return self.refine(moving, best.transform, motions, field_of_view)

    def _get_target(self, level: Level) -> Target:
        if level not in self._targets:
            # The padding includes the dark surround, which stabilises a coarse fit.
            grid = self._coarse_mask.padded(8).coarsened(4)
            points = sample_points(
                grid, grid.within(level.margin_mm, grid.data > 0.5), level.point_count
            )
            channels = [channel.coarsened(level.sigma_mm) for channel in self._channels]
            self._targets[level] = Target.of(channels, points, level.sigma_mm)
        return self._targets[level]

    @cached_property
    def _interior(self) -> Target:
        grid = self._coarse_mask.coarsened(3)
        points = sample_points(grid, ~grid.within(10, grid.data < 0.5), 20_000)
        return Target.of(self._channels, points, 2)

    @cached_property
    def _cortex(self) -> Target:
        grid, inside = self._coarse_mask, self._coarse_mask.data > 0.5
        shell = grid.within(CORTEX_DEPTH_MM[1], ~inside) & ~grid.within(CORTEX_DEPTH_MM[0], ~inside)
        points = sample_points(grid, shell, 30_000)
        detail = _extract_detail(self.image.coarsened(2), inside)
        return Target(points, detail.at(points)[:, None])

    @cached_property
    def _centre(self) -> np.ndarray:
        return self._coarse_mask.centre_of_mass

    @property
    def _volume_mm3(self) -> float:
        return self.mask.data.sum() * self.mask.voxel_mm3


def register_rigid(moving: Volume, fixed: Volume, mask: np.ndarray) -> Fit:
    """Register `moving` rigidly to `fixed`, whose brain is `mask`."""
    return FixedBrain(fixed, mask).register(moving)


def _smooth_for_level(image: Volume, level: Level) -> Volume:
    return image.coarsened(level.sigma_mm).smoothed(level.sigma_mm)


def _extract_detail(image: Volume, mask: np.ndarray) -> Volume:
    """Band-pass the voxels in `mask`. Normalised convolution keeps the mask's edge out of it."""
    fine, coarse = (
        image.like(image.data * mask).smoothed(sigma_mm).data
        / np.maximum(image.like(mask).smoothed(sigma_mm).data, 1e-6)
        for sigma_mm in DETAIL_SIGMAS_MM
    )
    return image.like(fine - coarse)


def _compute_weights(field_of_view: Volume | None) -> Volume | None:
    """Fade out toward zero padding, which smoothing spreads into the image."""
    if field_of_view is None or field_of_view.data.all():
        return None
    distance = field_of_view.distance_to(~field_of_view.data)
    return field_of_view.like(np.clip(distance / 4 - 1, 0, 1))


def _remove_duplicates(fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for fit in fits:
        if all(abs(fit.transform - other.transform)[:3, :3].max() > 0.15 for other in kept):
            kept.append(fit)
    return kept
