"""Prepare one BOLD run: echoes, dummy volumes, artefacts, head motion and slice timing."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from cdhgc.dataset.bids.confounds import read_bold_confounds
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.bids.timing import Timing, count_discarded_volumes, get_echo_time, read_timing
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.bold import artefacts
from cdhgc.imaging.masks import extract_epi_brain, require_structure
from cdhgc.imaging.registration import motion
from cdhgc.imaging.threads import map_parallel
from cdhgc.imaging.volume import IDENTITY, Volume
from cdhgc.imaging.wraparound import read_magnitude

FEWEST_VOLUMES = 5
REFERENCE_FRAMES = 12


@dataclass(frozen=True)
class BoldRun:
    """`series` is still as acquired in space: `poses` are applied later, with the distortion.

    `outliers` (slices x volumes) were interpolated. `start_time` is the time, in seconds from the
    start of the file, that the first volume of `series` stands for.
    """

    run: Run
    series: Volume
    timing: Timing
    poses: np.ndarray
    motion: np.ndarray
    picture: Volume
    mask: np.ndarray
    outliers: np.ndarray
    start_time: float


def compute_duration(run: Run, drop_volumes: int) -> float:
    """The run's length after the dummy volumes, from its header alone."""
    header = read_header(run.scan)
    volume_count = header.volumes - _count_dummy_volumes(run, drop_volumes)
    return max(volume_count, 0) * read_timing(run.scan, header, []).tr


def prepare_bold(run: Run, drop_volumes: int, notes: list[str]) -> BoldRun:
    scan, name, header = run.scan, run.scan.path.name, read_header(run.scan)
    notes.extend(header.notes)
    dummy_count, recorded_motion = _count_dummy_volumes(run, drop_volumes), None
    if scan.preprocessed_by:
        notes.append(f"{name}: already corrected by {scan.preprocessed_by}.")
        recorded_motion, non_steady_count = read_bold_confounds(scan, header.volumes)
        dummy_count = max(dummy_count, non_steady_count)
    if header.volumes < dummy_count + FEWEST_VOLUMES:
        raise UnusableScanError(
            f"found {header.volumes} volumes; expected at least {FEWEST_VOLUMES} after the "
            f"{dummy_count} that are dropped"
        )
    timing = read_timing(scan, header, notes)
    series = Volume(_read_echoes(run, notes)[..., dummy_count:], header.affine)
    typical = series.frame(motion.find_typical_frame(series))
    require_structure(typical)
    _, mask = extract_epi_brain(typical)
    if steps := artefacts.correct_gain_steps(series, mask):
        numbers = [dummy_count + step + 1 for step in steps]
        notes.append(f"{name}: rescaled the steps in overall intensity at volumes {numbers}.")

    if recorded_motion is None:
        poses, parameters, outliers = _realign_series(series, typical, mask, timing.slice_axis)
    else:
        parameters = recorded_motion[dummy_count:]
        poses = np.tile(IDENTITY, (len(parameters), 1, 1))
        outliers = artefacts.detect_outliers(series, mask, typical, parameters, timing.slice_axis)
        artefacts.interpolate_outliers(series, outliers, timing.slice_axis)
    if len(affected := np.flatnonzero(outliers.any(axis=0)) + dummy_count + 1):
        notes.append(
            f"{name}: interpolated outlying slices in volumes {format_items(affected, 20)}."
        )

    spread = np.unique(np.linspace(0, len(poses) - 1, REFERENCE_FRAMES).astype(int))
    picture = motion.compute_aligned_mean(series, poses, spread)
    correct_slice_timing(series.data, timing)
    start_time = dummy_count * timing.tr + timing.reference_time
    return BoldRun(run, series, timing, poses, parameters, picture, mask, outliers, start_time)


def _count_dummy_volumes(run: Run, drop_volumes: int) -> int:
    return max(drop_volumes - count_discarded_volumes(run.scan), 0)


def _realign_series(
    series: Volume, reference: Volume, mask: np.ndarray, slice_axis: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Interpolate outliers in place. Return the poses, their parameters and the outliers."""
    centre = series.like(mask).centre_of_mass
    poses = motion.estimate_motion(series, reference, mask)
    parameters = motion.compute_motion_parameters(poses, centre)
    outliers = artefacts.detect_outliers(series, mask, reference, parameters, slice_axis)
    if len(affected := np.flatnonzero(outliers.any(axis=0))):
        # The first estimate of these poses saw the artefacts.
        artefacts.interpolate_outliers(series, outliers, slice_axis)
        poses[affected] = motion.estimate_motion(series, reference, mask, affected)
        artefacts.interpolate_outliers(series, outliers & ~outliers.all(axis=0), slice_axis, poses)
    return poses, motion.compute_motion_parameters(poses, centre), outliers


def correct_slice_timing(data: np.ndarray, timing: Timing) -> None:
    """Move every slice, in place, to the middle of its volume's acquisition."""
    if timing.slice_times is None:
        return
    frames = data.shape[3]
    delays = (timing.slice_times - timing.reference_time) / timing.tr
    # A cosine series mirrors the run at its ends, where a Fourier series would wrap it round.
    to_cosines = fft.dct(np.eye(frames, dtype=np.float32), axis=0) / frames
    to_cosines[0] /= 2
    slices = np.moveaxis(data, timing.slice_axis, 0)

    def shift(delay: float) -> None:
        phases = np.pi / frames * np.outer(np.arange(frames) + 0.5 - delay, np.arange(frames))
        interpolation = np.cos(phases).astype(np.float32) @ to_cosines
        for index in np.flatnonzero(delays == delay):
            slices[index] = np.tensordot(interpolation, slices[index].T, 1).T

    map_parallel(shift, np.unique(delays))


def combine_echoes(echoes: list[np.ndarray], seconds: np.ndarray) -> np.ndarray:
    """Weight each echo by its BOLD contrast, TE exp(-TE / T2*) (Posse et al. 1999)."""
    logs = np.log(np.maximum([echo.mean(axis=3) for echo in echoes], 1e-3))
    centred = seconds - seconds.mean()
    decay = np.clip(-np.tensordot(centred, logs, 1) / (centred @ centred), 1 / 0.3, 1 / 0.005)
    weights = np.array([time * np.exp(-time * decay) for time in seconds], np.float32)
    weights /= weights.sum(axis=0)
    combined = np.empty_like(echoes[0])
    for index in range(combined.shape[3]):
        combined[..., index] = np.sum(weights * [echo[..., index] for echo in echoes], axis=0)
    return combined


def _read_echoes(run: Run, notes: list[str]) -> np.ndarray:
    name, scans = run.scan.path.name, run.echoes
    times = [get_echo_time(scan) for scan in scans]
    if len(scans) > 1 and (None in times or len(set(times)) < len(times)):
        scans = (scans[len(scans) // 2],)
        notes.append(f"{name}: echo times are not all known; used {scans[0].path.name} alone.")
    echoes = [read_magnitude(scan, read_header(scan), notes) for scan in scans]
    if len(echoes) == 1:
        return echoes[0]
    if len(shapes := {echo.shape for echo in echoes}) > 1:
        raise UnusableScanError(f"its echoes have shapes {sorted(shapes)}; expected one shape")
    notes.append(f"{name}: combined {len(echoes)} echoes by T2* weighting.")
    return combine_echoes(echoes, np.array(times))
