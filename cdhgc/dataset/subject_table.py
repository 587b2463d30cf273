"""Who is in the study, and cohort.tsv: each session with the outcome of its scans."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cdhgc.dataset.bids.scans import make_stem
from cdhgc.dataset.derivatives import DIRECTORIES, Stage, Status, read_status

MODALITIES: tuple[Stage, ...] = ("fc", "sc")
STATE_COLUMNS = ("participant_id", "session_id", "fc_status", "sc_status", "reason")
# The (session, stage) whose status file dates from other settings or scans, and so counts as
# pending.
Outdated = Container[tuple[str, Stage]]


@dataclass(frozen=True)
class Entry:
    """One session. `facts` are its site, age, sex and labels; `day` is 0 in the first session."""

    participant_id: str
    session_id: str | None = None
    day: int | None = None
    facts: dict[str, str | float] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        return make_stem(self.participant_id, self.session_id)

    @property
    def row(self) -> dict[str, Any]:
        """Its ids and facts, as a table's row."""
        return {"participant_id": self.participant_id, "session_id": self.session_id} | self.facts


def read_statuses(root: Path, stem: str, outdated: Outdated = ()) -> dict[Stage, Status]:
    return {
        stage: Status() if (stem, stage) in outdated else read_status(root, stem, stage)
        for stage in DIRECTORIES
    }


def describe_exclusion(statuses: Mapping[Stage, Status], modalities: Sequence[Stage]) -> str | None:
    """The reasons that the statuses give for leaving these modalities, or the T1w, out."""
    named = {name.upper(): statuses[name] for name in modalities}
    if statuses["anat"].status == "excluded":
        named["T1w"] = statuses["anat"]  # The other scans then go to the template directly.
    reasons = (f"{name}: {s.reason.rstrip('.')}" for name, s in named.items() if s.reason)
    return "; ".join(reasons) or None


def build_cohort_table(
    root: Path, entries: Sequence[Entry], outdated: Outdated = ()
) -> pd.DataFrame:
    """What cohort.tsv holds, as the status files under `root` stand now."""
    table = pd.DataFrame([_build_row(e, read_statuses(root, e.stem, outdated)) for e in entries])
    return table.reindex(columns=list(dict.fromkeys([*STATE_COLUMNS, *table])))


def _build_row(entry: Entry, statuses: Mapping[Stage, Status]) -> dict[str, Any]:
    return (
        entry.facts
        | ({"day": entry.day} if entry.session_id else {})
        | {name: value for status in statuses.values() for name, value in status.measures.items()}
        | {"participant_id": entry.participant_id, "session_id": entry.session_id}
        | {f"{name}_status": statuses[name].status for name in MODALITIES}
        | {"reason": describe_exclusion(statuses, MODALITIES)}
    )
