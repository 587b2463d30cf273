"""Match two images by sliding their signal along one axis, as smoothly as will do."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from cdhgc.imaging.volume import Volume


def compute_cumulative_signal(
    lines: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The signal up to each position along the last axis (voxel i spans i to i + 1), and there."""

    def read(values: np.ndarray, at: np.ndarray) -> np.ndarray:
        at = np.clip(at, 0, values.shape[-1] - 1.001)
        low = at.astype(np.intp)
        first, second = (np.take_along_axis(values, low + step, -1) for step in (0, 1))
        return (first + (at - low) * (second - first)).astype(np.float32)

    cumulative = np.cumsum(np.pad(lines, [(0, 0), (0, 0), (1, 0)]), axis=-1)
    return read(cumulative, positions), read(lines, positions - 0.5)


def match_along(
    pair: Sequence[Volume], rates: Sequence[float], axis: int, faces: np.ndarray, stiffness: float
) -> np.ndarray:
    """Gauss-Newton on the shift of each voxel face (Ruthotto et al. 2012).

    Each image of `pair` is shifted by its rate times that, and the two should then agree.
    """
    lines = [np.moveaxis(image.data, axis, -1) for image in pair]
    shift = np.ascontiguousarray(np.moveaxis(faces, axis, -1))
    spacing = pair[0].spacing
    tension = stiffness * (spacing[axis] / np.append(np.delete(spacing, axis), spacing[axis])) ** 2
    edges = np.arange(shift.shape[-1], dtype=np.float32)

    def linearise(field: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        (mass, density), (other_mass, other_density) = (
            compute_cumulative_signal(line, edges + rate * field)
            for line, rate in zip(lines, rates, strict=True)
        )
        residual = np.diff(mass - other_mass)
        cost = np.sum(residual**2, dtype=float) + np.sum(
            field * _compute_roughness(field, tension), dtype=float
        )
        return cost, residual, rates[0] * density - rates[1] * other_density

    cost, residual, slope = linearise(shift)
    for _ in range(4):
        step = _compute_newton_step(residual, slope, shift, tension)
        for share in (1.0, 0.5, 0.2):
            trial = linearise(shift + share * step)
            if trial[0] < cost:
                shift, (cost, residual, slope) = shift + share * step, trial
                break
    return np.moveaxis(shift, -1, axis)


def _compute_roughness(field: np.ndarray, tension: np.ndarray) -> np.ndarray:
    x, y, z = (
        ndimage.correlate1d(field, [-pull, 2 * pull, -pull], axis, mode="nearest")
        for axis, pull in enumerate(tension)
    )
    return x + y + z


def _compute_newton_step(
    residual: np.ndarray, slope: np.ndarray, shift: np.ndarray, tension: np.ndarray
) -> np.ndarray:
    def backwards(values: np.ndarray) -> np.ndarray:
        return -slope * np.diff(values, prepend=np.float32(0), append=np.float32(0))

    def curvature(flat: np.ndarray) -> np.ndarray:
        field = flat.reshape(shift.shape)
        return backwards(np.diff(slope * field)) + _compute_roughness(field, tension)

    # The same system for a uniform image is diagonal in cosines, and is a good preconditioner.
    pulls = np.add(tension, [0, 0, np.mean(slope**2)])
    waves = [2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in shift.shape]
    spectrum = sum(pull * wave for pull, wave in zip(pulls, np.ix_(*waves), strict=True))
    spectrum = (spectrum + 0.1 * np.mean(np.diff(slope) ** 2) + 1e-6).astype(np.float32)

    def precondition(flat: np.ndarray) -> np.ndarray:
        return fft.idctn(fft.dctn(flat.reshape(shift.shape)) / spectrum)

    system, inverse = (
        LinearOperator((shift.size, shift.size), action, dtype=np.float32)
        for action in (lambda x: curvature(x).ravel(), lambda x: precondition(x).ravel())
    )
    descent = -(backwards(residual) + _compute_roughness(shift, tension)).ravel()
    return cg(system, descent, M=inverse, rtol=0.05, maxiter=12)[0].reshape(shift.shape)
