"""Detect and interpolate outlying slices and volumes of a BOLD run.

A slice is an outlier when its deviation from the temporal baseline is larger than noise and head
motion explain. The test does not depend on the kind of artefact: dropouts, spikes, stripes and
displaced slices all raise that deviation.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from cdhgc.errors import UnusableScanError
from cdhgc.imaging.distortion.field import Resampler
from cdhgc.imaging.registration.motion import HEAD_RADIUS_MM
from cdhgc.imaging.threads import map_parallel
from cdhgc.imaging.volume import Volume

RUNNING_WINDOW = 7
SAMPLES_PER_SLICE = 200
MIN_SLICE_MM2 = 500
# Limits on a squared deviation, as multiples of what noise and head motion predict.
NOISE_FACTOR, SPREAD_FACTOR, MOTION_FACTOR, OTHER_SLICES_FACTOR = 4.0, 10.0, 3.0, 12.0
MAX_OFFSET_Z = 6.0
MAX_VOLUME_RMS = 0.3
MAX_OUTLIERS_IN_VOLUME = 0.5
MIN_GAIN_STEP, MAX_GAIN_STEP = 1.03, 3.0


@dataclass(frozen=True)
class Baseline:
    """A temporal median, and the smallest deviations from it that count, as signal fractions."""

    is_running: bool
    min_rms: float
    min_offset: float

    def subtract_from(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_running:
            return rows - np.median(rows, axis=1, keepdims=True)
        # SciPy's one-dimensional median filter is much faster, so the padded rows are concatenated.
        margin = RUNNING_WINDOW // 2
        padded = np.pad(rows, [(0, 0), (margin, margin)], "reflect")
        medians = ndimage.median_filter(padded.ravel(), RUNNING_WINDOW).reshape(padded.shape)
        return rows - medians[:, margin:-margin]

    def compute_displacement(self, motion: np.ndarray) -> np.ndarray:
        """Return each volume's median squared distance, in mm², from the baseline's volumes."""
        positions = motion * np.repeat([1, HEAD_RADIUS_MM], 3)
        if self.is_running:
            padded = np.pad(positions, [(RUNNING_WINDOW // 2,) * 2, (0, 0)], "reflect")
            others = np.lib.stride_tricks.sliding_window_view(padded, RUNNING_WINDOW, axis=0)
        else:
            others = positions[:: len(positions) // 100 + 1].T
        return np.median(np.square(positions[..., None] - others).sum(axis=1), axis=1)


# The running median follows drift and activity; the run's median shows long artefacts.
TRANSIENT, SUSTAINED = Baseline(True, 0.015, 0.01), Baseline(False, 0.06, 0.018)


def correct_gain_steps(series: Volume, mask: np.ndarray) -> list[int]:
    """Undo lasting steps in overall intensity, in place. Return the first volume after each."""
    sample = series.data[tuple(np.argwhere(mask)[:: mask.sum() // 2000 + 1].T)]
    reference = np.median(sample, axis=1, keepdims=True)
    if not (reference > 0).any():
        return []
    ratios = sample[reference[:, 0] > 0] / reference[reference[:, 0] > 0]
    levels = np.log(np.maximum(np.median(ratios, axis=0), 1e-6))
    jumps = np.diff(ndimage.median_filter(levels, RUNNING_WINDOW, mode="mirror"))
    is_step = (np.log(MIN_GAIN_STEP) < abs(jumps)) & (abs(jumps) < np.log(MAX_GAIN_STEP))
    if is_step.any():
        log_gain = np.cumulative_sum(jumps * is_step, include_initial=True)
        series.data[...] /= np.exp(log_gain - np.median(log_gain))
    return (np.flatnonzero(is_step) + 1).tolist()


def detect_outliers(
    series: Volume, mask: np.ndarray, reference: Volume, motion: np.ndarray, slice_axis: int
) -> np.ndarray:
    """Return a boolean array of slices x volumes; an outlying volume has all its slices set.

    `reference` is a typical volume, and `motion` has the six rigid parameters of each volume.
    """
    outliers = np.zeros((series.shape[slice_axis], len(motion)), bool)
    indices = _select_slices(series, mask & (reference.data > 0), slice_axis)
    if len(indices) < 3:
        return outliers
    gradients = np.stack(np.gradient(reference.data, *reference.spacing), axis=-1)
    arrays = [np.moveaxis(each, slice_axis, 0) for each in (series.data, gradients)]
    # A spike just outside the brain still reaches it through interpolation.
    masks = np.moveaxis(series.within(4, mask), slice_axis, 0)

    def measure(index: int) -> tuple[np.ndarray, np.ndarray]:
        voxels, gradient = (each[index][masks[index]] for each in arrays)
        level = max(np.median(abs(voxels[::5, ::5].mean(axis=0))), 1e-12)
        return _measure_deviations(voxels / level), _measure_sensitivity(gradient / level)

    measured = zip(*map_parallel(measure, indices), strict=True)
    (transient, sustained), sensitivity = (np.stack(each, axis=-2) for each in measured)
    for baseline, deviations in ((TRANSIENT, transient), (SUSTAINED, sustained)):
        # Fresh blood and tissue move in and out of a slab's outermost slices.
        deviations[:, np.isin(indices, [0, len(outliers) - 1])] /= np.reshape([4, 2], (2, 1, 1))
        outliers[indices] |= _compare_with_limits(deviations, baseline, sensitivity, motion)
    outliers[:, outliers[indices].mean(axis=0) > MAX_OUTLIERS_IN_VOLUME] = True
    outliers[:, np.median(transient[0], axis=0) > MAX_VOLUME_RMS**2] = True
    return outliers


def interpolate_outliers(
    series: Volume, outliers: np.ndarray, slice_axis: int, poses: np.ndarray | None = None
) -> None:
    """Overwrite each outlier from the nearest valid volumes, following the head's `poses`."""
    slices = np.moveaxis(series.data, slice_axis, 0)
    for index, volume in np.argwhere(outliers):
        valid = np.flatnonzero(~outliers[index])
        sources = [*valid[valid < volume][-1:], *valid[valid > volume][:1]]
        if not sources:
            raise UnusableScanError(f"slice {index + 1} has an artefact in every volume")
        if poses is None:
            planes = [slices[index, ..., source] for source in sources]
        else:
            plane = np.zeros(series.shape, bool)
            np.moveaxis(plane, slice_axis, 0)[index] = True
            resample, to_reference = Resampler(series.points(plane)), np.linalg.inv(poses[volume])
            planes = [resample(series.frame(each), poses[each] @ to_reference) for each in sources]
        weights = [1 / abs(source - volume) for source in sources]
        slices[index, ..., volume] = np.average(planes, 0, weights).reshape(slices.shape[1:3])


def measure_discontinuity(image: Volume, mask: np.ndarray, slice_axis: int) -> float:
    """Return the largest difference between adjacent slices, relative to that of those around them.

    A slice that is displaced or blank in every volume shows in no temporal statistic.
    """
    slices = np.moveaxis(image.smoothed(3.0 * (np.arange(3) != slice_axis)).data, slice_axis, 0)
    areas = np.moveaxis(mask, slice_axis, 0).sum(axis=(1, 2))
    indices = np.flatnonzero(areas > 0.3 * areas.max())
    rows = slices[indices[0] : indices[-1] + 1].reshape(indices[-1] + 1 - indices[0], -1)
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    distances = np.square(np.diff(rows, axis=0)).sum(axis=1)
    typical = ndimage.median_filter(distances, 9, mode="mirror")
    return float(np.max(distances / (typical + 0.003), initial=0))


def compute_dvars(voxels: np.ndarray) -> np.ndarray:
    """Return each volume's RMS change from the previous one, in percent of the mean signal.

    `voxels` is volumes x voxels. The first value is NaN (Power et al. 2012).
    """
    changes = [np.sqrt(np.square(b - a).mean()) for a, b in pairwise(voxels)]
    return np.array([np.nan, *changes]) * 100 / abs(voxels[:: len(voxels) // 20 + 1].mean())


def _select_slices(grid: Volume, mask: np.ndarray, slice_axis: int) -> np.ndarray:
    pixel_mm2 = grid.voxel_mm3 / grid.spacing[slice_axis]
    areas = np.moveaxis(mask, slice_axis, 0).sum(axis=(1, 2)) * pixel_mm2
    return np.flatnonzero(areas >= MIN_SLICE_MM2)


def _measure_deviations(voxels: np.ndarray) -> np.ndarray:
    """Return (transient, sustained) x (mean square, mean) x volumes for one slice's voxels."""
    sample, mean = voxels[:: len(voxels) // SAMPLES_PER_SLICE + 1], voxels.mean(axis=0)[None]
    deviations = np.array(
        [
            (np.square(each.subtract_from(sample)).mean(axis=0), each.subtract_from(mean)[0])
            for each in (TRANSIENT, SUSTAINED)
        ]
    )
    # A median of three is cheap enough for every voxel, so it finds a spike that the sample misses.
    before = np.append(2, np.arange(voxels.shape[1] - 1))
    after = voxels.shape[1] - 1 - before[::-1]
    pair = voxels[:, before], voxels[:, after]
    impulse = np.square(voxels - voxels.clip(np.minimum(*pair), np.maximum(*pair))).mean(axis=0)
    # A valid volume between two outliers looks like an impulse too, and the sample shows them.
    sampled = deviations[0, 0]
    is_between = np.minimum(sampled[before], sampled[after]) > impulse / NOISE_FACTOR
    deviations[0, 0] = np.maximum(sampled, impulse * ~is_between)
    # The first and last volumes are extrapolated, which doubles the expected squared error.
    deviations[0, :, [0, -1]] /= [2, np.sqrt(2)]
    return deviations


def _measure_sensitivity(gradient: np.ndarray) -> np.ndarray:
    """Return the squared change that 1 mm of motion makes in a slice's voxels and in its mean."""
    in_voxels = np.square(gradient).mean() + 1e-12
    return np.array([[in_voxels], [np.square(gradient.mean(axis=0)).sum() + 0.02 * in_voxels]])


def _compare_with_limits(
    deviations: np.ndarray, baseline: Baseline, sensitivity: np.ndarray, motion: np.ndarray
) -> np.ndarray:
    """Return slices x volumes: whether the mean square or the mean in `deviations` is too large."""
    mean_square, mean = deviations
    # An artefact biases the motion estimate, but real motion also shows in the other slices.
    voxel_allowance, mean_allowance = sensitivity * np.minimum(
        MOTION_FACTOR * baseline.compute_displacement(motion),
        OTHER_SLICES_FACTOR * np.quantile(mean_square / sensitivity[0], 0.3, axis=0),
    )
    # Inflow and pulsation make the noise of some slices vary widely between volumes.
    low, middle = np.quantile(mean_square, [0.1, 0.5], axis=1, keepdims=True)
    noise_limit = np.maximum(NOISE_FACTOR * middle, middle + SPREAD_FACTOR * (middle - low))
    is_deviant = mean_square > np.maximum(noise_limit, baseline.min_rms**2) + voxel_allowance

    # Noise averages out of a slice's mean, and activity moves its neighbours' means with it.
    offset = np.minimum(abs(mean), abs(mean - ndimage.median_filter(mean, (7, 1), mode="mirror")))
    curvature = ndimage.convolve1d(mean, [-0.5, 1, -0.5], axis=0, mode="mirror")
    sd = 1.4826 / np.sqrt(2) * np.median(abs(np.diff(curvature, axis=1)), axis=1, keepdims=True)
    offset_limit = np.maximum(MAX_OFFSET_Z * sd, baseline.min_offset)
    return is_deviant | (offset**2 > offset_limit**2 + mean_allowance)
