"""Write files whole or not at all, in the forms that BIDS asks for."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PARTIAL = ".partial-"  # With no part of the file's own name, which a user's pattern could match.
# A site called 01 or a region called 7 is a name, not a number.
_NAMES = ("participant_id", "session_id", "site", "name", "region", "centre", "member")
# What a spreadsheet would run: a plain number is safe. An apostrophe before it makes it text.
_FORMULA = re.compile(r"(?![+-][\d.]+$)'*\s*[=+\-@]")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so a kill leaves no partial result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{''.join(path.suffixes)}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(
        path,
        json.dumps(content, indent=2, ensure_ascii=False, default=_convert_to_json_value) + "\n",
    )


def format_table(table: pd.DataFrame) -> str:
    table = _map_text(table, _escape_formula)
    return table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.7g")


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, format_table(table))


def read_table(path: Path, text: Iterable[str] = ()) -> pd.DataFrame:
    """Read what `write_table` wrote. Ids, names and the columns in `text` are never numbers."""
    kinds = dict.fromkeys([*_NAMES, *text], str)
    table = pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False, dtype=kinds)
    return _map_text(table, _unescape_formula)


def write_matrix(path: Path, matrix: np.ndarray, names: Sequence[str]) -> None:
    """As `write_table` would, but each distinct value is formatted once: most of them repeat."""
    codes, distinct = pd.factorize(matrix.ravel())
    words = ("%.7g " * len(distinct) % tuple(distinct.tolist())).split()
    rows = np.array([*words, "n/a"], dtype=object)[codes].reshape(matrix.shape).tolist()
    quoted = _quote_names(tuple(names))
    lines = ("\t".join([name, *row]) for name, row in zip(quoted, rows, strict=True))
    write_text(path, "\n".join(["\t".join(["Node", *quoted]), *lines, ""]))


def read_own_matrix(path: Path) -> np.ndarray:
    """Read what `write_matrix` wrote; missing entries are NaN."""
    _, *rows, _ = path.read_text(encoding="utf-8").replace("\tn/a", "\tnan").split("\n")
    columns = range(1, len(rows) + 1)
    return np.loadtxt(rows, delimiter="\t", quotechar='"', comments=None, usecols=columns)


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unescape_formula(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text, 1) else text


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """The table with `change` made to its headings and to every cell of text."""
    cells = table.select_dtypes(exclude=["number", "bool"]).to_numpy(object).ravel()
    texts = {cell for cell in (*table.columns, *cells) if isinstance(cell, str)}
    changed = {text: new for text in texts if (new := change(text)) != text}
    if not changed:
        return table
    return table.rename(columns=changed).map(lambda cell: changed.get(cell, cell))


@cache
def _quote_names(names: tuple[str, ...]) -> list[str]:
    return format_table(pd.DataFrame({"name": names})).split("\n")[1:-1]


def _convert_to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)
