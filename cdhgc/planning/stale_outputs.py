"""Remove what earlier runs left behind that could be taken for a result of this one."""

import json
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from cdhgc.dataset.bids.scans import make_stem
from cdhgc.dataset.derivatives import Stage, read_status
from cdhgc.dataset.files import PARTIAL, read_table
from cdhgc.dataset.selection import pair_sessions
from cdhgc.dataset.settings import Task
from cdhgc.dataset.tasks import label_of
from cdhgc.jobs.parameters import read_completion_record
from cdhgc.planning.plan import Plan
from cdhgc.planning.steps import STATE, Step
from cdhgc.planning.study import DEMO_DIRECTORY, Study, read_study

# With a smaller share of a task's subjects still labelled, it is another study or a half-saved
# table.
_LEAST_REMAINING = 0.25


def remove_partial_files(root: Path) -> None:
    """Those that killed jobs were writing. The dataset may lie in `root`, and is not searched."""
    directories = [
        *root.glob("sub-*"),
        *(root / x for x in ("tasks", "report", STATE, DEMO_DIRECTORY)),
    ]
    pattern = f"{PARTIAL}*"
    for path in [
        *root.glob(pattern),
        *(p for directory in directories for p in directory.rglob(pattern)),
    ]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def invalidate_replaced_steps(root: Path, plan: Plan, running: Collection[Step]) -> None:
    """Delete the completion records of unplanned steps whose files `running` will overwrite."""
    planned = {root / step.parameters.record for step in plan}
    rewritten = {path for step in running for path in step.parameters.outputs}
    for kind in {step.kind for step in running}:
        for path in set((root / STATE / kind).rglob("*.json")) - planned:
            files = map(Path, record.files) if (record := read_completion_record(path)) else ()
            if any(rewritten.intersection([file, *file.parents]) for file in files):
                path.unlink()


def remove_outdated_tasks(root: Path, plan: Plan) -> Iterator[str]:
    """A task that has left the plan keeps its results for as long as its subjects still hold.

    Only a task with a completion record is ours: the user may have copied one, to keep it.
    """
    planned = {step.wildcards["task"] for step in plan.steps("assemble")}
    for record in sorted((root / STATE / "assemble").glob("*.json")):
        directory = root / "tasks" / record.stem
        is_whole = all((directory / name).exists() for name in ("task.json", "labelled.tsv"))
        if directory.name in planned or directory.is_symlink() or not is_whole:
            continue
        if subject := _find_changed_subject(root, directory, plan.study):
            shutil.rmtree(
                directory.rename(directory.with_name(PARTIAL + directory.name))
            )  # All at once.
            record.unlink()
            yield f"Removed {directory}: {subject} has since been removed, relabelled or excluded."


def _find_changed_subject(root: Path, directory: Path, study: Study) -> str | None:
    """Someone whom the task's results rest on, and who is gone, relabelled or excluded.

    A scan or a label that this config merely does not select has not changed.
    """
    about = json.loads((directory / "task.json").read_bytes())
    task = Task(tuple(about["positive"]), tuple(about["negative"]), about["column"])
    today = read_study(replace(study.config, participants=None, tasks={directory.name: task}))
    if today.issues.errors:
        return None
    entries = {entry.stem: entry for entry in today.index.entries}
    rows = read_table(directory / "labelled.tsv").to_dict("records")
    used = {
        make_stem(x["participant_id"], x["session_id"]): x["label"] for x in rows if x["included"]
    }
    labels = {stem: entries[stem].facts.get(task.column) for stem in used.keys() & entries.keys()}
    if sum(label is not None for label in labels.values()) < _LEAST_REMAINING * len(used):
        return None
    for stem, label in used.items():
        if label_of(task, labels.get(stem)) != label:
            return stem

    def status(stem: str, stage: Stage) -> str:
        return read_status(root, stem, stage).status

    # A session may have served with one scan while its other was excluded.
    modalities, sessions = about["modalities"], [(entries[stem], used[stem]) for stem in used]
    samples = pair_sessions(sessions, modalities, lambda *scan: status(*scan) == "included", None)
    unpaired = used.keys() - {stem for sample in samples for stem in sample.stems.values()}
    excluded = (s for s in sorted(unpaired) if any(status(s, m) == "excluded" for m in modalities))
    return next(excluded, None)
