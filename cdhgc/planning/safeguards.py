"""Stop a run that would, through a slip, put nothing in the place of finished results."""

from collections.abc import Iterable
from pathlib import Path

from cdhgc.dataset.derivatives import read_status
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError
from cdhgc.planning.steps import Step
from cdhgc.planning.study import Study

_SUFFIXES = {"anat": "T1w", "fc": "bold", "sc": "dwi"}


def require_scans(steps: Iterable[Step]) -> None:
    reading = (step for step in steps if step.gone and step.job.overrule != "exclude")
    if gone := sorted({path for step in reading for path in step.gone}):
        raise InputError(
            "Results have to be made again, from files that cannot be read now: "
            f"{format_items(gone, 4)}. Bring them back (with git-annex, by `datalad get`), or "
            "exclude those sessions under `overrule`. No result was changed."
        )


def require_selection(steps: Iterable[Step], study: Study, root: Path) -> None:
    """A choice of scans that matches nobody is most likely mistyped."""
    for step in steps:
        if (suffix := _SUFFIXES.get(step.kind)) not in study.index.unmatched:
            continue
        if read_status(root, step.job.stem, step.job.stage).status == "included":
            raise InputError(
                f"The config selects none of the {suffix} scans, so this run would delete the "
                f"results made from them. Correct `filters` or `bold.task`, or add `--forcerun "
                f"{step.kind}` to delete them. No result was changed."
            )
