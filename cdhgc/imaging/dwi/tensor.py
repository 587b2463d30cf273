"""The diffusion tensor, by weighted least squares."""

from dataclasses import dataclass

import numpy as np

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.threads import map_parallel

MAX_TENSOR_B = 1500  # Above this, diffusion in tissue is no longer Gaussian.
VOXELS_AT_ONCE = 1500  # Few enough to stay in the processor's cache.


@dataclass(frozen=True)
class Tensors:
    """One row a voxel. `direction` is the main axis, in the frame of the gradient vectors."""

    fa: np.ndarray
    direction: np.ndarray


def compute_direction_products(bvecs: np.ndarray) -> np.ndarray:
    x, y, z = bvecs.T
    return np.column_stack([x * x, y * y, z * z, x * y, x * z, y * z])


def can_fit_tensor(gradients: Gradients) -> bool:
    products = compute_direction_products(gradients.bvecs[gradients.weighted])
    return len(products) >= 6 and np.linalg.cond(products) < 50


def select_tensor_volumes(gradients: Gradients) -> np.ndarray:
    """The unweighted volumes and the low shells; higher ones only until there are enough."""
    chosen = gradients.bvals <= MAX_TENSOR_B * 1.05
    for shell in gradients.shells:
        if not can_fit_tensor(gradients.take(chosen)):
            chosen[shell] = True
    if gradients.weighted.all() or not can_fit_tensor(gradients.take(chosen)):
        raise UnusableScanError(
            f"found {np.sum(~gradients.weighted)} b0 and {gradients.weighted.sum()} weighted "
            "volumes; a tensor needs a b0 and 6 well-spread directions"
        )
    return np.flatnonzero(chosen)


def fit_tensors(signals: np.ndarray, gradients: Gradients) -> Tensors:
    """`signals` is voxels x volumes. Equals DIPY's WLS fit, solved for many voxels at once."""
    decay = (
        compute_direction_products(gradients.bvecs) * [1, 1, 1, 2, 2, 2] * gradients.bvals[:, None]
    )
    design = np.column_stack([-decay / 1000, np.ones(len(decay))])
    hat = design @ np.linalg.pinv(design)
    products = np.einsum("vi,vj->ijv", design, design).reshape(-1, len(design))
    floor = 1e-3 * signals.mean()

    def fit(voxels: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(voxels.T, floor) / floor).astype(float)
        weights = np.exp(2 * hat @ logs)
        solution = _solve_normal_equations(
            (products @ weights).reshape(7, 7, -1), design.T @ (weights * logs)
        )
        values, direction = _decompose_tensors(solution[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
        values = np.maximum(values, 1e-6)
        return np.vstack(
            [np.sqrt(1.5 * values.var(axis=0) / np.mean(values**2, axis=0)), direction]
        )

    pieces = np.array_split(signals, len(signals) // VOXELS_AT_ONCE + 1)
    fitted = np.hstack(map_parallel(fit, pieces))
    return Tensors(fitted[0], np.ascontiguousarray(fitted[1:].T))


# LAPACK takes small matrices one at a time. With voxels along the last axis, as below, NumPy
# does each step for all of them, several times sooner.


def _solve_normal_equations(normal: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, in place. Normal equations need no pivoting."""
    for k in range(len(right)):
        factors = normal[:, k] / normal[k, k]
        factors[k] = 0
        normal[:, k + 1 :] -= factors[:, None] * normal[k, k + 1 :]
        right -= factors * right[k]
    return right / normal.diagonal().T


def _decompose_tensors(tensors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, largest first, and the main axis (Smith 1961)."""
    identity, mean = np.eye(3)[..., None], tensors.trace() / 3
    centred = tensors - mean * identity
    spread = np.maximum(np.sqrt(np.sum(centred**2, axis=(0, 1)) / 6), 1e-30)
    scaled = centred / spread
    squared = np.einsum("ijn,jkn->ikn", scaled, scaled)
    angle = np.arccos(np.clip(np.einsum("ijn,ijn->n", squared, scaled) / 6, -1, 1)) / 3
    roots = 2 * np.cos(angle + 2 * np.pi / 3 * np.array([[0], [2], [1]]))
    # (A - second)(A - third) keeps only the main axis, in each of its columns.
    columns = squared + roots[0] * scaled + roots[1] * roots[2] * identity
    axis = columns[:, abs(columns.diagonal()).argmax(axis=1), np.arange(len(mean))]
    return mean + spread * roots, axis / np.maximum(np.linalg.norm(axis, axis=0), 1e-30)
