"""Linear registration: one Gauss-Newton solver for head motion, eddy currents and other contrasts.

It maximises the correlation between the moving image and its best prediction from the fixed one.
Working on a sample of points, a fit takes milliseconds and repeats exactly, which allows a start
from every orientation. Transforms carry fixed points to moving points.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from nibabel.affines import from_matvec
from scipy import linalg

from cdhgc.imaging.volume import IDENTITY, Volume, transform_points

# The motions that a fit may make, each a 3 x 4 matrix that takes a point to its velocity.
AFFINE = np.eye(12).reshape(12, 3, 4)
SHIFTS = AFFINE[3::4]
RIGID = np.concatenate([SHIFTS, AFFINE[[9, 2, 4]] - AFFINE[[6, 8, 1]]])
SIMILARITY = np.concatenate([RIGID, [np.eye(3, 4)]])

INTENSITY_CLASSES = 6


class Fit(NamedTuple):
    transform: np.ndarray
    correlation: float


@dataclass(frozen=True)
class Target:
    """The fixed image as points, and `features` there from which the moving image is predicted."""

    points: np.ndarray
    features: np.ndarray

    @classmethod
    def of(cls, channels: list[Volume], points: np.ndarray, sigma_mm: float) -> Self:
        features = [channel.smoothed(sigma_mm).at(points) for channel in channels]
        return cls(points, np.column_stack(features))


def sample_points(grid: Volume, where: np.ndarray, count: int) -> np.ndarray:
    """Seeded points in `where`. They lie off the grid, so no pose escapes interpolation's blur."""
    rng = np.random.default_rng(0)
    voxels = np.argwhere(where)
    voxels = voxels[np.sort(rng.integers(len(voxels), size=count))]
    jittered = voxels + rng.uniform(-0.5, 0.5, voxels.shape)
    return transform_points(grid.affine, np.clip(jittered, 0, np.array(grid.shape) - 1))


def compute_intensity_classes(image: Volume, mask: np.ndarray) -> list[Volume]:
    """Soft intensity bands inside `mask`: weighted sums of them imitate any other contrast."""
    darkest, brightest = np.percentile(image.data[mask], [2, 98])
    width = max(brightest - darkest, 1e-12) / (INTENSITY_CLASSES - 1)
    level = np.clip(
        (image.data - np.float32(darkest)) / np.float32(width), 0, INTENSITY_CLASSES - 1
    )
    level[~mask] = -1
    return [image.like(np.maximum(1 - abs(level - band), 0)) for band in range(INTENSITY_CLASSES)]


def refine_transform(
    moving: Volume,
    target: Target,
    start: np.ndarray = IDENTITY,
    motions: np.ndarray = RIGID,
    seen: Volume | None = None,
    *,
    steps: int = 20,
    tolerance_mm: float = 0.01,
) -> Fit:
    """Refine `start` until no point moves by `tolerance_mm`. `moving` should be smooth.

    It is ignored outside `seen`.
    """
    data, to_voxels = np.ascontiguousarray(moving.data), np.linalg.inv(moving.affine)
    # Here points lie along the last axis, where NumPy is several times quicker.
    ones = np.ones(len(target.points))
    features = np.vstack([target.features.T, ones])
    transform, correlation = start, 0.0
    for _ in range(steps):
        points = transform_points(transform, target.points)
        values, gradient, weights = _interpolate_trilinear(
            data, transform_points(to_voxels, points)
        )
        if seen:
            weights = weights * seen.at(points)
        if weights.mean() < 0.1:
            return Fit(transform, 0.0)
        predicted = _solve_least_squares(features, values, weights) @ features
        correlation = _compute_correlation(values, predicted, weights)

        centre = points.mean(axis=0)
        centred = np.vstack([points.T - centre[:, None], ones])
        change = (to_voxels[:3, :3].T @ gradient)[:, None] * centred
        design = np.vstack([values, ones, motions.reshape(-1, 12) @ change.reshape(12, -1)])
        gain, _, *amounts = _solve_least_squares(design, predicted, weights)
        if not gain > 1e-6:
            return Fit(transform, 0.0)
        velocity = np.tensordot(np.array(amounts) / gain, motions, 1)
        reach = np.abs(velocity @ centred).max()
        velocity *= min(1.0, 20 / (reach + 1e-9))  # The linearisation holds only nearby.
        about_centre = from_matvec(np.eye(3), centre)
        step = linalg.expm(np.vstack([velocity, np.zeros(4)]))
        transform = about_centre @ step @ np.linalg.inv(about_centre) @ transform
        if reach < tolerance_mm:
            break
    return Fit(transform, correlation)


def synthesize_contrast(
    moving: Volume, fixed: Volume, mask: np.ndarray, where: np.ndarray
) -> Volume:
    """`fixed` in the contrast that `moving`, on the same grid, has in `where`."""
    channels = np.stack(
        [channel.data for channel in compute_intensity_classes(fixed, mask)], axis=-1
    )
    weights = _solve_least_squares(channels[where].T, moving.data[where], np.ones(where.sum()))
    return fixed.like((channels @ weights).astype(np.float32))


def compute_multiple_correlation(features: np.ndarray, values: np.ndarray) -> float:
    """Correlate `values` with their least-squares fit from `features` (points x features)."""
    weights = np.ones(len(values))
    return _compute_correlation(
        values, features @ _solve_least_squares(features.T, values, weights), weights
    )


def _compute_correlation(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    shares = weights / weights.sum()
    x, y = first - first @ shares, second - second @ shares
    return float((x * y) @ shares / np.sqrt((x**2 @ shares) * (y**2 @ shares) + 1e-30))


def _solve_least_squares(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares. `design` is regressors x points."""
    weighted = design * weights
    gram = weighted @ design.T
    ridge = np.diag(1e-9 * np.diag(gram) + 1e-12)
    return np.linalg.solve(gram + ridge, weighted @ values)


def _interpolate_trilinear(
    data: np.ndarray, voxels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Trilinear values, their gradients, and weights that fade to zero at the image's edge."""
    last = np.array(data.shape)[:, None] - 1
    position = np.ascontiguousarray(voxels.T)
    weights = np.clip(np.minimum(position, last - position).min(axis=0), 0, 1)
    position = np.clip(position, 0, last - 1e-6)
    corner = position.astype(np.intp)
    x, y, z = (position - corner).astype(np.float32)
    strides = np.array(data.strides) // data.itemsize
    offsets = np.tensordot(strides, np.indices((2, 2, 2)), 1)
    cube = data.ravel().take(offsets[..., None] + strides @ corner)

    def between(pair: np.ndarray, share: np.ndarray) -> np.ndarray:
        return pair[0] + share * (pair[1] - pair[0])

    face = between(cube, x)
    edge = between(face, y)
    slopes = [
        between(between(cube[1] - cube[0], y), z),
        between(face[1] - face[0], z),
        edge[1] - edge[0],
    ]
    return between(edge, z).astype(float), np.array(slopes), weights
