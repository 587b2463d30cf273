"""Process one simulated subject with and without a defect, for benchmarks and tests."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.dataset.edges import extract_edges
from cdhgc.errors import UnusableScanError
from cdhgc.imaging import qc
from cdhgc.imaging.anat.anatomy import Anatomy
from cdhgc.imaging.bold.connectivity import extract_signals
from cdhgc.imaging.dwi.connectivity import fit_fibre_model
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.settings import BoldSettings, DwiSettings
from cdhgc.imaging.volume import Volume
from cdhgc.simulate import activity, defects, fibres, scanner
from cdhgc.simulate.head import Head
from cdhgc.simulate.subject import write_dwi, write_scan

MIN_CORRELATION = 0.93
VOXEL_MM, BOLD_VOLUMES, TR, READOUT_TIME = 4.0, 160, 2.0, 0.03
FIELD_MAP_ERROR = "wrong field map sign or scale"
BOLD_DEFECTS: dict[str, defects.Defect | None] = {
    "dark slices": defects.darken_slices,
    "lasting dark slices": defects.darken_slice_for_long,
    "stripes": defects.add_stripes,
    "voxel spikes": defects.add_voxel_spikes,
    "shifted slices": defects.shift_slices,
    "wrong slice order": defects.roll_slice_order,
    "dark volumes": defects.darken_volumes,
    "noisy volumes": defects.add_noise_to_volumes,
    "gain step": defects.add_gain_step,
    "signed wrap-around": defects.wrap_signed,
    "unsigned wrap-around": defects.wrap_unsigned,
    "flipped axis": defects.flip_axis,
    FIELD_MAP_ERROR: None,
}
DWI_DEFECTS = {
    "gain step": defects.add_gain_step,
    "gain drift": defects.add_gain_drift,
    "dark volumes": defects.darken_volumes,
    **{name: BOLD_DEFECTS[name] for name in [*BOLD_DEFECTS][-4:]},
}


@dataclass(frozen=True)
class Outcome:
    """`correlation` is with the clean connectome: of FC edges, or of log1p fibre counts."""

    correlation: float = np.nan
    exclusion: str = ""
    measures: dict[str, Any] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)


class Phantom:
    """A simulated subject with known anatomy, whose scans are written to `directory`."""

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory, self.seed = directory, seed
        self.head = Head.random(np.random.default_rng(seed))
        self.grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, VOXEL_MM)
        atlas, grid = load_atlas("aal90"), scanner.make_centred_grid(scanner.HEAD_BOX_MM, 2)
        template = Anatomy.of_template(atlas)
        images = template.brain, template.tissues, template.labels
        self.standard = Standard(
            atlas, Anatomy(*(self.head.warp_image(x, grid, order=0) for x in images))
        )
        # Two series of one b0 and twelve directions each.
        self.bvals = np.tile([0] + [1000] * 12, 2)
        self.directions = np.zeros((26, 3))
        self.directions[self.bvals > 0] = fibres.make_spiral_directions(24)
        self._clean_edges: dict[tuple[str, bool], np.ndarray] = {}

    def run_trial(
        self, modality: str, name: str, strength: float, rng: np.random.Generator
    ) -> Outcome:
        """`modality` is `BOLD` or `DWI`, and `name` a key of its table of defects."""
        defect = (BOLD_DEFECTS if modality == "BOLD" else DWI_DEFECTS)[name]
        if defect is None:
            data, field_scale = (
                self._distort(modality),
                (-1) ** rng.integers(2) * 6 ** (2 * strength - 1),
            )
            clean: tuple[np.ndarray, float | None] = data, 1
        else:
            image = self.bold if modality == "BOLD" else self.dwi
            data, field_scale = defect(image.data.astype(np.float32), strength, rng), None
            clean = image.data, None
        if (key := (modality, defect is None)) not in self._clean_edges:
            self._clean_edges[key] = self._process(modality, *clean, [])[0]
        notes: list[str] = []
        try:
            found, measures, failures = self._process(modality, data, field_scale, notes)
        except UnusableScanError as error:
            return Outcome(exclusion=str(error), notes=notes)
        known = np.isfinite(found + self._clean_edges[key])
        correlation = float(np.corrcoef(found[known], self._clean_edges[key][known])[0, 1])
        return Outcome(correlation, "; ".join(failures), measures, notes)

    @cached_property
    def bold(self) -> Volume:
        rng = np.random.default_rng([self.seed, 1])
        signals = activity.simulate_activity(rng, BOLD_VOLUMES, TR, patient=False)
        poses = scanner.simulate_poses(rng, BOLD_VOLUMES, 0.04)
        return activity.simulate_bold(self.head, signals, poses, rng, self.grid)

    @cached_property
    def dwi(self) -> Volume:
        rng = np.random.default_rng([self.seed, 2])
        bundles = fibres.build_subject_bundles(self.head, rng, patient=False)
        poses = scanner.simulate_poses(rng, len(self.bvals), 0.1)
        return fibres.simulate_dwi(
            self.head, bundles, self.bvals, self.directions, poses, rng, self.grid
        )

    @cached_property
    def _field_hertz(self) -> np.ndarray:
        """A peak above the sinuses."""
        squared_mm = np.square(self.grid.points() - [0, 45, -15]).sum(axis=1)
        return (70 * np.exp(-squared_mm / (2 * 25**2))).reshape(self.grid.shape).astype(np.float32)

    def _distort(self, modality: str) -> np.ndarray:
        image = self.bold if modality == "BOLD" else self.dwi
        return scanner.distort_image(image, self._field_hertz * READOUT_TIME * VOXEL_MM, 1).data

    def _process(
        self, modality: str, data: np.ndarray, field_scale: float | None, notes: list[str]
    ) -> tuple[np.ndarray, dict[str, Any], list[str]]:
        """Return the connectome's edges, the QC measures and the limits that they break."""
        metadata = {
            "RepetitionTime": TR,
            "PhaseEncodingDirection": "j",
            "TotalReadoutTime": READOUT_TIME,
        }
        tables = {
            kind: self.directory / f"dwi.{kind}" for kind in ("bval", "bvec") if modality == "DWI"
        }
        scan = Scan(self.directory / f"{modality.lower()}.nii", {}, metadata, tables)
        run = Run((scan,), {} if field_scale is None else self._write_fieldmap(field_scale))
        if modality == "BOLD":
            write_scan(scan, self.grid.like(data))
            signals = extract_signals([run], self.standard, BoldSettings(), notes)
            failures = qc.list_failures(signals.measures, BoldSettings())
            return extract_edges(signals.fc), signals.measures, failures
        write_dwi(scan, self.grid.like(data), self.bvals, self.directions)
        model = fit_fibre_model([run], self.standard, DwiSettings(), notes)
        tally = model.make_tally()
        for batch in model.streamlines(DwiSettings()):
            tally.add(batch)
        counts = extract_edges(tally.matrices(model.covered)["sc"])
        return (
            np.log1p(counts),
            model.measures,
            qc.list_failures(model.measures, DwiSettings()),
        )

    def _write_fieldmap(self, scale: float) -> dict[str, tuple[Scan, ...]]:
        magnitude = scanner.compute_tissue_fractions(self.head, self.grid) @ activity.CONTRAST
        scans: dict[str, tuple[Scan, ...]] = {}
        for suffix, data in (("magnitude", magnitude), ("fieldmap", self._field_hertz * scale)):
            scans[suffix] = (Scan(self.directory / f"{suffix}.nii", metadata={"Units": "Hz"}),)
            write_scan(scans[suffix][0], self.grid.like(data.astype(np.float32)))
        return scans
