"""Motion and eddy currents in a DWI run.

A weighted volume looks unlike the b0, so each is compared with what the other volumes of its shell
predict for its direction (Andersson and Sotiropoulos 2016).
"""

import numpy as np
from nibabel.affines import from_matvec

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.imaging.masks import estimate_shading
from cdhgc.imaging.registration.linear import AFFINE, RIGID, Target, refine_transform
from cdhgc.imaging.registration.motion import (
    compute_aligned_mean,
    prepare_for_registration,
    sample_head_points,
)
from cdhgc.imaging.threads import map_parallel
from cdhgc.imaging.volume import IDENTITY, Volume, extract_rotation, transform_points

FEWEST_IN_SHELL = 6
# A weighted image rises with the b0 from air to tissue, then falls where the b0 is bright with CSF.
B0_CEILINGS, WEIGHTED_CEILING = [0.6, 1.1, np.inf], 0.9


def estimate_poses(
    series: Volume, mask: np.ndarray, gradients: Gradients, encoding_axis: int | None
) -> np.ndarray:
    """One affine transform a volume, from the first b0's space."""
    frames = map_parallel(
        lambda index: prepare_for_registration(series.frame(index)), range(len(gradients.bvals))
    )
    points = sample_head_points(series, mask)
    poses = np.tile(IDENTITY, (len(frames), 1, 1))

    def realign(volumes: np.ndarray, expected: np.ndarray, motions: np.ndarray) -> None:
        def fit(pair: tuple[int, np.ndarray]) -> np.ndarray:
            index, features = pair
            target = Target(points, features.reshape(len(points), -1))
            return refine_transform(
                frames[index], target, poses[index], motions, tolerance_mm=0.03
            ).transform

        poses[volumes] = map_parallel(fit, zip(volumes, expected, strict=True))

    unweighted = np.flatnonzero(~gradients.weighted)
    first = frames[unweighted[0]]
    realign(unweighted, np.tile(first.near(points), (len(unweighted), 1)), RIGID)

    b0 = _clip_normalized(series.frame(unweighted[0]), mask, B0_CEILINGS)
    unweighted_brain = Target(points, np.column_stack([image.near(points) for image in b0]))

    def to_b0(image: Volume) -> np.ndarray:
        return refine_transform(
            _clip_normalized(image, mask, [WEIGHTED_CEILING])[0], unweighted_brain
        ).transform

    head, motions = series.like(mask), _build_eddy_basis(series, encoding_axis)
    for shell in gradients.shells:
        if len(shell) < FEWEST_IN_SHELL:
            poses[shell] = [to_b0(series.frame(index)) for index in shell]
            continue
        predictor = build_predictor(gradients.bvecs[shell])
        for last in (False, False, True):
            seen = np.array([frames[i].near(transform_points(poses[i], points)) for i in shell])
            # A prediction inherits the errors of its neighbours, so the median has to come first.
            median = np.tile(np.median(seen, axis=0), (len(shell), 1))
            expected = np.stack([median, predictor @ seen], axis=-1) if last else median
            realign(shell, expected, motions)
        poses[shell] = _remove_shared_scaling(
            poses[shell], gradients.bvecs[shell], head, encoding_axis
        )
        mean = compute_aligned_mean(series, poses, shell[:: len(shell) // 16 + 1], order=1)
        poses[shell] = poses[shell] @ to_b0(mean)
    return poses


def extract_head_poses(poses: np.ndarray, head: Volume, encoding_axis: int | None) -> np.ndarray:
    """The rigid motion of `head` alone.

    Eddy currents alter only the row of the encoding axis, so the other two tell the rotation. A
    shift along that axis could be either's doing, and is left out.
    """
    axes, centre = extract_rotation(head.affine), head.centre_of_mass
    rigid = []
    for pose in poses:
        rows, shift = axes.T @ pose[:3, :3], axes.T @ (transform_points(pose, centre) - centre)
        if encoding_axis is not None:
            rows[encoding_axis] = np.cross(rows[encoding_axis - 2], rows[encoding_axis - 1])
            shift[encoding_axis] = 0
        turn = extract_rotation(axes @ rows)
        rigid.append(from_matvec(turn, centre + axes @ shift - turn @ centre))
    return np.array(rigid)


def _remove_shared_scaling(
    poses: np.ndarray, directions: np.ndarray, head: Volume, encoding_axis: int | None
) -> np.ndarray:
    """Remove the stretch that a whole shell shares: eddy currents vanish with the gradient."""
    stretches = (np.linalg.inv(extract_head_poses(poses, head, encoding_axis)) @ poses)[:, :3, :3]
    design = np.column_stack([np.ones(len(poses)), directions])
    # The ridge keeps the intercept sound when the directions are few and to one side.
    weights = np.linalg.solve(design.T @ design + np.diag([0, 0.05, 0.05, 0.05]), design.T)[0]
    undo, centre = np.linalg.inv(np.tensordot(weights, stretches, 1)), head.centre_of_mass
    return poses @ from_matvec(undo, centre - undo @ centre)


def _clip_normalized(image: Volume, mask: np.ndarray, ceilings: list[float]) -> list[Volume]:
    """`image` over its local mean, capped at each of `ceilings`."""
    flat = image.data / estimate_shading(image, mask)
    return [prepare_for_registration(image.like(np.minimum(flat, ceiling))) for ceiling in ceilings]


def build_predictor(directions: np.ndarray) -> np.ndarray:
    """Row i predicts volume i from the others: a Gaussian process, left one out."""
    similarity = np.exp(2 * ((directions @ directions.T) ** 2 - 1))
    precision = np.linalg.inv(100 + similarity + 0.1 * np.eye(len(directions)))
    return np.eye(len(directions)) - precision / np.diag(precision)[:, None]


def _build_eddy_basis(series: Volume, encoding_axis: int | None) -> np.ndarray:
    """Rigid motion, plus scaling and shear along the phase-encoding axis if that is known."""
    if encoding_axis is None:
        return AFFINE
    along = extract_rotation(series.affine)[:, encoding_axis]
    return np.concatenate([RIGID, [np.outer(along, source) for source in np.eye(3, 4)]])
