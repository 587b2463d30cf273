"""What reading a dataset turned up, gathered so that the user hears all of it at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cdhgc.errors import InputError


@dataclass
class ValidationIssues:
    """`errors` stop every target and `label_errors` those that need labels; `notes` stop none."""

    errors: list[str] = field(default_factory=list)
    label_errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@contextmanager
def collect_errors(problems: list[str]) -> Iterator[None]:
    """Add an `InputError` to `problems`, and go on."""
    try:
        yield
    except InputError as error:
        if str(error) not in problems:
            problems.append(str(error))


def format_items(items: Iterable[object], most: int = 8) -> str:
    """A list short enough for a message: `a, b, c and 7 more`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
