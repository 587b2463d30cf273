"""Susceptibility distortion: a shift along the phase-encoding axis that conserves signal."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from cdhgc.imaging.distortion.line_matching import compute_cumulative_signal, match_along
from cdhgc.imaging.registration.linear import Target, refine_transform, sample_points
from cdhgc.imaging.threads import map_parallel
from cdhgc.imaging.volume import IDENTITY, Volume, multiply_along_axes

BLURS_MM = (8.0, 4.0, 2.0, 0.0)
PAIR_STIFFNESS = 0.03
ANATOMY_STIFFNESS = 0.3
SPLINE_MARGIN = 4


@dataclass(frozen=True)
class Distortion:
    """`shift` gives, at each true position, how many mm along voxel `axis` its signal lands."""

    shift: Volume
    axis: int

    def scale_by(self, factor: float) -> Distortion:
        return Distortion(self.shift.like(self.shift.data * factor), self.axis)

    @property
    def stretch(self) -> Volume:
        """The Jacobian: signal that was spread this much thinner is multiplied by it."""
        slope = np.gradient(self.shift.data, self.shift.spacing[self.axis], axis=self.axis)
        return self.shift.like(np.maximum(1 + slope, 0.05))


class Resampler:
    """Reads a run's frames at fixed true positions, undoing motion and distortion in one step."""

    def __init__(self, points: np.ndarray, distortion: Distortion | None = None) -> None:
        self.points, self.axis = points, distortion.axis if distortion else 0
        self.shift = distortion.shift.near(points) if distortion else 0.0
        self.stretch = distortion.stretch.near(points) if distortion else 1.0

    def __call__(self, frame: Volume, motion: np.ndarray = IDENTITY, order: int = 3) -> np.ndarray:
        moved = Volume(frame.data, np.linalg.inv(motion) @ frame.affine)
        voxels = moved.voxels(self.points).T
        # The field moves with the head; the encoding axis stays with the scanner.
        voxels[self.axis] += self.shift / frame.spacing[self.axis]
        data = frame.data
        if order == 3:
            data, voxels = (
                multiply_along_axes(data, map(_build_spline_filter, data.shape)),
                voxels + SPLINE_MARGIN,
            )
        values = ndimage.map_coordinates(data, voxels, order=order, mode="nearest", prefilter=False)
        return (values * self.stretch * np.linalg.det(motion)).astype(np.float32)

    def frames(
        self, series: Volume, poses: np.ndarray, which: np.ndarray | None = None, order: int = 3
    ) -> np.ndarray:
        """Frames x points, for the frames in `which` or for all."""
        indices = np.arange(len(poses)) if which is None else which
        values = np.empty((len(indices), len(self.points)), np.float32)

        def read(row: int) -> None:
            values[row] = self(series.frame(indices[row]), poses[indices[row]], order)

        map_parallel(read, range(len(indices)))
        return values


@cache
def _build_spline_filter(size: int) -> np.ndarray:
    """From a row of voxels to cubic spline coefficients, which run on a little past its ends."""
    padded = np.pad(np.eye(size), [(SPLINE_MARGIN, SPLINE_MARGIN), (0, 0)], "edge")
    return ndimage.spline_filter1d(padded, axis=0, mode="nearest")


def undistort_image(image: Volume, distortion: Distortion | None) -> Volume:
    if distortion is None:
        return image
    return image.like(Resampler(image.points(), distortion)(image).reshape(image.shape))


def estimate_from_reversed_pair(
    image: Volume, reverse: Volume, mask: np.ndarray, axis: int, readout_ratio: float = 1.0
) -> Distortion:
    """The distortion of `image`, given the same head encoded the other way.

    The head may have moved in between. `readout_ratio` is `reverse`'s readout time over `image`'s.
    """
    own = image.cropped(mask, 20).coarsened(3)
    shading = _estimate_local_intensity(image, mask, own)
    points = sample_points(image, mask, 20_000)
    corrected, motion = own, IDENTITY
    faces = np.zeros(np.add(own.shape, np.eye(3, dtype=int)[axis]), np.float32)
    for blur in BLURS_MM:
        # Motion is judged with the distortion found so far applied to `image`, so that it is not
        # mistaken for motion.
        target = Target.of([corrected], points, max(blur, 2))
        motion = refine_transform(reverse.smoothed(max(blur, 2)), target, motion).transform
        other = Resampler(own.points())(reverse, motion).reshape(own.shape)
        pair = [own.data / shading, other * own.data.sum() / other.sum() / shading]
        blurred = [own.like(data).smoothed(blur) for data in pair]
        faces = match_along(blurred, (1, -readout_ratio), axis, faces, PAIR_STIFFNESS)
        corrected = _simulate_reversed(own, faces, axis, readout_ratio)
    return _build_distortion(own, faces, axis)


def estimate_from_anatomy(
    image: Volume, expected: Volume, mask: np.ndarray, axis: int
) -> Distortion:
    """The smooth distortion that makes `image` most like `expected`, on the same grid."""
    scale = np.median(image.data[mask])
    pair = [x.like(x.data / scale).cropped(mask, 20).coarsened(3) for x in (image, expected)]
    faces = np.zeros(np.add(pair[0].shape, np.eye(3, dtype=int)[axis]), np.float32)
    for blur in BLURS_MM[:-1]:
        faces = match_along(
            [x.smoothed(blur) for x in pair], (1, 0), axis, faces, ANATOMY_STIFFNESS
        )
    return _build_distortion(pair[0], faces, axis)


def _estimate_local_intensity(image: Volume, mask: np.ndarray, grid: Volume) -> np.ndarray:
    """Local brightness, so that tissue far from the coil weighs as much as tissue near it."""
    return image.spread(mask, 30).near(grid.points()).reshape(grid.shape)


def _build_distortion(grid: Volume, faces: np.ndarray, axis: int) -> Distortion:
    centres = (np.delete(faces, 0, axis) + np.delete(faces, -1, axis)) / 2
    return Distortion(grid.like(centres * grid.spacing[axis]), axis)


def _simulate_reversed(image: Volume, faces: np.ndarray, axis: int, readout_ratio: float) -> Volume:
    """How `image` would look had it been encoded the other way."""
    shift = np.moveaxis(faces, axis, -1)
    edges = np.arange(shift.shape[-1])
    landed = np.maximum.accumulate(edges - readout_ratio * shift, axis=-1).reshape(-1, len(edges))
    source = (edges + shift).reshape(landed.shape)
    positions = np.array([np.interp(edges, *line) for line in zip(landed, source, strict=True)])
    lines = np.moveaxis(image.data, axis, -1)
    mass, _ = compute_cumulative_signal(lines, positions.reshape(shift.shape))
    return image.like(np.moveaxis(np.diff(mass), -1, axis).astype(np.float32))
