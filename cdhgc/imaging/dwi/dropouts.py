"""Find and repair the DWI volumes and slices that lost their signal, as when the head jerked."""

import numpy as np
from scipy import ndimage

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.imaging.distortion.field import Resampler
from cdhgc.imaging.dwi.eddy import FEWEST_IN_SHELL, build_predictor
from cdhgc.imaging.volume import Volume, transform_points

OUTLIER_Z = 4.0
LEAST_SIGNAL_LOSS = 0.1
LEAST_SLICE_MM2 = 2500  # Smaller cuts, as through the brain stem, vary too much with direction.
LEAST_B0_SHARE = 0.75


def drop_dark_b0s(
    series: Volume, gradients: Gradients, name: str, notes: list[str]
) -> tuple[Volume, Gradients]:
    level = series.data.mean(axis=(0, 1, 2))
    dark = ~gradients.weighted & (level < 0.5 * level[~gradients.weighted].max())
    if not dark.any():
        return series, gradients
    notes.append(f"{name}: dropped the dark b0 volumes {(np.flatnonzero(dark) + 1).tolist()}.")
    return series.like(series.data[..., ~dark]), gradients.take(np.flatnonzero(~dark))


def repair_b0_slices(
    series: Volume, mask: np.ndarray, gradients: Gradients, slice_axis: int
) -> int:
    """Overwrite dark b0 slices from another b0, or else from their neighbours; return how many."""
    slices, inside = (np.moveaxis(x, slice_axis, 0) for x in (series.data, mask))
    pixel_mm2 = series.voxel_mm3 / series.spacing[slice_axis]
    judged = np.flatnonzero(inside.sum(axis=(1, 2)) * pixel_mm2 >= LEAST_SLICE_MM2)
    if len(judged) < 3:
        return 0
    b0s = np.flatnonzero(~gradients.weighted)
    sums = np.array([slices[index][inside[index]].sum(axis=0) for index in judged])
    # Over the weighted signal, a b0's brightness changes only slowly from slice to slice.
    ratios = sums[:, b0s] / np.median(sums[:, gradients.darkening_csf], axis=1, keepdims=True)
    dark = ratios < LEAST_B0_SHARE * ndimage.grey_closing(ratios.max(axis=1), 5)[:, None]
    for row, column in np.argwhere(dark):
        sound = np.argwhere(~dark)
        apart = abs(sound[:, 0] - row)
        donors = [slices[judged[at], ..., b0s[b0]] for at, b0 in sound[apart == apart.min()]]
        slices[judged[row], ..., b0s[column]] = np.mean(donors, axis=0)
    return int(dark.sum())


def repair_weighted_slices(
    series: Volume, mask: np.ndarray, gradients: Gradients, poses: np.ndarray, slice_axis: int
) -> int:
    """Overwrite slices that lost signal to motion with their prediction; return how many."""
    voxels, replaced = np.argwhere(mask), 0
    stride = len(voxels) // 50_000 + 1
    resample = Resampler(transform_points(series.affine, voxels[::stride]))
    slices, pixel_mm2 = series.shape[slice_axis], series.voxel_mm3 / series.spacing[slice_axis]
    for shell in (shell for shell in gradients.shells if len(shell) >= FEWEST_IN_SHELL):
        predictor = build_predictor(gradients.bvecs[shell])
        seen = resample.frames(series, poses, shell, order=1)
        kept = np.full((len(shell), slices), np.nan)
        for row, (index, expected) in enumerate(zip(shell, predictor @ seen, strict=True)):
            where = series.voxels(transform_points(poses[index], resample.points))
            at = np.clip(np.rint(where), 0, np.array(series.shape) - 1).astype(int).T
            found, predicted, count = (
                np.bincount(at[slice_axis], weights, slices)
                for weights in (series.data[(*at, index)], expected, None)
            )
            enough = (count * stride * pixel_mm2 >= LEAST_SLICE_MM2) & (predicted > 0)
            enough[[0, -1]] = False  # Motion carries other tissue in and out of these.
            kept[row, enough] = found[enough] / predicted[enough]
        if np.isnan(kept).all():
            continue
        loss = np.nanmedian(kept) - kept
        limit = max(OUTLIER_Z * 1.4826 * np.nanmedian(abs(loss)), LEAST_SIGNAL_LOSS)
        for row, position in np.argwhere(loss > limit):
            plane = np.zeros(series.shape, bool)
            plane.swapaxes(0, slice_axis)[position] = True
            there = Resampler(
                transform_points(np.linalg.inv(poses[shell[row]]), series.points(plane))
            )
            others = there.frames(series, poses, shell, order=1)
            series.data[plane, shell[row]] = predictor[row] @ others
            replaced += 1
    return replaced
