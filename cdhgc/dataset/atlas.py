"""An atlas directory: `atlas.json`, `regions.tsv`, the label image and the template it names."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cdhgc import BUNDLE
from cdhgc.dataset.reading import MAX_REGIONS, describe_unreadable, read_json
from cdhgc.dataset.tables.reader import read_rows
from cdhgc.errors import InputError

SHIPPED = sorted(path.parent.name for path in BUNDLE.glob("atlases/*/atlas.json"))
DEFAULT_ATLAS = "aal90"
UNNAMED_ATLAS = "auto"  # The value of `atlas` when the user has named none.
_KEYS = ("Name", "Labels", "Template")


@dataclass(frozen=True)
class Atlas:
    """`regions` has one row a region in matrix order: `index` (its value in `labels`), `name`,
    and optionally its centre `x`, `y`, `z`. `template` is the skull-stripped T1w it was drawn on.
    """

    name: str
    regions: pd.DataFrame
    labels: Path
    template: Path

    @property
    def names(self) -> list[str]:
        return self.regions["name"].tolist()


def load_atlas(name_or_directory: str | Path) -> Atlas:
    """Open a shipped atlas by name, or a directory that is laid out like them."""
    name_or_directory = DEFAULT_ATLAS if name_or_directory == UNNAMED_ATLAS else name_or_directory
    shipped = name_or_directory in SHIPPED
    directory = (
        BUNDLE / "atlases" / name_or_directory if shipped else Path(name_or_directory).absolute()
    )
    path = directory / "atlas.json"
    if not path.exists():
        raise InputError(
            f"atlas: {name_or_directory} is neither {' nor '.join(SHIPPED)}, nor a directory with "
            "an atlas.json."
        )
    description = read_json(path)
    if lacking := [key for key in _KEYS if key not in description]:
        raise InputError(f"{path} has no {lacking[0]}. Expected Name, Labels and Template.")
    name, labels, template = (str(description[key]) for key in _KEYS)
    if not re.fullmatch(r"[A-Za-z0-9]+", name):
        raise InputError(
            f"{path}: Name is {name!r}. It goes into file names: use letters and digits."
        )
    if absent := next(
        filter(None, map(describe_unreadable, (directory / labels, directory / template))), None
    ):
        raise InputError(f"{path} names an image that is not there. {absent}")
    regions = read_regions(directory / "regions.tsv")
    return Atlas(name, regions, directory / labels, (directory / template).resolve())


def read_regions(path: Path) -> pd.DataFrame:
    """`index` (from 1 unless given), `name` and, if given, `x`, `y`, `z`. No background row."""
    rows = read_rows(path, "name", "region", "label")
    if nameless := [row for row in rows if row.cells["name"] is None]:
        raise InputError(f"{nameless[0].location} has no region name.")
    table = pd.DataFrame(
        {"index": range(1, len(rows) + 1), "name": [r.cells["name"] for r in rows]}
    )
    for column in ("index", "x", "y", "z"):
        if rows and column in rows[0].cells:
            table[column] = [row.number(column) for row in rows]
    is_background = (table["index"] == 0) & table["name"].isin(["Background", "background"])
    table = table[~is_background].reset_index(drop=True)
    if not 2 <= len(table) <= MAX_REGIONS:
        raise InputError(f"{path}: found {len(table):,} regions, expected 2 to {MAX_REGIONS:,}.")
    whole = (table["index"].abs() < 2**31) & (table["index"] == table["index"].round())
    if table["index"].duplicated().any() or not whole.all():
        raise InputError(f"{path}: expected each region to have a whole index of its own.")
    return table.astype({"index": int})
