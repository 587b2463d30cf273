"""Turn new subjects' scans or matrices into cohorts that a saved model can read."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdhgc.config import load_config
from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.derivatives import Stage
from cdhgc.dataset.matrices.fisher import Precedent
from cdhgc.dataset.matrices.imported import import_cohort
from cdhgc.dataset.selection import pair_sessions
from cdhgc.dataset.tables.reader import normalize_column_name
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError
from cdhgc.imaging.topology import binarise_stack
from cdhgc.jobs.assemble import read_cohort
from cdhgc.planning.launch import build_connectomes
from cdhgc.planning.motion import find_motion_exclusions
from cdhgc.planning.study import read_study
from cdhgc.study.cohort import Cohort
from cdhgc.study.training.fitting import iterate_chunks

IDS = ["participant_id", "session_id"]


@dataclass(frozen=True)
class InputSubjects:
    """`subjects` are the usable sessions, and `matrices` reads the stacks of a slice of them.

    The column `was_z` says whose FC was converted from Fisher's z.
    `sessions` has every session's ids, and its `status` and `reason` should it get no prediction.
    `order` has, for each of the model's `regions`, its row in the matrices.
    """

    subjects: pd.DataFrame
    matrices: Callable[[slice], dict[str, np.ndarray]]
    regions: pd.DataFrame
    order: list[int]
    sessions: pd.DataFrame
    simulated: bool

    def batches(self) -> Iterator[Cohort]:
        """A few subjects at a time, so that any number fit in memory."""
        for rows in iterate_chunks(len(self.subjects), len(self.regions)):
            stacks: dict[str, Any] = self.matrices(rows)
            if self.order != sorted(self.order):
                stacks = {name: s[:, self.order][:, :, self.order] for name, s in stacks.items()}
            yield Cohort(self.subjects.iloc[rows].reset_index(drop=True), self.regions, **stacks)


def read_scan_subjects(
    root: Path,
    output_directory: Path,
    settings: dict[str, Any],
    modalities: Sequence[Stage],
    regions: pd.DataFrame,
    snakemake_args: Sequence[str],
) -> InputSubjects:
    config = load_config(settings)
    order = _match_model_regions(load_atlas(config.atlas).regions, regions, root)
    build_connectomes(root, output_directory, settings, snakemake_args)
    cohort, table = read_cohort(output_directory, modalities, config.max_gap_days)
    failed = table[[f"{name}_status" for name in modalities]].eq("excluded").any(axis=1)
    return InputSubjects(
        cohort.subjects.assign(was_z=False),
        lambda rows: {name: stack[rows] for name, stack in cohort.matrices.items()},
        regions,
        order,
        table[[*IDS, "reason"]].assign(status=np.where(failed, "excluded", "missing")),
        json.loads((output_directory / "config.json").read_bytes())["simulated"],
    )


def read_matrix_subjects(
    table: Path,
    settings: dict[str, Any],
    modalities: Sequence[Stage],
    regions: pd.DataFrame,
    precedent: Precedent,
) -> InputSubjects:
    """Matrices that name no regions are taken to have the model's."""
    config = load_config(settings | {"matrices": str(table)})
    study = read_study(config)
    if absent := [name for name in modalities if name not in study.index.sources]:
        study.issues.errors.append(f"{table}: the model needs files in a column `{absent[0]}`.")
    if study.issues.errors or not study.atlas:
        raise InputError("\n".join(study.issues.errors))
    sources = {str(name): study.index.sources[name] for name in modalities}
    atlas = replace(study.atlas, regions=regions)
    files, found = import_cohort(sources, atlas, study.issues, precedent)
    if study.issues.errors:
        raise InputError("\n".join(study.issues.errors))

    # The training run's motion limits apply. A model that has none was trained without any.
    for (stem, name), reason in find_motion_exclusions(study).items() if "bold" in settings else ():
        if name in files:
            files[name][stem].problems.append(reason)

    def usable(stem: str, name: Stage) -> bool:
        return stem in files[name] and not files[name][stem].problems

    sessions = []
    for entry in study.index.entries:
        own = {name: files[name].get(entry.stem) for name in modalities}
        failed = [f"{name.upper()}: {m.reason}" for name, m in own.items() if m and m.problems]
        lacking = [f"The table names no {name} file." for name, m in own.items() if m is None]
        status = "excluded" if failed else "missing"
        sessions.append(
            (entry.participant_id, entry.session_id, " ".join(failed + lacking), status)
        )
    unlabelled = [(entry, None) for entry in study.index.entries]
    samples = pair_sessions(unlabelled, modalities, usable, config.max_gap_days)

    def matrices(rows: slice) -> dict[str, np.ndarray]:
        stacks: dict[str, np.ndarray] = {
            name: np.array([files[name][sample.stems[name]].load() for sample in samples[rows]])
            for name in modalities
        }
        if "sc" in stacks:
            stacks["topology"] = binarise_stack(stacks["sc"], config.topology)
        return {name: stack.astype(np.float32) for name, stack in stacks.items()}

    converted = ["fc" in files and files["fc"][sample.stems["fc"]].is_z for sample in samples]
    return InputSubjects(
        pd.DataFrame([sample.entry.row for sample in samples]).assign(was_z=converted),
        matrices,
        regions,
        _match_model_regions(found, regions, table),
        pd.DataFrame(sessions, columns=[*IDS, "reason", "status"]),
        study.simulated,
    )


def wrap_cohort(
    cohort: Cohort, settings: dict[str, Any], modalities: Sequence[Stage], regions: pd.DataFrame
) -> InputSubjects:
    """Numbered regions are taken to be the model's. SC is binarised as it was in training."""
    if not set(modalities) <= set(cohort.modalities):
        raise InputError(f"The model needs {list(modalities)}; found {list(cohort.modalities)}.")
    stacks = cohort.only(modalities).matrices
    if "sc" in stacks:
        stacks["topology"] = binarise_stack(stacks["sc"], load_config(settings).topology)
    is_models = _is_numbered(cohort.regions) and len(cohort.regions) == len(regions)
    subjects = cohort.subjects.assign(session_id=cohort.subjects.get("session_id"), was_z=False)
    return InputSubjects(
        subjects,
        lambda rows: {name: stack[rows] for name, stack in stacks.items()},
        regions,
        _match_model_regions(regions if is_models else cohort.regions, regions, "The input"),
        subjects[IDS].iloc[:0],
        simulated=False,
    )


def _is_numbered(regions: pd.DataFrame) -> bool:
    return list(map(str, regions["name"])) == [str(number + 1) for number in range(len(regions))]


def _match_model_regions(
    found: pd.DataFrame, regions: pd.DataFrame, source: Path | str
) -> list[int]:
    """Match regions by name, and refuse another atlas."""
    own, expected = (list(map(normalize_column_name, table["name"])) for table in (found, regions))
    if own == expected or (_is_numbered(regions) and len(own) == len(expected)):
        return list(range(len(expected)))
    if sorted(own) != sorted(set(expected)) or len(own) != len(expected):
        raise InputError(
            f"{source} uses another atlas. It has {len(own)} regions "
            f"({format_items(found['name'], 3)}), and the model was trained on {len(expected)} "
            f"({format_items(regions['name'], 3)}). Give connectomes of the regions in the model's "
            "regions.tsv."
        )
    return [own.index(name) for name in expected]
