"""The settings that say how to read a study: its columns, tasks, filters and missing metadata."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cdhgc.options import declare_option

# One accepted value or several. None accepts a file without the entity.
Selection = dict[str, str | list[str | None] | None]
Overrule = Literal["include", "exclude"]
CONTROLS = ("CN", "NC", "HC", "TD", "control")
_USUAL = "By default, any of its usual names."


@dataclass(frozen=True)
class Columns:
    site: str = declare_option("site", f"The column that names the site. {_USUAL}")
    scanner: str = declare_option("scanner", f"The column that names the scanner. {_USUAL}")
    age: str = declare_option("age", f"The column that gives the age in years. {_USUAL}")
    sex: str = declare_option("sex", f"The column that gives the sex. {_USUAL}")
    group: str | None = declare_option(
        None, "Subjects with one value share a fold, like those of a usual family or twin column."
    )


@dataclass(frozen=True)
class Filters:
    t1w: Selection = declare_option({}, "Entities that a T1w must have, such as `{acq: mprage}`.")
    bold: Selection = declare_option(
        {}, "Entities that a BOLD run must have, such as `{run: [1, 2]}`."
    )
    dwi: Selection = declare_option(
        {}, "Entities that a DWI run must have; `{acq: null}` means none."
    )


@dataclass(frozen=True)
class Override:
    """Sidecar fields to `set` on the scans `where` entities, `suffix` and `site` match."""

    set: dict[str, Any]
    where: Selection = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """Two groups to tell apart, each one or more values of `column`."""

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    column: str = "diagnosis"
