"""Import a cohort's matrices, and file them as if its scans had been processed here."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cdhgc.dataset.atlas import UNNAMED_ATLAS, load_atlas
from cdhgc.dataset.derivatives import Stage, record_stage
from cdhgc.dataset.files import write_json, write_matrix, write_table
from cdhgc.dataset.matrices.fisher import build_precedent
from cdhgc.dataset.matrices.imported import Source, import_cohort
from cdhgc.dataset.matrices.inspection import Matrix
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.dataset.validation_issues import ValidationIssues
from cdhgc.errors import InputError, UnusableScanError
from cdhgc.imaging.settings import TopologySettings
from cdhgc.imaging.topology import binarise_counts

STAGES: tuple[Stage, ...] = ("fc", "sc", "topology")


@dataclass(frozen=True)
class Job:
    """One job for everyone: a file takes less time to read than Python takes to start.

    `sources` is keyed by modality and session, and so is `excluded`, which has the reasons.
    """

    root: Path
    stems: tuple[str, ...]
    sources: dict[str, dict[str, Source]]
    atlas: str
    topology: TopologySettings
    excluded: dict[str, dict[str, str]] = field(default_factory=dict)

    def run(self) -> None:
        atlas, issues = load_atlas(self.atlas), ValidationIssues()
        is_named = self.atlas != UNNAMED_ATLAS
        cohort, regions = import_cohort(self.sources, atlas, issues, is_atlas_named=is_named)
        if issues.errors:
            raise InputError("\n".join(issues.errors))
        names = regions["name"].tolist()
        label = atlas.name if names == atlas.names else "Imported"
        for stem in self.stems:
            for modality in MODALITIES:
                self._store_matrix(stem, modality, cohort.get(modality, {}).get(stem), label, names)
        write_table(self.root / "regions.tsv", regions)
        sites = (source.site for source in self.sources.get("fc", {}).values())
        fisher = build_precedent(cohort.get("fc", {}).values(), sites)
        about = {"Atlas": label, "Notes": issues.notes, "FisherZ": fisher}
        write_json(self.root / "regions.json", about)

    def _store_matrix(
        self, stem: str, modality: Stage, matrix: Matrix | None, atlas: str, names: list[str]
    ) -> None:
        stages: dict[Stage, dict[str, Any]] = {modality: {}}
        if modality == "sc":
            stages["topology"] = asdict(self.topology)
        sources = [matrix.path] if matrix else []
        for stage, settings in stages.items():
            with record_stage(
                self.root, stem, stage, atlas=atlas, settings=settings, sources=sources
            ) as recorder:
                if matrix is None:
                    recorder.result.status = "missing"
                    recorder.result.reason = f"The table names no {modality} file."
                    continue
                if reason := self.excluded.get(modality, {}).get(stem):
                    raise UnusableScanError(reason)
                if matrix.problems:
                    raise UnusableScanError(matrix.reason)
                if stage == modality:
                    values = matrix.load()
                    recorder.result.notes += matrix.notes
                else:
                    values = binarise_counts(values, self.topology)
                with recorder.open_product(stage) as path:
                    write_matrix(path, values, names)
