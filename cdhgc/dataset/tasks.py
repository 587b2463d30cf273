"""Derive the tasks from a diagnosis column, or check the configured ones against the labels."""

import re
from collections import Counter
from collections.abc import Iterable

from cdhgc.dataset.settings import CONTROLS, Task
from cdhgc.dataset.tables.reader import normalize_value
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError


def label_of(task: Task, value: object) -> int | None:
    """1 for the positive class, 0 for the negative, None for anyone else."""
    for label, group in enumerate((task.negative, task.positive)):
        if value is not None and normalize_value(str(value)) in map(normalize_value, group):
            return label
    return None


def is_negative_class(task: Task, value: object) -> bool:
    """Whether `value` is in the negative class. If that is the controls, any of their names is."""
    names = {*map(normalize_value, CONTROLS), "healthy", "normal"}
    are_controls = any(normalize_value(each) in names for each in task.negative)
    return label_of(task, value) == 0 or (are_controls and normalize_value(str(value)) in names)


def derive_tasks(values: Iterable[str]) -> dict[str, Task]:
    """Each group against the controls, and AD against MCI. The positive class is never guessed."""
    counts = _count_values(values)
    if len(counts) < 2:
        return {}
    controls = [
        value for value in counts if normalize_value(value) in map(normalize_value, CONTROLS)
    ]
    if len(controls) != 1:
        first, second, *_ = counts
        raise InputError(
            f"The diagnosis column holds {_describe_counts(counts)}. Tasks are derived only when "
            f"exactly one value is {', '.join(CONTROLS[:-1])} or {CONTROLS[-1]}. Say which group "
            "is which by adding lines like these to the config:\ntasks:\n  patients_vs_controls: "
            f"{{column: diagnosis, positive: {first}, negative: {second}}}"
        )
    pairs = [(value, controls[0]) for value in counts if value not in controls]
    spelling = {normalize_value(value): value for value in counts}
    if "ad" in spelling and "mci" in spelling:
        pairs.append((spelling["ad"], spelling["mci"]))
    tasks: dict[str, Task] = {}
    for positive, negative in pairs:
        name = f"{_make_slug(positive)}_vs_{_make_slug(negative)}"
        while name in tasks:  # MCI+ and MCI- have one slug.
            name = f"{_make_slug(positive)}{len(tasks)}_vs_{_make_slug(negative)}"
        tasks[name] = Task((positive,), (negative,))
    return tasks


def check_task(name: str, task: Task, values: Iterable[str], columns: Iterable[str]) -> None:
    counts = _count_values(values)
    if not counts:
        raise InputError(
            f"tasks.{name}: nobody has a value in a column named `{task.column}`. The tables have: "
            f"{format_items(sorted(columns), 20) or 'no columns'}. Correct `column`, or give "
            "`labels`."
        )
    if both := set(map(normalize_value, task.positive)) & set(map(normalize_value, task.negative)):
        raise InputError(
            f"tasks.{name}: {format_items(sorted(both))} is both positive and negative."
        )
    for label, group in enumerate((task.negative, task.positive)):
        if not any(label_of(task, value) == label for value in counts):
            raise InputError(
                f"tasks.{name}: nobody has {task.column} = {' or '.join(group)}. The column holds "
                f"{_describe_counts(counts)}."
            )


def _count_values(values: Iterable[str]) -> dict[str, int]:
    """Counts by value, with spellings that differ only in case taken as the most common one."""
    spellings = Counter(values)
    usual = {normalize_value(value): value for value, _ in reversed(spellings.most_common())}
    return dict(
        sorted(Counter(usual[normalize_value(value)] for value in spellings.elements()).items())
    )


def _describe_counts(counts: dict[str, int]) -> str:
    return format_items((f"{value} ({count} sessions)" for value, count in counts.items()), 12)


def _make_slug(value: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", value.casefold()).strip("_")[:40] or "group"
