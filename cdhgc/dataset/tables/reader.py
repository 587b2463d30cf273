"""Read tables as users save them: any separator, title lines, empty rows, stray spaces."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from cdhgc.dataset.reading import MAX_CELLS, MAX_COLUMNS, MAX_SESSIONS
from cdhgc.dataset.tables.workbook import read_sheets
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError

SEPARATORS = "\t;,| "
MISSING = {"", "n/a", "na", "#n/a", "nan", "null", "-", "?"}
_MISSING_CELLS = MISSING | {f"-{code}{end}" for code in (999, 9999) for end in ("", ".0", ",0")}
_TOTAL = re.compile(
    r"((grand|sub|overall) ?)?(totals?|sum|mean|average|median|count|summe|gesamt|итого|всего)"
    r"(\s*[:(=].*)?",
    re.IGNORECASE,
)
_MATRIX_FILE = re.compile(r"\.(npy|mat|txt|[ct]sv|xlsx)\b", re.IGNORECASE)
# These could be initials, so they mark a summary row only below a total.
_STATISTIC = re.compile(r"(n|sd|std|stdev|sem|avg|min|max|range)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """`cells` is keyed by `normalize_column_name`; a missing value is None.

    `titles` has every column's name as it was written, read or not. `na_columns` are those whose
    cell is the text `NA`.
    """

    path: Path
    line: int
    cells: dict[str, str | None]
    titles: Mapping[str, str] = field(default_factory=dict)
    na_columns: tuple[str, ...] = ()

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line}"

    def get_name(self, column: str) -> str | None:
        """The cell of a column of names, where `NA` is a name and not a missing value."""
        return "NA" if column in self.na_columns else self.cells.get(column)

    def number(self, column: str) -> float:
        text = self.cells[column] or ""
        if (number := to_number(text)) is None:
            raise InputError(
                f"{self.location}: {column} is {text[:40]!r}, expected a number or n/a."
            )
        return number


def to_number(cell: str) -> float | None:
    """A number with either decimal mark, NaN for a missing value, None for other text."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return float("nan") if cell.casefold() in MISSING else None


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """The form in which column names are compared: ` Age at scan` is `age_at_scan`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=4096)
def normalize_value(value: str) -> str:
    """The form in which values are compared: `Ad` is `AD`, and `1.0` is `1`."""
    plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def is_total(cell: str) -> bool:
    """Whether `cell` heads a spreadsheet's summary row or column."""
    return bool(_TOTAL.fullmatch(cell))


def split_lines(
    path: Path, lines: Sequence[str], separator: str, start: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line from `start` on that holds anything but a comment."""
    for number, cells in _split_rows(path, lines, separator, start):
        if len(cells) > MAX_COLUMNS:
            raise InputError(
                f"{path}, line {number}: found {len(cells):,} cells, expected at most "
                f"{MAX_COLUMNS:,}."
            )
        cells = list(map(str.strip, cells))
        if any(cells) and not cells[0].startswith("# "):
            yield number, cells


def _split_rows(
    path: Path, lines: Sequence[str], separator: str, start: int
) -> Iterator[tuple[int, list[str]]]:
    lines = lines[start:]
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    if not any('"' in line for line in lines):  # Much faster, which a matrix needs.
        mark = None if separator == " " else separator
        yield from enumerate((line.split(mark) for line in lines), start + 1)
        return
    # Strictness is what catches an unclosed quotation mark, which would swallow the later rows.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    done = start
    try:
        for cells in reader:
            yield (done := start + reader.line_num), cells
    except csv.Error as error:
        raise InputError(f"{path}, line {done + 1}: {error}. Check its quotation marks.") from None


def read_rows(path: Path, *key_names: str, only: Callable[[str], bool] | None = None) -> list[Row]:
    """The rows under the header that has one of `key_names`, a column known by the first name.

    `only` selects the other columns to read: ADNI's tables have over a thousand.
    """
    lines = _join_sheets(path, read_sheets(path), key_names)
    start, separator, key = _find_header(path, lines, key_names)
    body = split_lines(path, lines, separator, start)
    _, titles = next(body, (0, []))
    header = [key_names[0] if name == key else name for name in map(normalize_column_name, titles)]
    if key_names[0] not in header:
        raise InputError(f"{path}, line {start + 1}: check the quotation marks of this header.")
    written = {name: title for name, title in zip(header, titles, strict=True) if name}
    selected = {name for name in written if name == key_names[0] or only is None or only(name)}
    read = [(location, name) for location, name in enumerate(header) if name in selected]
    if repeated := sorted(n for n, count in Counter(name for _, name in read).items() if count > 1):
        raise InputError(
            f"{path}: the header repeats {format_items(repeated)}. Rename or remove one."
        )
    most = min(MAX_SESSIONS, MAX_CELLS // len(read))
    rows: list[Row] = []
    key_index, is_below_total = header.index(key_names[0]), False
    for line, cells in body:
        label = next(filter(None, [*cells[key_index : key_index + 1], *cells]))
        is_summary = is_total(label) or (is_below_total and _STATISTIC.fullmatch(label))
        if is_summary and not any(map(_MATRIX_FILE.search, cells)):
            is_below_total = True
            continue
        if len(rows) == most:
            raise InputError(
                f"{path}: found over {most:,} rows, expected at most {MAX_SESSIONS:,} rows and "
                f"{MAX_CELLS:,} cells. Keep only the study's subjects and the columns that it "
                "needs."
            )
        # With spaces between cells, a short row does not show which cell it lacks.
        if any(cells[len(header) :]) or (separator == " " and len(cells) < len(header)):
            raise InputError(
                f"{path}, line {line}: found {len(cells)} cells under {len(header)} column names. "
                "Separate cells by tabs, and write n/a for a missing value."
            )
        if cells != titles:
            cells += [""] * (len(header) - len(cells))
            values = {
                name: None if cells[at].casefold() in _MISSING_CELLS else cells[at]
                for at, name in read
            }
            na_columns = tuple(n for at, n in read if cells[at] == "NA") if "NA" in cells else ()
            rows.append(Row(path, line, values, written, na_columns))
    return rows


def _join_sheets(path: Path, sheets: list[list[str]], key_names: Sequence[str]) -> list[str]:
    """The first sheet that has a header, followed by the others that have the same one."""
    headers = {}
    for position, lines in enumerate(sheets if len(sheets) > 1 else ()):
        with collect_errors([]):
            start = _find_header(path, lines, key_names)[0]
            headers[position] = start, lines[start].rstrip()
    if not headers:
        return sheets[0]
    first, *others = headers
    matching = (i for i in others if headers[i][1] == headers[first][1])
    return sheets[first] + [line for i in matching for line in sheets[i][headers[i][0] :]]


def _find_header(path: Path, lines: list[str], key_names: Sequence[str]) -> tuple[int, str, str]:
    for key in key_names:
        found = [
            (len(cells) > 1, separator != " ", -number, len(cells), separator)
            for number, line in enumerate(lines[:30])
            if key.partition("_")[0] in line.casefold()
            for separator in SEPARATORS
            if key in (cells := _parse_titles(line, separator))
        ]
        if found:
            _, _, number, _, separator = max(found)
            return -number, separator, key
    raise InputError(
        f"{path}, line 1: found {lines[0][:60]!r}, expected a header with the column "
        f"`{key_names[0]}`. Add one, and save the table as .tsv, .csv or .xlsx."
    )


def _parse_titles(line: str, separator: str) -> list[str]:
    return [
        normalize_column_name(cell.strip().strip('"'))
        for cell in line.split(separator, MAX_COLUMNS)
    ]
