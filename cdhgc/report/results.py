"""Read a finished output directory: all that the report knows comes through here."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import pandas as pd

from cdhgc.dataset.bids.scans import make_stem
from cdhgc.dataset.derivatives import Status, read_status
from cdhgc.dataset.files import read_table
from cdhgc.dataset.subject_table import STATE_COLUMNS
from cdhgc.report import measures
from cdhgc.report.images.session import STAGES
from cdhgc.study.cohort import Cohort, open_cohort
from cdhgc.study.evaluation.headline import Headline, select_headline, sort_models
from cdhgc.study.evaluation.summary import get_class_names
from cdhgc.study.splits import count_class_sizes, count_groups

STAGE_TITLES = {"anat": "Anatomy", "fc": "Functional connectome", "sc": "Structural connectome"}
Row = dict[Any, Any]


def list_stems(table: pd.DataFrame) -> list[str]:
    return list(
        map(make_stem, table["participant_id"].tolist(), table["session_id"].tolist(), strict=True)
    )


@dataclass(frozen=True)
class Session:
    """A row of cohort.tsv, and how each stage ended."""

    stem: str
    row: Row
    statuses: dict[str, Status]

    @property
    def page(self) -> str:
        """Its address from report.html."""
        return f"report/people/{quote(self.stem)}.html"

    def state(self, modality: str) -> str:
        return self.row[f"{modality}_status"]


@dataclass(frozen=True)
class Task:
    name: str
    directory: Path
    description: dict[str, Any]
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def positive(self) -> str:
        return get_class_names(self.description)[0]

    @property
    def negative(self) -> str:
        return get_class_names(self.description)[1]

    @property
    def title(self) -> str:
        return f"{self.positive} against {self.negative}"

    @property
    def evaluated(self) -> bool:
        return not self.description.get("skipped") and len(self.table("metrics")) > 0

    @property
    def tested_confounds(self) -> list[str]:
        """The groups of those that were recorded and vary."""
        tested = self.table("confounds").query("group != 'all'").dropna(subset="p")
        return sorted(set(tested["group"]))

    @property
    def has_relatives(self) -> bool:
        return count_groups(self.table("predictions")) != self.class_sizes()

    @cached_property
    def cohort(self) -> Cohort:
        return open_cohort(self.directory / "cohort")

    @cached_property
    def models(self) -> dict[str, Row]:
        """Each model's `title`, `kind` and `approximate`, with the lead first."""
        return {row["model"]: row for row in sort_models(self.table("metrics")).to_dict("records")}

    @cached_property
    def headline(self) -> Headline:
        names = ("metrics", "external_metrics", "confounds")
        return select_headline({name: self.table(name) for name in names})

    @property
    def lead(self) -> str:
        """The headline model."""
        return next(iter(self.models))

    def table(self, name: str, **where: object) -> pd.DataFrame:
        """The rows of NAME.tsv whose columns have these values; none if it was not written."""
        if name not in self._tables:
            path = self.directory / f"{name}.tsv"
            written = path.exists() and path.stat().st_size > 1
            self._tables[name] = read_table(path) if written else pd.DataFrame()
        table = self._tables[name]
        for column, value in where.items():
            table = table[table[column] == value] if len(table) else table
        return table

    def row(self, name: str, **where: object) -> Row | None:
        return next(iter(self.table(name, **where).to_dict("records")), None)

    def messages(self, level: str) -> list[str]:
        return [row["message"] for row in self.table("warnings", level=level).to_dict("records")]

    def class_sizes(self, *, external: bool = False) -> tuple[int, int]:
        """The negative and the positive subjects that were scored."""
        return count_class_sizes(self.table("external_predictions" if external else "predictions"))


@dataclass(frozen=True)
class Study:
    root: Path
    config: dict[str, Any]
    cohort: pd.DataFrame
    regions: pd.DataFrame
    sessions: list[Session]
    tasks: list[Task]

    @classmethod
    def load(cls, root: Path) -> Self:
        config = json.loads((root / "config.json").read_bytes())
        tasks = [
            Task(name, directory, json.loads((directory / "task.json").read_bytes()))
            for name in config.get("tasks") or {}
            if ((directory := root / "tasks" / name) / "task.json").exists()
        ]
        text = [*STATE_COLUMNS, "sex", *(task.description["column"] for task in tasks)]
        cohort = read_table(root / "cohort.tsv", text)
        sessions = [
            Session(stem, row, {stage: read_status(root, stem, stage) for stage in STAGES})
            for stem, row in zip(list_stems(cohort), cohort.to_dict("records"), strict=True)
        ]
        return cls(root, config, cohort, read_table(root / "regions.tsv"), sessions, tasks)

    @property
    def simulated(self) -> bool:
        return bool(self.config["simulated"])

    @property
    def imported(self) -> bool:
        """Whether the connectomes came as matrices, in place of scans."""
        return bool(self.config.get("matrices"))

    @property
    def name(self) -> str:
        """The directories that the data came from, without the rest of their paths."""
        sources = self.config.get("matrices") or self.config["bids"]
        if sources == ["demo"]:
            return "Demo cohort"
        paths = map(Path, sources)
        names = (path.parent.name or path.stem if self.imported else path.name for path in paths)
        return ", ".join(dict.fromkeys(names))

    @property
    def subject_count(self) -> int:
        return self.cohort["participant_id"].nunique()

    @cached_property
    def modalities(self) -> list[str]:
        """Those that anyone has."""
        return [m for m in ("fc", "sc") if (self.cohort[f"{m}_status"] != "missing").any()]

    @cached_property
    def traits(self) -> list[str]:
        """The columns of cohort.tsv that describe the subject rather than the scans."""
        labels = (task.description["column"] for task in self.tasks)
        return [c for c in dict.fromkeys([*labels, "site", "age", "sex"]) if c in self._filled]

    @cached_property
    def measures(self) -> list[str]:
        others = (*STATE_COLUMNS, *self.traits, "day", "fold_group")
        return sorted((c for c in self._filled if c not in others), key=measures.get_sort_key)

    @property
    def _filled(self) -> pd.Index:
        return self.cohort.columns[self.cohort.notna().any()]
