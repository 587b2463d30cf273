"""Head motion within a run: one transform a frame, from the reference pose to the frame's."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cdhgc.imaging.distortion.field import Resampler
from cdhgc.imaging.registration.linear import Target, refine_transform, sample_points
from cdhgc.imaging.threads import map_parallel
from cdhgc.imaging.volume import Volume, extract_rotation, multiply_along_axes, transform_points

HEAD_RADIUS_MM = 50
SAMPLE_POINTS = 12_000
DETAIL_BLUR_VOXELS = 0.9  # Detail is where aliasing lies, so it needs more than a whole image does.


def find_typical_frame(series: Volume) -> int:
    """The frame most like the rest, so that the reference is never one that moved or spiked."""
    sample = series.data[::4, ::4, ::2].reshape(-1, series.data.shape[3])
    return int(np.argmin(np.abs(sample - np.median(sample, axis=1, keepdims=True)).sum(axis=0)))


def sample_head_points(grid: Volume, mask: np.ndarray) -> np.ndarray:
    """Points in the brain and just outside it: its edge tells the most about motion."""
    return sample_points(grid, grid.within(4, mask), SAMPLE_POINTS)


def prepare_for_registration(frame: Volume, blur_voxels: float = 0.7) -> Volume:
    """Smooth enough for gradients to be informative, and for interpolation to bias little."""
    coarse = frame.coarsened(3)
    return coarse.smoothed(blur_voxels * np.maximum(coarse.spacing, 3))


def estimate_motion(
    series: Volume, reference: Volume, mask: np.ndarray, indices: np.ndarray | None = None
) -> np.ndarray:
    """Return the pose of each frame, or of those at `indices`, fitted to the image's fine detail.

    Activity brightens whole regions, which mimics motion in a still head (Freire and Mangin 2001).
    Regressing such estimates out would take real connectivity with them, and only in still
    subjects.
    """
    points, smooth = (
        sample_head_points(reference, mask),
        prepare_for_registration(reference, DETAIL_BLUR_VOXELS),
    )
    rough = Target(points[::6], smooth.near(points[::6])[:, None])
    exact = Target(points, _extract_detail(smooth).near(points)[:, None])

    def pose(index: int) -> np.ndarray:
        frame = prepare_for_registration(series.frame(index), DETAIL_BLUR_VOXELS)
        start = refine_transform(frame, rough, tolerance_mm=0.3).transform
        return refine_transform(_extract_detail(frame), exact, start).transform

    return np.array(map_parallel(pose, range(series.data.shape[3]) if indices is None else indices))


def _extract_detail(image: Volume) -> Volume:
    means = (ndimage.uniform_filter1d(np.eye(size), 3, 0, mode="nearest") for size in image.shape)
    return image.like(image.data - multiply_along_axes(image.data, means))


def compute_aligned_mean(
    series: Volume, poses: np.ndarray, frames: np.ndarray, order: int = 3
) -> Volume:
    aligned = Resampler(series.points()).frames(series, poses, frames, order)
    return series.like(aligned.mean(axis=0).reshape(series.shape))


def compute_motion_parameters(poses: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Frames x MOTION_PARAMETERS: millimetres at `centre`, and radians about it."""
    shifts = [transform_points(pose, centre) - centre for pose in poses]
    turns = Rotation.from_matrix([extract_rotation(pose) for pose in poses]).as_rotvec()
    return np.hstack([shifts, turns])


def compute_framewise_displacement(parameters: np.ndarray) -> np.ndarray:
    """Power et al. 2012, in millimetres; zero for the first frame."""
    steps = np.abs(np.diff(parameters, axis=0, prepend=parameters[:1]))
    return steps[:, :3].sum(axis=1) + HEAD_RADIUS_MM * steps[:, 3:].sum(axis=1)
