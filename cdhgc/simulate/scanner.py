"""What a scanner does to a head: sampling, shading, motion, distortion and noise."""

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from cdhgc.imaging.volume import Volume
from cdhgc.simulate.head import Colin, Head, compute_template_fractions, load_colin

EPI_BOX_MM = (168, 200, 164)
HEAD_BOX_MM = (180, 216, 186)


def make_centred_grid(box_mm: tuple[int, int, int], spacing: float) -> Volume:
    shape = np.round(np.array(box_mm) / spacing).astype(int)
    return Volume(
        np.zeros(shape, bool), from_matvec(np.eye(3) * spacing, (1 - shape) * spacing / 2)
    )


def make_rigid_poses(parameters: np.ndarray) -> np.ndarray:
    """Transforms from rows of three shifts in mm and a rotation vector in degrees."""
    turns = Rotation.from_rotvec(parameters[:, 3:], degrees=True).as_matrix()
    return np.array([from_matvec(*pose) for pose in zip(turns, parameters[:, :3], strict=True)])


def simulate_poses(rng: np.random.Generator, frames: int, step: float) -> np.ndarray:
    """A random walk of about `step` mm or degrees a frame, from a pose of its own."""
    return make_rigid_poses(
        rng.normal(0, 1, 6) + np.cumsum(rng.normal(0, step, (frames, 6)), axis=0)
    )


def apply_pose(image: Volume, pose: np.ndarray, order: int = 1) -> np.ndarray:
    """The voxels that the scanner records when the head has taken `pose`."""
    return image.onto(image, np.linalg.inv(pose), order).data


def simulate_bias_field(grid: Volume, rng: np.random.Generator) -> np.ndarray:
    points = grid.points() / 100
    field = np.exp(points @ rng.normal(0, 0.1, 3) + 0.2 * (points**2).sum(axis=1))
    return field.reshape(grid.shape).astype(np.float32)


def add_noise(data: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Rician noise, rounded to the integers that scanners store."""
    real, imaginary = sigma * rng.standard_normal((2, *data.shape), dtype=np.float32)
    return np.rint(np.sqrt((data + real) ** 2 + imaginary**2)).astype(np.int16)


def distort_image(image: Volume, shift_mm: np.ndarray, axis: int) -> Volume:
    """Each voxel's signal put down `shift_mm` further along `axis`, where it piles up or thins."""
    lines = np.moveaxis(image.data, axis, -1)
    shifts = np.moveaxis(shift_mm, axis, -1) / image.spacing[axis]
    edges = np.arange(lines.shape[-1] + 1)
    result = np.zeros(lines.shape, np.float32)
    for line in np.ndindex(lines.shape[:2]):
        landed = edges + np.interp(edges, edges[1:] - 0.5, shifts[line])
        # The share of each voxel's signal that lands below each edge.
        shares = np.clip((edges - landed[:-1, None]) / np.diff(landed)[:, None], 0, 1)
        result[line] = lines[line] @ np.diff(shares)
    return image.like(np.moveaxis(result, -1, axis))


def simulate_t1w(
    head: Head, spacing: float, rng: np.random.Generator, template: Colin | None = None
) -> Volume:
    grid = make_centred_grid(HEAD_BOX_MM, spacing)
    image = head.warp_image((template or load_colin()).head.smoothed(0.35 * (spacing - 1)), grid)
    return grid.like(add_noise(8 * image.data * simulate_bias_field(grid, rng), 15, rng))


def compute_tissue_fractions(head: Head, grid: Volume) -> np.ndarray:
    """CSF, grey and white matter along the last axis."""
    blur = 0.3 * grid.spacing.min()
    shares = [
        head.warp_image(share.smoothed(blur), grid).data for share in compute_template_fractions()
    ]
    return np.stack(shares, axis=-1)
