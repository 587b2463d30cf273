"""Select scans and their companion files from fMRIPrep, QSIPrep and similar derivatives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from cdhgc.dataset.bids.layout import File, Tree
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.settings import Override
from cdhgc.dataset.validation_issues import collect_errors

# Entities that distinguish versions of one acquisition.
VERSION_ENTITIES = ("rec", "part", "space", "cohort", "res", "desc")
_PIPELINES = ("fMRIPrep", "QSIPrep", "NiBabies")
_SUBJECTS_INSPECTED = 5
# Spaces in which the head keeps its own shape, the best first.
_NATIVE = ("T1w", "anat", "ACPC", None, "boldref", "func", "run", "orig")
_SPACES = (*_NATIVE, "MNI152NLin2009cAsym", "MNI152NLin6Asym")
# The name endings of each kind of table, in current releases and then in older ones.
_TABLES = {
    "confounds": (
        "desc-confounds_timeseries.tsv",
        "desc-confounds_regressors.tsv",
        "confounds.tsv",
    ),
    "qc": ("desc-image_qc.tsv", "desc-image_qc.csv", "desc-ImageQC_dwi.csv"),
}


def identify_pipeline(root: Path) -> str | None:
    """Return the name of the pipeline that preprocessed `root`, or None for raw scans."""
    description = {}
    with collect_errors(
        []
    ):  # Nothing else needs this file, so a broken one does not stop the study.
        description = read_json(root / "dataset_description.json")
    match description:
        case {"GeneratedBy": [{"Name": name}, *_]} | {"PipelineDescription": {"Name": name}}:
            generator = re.sub(r"[^\w .-]", "", str(name)).strip()[:40]
        case _:
            generator = ""
    makers = str([description.get("GeneratedBy"), description.get("PipelineDescription")])
    for text in (generator, makers):
        if known := [name for name in _PIPELINES if name.lower() in text.lower()]:
            return known[0]
    # Converters write GeneratedBy too, so for other tools the file names decide.
    tree = Tree(root)
    subjects = islice(tree.subjects(), _SUBJECTS_INSPECTED)
    files = [file for subject in subjects for _, file in tree.images(subject)]
    runs = [file.entities for file in files if file.suffix in ("bold", "dwi")]
    has_raw_runs = any("desc" not in run and "space" not in run for run in runs)
    if any(run.get("desc") == "preproc" for run in runs) and not has_raw_runs:
        return generator or "another pipeline"
    return None


def select_preprocessed_scans(
    tree: Tree,
    session_files: list[File],
    subject_files: list[File],
    pipeline: str,
    overrides: Sequence[Override],
    site: str,
) -> dict[str, Any]:
    """Return the `Session` fields that a session's files fill: each run once, in its best space.

    These pipelines build one anatomy a subject, and store it in any one session or outside all.
    """
    t1w_files = [
        file
        for files in (session_files, subject_files)
        for file in sorted(files, key=rank_version)
        if file.suffix == "T1w"
    ]

    def make_scan(file: File) -> Scan:
        return replace(tree.scan(file, overrides, site), preprocessed_by=pipeline)

    def select_runs(suffix: str) -> tuple[Run, ...]:
        chosen: dict[object, File] = {}
        for file in sorted(session_files, key=rank_version):
            if file.suffix == suffix:
                chosen.setdefault(file.without("echo", *VERSION_ENTITIES), file)
        scans = (
            _add_companions(make_scan(file), file, tree, t1w_files) for file in chosen.values()
        )
        return tuple(Run((scan,)) for scan in scans)

    fields = {
        "t1w": next((make_scan(file) for file in t1w_files if is_native(file)), None),
        "bold": select_runs("bold"),
        "dwi": select_runs("dwi"),
    }
    return {name: value for name, value in fields.items() if value}


def is_native(image: Scan | File) -> bool:
    return image.entities.get("space") in _NATIVE


def rank_version(file: File) -> tuple[bool, bool, str, int, str]:
    """Sort the versions of an acquisition: raw, combined echoes, no `rec-`, native space first."""
    entities, space = file.entities, file.entities.get("space")
    space_rank = _SPACES.index(space) if space in _SPACES else len(_SPACES)
    is_derived = "desc" in entities or "space" in entities
    return is_derived, "echo" in entities, entities.get("rec", ""), space_rank, file.path.name


def _add_companions(scan: Scan, file: File, tree: Tree, t1w_files: list[File]) -> Scan:
    companions = dict(scan.companions)
    ignored = ("echo", "part", "space", "cohort", "res", "desc")
    siblings = [
        x for x in tree.files(file.path.parent) if x.without(*ignored) == file.without(*ignored)
    ]
    for kind, endings in _TABLES.items():
        paths = (x.path for ending in endings for x in siblings if x.path.name.endswith(ending))
        if path := next(paths, None):
            companions[kind] = path
    if not is_native(file):
        space = [file.entities.get(name) for name in ("space", "cohort")]
        paths = (
            x.path for x in t1w_files if [x.entities.get(n) for n in ("space", "cohort")] == space
        )
        if path := next((path for path in paths if path.exists()), None):
            companions["t1w"] = path
    problem = scan.problem
    if file.suffix == "bold" and "confounds" not in companions:
        relative_path = file.path.relative_to(tree.root)
        problem = problem or f"{relative_path} has no desc-confounds_timeseries.tsv beside it."
    return replace(scan, companions=companions, problem=problem)
