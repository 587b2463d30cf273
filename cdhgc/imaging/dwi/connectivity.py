"""From a session's DWI runs to its structural connectome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cdhgc.dataset.bids.scans import Run
from cdhgc.imaging import qc
from cdhgc.imaging.anat.standard_space import select_standard
from cdhgc.imaging.distortion.field import Distortion
from cdhgc.imaging.distortion.routes import measure_distortion
from cdhgc.imaging.dwi.counting import Tally
from cdhgc.imaging.dwi.merging import Diffusion, merge_runs, select_mergeable_runs
from cdhgc.imaging.dwi.preprocessing import DwiRun, prepare_dwi
from cdhgc.imaging.dwi.tensor import Tensors, can_fit_tensor, fit_tensors, select_tensor_volumes
from cdhgc.imaging.dwi.tracking import Streamlines, track_streamlines
from cdhgc.imaging.masks import estimate_shading
from cdhgc.imaging.registration.coregistration import Coregistration, Standard
from cdhgc.imaging.registration.verification import Epi, Verification, verify_run
from cdhgc.imaging.settings import DwiSettings
from cdhgc.imaging.volume import Volume, extract_rotation, transform_points


@dataclass(frozen=True)
class Fibres:
    """A session's corrected DWI, its tensors and its regions: all that tracking needs."""

    diffusion: Diffusion
    tensors: Tensors
    coregistration: Coregistration
    coverage: np.ndarray
    covered: np.ndarray
    measures: dict[str, Any]

    @property
    def colour_fa(self) -> Volume:
        world = self.tensors.direction @ extract_rotation(self.diffusion.mask.affine).T
        return self.diffusion.image((255 * abs(world) * self.tensors.fa[:, None]).astype(np.uint8))

    def make_tally(self) -> Tally:
        fa = self.diffusion.image(self.tensors.fa).data
        return Tally(self.coregistration.labels, fa, len(self.coverage))

    def streamlines(self, settings: DwiSettings) -> Iterator[Streamlines]:
        white = self.coregistration.brain[self.diffusion.mask.data]
        return track_streamlines(self.diffusion, self.tensors, white, settings)

    def map_to_world(self, batch: Streamlines) -> list[np.ndarray]:
        return Streamlines(
            transform_points(self.diffusion.mask.affine, batch.points), batch.sizes
        ).split_lines()


@dataclass(frozen=True)
class VerifiedRun:
    """`route` is how the distortion was sought; `verified` says whether it is applied."""

    dwi: DwiRun
    route: str
    verified: Verification

    @property
    def is_corrected(self) -> bool:
        return bool(self.verified.distortion or self.dwi.run.scan.preprocessed_by)

    @property
    def measures(self) -> dict[str, Any]:
        route = self.route if self.is_corrected else "none"
        return self.dwi.measures | {"distortion": route} | self.verified.measures


def fit_fibre_model(
    runs: Sequence[Run], standard: Standard, settings: DwiSettings, notes: list[str]
) -> Fibres:
    standard = select_standard(runs[0].scan, standard, notes)
    method = standard.select_feasible_method(settings.distortion, runs)
    chosen = _choose_runs(runs, standard, replace(settings, distortion=method), notes)
    diffusion, tensors, coregistration = _fit_runs(chosen, notes)
    if chosen[0].route == "registration" and chosen[0].verified.standard.personal:
        found = coregistration.estimate_distortion(chosen[0].dwi.run.scan)
        chosen = [
            _verify_dwi_run(each.dwi, found, "registration", standard, notes) for each in chosen
        ]
        diffusion, tensors, coregistration = _fit_runs(chosen, notes)
    _note_repairs(chosen, settings, notes)
    coverage = coregistration.coverage(standard.regions)
    covered = qc.find_covered_regions(coverage, settings.min_coverage)
    each = [run.measures for run in chosen]
    measures = qc.pool_measures(each, [len(run.dwi.poses) for run in chosen]) | {
        "replaced_slices": sum(run["replaced_slices"] for run in each),
        "match": round(coregistration.match, 4),
        "overlap": round(coregistration.overlap, 4),
        "regions": round(covered.mean(), 4),
        "directions": int(diffusion.gradients.weighted.sum()),
        "b_value": round(
            diffusion.gradients.bvals[select_tensor_volumes(diffusion.gradients)].max()
        ),
        "voxel_size": round(float(np.cbrt(chosen[0].dwi.series.voxel_mm3)), 2),
        "registration": coregistration.route,
        "runs": len(chosen),
    }
    return Fibres(diffusion, tensors, coregistration, coverage, covered, measures)


def _choose_runs(
    runs: Sequence[Run], standard: Standard, settings: DwiSettings, notes: list[str]
) -> list[VerifiedRun]:
    """Return the runs to join."""
    named = {run.scan.path.name: run for run in runs}
    prepared = qc.process_usable_runs(
        lambda x: prepare_dwi(x, notes, denoising=settings.denoise), named, notes
    )
    measures = {name: run.measures for name, run in prepared.items()}
    whole = {name: measures[name] for name in measures if can_fit_tensor(prepared[name].gradients)}
    if whole and all(qc.list_failures(each, settings) for each in whole.values()):
        measures = whole  # A short reverse run that passes is no substitute for them.
    good = [prepared[name] for name in qc.select_passing_runs(measures, settings, notes)]
    if any(run.repair for run in good):
        notes.extend(
            f"Left out a run. {run.run.scan.path.name} has too few directions to check its "
            "b-vectors, and another run's were wrong."
            for run in good
            if not can_fit_tensor(run.gradients)
        )
        good = [run for run in good if can_fit_tensor(run.gradients)]
    verified = {}
    for run in good:
        measured = measure_distortion(
            run.run, run.picture, run.mask, runs, settings.distortion, notes
        )
        verified[run.run.scan.path.name] = _verify_dwi_run(run, *measured, standard, notes)
    checks = {name: run.verified.measures for name, run in verified.items()}
    candidates = [verified[name] for name in qc.select_passing_runs(checks, settings, notes)]
    chosen = select_mergeable_runs(
        [run.dwi for run in candidates], [run.is_corrected for run in candidates]
    )
    notes.extend(
        f"Left out a run. {run.dwi.run.scan.path.name} may be distorted unlike the others, or has "
        "another MultipartID."
        for index, run in enumerate(candidates)
        if index not in chosen
    )
    return [candidates[index] for index in chosen]


def _verify_dwi_run(
    run: DwiRun, distortion: Distortion | None, route: str, standard: Standard, notes: list[str]
) -> VerifiedRun:
    if distortion is None and standard.personal is None:
        return VerifiedRun(run, route, Verification(None, standard, None, {}))
    flat = run.picture.like(run.picture.data / estimate_shading(run.picture, run.mask))
    epi = Epi(flat, run.mask, run.seen)
    return VerifiedRun(run, route, verify_run(run.run.scan, epi, distortion, standard, notes))


def _note_repairs(runs: list[VerifiedRun], settings: DwiSettings, notes: list[str]) -> None:
    """A mirrored image disagrees with correct b-vectors too, and that is no fault of theirs."""
    for run in runs:
        if run.dwi.repair and not qc.list_failures(run.verified.measures, settings):
            note = f"{run.dwi.run.scan.path.name}: repaired the b-vectors, which were wrong"
            notes.append(f"{note}: {run.dwi.repair}.")
            if "handedness" not in run.verified.measures and "(-x, y, z)" in run.dwi.repair:
                notes[-1] += " A mirrored image looks the same, and only a T1w could rule that out."


def _fit_runs(
    runs: list[VerifiedRun], notes: list[str]
) -> tuple[Diffusion, Tensors, Coregistration]:
    diffusion = merge_runs([run.dwi for run in runs], [run.verified.distortion for run in runs])
    volumes = select_tensor_volumes(diffusion.gradients)
    tensors = fit_tensors(diffusion.signals[:, volumes], diffusion.gradients.take(volumes))
    first, verified = runs[0].dwi, runs[0].verified
    coregistration = verified.standard.coregister(
        _synthesize_t1w(diffusion, tensors),
        diffusion.mask.data,
        first.seen,
        first.run.scan,
        notes,
        t1_contrast=True,
        start=verified.transform,
    )
    return diffusion, tensors, coregistration


def _synthesize_t1w(diffusion: Diffusion, tensors: Tensors) -> Volume:
    """CSF dark, grey matter grey and white matter bright; ratios, so free of the coil's shading."""
    weighted = diffusion.signals[:, diffusion.gradients.darkening_csf].mean(axis=1)
    surviving = weighted / np.maximum(diffusion.b0, 1e-3)
    tissue = np.clip(surviving / np.median(surviving), 1e-3, 1)
    white = np.clip(tensors.fa / 0.4, 0, 1)
    return diffusion.image((tissue * (0.65 + 0.35 * white)).astype(np.float32))
