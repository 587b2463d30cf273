"""From a session's BOLD runs to its functional connectome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from cdhgc.dataset.bids.confounds import MOTION_PARAMETERS
from cdhgc.dataset.bids.scans import Run
from cdhgc.errors import UnusableScanError
from cdhgc.imaging import qc
from cdhgc.imaging.anat.standard_space import select_standard
from cdhgc.imaging.bold.artefacts import compute_dvars, measure_discontinuity
from cdhgc.imaging.bold.cleaning import (
    build_nuisance_regressors,
    clean_signals,
    compute_pearson_fc,
    compute_region_means,
)
from cdhgc.imaging.bold.preprocessing import BoldRun, prepare_bold
from cdhgc.imaging.distortion.field import Distortion, Resampler, undistort_image
from cdhgc.imaging.distortion.routes import measure_distortion
from cdhgc.imaging.masks import extract_epi_brain, find_acquired_voxels
from cdhgc.imaging.registration.coregistration import Coregistration, Standard
from cdhgc.imaging.registration.motion import compute_framewise_displacement
from cdhgc.imaging.registration.verification import Epi, Verification, verify_run
from cdhgc.imaging.settings import BoldSettings
from cdhgc.imaging.volume import Volume

FEWEST_DOF = 3
COUNTS = ("outlier_slices", "outlier_volumes")
MAX_INTERPOLATED_VOLUMES = 3  # A longer gap is censored.


@dataclass(frozen=True)
class Signals:
    """Cleaned region signals, frames x regions: NaN for a censored frame or an uncovered region.

    `reference`, `unmasked` and `labels` show the first run. `motion` has one row a frame, and
    `start_times` one entry a run.
    """

    timeseries: np.ndarray
    coverage: np.ndarray
    motion: pd.DataFrame
    dof: int
    reference: Volume
    unmasked: Volume
    labels: Volume
    start_times: list[float]
    measures: dict[str, Any]

    @property
    def fc(self) -> np.ndarray:
        return compute_pearson_fc(self.timeseries[~self.motion["censored"].to_numpy()])


def extract_signals(
    runs: Sequence[Run], standard: Standard, settings: BoldSettings, notes: list[str]
) -> Signals:
    """Each run is corrected, cleaned and z-scored by itself; those that pass QC are joined."""
    named = {run.scan.path.name: run for run in runs}

    standards: dict[str | None, Standard] = {}
    digests: dict[bytes, str] = {}

    def extract(run: Run) -> Signals:
        bold, name = prepare_bold(run, settings.drop_volumes, notes), run.scan.path.name
        if (first := digests.setdefault(bold.picture.data.tobytes(), name)) != name:
            raise UnusableScanError(f"it is a copy of {first}")
        if (space := run.scan.entities.get("space")) not in standards:
            standards[space] = select_standard(run.scan, standard, notes)
        return _run_signals(bold, runs, standards[space], settings, notes)

    extracted = qc.process_usable_runs(extract, named, notes)
    good = qc.select_passing_runs(
        {name: x.measures for name, x in extracted.items()}, settings, notes
    )
    return _concatenate_runs([extracted[name] for name in good], settings)


def _run_signals(
    bold: BoldRun,
    siblings: Sequence[Run],
    standard: Standard,
    settings: BoldSettings,
    notes: list[str],
) -> Signals:
    distortion, coregistration, checks = _coregister_run(bold, siblings, standard, settings, notes)
    labels, brain = coregistration.labels, coregistration.brain & coregistration.signal.data
    resample = Resampler(bold.series.points(brain), distortion)
    voxels = resample.frames(bold.series, bold.poses)
    white, csf = (voxels[:, mask[brain]] for mask in coregistration.make_nuisance_masks())
    if not (white.size and csf.size):
        notes.append(f"{bold.run.scan.path.name}: no pure white matter or CSF in view to regress.")
    nuisance = build_nuisance_regressors(settings.confounds, bold.motion, white, csf, voxels)
    displacement = compute_framewise_displacement(bold.motion)
    outlier_volumes = bold.outliers.all(axis=0)
    long_gaps = ndimage.binary_opening(outlier_volumes, np.ones(MAX_INTERPOLATED_VOLUMES + 1))
    kept = (displacement <= (settings.censor_fd or np.inf)) & ~long_gaps
    outlier_slices = bold.outliers.sum(axis=0)
    brain_slices = np.moveaxis(bold.mask, bold.timing.slice_axis, 0).any(axis=(1, 2))
    artefact_measures = {
        "outlier_fraction": bold.outliers[brain_slices].mean(),
        "outlier_slices": outlier_slices[~outlier_volumes].sum(),
        "outlier_volumes": outlier_volumes.sum(),
    }
    if not bold.run.scan.preprocessed_by:  # Resampled slices are not the acquired ones.
        artefact_measures["discontinuity"] = measure_discontinuity(
            bold.picture, bold.mask, bold.timing.slice_axis
        )

    means = compute_region_means(voxels, labels.data[brain], standard.regions)
    coverage = coregistration.coverage(standard.regions) * (np.ptp(means, axis=0) > 0)
    covered = qc.find_covered_regions(coverage, settings.min_coverage)
    if not covered.any():
        raise UnusableScanError("no region of the atlas has a signal that varies")
    cleaned, dof = clean_signals(means[:, covered], nuisance, kept, bold.timing.tr, settings)
    if dof < FEWEST_DOF:
        shortage = (
            f"{dof} degrees of freedom are left of {kept.sum()} volumes after filtering and "
            f"{nuisance.shape[1]} regressors (min_dof: {settings.min_dof})"
        )
        raise UnusableScanError(
            "; ".join([*qc.list_failures(artefact_measures, settings), shortage])
        )
    timeseries = np.full(means.shape, np.nan)
    timeseries[np.ix_(kept, covered)] = cleaned

    sample = voxels[:, :: voxels.shape[1] // 5000 + 1]
    dvars = compute_dvars(voxels)
    measures = {
        "mean_fd": displacement[1:].mean(),
        "dvars": dvars[1:].mean(),
        **artefact_measures,
        "tsnr": np.median(sample.mean(axis=0) / np.maximum(sample.std(axis=0), 1e-6)),
        "match": coregistration.match,
        "overlap": coregistration.overlap,
        "regions": covered.mean(),
        "tr": bold.timing.tr,
        "registration": coregistration.route,
        **checks,
        "slice_timing": "corrected" if bold.timing.is_corrected else "none",
    }
    table = pd.DataFrame(bold.motion, columns=MOTION_PARAMETERS)
    table = table.assign(
        framewise_displacement=displacement,
        dvars=dvars,
        outlier_slices=outlier_slices,
        censored=~kept,
    )
    reference = labels.like(coregistration.picture.data * brain)
    images = reference, coregistration.unmasked, labels
    return Signals(timeseries, coverage, table, dof, *images, [bold.start_time], measures)


def _coregister_run(
    bold: BoldRun,
    siblings: Sequence[Run],
    standard: Standard,
    settings: BoldSettings,
    notes: list[str],
) -> tuple[Distortion | None, Coregistration, dict[str, Any]]:
    """Return the verified distortion, the regions once it is undone, and the tests' measures."""
    scan, method = bold.run.scan, standard.select_feasible_method(settings.distortion, [bold.run])
    distortion, route = measure_distortion(
        bold.run, bold.picture, bold.mask, siblings, method, notes
    )
    epi = Epi(
        *extract_epi_brain(bold.picture), find_acquired_voxels(bold.series.frame(0), bold.mask)
    )

    def coregister(verified: Verification) -> Coregistration:
        flat, signal = epi.image, epi.mask
        if verified.distortion:
            flat, signal = extract_epi_brain(undistort_image(bold.picture, verified.distortion))
        return verified.standard.coregister(
            flat,
            signal,
            epi.field_of_view,
            scan,
            notes,
            t1_contrast=False,
            start=verified.transform,
        )

    verified = verify_run(scan, epi, distortion, standard, notes)
    if route == "registration" and verified.standard.personal:
        distortion = coregister(verified).estimate_distortion(scan)
        verified = verify_run(scan, epi, distortion, standard, notes)
    route = route if verified.distortion or scan.preprocessed_by else "none"
    return verified.distortion, coregister(verified), {"distortion": route, **verified.measures}


def _concatenate_runs(runs: list[Signals], settings: BoldSettings) -> Signals:
    coverage = np.min([run.coverage for run in runs], axis=0)
    covered = qc.find_covered_regions(coverage, settings.min_coverage)
    timeseries = np.where(covered, np.vstack([run.timeseries for run in runs]), np.nan)
    motion = pd.concat([run.motion for run in runs], keys=range(1, len(runs) + 1), names=["run"])
    kept = [int((~run.motion["censored"]).sum()) for run in runs]
    dof = sum(run.dof for run in runs)
    measures = qc.pool_measures([run.measures for run in runs], kept) | {
        "seconds": sum(n * run.measures["tr"] for n, run in zip(kept, runs, strict=True)),
        "dof": dof,
        **{name: int(sum(run.measures[name] for run in runs)) for name in COUNTS},
        "regions": round(covered.mean(), 4),
        "runs": len(runs),
    }
    first = runs[0]
    table = motion.reset_index("run").reset_index(drop=True)
    images = first.reference, first.unmasked, first.labels
    start_times = [time for run in runs for time in run.start_times]
    return Signals(timeseries, coverage, table, dof, *images, start_times, measures)
