"""Tell the user which of a dataset's files were passed over, and how to have them used."""

import json
from collections.abc import Sequence

from cdhgc.dataset.bids.layout import File, matches_selection
from cdhgc.dataset.bids.sessions import ScanFinder
from cdhgc.dataset.settings import Selection
from cdhgc.dataset.sites import Site
from cdhgc.dataset.validation_issues import ValidationIssues, format_items


def note_unused(finder: ScanFinder, sites: list[Site], issues: ValidationIssues) -> None:
    for suffix, files in finder.filtered.items():
        issues.notes.append(_describe_empty_selection(suffix, files, finder.selection(suffix)))
    misnamed = [path for site in sites for tree in site.trees.values() for path in tree.misnamed]
    for paths, why in (
        (misnamed, "Not used, since they lack BIDS names"),
        (
            finder.spare,
            "Not used, since the session has another T1w or another version of that run",
        ),
        (finder.unlinked, "Field maps that no IntendedFor or B0FieldSource links to a chosen run"),
    ):
        if paths:
            issues.notes.append(f"{why}: {format_items((path.name for path in paths), 4)}.")


def _describe_empty_selection(suffix: str, files: Sequence[File], selection: Selection) -> str:
    subjects = dict.fromkeys(f"sub-{file.entities.get('sub')}" for file in files)
    expected = json.dumps(selection).replace('"', "")
    fix = f"Change `filters.{suffix.lower()}` in the config."
    only_task = {"task": selection.get("task")}
    if suffix == "bold" and not any(matches_selection(file.entities, only_task) for file in files):
        tasks = sorted({file.entities.get("task", "null") for file in files})
        if tasks != ["null"]:
            fix = f"To use it, set `bold: {{task: {tasks[0]}}}` in the config."
        fix += " `filters: {bold: {task: [...]}}` takes several tasks, or null for none."
    return (
        f"No {suffix} file of {format_items(subjects, 4)} matches {expected}: found "
        f"{format_items((file.path.name for file in files), 2)}. {fix}"
    )
