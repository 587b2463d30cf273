"""How a run ends in the terminal: with its results, or with how to go on."""

import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cdhgc.dataset.files import read_table
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.planning.plan import Plan

_FULL_DISK_BYTES = 200e6


def print_text(text: str) -> None:
    sys.stderr.flush()
    print(text, flush=True)


def show_how_to_go_on(output: Path) -> None:
    for directory in (output, Path.cwd(), Path(tempfile.gettempdir())):
        if directory.exists() and shutil.disk_usage(directory).free < _FULL_DISK_BYTES:
            print_text(f"\nThe disk that holds {directory} is nearly full. Free some space.")
            break
    print_text("\nThe run stopped early. What is finished is kept: run the same command to go on.")


def format_results(output: Path, plan: Plan, notes: Iterable[str]) -> str:
    """The cohort, and those of the tasks and the report that are up to date."""
    cohort = read_table(output / "cohort.tsv")
    counts = {name: Counter(cohort[f"{name}_status"]) for name in MODALITIES}
    lines = [
        f"{name.upper()}: " + ", ".join(f"{count} {status}" for status, count in found.items())
        for name, found in counts.items()
    ]
    blocks = ["; ".join(lines) + f" ({output / 'cohort.tsv'})", *notes]
    last = {step.wildcards["task"]: step for step in plan.steps("assemble")}
    last |= {step.wildcards["task"]: step for step in plan.steps("evaluate")}
    for name in (name for name, step in last.items() if step.is_current(output)):
        directory = output / "tasks" / name
        if skipped := json.loads((directory / "task.json").read_bytes())["skipped"]:
            blocks.append(f"Task {name} was not trained. {skipped}")
        elif (directory / "summary.txt").exists():
            blocks.append((directory / "summary.txt").read_text(encoding="utf-8").rstrip())
    report = output / "report.html"
    if all(step.is_current(output) for step in plan.steps("report")):
        blocks.append(f"Report: {report}")
    elif report.exists():
        blocks.append(f"{report} is now out of date. A run without a target renews all results.")
    return "\n" + "\n\n".join(blocks) + "\n"
