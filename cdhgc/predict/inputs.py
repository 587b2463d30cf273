"""Open a saved model, and read new subjects as its training subjects were read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cdhgc.config import select_known_settings
from cdhgc.dataset.tables.reader import normalize_value
from cdhgc.errors import InputError
from cdhgc.planning.output import overlaps_source
from cdhgc.predict.description import require_described
from cdhgc.predict.input_subjects import (
    InputSubjects,
    read_matrix_subjects,
    read_scan_subjects,
    wrap_cohort,
)
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.site_effects import NO_SITE
from cdhgc.study.persistence.model_directory import read_model, unpack_atlas


@dataclass(frozen=True)
class SavedModel:
    """`about` is its model.json, and `settings` the config that makes connectomes for it."""

    directory: Path
    calibrated_model: CalibratedModel
    about: dict[str, Any]
    settings: dict[str, Any]

    @classmethod
    def load(cls, directory: Path) -> Self:
        calibrated_model, about = read_model(directory)
        require_described(directory, about)
        settings, removed = select_known_settings(about["task"]["preprocessing"] or {})
        covariates = {"regress": about["protocol"]["regress"]}
        settings |= {"tasks": {}, "models": [about["model"]], "evaluation": covariates}
        if "atlas" in settings:
            settings["atlas"] = unpack_atlas(str(settings["atlas"]), directory)
        if removed:
            about["warnings"].append(
                f"The model was trained with {', '.join(removed)}, which this release no longer "
                "has, so new connectomes may differ from the training ones."
            )
        return cls(directory, calibrated_model, about, settings)

    def read_table(self, source: Path) -> InputSubjects | None:
        """The subjects of a `matrices` table. None for a BIDS root: see `process_scans`."""
        if not source.is_dir():
            precedent = self.about["task"].get("fisher_z") or {}
            new = read_matrix_subjects(source, *self._requirements, precedent)
            return self._name_sites(new, source)
        if "anat" not in self.settings:
            raise InputError(
                f"{source} is a directory, but the model in {self.directory} was trained on "
                "imported matrices, so it cannot process scans as they were. Give a `matrices` "
                "table made the same way."
            )
        return None

    def process_scans(
        self, root: Path, output: Path, snakemake_args: Sequence[str]
    ) -> InputSubjects:
        return self._name_sites(
            read_scan_subjects(root, output, *self._requirements, snakemake_args), root
        )

    def adopt_cohort(self, cohort: Cohort, site: str | None) -> InputSubjects:
        """Wrap connectomes that are in memory. `site` replaces the cohort's own column."""
        if site is not None:
            cohort = replace(cohort, subjects=cohort.subjects.assign(site=site))
        return self._name_sites(wrap_cohort(cohort, *self._requirements), None)

    @property
    def _requirements(self) -> tuple[dict[str, Any], Any, Any]:
        return self.settings, self.about["modalities"], self.calibrated_model.regions

    def _name_sites(self, new: InputSubjects, source: Path | None) -> InputSubjects:
        """Spell training sites as the model does. As in training, a source's name may be one."""
        effects = self.calibrated_model.site_effects
        if not effects.is_measured:
            return new
        spellings = {normalize_value(site): site for site in effects.sites}
        names = (source.absolute().stem, source.absolute().parent.name) if source else ()
        default = next(filter(None, (spellings.get(normalize_value(name)) for name in names)), None)
        named = [
            default if site == NO_SITE else spellings.get(normalize_value(site), site)
            for site in get_sites(new.subjects).tolist()
        ]
        return replace(new, subjects=new.subjects.assign(site=pd.Series(named, dtype=object)))


def require_separate_directory(output: Path, source: Path) -> None:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a BIDS root or a `matrices` table.")
    if any(directory.is_file() for directory in (output, *output.parents)):
        raise InputError(f"{output} is a file, or lies in one. Give a directory for the results.")
    data = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    if overlaps_source(output.resolve(), data):
        raise InputError(
            f"{output} is where the data of {source} lie. Give a directory of its own."
        )
