"""Gather a task's subjects and their connectomes, or say why it cannot be trained."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdhgc.dataset.derivatives import Stage, find_product, read_status
from cdhgc.dataset.files import read_own_matrix, read_table, write_json, write_table
from cdhgc.dataset.selection import Sample, pair_sessions, select_earliest
from cdhgc.dataset.subject_table import Entry, describe_exclusion, read_statuses
from cdhgc.errors import InputError
from cdhgc.study.cohort import Cohort, save_cohort
from cdhgc.study.registry import MODELS
from cdhgc.study.settings import Protocol
from cdhgc.study.similarity import link_similar_scans
from cdhgc.study.splits import find_external_scans, make_folds

# What the later jobs write beside task.json; the first of each is their rule's output.
RESULTS = (
    *("metrics.tsv", "predictions.tsv", "comparisons.tsv", "confounds.tsv", "added_value.tsv"),
    *("exclusions.tsv", "sc_use.tsv", "calibration.tsv", "history.tsv", "warnings.tsv"),
    *("permutation.tsv", "external_metrics.tsv", "external_predictions.tsv", "summary.txt"),
)
EXPLANATIONS = ("regions.tsv", "hyperedges.tsv", "members.tsv")


@dataclass(frozen=True)
class Job:
    """`sessions` are its subjects' labelled sessions in order; a group outside the task is None.

    `description` goes into task.json. `skipped` is set when the plan already rules training out.
    """

    root: Path
    name: str
    sessions: tuple[tuple[Entry, int | None], ...]
    modalities: tuple[Stage, ...]
    first_only: bool
    max_gap_days: int | None
    protocol: Protocol
    description: dict[str, Any]
    skipped: str | None = None
    is_imported: bool = False

    def run(self) -> None:
        directory = self.root / "tasks" / self.name
        usable = _select_usable_samples(
            self.root, self.sessions, self.modalities, self.max_gap_days
        )
        chosen = [
            s
            for s in (select_earliest(usable) if self.first_only else usable)
            if s.label is not None
        ]
        skipped = self.skipped or describe_untrainable(chosen, self.protocol)
        _remove_results(directory)
        if not skipped:
            cohort = link_similar_scans(_load_samples(self.root, chosen, self.modalities))
            save_cohort(cohort, directory / "cohort")

        kept = {stem for sample in chosen for stem in sample.stems.values()}
        labelled = [(entry, label) for entry, label in self.sessions if label is not None]
        if self.first_only:  # A later session that was not needed is no exclusion.
            served = {sample.entry.participant_id for sample in usable}
            labelled = [
                (e, y) for e, y in labelled if e.stem in kept or e.participant_id not in served
            ]
        rows = [
            _build_row(entry, label) | {"included": entry.stem in kept} for entry, label in labelled
        ]
        columns = ["participant_id", "session_id", "label", "site", "included"]
        write_table(directory / "labelled.tsv", pd.DataFrame(rows, columns=columns))
        left_out = {
            entry.stem: describe_exclusion(read_statuses(self.root, entry.stem), self.modalities)
            for entry, _ in labelled
            if entry.stem not in kept
        }
        outcome = {"modalities": self.modalities, "skipped": skipped, "left_out": left_out}
        if self.is_imported:
            imported = json.loads((self.root / "regions.json").read_bytes())
            outcome["fisher_z"] = imported.get("FisherZ")
        write_json(directory / "task.json", {"name": self.name} | self.description | outcome)


def describe_untrainable(samples: Sequence[Sample], protocol: Protocol) -> str | None:
    rows = [_build_row(sample.entry, sample.label) for sample in samples]
    subjects = pd.DataFrame(rows, columns=["participant_id", "label", "site", "fold_group"])
    try:
        make_folds(subjects[~find_external_scans(subjects, protocol)], protocol, 1)
    except InputError as error:
        return str(error)
    return None


def read_cohort(
    root: Path, modalities: Sequence[Stage], max_gap_days: int | None
) -> tuple[Cohort, pd.DataFrame]:
    """Load the unlabelled sessions that have `modalities`, and the whole cohort.tsv."""
    table = read_table(root / "cohort.tsv")
    sessions = []
    for row in table.to_dict("records"):
        known = {str(key): value for key, value in row.items() if pd.notna(value)}
        known.pop("label", None)
        subject, session, day = (
            known.pop(k, None) for k in ("participant_id", "session_id", "day")
        )
        sessions.append((Entry(str(subject), session, day, known), None))
    return _load_samples(
        root, _select_usable_samples(root, sessions, modalities, max_gap_days), modalities
    ), table


def _remove_results(directory: Path) -> None:
    """They belong to the earlier subjects, even those of a model that is no longer asked for.

    A directory in models/ that has no model's name is the user's own copy.
    """
    for name in ("cohort", "folds", "permutations", *(f"models/{model}" for model in MODELS)):
        if (directory / name).exists():
            shutil.rmtree(directory / name)
    for name in RESULTS + EXPLANATIONS:
        (directory / name).unlink(missing_ok=True)


def _select_usable_samples(
    root: Path,
    sessions: Sequence[tuple[Entry, int | None]],
    modalities: Sequence[Stage],
    max_gap_days: int | None,
) -> list[Sample]:
    def passed(stem: str, modality: Stage) -> bool:
        return read_status(root, stem, modality).status == "included"

    return pair_sessions(sessions, modalities, passed, max_gap_days)


def _build_row(entry: Entry, label: int | None) -> dict[str, Any]:
    return entry.row if label is None else entry.row | {"label": label}


def _load_samples(root: Path, samples: Sequence[Sample], modalities: Sequence[Stage]) -> Cohort:
    regions = read_table(root / "regions.tsv")
    stages: dict[Stage, Stage] = {modality: modality for modality in modalities}
    if "sc" in modalities:
        stages["topology"] = "sc"
    stacks = {s: np.empty((len(samples), len(regions), len(regions)), np.float32) for s in stages}
    rows = []
    for position, sample in enumerate(samples):
        measured = read_status(root, sample.entry.stem, "anat").measures
        for stage, modality in stages.items():
            stem = sample.stems[modality]
            if (path := find_product(root, stem, stage, stage)) is None:
                raise InputError(f"{stem} has no {stage} matrix. Run the `connectomes` target.")
            stacks[stage][position] = read_own_matrix(path)
            measured |= read_status(root, stem, stage).measures
        rows.append(_build_row(sample.entry, sample.label) | measured)
    subjects = pd.DataFrame(rows, columns=None if rows else ["participant_id", "session_id"])
    return Cohort(subjects, regions, stacks.get("fc"), stacks.get("sc"), stacks.get("topology"))
