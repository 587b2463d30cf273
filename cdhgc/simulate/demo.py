"""The demo cohort: who is in it, and which files they will have."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdhgc.dataset.bids.scans import Run, Scan, Session
from cdhgc.dataset.files import write_json, write_table, write_text
from cdhgc.simulate.settings import DemoSettings

SIDECARS: dict[str, dict[str, Any]] = {
    "T1w": {},
    "bold": {"TaskName": "rest", "RepetitionTime": 2.0},
    "dwi": {"PhaseEncodingDirection": "j-"},
}


def is_patient(subject_number: int) -> bool:
    return subject_number % 2 == 0


def plan_session(root: Path, subject_number: int) -> Session:
    """The scans of a subject, counted from 1, as indexing will find them once they are written."""
    subject = f"sim{subject_number:02d}"

    def scan(directory: str, suffix: str, *companions: str, **entities: str) -> Scan:
        entities = {"sub": subject, **entities}
        name = "_".join([*(f"{key}-{value}" for key, value in entities.items()), suffix])
        base = root / f"sub-{subject}" / directory / name
        beside = {kind: base.with_suffix(f".{kind}") for kind in companions}
        return Scan(base.with_suffix(".nii.gz"), entities, SIDECARS[suffix], beside)

    bold, dwi = scan("func", "bold", task="rest"), scan("dwi", "dwi", "bval", "bvec")
    return Session(f"sub-{subject}", None, scan("anat", "T1w"), (Run((bold,)),), (Run((dwi,)),))


def plan_demo(root: Path, settings: DemoSettings) -> tuple[list[Session], pd.DataFrame]:
    """The sessions and the participants table. Nothing is read or written."""
    subjects = range(1, settings.people + 1)
    sessions = [plan_session(root, subject_number) for subject_number in subjects]
    ages = [np.random.default_rng([settings.seed, x]).integers(55, 85) for x in subjects]
    table = {
        "participant_id": [session.participant_id for session in sessions],
        "diagnosis": [
            "patient" if is_patient(subject_number) else "control" for subject_number in subjects
        ],
        "age": ages,
        "sex": ["FM"[(subject_number - 1) // 2 % 2] for subject_number in subjects],
    }
    return sessions, pd.DataFrame(table)


def write_description(root: Path, settings: DemoSettings) -> None:
    description = {"Name": "Simulated demo cohort", "BIDSVersion": "1.11.0", "Simulated": True}
    write_json(root / "dataset_description.json", description)
    write_text(root / ".bidsignore", "truth/\n")
    write_table(root / "participants.tsv", plan_demo(root, settings)[1])
