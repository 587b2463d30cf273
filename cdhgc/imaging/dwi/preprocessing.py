"""Prepare one DWI run: its gradient table, noise, motion, eddy currents and dropped slices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdhgc.dataset.bids.confounds import read_dwi_quality
from cdhgc.dataset.bids.gradients import Gradients, read_gradients
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.bids.timing import read_encoding, read_slice_axis
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.distortion.field import Resampler
from cdhgc.imaging.dwi import dropouts, eddy
from cdhgc.imaging.dwi.coherence import check_gradients
from cdhgc.imaging.dwi.denoise import FEWEST_VOLUMES, denoise_mppca
from cdhgc.imaging.dwi.gain import correct_gain
from cdhgc.imaging.dwi.tensor import can_fit_tensor
from cdhgc.imaging.masks import extract_epi_brain, find_acquired_voxels, require_structure
from cdhgc.imaging.registration import motion
from cdhgc.imaging.volume import IDENTITY, Volume, extract_rotation
from cdhgc.imaging.wraparound import read_magnitude


@dataclass(frozen=True)
class DwiRun:
    """`series` is still as acquired in space. `gradients` are world directions, head unmoved.

    `repair` describes the change of axes that made the b-vectors agree with the image.
    """

    run: Run
    series: Volume
    gradients: Gradients
    poses: np.ndarray
    picture: Volume
    mask: np.ndarray
    seen: Volume
    repair: str | None
    measures: dict[str, Any]


def prepare_dwi(run: Run, notes: list[str], *, denoising: bool) -> DwiRun:
    scan, name = run.scan, run.scan.path.name
    header = read_header(scan)
    notes.extend(header.notes)
    gradients = read_gradients(scan, header, notes)
    series = Volume(read_magnitude(scan, header, notes), header.affine)
    series, gradients = resolve_directionless(series, gradients, name, notes)
    if gradients.weighted.all() or not gradients.weighted.any():
        raise UnusableScanError(
            f"found b-values from {gradients.bvals.min():g} to {gradients.bvals.max():g}; expected "
            "both a b0 and weighted volumes"
        )
    slice_axis = read_slice_axis(scan, header)
    correct_gain(series, gradients, slice_axis, name, notes)
    series, gradients = dropouts.drop_dark_b0s(series, gradients, name, notes)
    require_structure(series.frame(int(np.argmin(gradients.bvals))))
    # Weighting darkens CSF and scalp, which leaves the brain easy to find.
    _, mask = extract_epi_brain(series.mean_of(gradients.darkening_csf))
    series, mask = series.cropped(mask, 25), series.like(mask).cropped(mask, 25).data

    seen, encoding = find_acquired_voxels(series.frame(0), mask), read_encoding(scan, header)
    poses, replaced = np.tile(IDENTITY, (len(gradients.bvals), 1, 1)), 0
    if scan.preprocessed_by:
        notes.append(f"{name}: already corrected by {scan.preprocessed_by}.")
    else:
        replaced = dropouts.repair_b0_slices(series, mask, gradients, slice_axis)
        if denoising and len(poses) >= FEWEST_VOLUMES:
            series = series.like(denoise_mppca(series.data, mask))
        poses = eddy.estimate_poses(series, mask, gradients, encoding.axis)
        replaced += dropouts.repair_weighted_slices(series, mask, gradients, poses, slice_axis)
        if replaced:
            notes.append(f"{name}: replaced {replaced} slices that had lost signal.")

    aligned, repair = realign_coarsely(series, mask, poses), None
    if can_fit_tensor(gradients):
        gradients, repair = check_gradients(aligned, mask, gradients)
    head = eddy.extract_head_poses(poses, series.like(mask), encoding.axis)
    in_scanner = gradients.bvecs @ extract_rotation(series.affine).T
    directions = np.einsum("vij,vi->vj", head[:, :3, :3], in_scanner)
    parameters = motion.compute_motion_parameters(head, series.like(mask).centre_of_mass)
    measures = {
        "mean_fd": motion.compute_framewise_displacement(parameters).sum() / max(len(poses) - 1, 1),
        "neighbour_correlation": compute_neighbour_correlation(aligned.data[mask], gradients),
        "replaced_slices": replaced,
    }
    if scan.preprocessed_by:
        del measures["mean_fd"]  # It is not 0: the head's motion is no longer in the image.
        for measure, value in read_dwi_quality(scan).items():
            measures[measure] = min(value, measures.get(measure, value))
    b0 = motion.compute_aligned_mean(series, poses, np.flatnonzero(~gradients.weighted))
    table = Gradients(gradients.bvals, directions)
    return DwiRun(run, series, table, poses, b0, mask, seen, repair, measures)


def resolve_directionless(
    series: Volume, gradients: Gradients, name: str, notes: list[str]
) -> tuple[Volume, Gradients]:
    """A high b without a direction is a b0 if it is bright (GE), else a derived trace (Philips)."""
    unclear = gradients.weighted & ~gradients.bvecs.any(axis=1)
    if not unclear.any():
        return series, gradients
    directed = gradients.weighted & ~unclear
    if not directed.any():
        raise UnusableScanError("every b-vector is zero; expected a direction for each volume")
    level = series.data.mean(axis=(0, 1, 2))
    bright = unclear & (level > 1.3 * level[directed].max())
    for volumes, action in ((bright, "took as b0"), (unclear & ~bright, "dropped as derived")):
        if volumes.any():
            numbers = (np.flatnonzero(volumes) + 1).tolist()
            notes.append(f"{name}: {action} the volumes {numbers}, which have no direction.")
    keep = np.flatnonzero(~unclear | bright)
    relabelled = Gradients(gradients.bvals * ~bright, gradients.bvecs)
    return series.like(series.data[..., keep]), relabelled.take(keep)


def compute_neighbour_correlation(signals: np.ndarray, gradients: Gradients) -> float:
    """The mean correlation of each weighted volume with its nearest in q-space (Yeh 2019)."""
    weighted = gradients.weighted
    if weighted.sum() < 2:
        return 1.0
    q = gradients.bvecs[weighted] * np.sqrt(gradients.bvals[weighted])[:, None]
    apart = (q**2).sum(axis=1) - 2 * abs(q @ q.T) + np.diag(np.full(len(q), np.inf))
    correlation = np.corrcoef(signals[:: len(signals) // 50_000 + 1, weighted].T)
    return float(correlation[np.arange(len(q)), apart.argmin(axis=1)].mean())


def realign_coarsely(series: Volume, mask: np.ndarray, poses: np.ndarray) -> Volume:
    """A rough realignment, good enough for checks. The result itself is resampled only once."""
    data = np.zeros(series.data.shape, np.float32)
    data[mask] = Resampler(series.points(mask)).frames(series, poses, order=1).T
    return series.like(data)
