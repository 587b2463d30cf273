"""Join a session's DWI runs on one grid, resampling each volume once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.imaging.distortion.field import Distortion, Resampler, undistort_image
from cdhgc.imaging.distortion.routes import load_encoding
from cdhgc.imaging.dwi.preprocessing import DwiRun
from cdhgc.imaging.masks import extract_epi_brain
from cdhgc.imaging.registration.multiresolution import register_rigid
from cdhgc.imaging.volume import IDENTITY, Volume, extract_rotation, transform_points

COARSEST_MM = 2.0
MARGIN_MM = 8


@dataclass(frozen=True)
class Diffusion:
    """`signals` is voxels x volumes for the true voxels of `mask`, on an isotropic grid.

    `gradients` lie along that grid's axes. `unmasked_b0` is the first run's, on its own grid.
    """

    mask: Volume
    signals: np.ndarray
    gradients: Gradients
    unmasked_b0: Volume

    def image(self, values: np.ndarray) -> Volume:
        """One value, or one row, a voxel as an image."""
        data = np.zeros(self.mask.shape + values.shape[1:], values.dtype)
        data[self.mask.data] = values
        return self.mask.like(data)

    @property
    def b0(self) -> np.ndarray:
        return self.signals[:, ~self.gradients.weighted].mean(axis=1)


def merge_runs(runs: Sequence[DwiRun], distortions: Sequence[Distortion | None]) -> Diffusion:
    """All volumes in the undistorted space of the first run, where every run has data."""
    first = runs[0]
    pictures = [undistort_image(x.picture, d) for x, d in zip(runs, distortions, strict=True)]
    lowest = first.gradients.darkening_csf[:12]
    rough = Resampler(first.series.points(), distortions[0])
    weighted = rough.frames(first.series, first.poses, lowest, order=1).mean(axis=0)
    brain = first.series.like(
        extract_epi_brain(first.series.like(weighted.reshape(first.series.shape)))[1]
    )

    to_runs = [IDENTITY]
    to_runs += [
        register_rigid(picture, pictures[0], brain.data).transform for picture in pictures[1:]
    ]
    spacing = min(COARSEST_MM, float(np.cbrt(brain.voxel_mm3)))
    grid = brain.cropped(brain.data, MARGIN_MM).grid(spacing)
    points = grid.points()
    inside = brain.like(brain.data.astype(np.float32)).near(points) > 0.5
    for run, to_run in zip(runs, to_runs, strict=True):
        inside &= run.series.contains(transform_points(to_run, points))
    mask = grid.like(ndimage.binary_fill_holes(inside.reshape(grid.shape)))

    signals, bvals, bvecs = [], [], []
    for run, distortion, to_run in zip(runs, distortions, to_runs, strict=True):
        resample = Resampler(transform_points(to_run, mask.points(mask.data)), distortion)
        volumes = resample.frames(run.series, run.poses).T
        # The receiver's gain may change between runs.
        volumes /= np.median(volumes[:, ~run.gradients.weighted].mean(axis=1))
        signals.append(volumes)
        bvals.append(run.gradients.bvals)
        bvecs.append(run.gradients.bvecs @ extract_rotation(to_run @ grid.affine))
    gradients = Gradients(np.hstack(bvals), np.vstack(bvecs))
    return Diffusion(mask, np.hstack(signals), gradients, pictures[0])


def select_mergeable_runs(runs: Sequence[DwiRun], corrected: Sequence[bool]) -> list[int]:
    """Return the largest set of runs with one MultipartID, all corrected or all distorted alike."""

    def alike(one: int, other: int) -> bool:
        scans = runs[one].run.scan, runs[other].run.scan
        first_id, second_id = (scan.metadata.get("MultipartID") for scan in scans)
        if first_id != second_id:
            return False
        if corrected[one] or corrected[other]:
            return corrected[one] and corrected[other]
        polarity = load_encoding(scans[0]).get_polarity_to(load_encoding(scans[1]))
        labels = {(x.entities.get("dir"), first_id or x.entities.get("acq")) for x in scans}
        return len(labels) == 1 if polarity is None else polarity == 1

    groups: list[list[int]] = []
    for index in range(len(runs)):
        home = next((g for g in groups if all(alike(index, member) for member in g)), None)
        if home is None:
            groups.append(home := [])
        home.append(index)
    return max(groups, key=lambda group: sum(runs[i].gradients.weighted.sum() for i in group))
