"""Load connectomes from an output directory or a `matrices` table."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cdhgc.dataset.files import read_table
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError
from cdhgc.jobs.assemble import read_cohort
from cdhgc.study.cohort import Cohort, open_cohort


def load_cohort(path: str | PathLike[str], task: str | None = None, **settings: object) -> Cohort:
    """Load the connectomes that pass quality control, with their subjects and labels.

    Parameters
    ----------
    path : path-like
        An output directory, a `tasks/TASK` directory in one, or a `matrices` table.
    task : str, optional
        The task whose subjects and labels to load. Required if there are several. A study without
        tasks gives every session that has all of the study's modalities, and no labels.
    **settings
        For a table, keys of the config, such as `tasks` or `sessions="all"`.

    Returns
    -------
    Cohort
        One row of `subjects`, and one matrix of each modality, per scan.

    Raises
    ------
    cdhgc.errors.InputError
        If `path` cannot be read, or the task is unknown, ambiguous or too small to train.
    """
    path = Path(path)
    if not path.is_dir():
        with TemporaryDirectory() as directory:
            _import_table(path, Path(directory), settings)
            cohort = _load_output(Path(directory), task)
            return cohort.take(np.arange(len(cohort)))  # Copies the memory-mapped matrices.
    if settings:
        raise InputError(f"{path} is a directory, and {format_items(settings)} apply to a table.")
    if (path / "task.json").exists():
        return _load_task(path)
    if not (path / "cohort.tsv").exists():
        raise InputError(
            f"{path} has neither cohort.tsv nor task.json. Expected an output directory of cdhgc, "
            "a task directory or a `matrices` table. For a BIDS root, run `cdhgc run` first."
        )
    return _load_output(path, task)


def _import_table(table: Path, output: Path, settings: dict[str, object]) -> None:
    """Run the workflow's own jobs, so that QC, labels and fold groups equal those of a study."""
    from cdhgc.config import load_config
    from cdhgc.planning.check import check_study
    from cdhgc.planning.plan import Plan
    from cdhgc.planning.study import read_study

    study = read_study(load_config(settings | {"matrices": str(table), "output": str(output)}))
    check_study(study, with_labels=True, open_files=False)
    assert study.atlas
    plan = Plan(study, study.atlas)
    for step in (*plan.steps("import"), plan.cohort, *plan.steps("assemble")):
        replace(step.job, root=output).run()


def _load_output(output: Path, task: str | None) -> Cohort:
    config = json.loads((output / "config.json").read_bytes())
    stored = sorted(path.parent.name for path in output.glob("tasks/*/task.json"))
    if task is None and not stored:
        table = read_table(output / "cohort.tsv")
        modalities = [name for name in MODALITIES if table[f"{name}_status"].eq("included").any()]
        return read_cohort(output, modalities or MODALITIES, config["max_gap_days"])[0]
    if task is None and len(stored) == 1:
        [task] = stored
    if task is None or task not in stored:
        raise InputError(f"`task` is {task!r}. Expected one of the study's tasks: {stored}.")
    return _load_task(output / "tasks" / task)


def _load_task(directory: Path) -> Cohort:
    if reason := json.loads((directory / "task.json").read_bytes()).get("skipped"):
        raise InputError(f"The task {directory.name} has no cohort. {reason}")
    return open_cohort(directory / "cohort")
