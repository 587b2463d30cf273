"""Who came in, who was left out and why, and everyone's quality measures."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cdhgc.report import measures, text
from cdhgc.report.results import STAGE_TITLES, Session, Study, Task
from cdhgc.report.tables import Cell, Table, format_number_cell

STATES = ("included", "excluded", "missing", "pending")


@dataclass(frozen=True)
class Step:
    """One bar of the flow: the count of sessions in each of its parts, by style and name."""

    title: str
    parts: list[tuple[str, str, int]]


def list_flow_steps(study: Study) -> list[Step]:
    total = len(study.sessions)
    subjects = text.format_count(study.subject_count, "subject", "subjects")
    unit = f"sessions of {subjects}" if total > study.subject_count else subjects.split()[1]
    found = [Step("Found", [("found", unit, total)])]
    for modality in study.modalities:
        counts = study.cohort[f"{modality}_status"].value_counts()
        parts = [(state, state, int(counts.get(state, 0))) for state in STATES]
        found.append(Step(STAGE_TITLES[modality], parts))
    for task in study.tasks:
        if task.evaluated:
            positive = int(task.cohort.labels.sum())
            left_out = len(task.description.get("left_out", {}))
            parts = [
                ("positive", task.positive, positive),
                ("negative", task.negative, len(task.cohort) - positive),
                ("excluded", "left out", left_out),
                ("missing", "not in this task", total - len(task.cohort) - left_out),
            ]
            found.append(Step(task.title, parts))
    return found


def tabulate_exclusions(study: Study) -> Table:
    """Each scan that failed. Those that were never there are counted in the flow."""
    rows, traits = [], [name for name in study.traits if name not in ("age", "sex")]
    for session in study.sessions:
        who = [
            Cell(session.stem, link=session.page),
            *(_format_text_cell(session.row[name]) for name in traits),
        ]
        reasons: dict[str, list[str]] = defaultdict(list)
        for stage, status in session.statuses.items():
            if status.status == "excluded":
                reasons[status.reason or ""].append("T1w" if stage == "anat" else stage.upper())
        rows += [
            [*who, Cell(", ".join(stages)), Cell(reason, style="wrap")]
            for reason, stages in reasons.items()
        ]
    return Table(["Subject", *traits, "Scan", "Reason"], rows)


def list_unused_sessions(study: Study, task: Task) -> dict[str, list[Session]]:
    """Group by reason the labelled sessions that passed QC but were not used by `task`."""
    groups = defaultdict(list)
    for session in study.sessions:
        reason = task.description.get("left_out", {}).get(session.stem)
        if reason and all(status.status != "excluded" for status in session.statuses.values()):
            groups[reason].append(session)
    return groups


def tabulate_quality(study: Study) -> Table:
    notes = [sum(len(status.notes) for status in v.statuses.values()) for v in study.sessions]
    columns = [
        ("Subject", [Cell(session.stem, link=session.page) for session in study.sessions]),
        *((name.upper(), _format_statuses(study, name)) for name in study.modalities),
        *((name, _format_column(study, study.cohort[name])) for name in study.traits),
        ("Repairs and notes", [format_number_cell(count, ".0f") for count in notes]),
        *(
            (measures.get_title(name), _format_column(study, study.cohort[name]))
            for name in study.measures
        ),
    ]
    headings, cells = zip(*columns, strict=True)
    return Table(headings, list(map(list, zip(*cells, strict=True))))


def _format_statuses(study: Study, modality: str) -> list[Cell]:
    return [Cell(state, style=f"state {state}") for state in study.cohort[f"{modality}_status"]]


def _format_column(study: Study, column: pd.Series) -> list[Cell]:
    """Numbers share their decimals, so that they line up, and are marked if they fail a limit."""
    if column.dtype.kind not in "if":
        return [_format_text_cell(value) for value in column]
    largest, whole = column.abs().max(), (column.dropna() % 1 == 0).all()
    spec = ",.0f" if whole or largest >= 1000 else ".1f" if largest >= 10 else ".2f"
    passes = column.between(*measures.get_limits(str(column.name), study.config))
    styles = np.select([column.isna(), ~passes], ["absent", "excluded"], "")
    return [
        format_number_cell(value, spec, style)
        for value, style in zip(column, styles.tolist(), strict=True)
    ]


def _format_text_cell(value: Any) -> Cell:
    return Cell(text.format_value(value), style="absent" if pd.isna(value) else "")
