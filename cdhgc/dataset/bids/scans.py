"""What was found in a dataset: plain records that travel to the jobs as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Scan:
    """One image file.

    `metadata` is its inherited sidecar with the config's overrides on top. `companions` are the
    files that go with it: `bval` and `bvec` and, for a preprocessed run, `confounds`, `qc` and
    the `t1w` of its standard space. `preprocessed_by` names the pipeline.
    `problem` is set when the dataset's layout already rules the scan out.
    """

    path: Path
    entities: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    companions: dict[str, Path] = field(default_factory=dict)
    preprocessed_by: str | None = None
    problem: str | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, *self.companions.values()


@dataclass(frozen=True)
class Run:
    """One BOLD or DWI acquisition: its echoes by echo time, and the field maps meant for it.

    `fieldmaps` is keyed by BIDS suffix: `phasediff`, `phase1`, `phase2`, `fieldmap`, `magnitude`,
    `magnitude1`, `magnitude2` or `epi`.
    """

    echoes: tuple[Scan, ...]
    fieldmaps: dict[str, tuple[Scan, ...]] = field(default_factory=dict)

    @property
    def scan(self) -> Scan:
        return self.echoes[0]


@dataclass(frozen=True)
class Session:
    """One subject's scans of one session. The T1w may be borrowed from a nearby session."""

    participant_id: str
    session_id: str | None = None
    t1w: Scan | None = None
    bold: tuple[Run, ...] = ()
    dwi: tuple[Run, ...] = ()

    @property
    def stem(self) -> str:
        return make_stem(self.participant_id, self.session_id)


def make_stem(participant_id: str, session_id: object) -> str:
    """`sub-01_ses-02`, the start of a session's file names. A table has NaN for no session."""
    return f"{participant_id}_{session_id}" if isinstance(session_id, str) else participant_id
