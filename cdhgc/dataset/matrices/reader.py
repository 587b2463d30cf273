"""Read one connectivity matrix as other tools write it."""

import math
import re
from collections.abc import Mapping
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from cdhgc.dataset.matrices.matlab import Shape, read_variable
from cdhgc.dataset.reading import MAX_REGIONS, require_readable, translate_reader_errors
from cdhgc.dataset.tables.reader import (
    SEPARATORS,
    is_total,
    normalize_column_name,
    split_lines,
    to_number,
)
from cdhgc.dataset.tables.workbook import read_sheets
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError

_MAX_ROWS = MAX_REGIONS + 100  # With its titles.
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


def split_variable(reference: Path) -> tuple[Path, str | None]:
    """`all.mat:FN` names one variable of a MATLAB file."""
    parts = re.fullmatch(r"(.+\.mat):(\w+)", reference.name, re.IGNORECASE)
    return (reference.with_name(parts[1]), parts[2]) if parts else (reference, None)


def read_matrix(reference: Path) -> tuple[np.ndarray, list[str] | None]:
    """A square matrix, and its region names if the file has them."""
    path, variable = split_variable(reference)
    match path.suffix.lower():
        case ".npy" | ".mat":
            return _read_binary(path, variable), None
        case ".txt" | ".csv" | ".tsv" | ".xlsx":
            return _read_text(path)
        case other:
            raise InputError(
                f"{path}: found {other!r}, expected .npy, .mat, .txt, .csv, .tsv or .xlsx."
            )


def _is_square(shape: Shape) -> bool:
    return len(shape) == 2 and shape[0] == shape[1] > 1


def _require_square(path: Path, shape: Shape, kind: DTypeLike = float) -> None:
    """Asked of what a header claims, before memory is spent on it."""
    sides = tuple(side for side in shape if side != 1)
    if not _is_square(sides) or sides[0] > MAX_REGIONS or np.dtype(kind).kind not in "biuf":
        raise InputError(
            f"{path}: found {np.dtype(kind)} values of shape {shape}, expected a square matrix of "
            f"numbers with at most {MAX_REGIONS:,} regions."
        )


def _read_binary(path: Path, variable: str | None) -> np.ndarray:
    require_readable(path)
    with path.open("rb") as file, translate_reader_errors(path):
        if path.suffix.lower() == ".npy":
            values = _read_npy(path, file)
        else:
            values = read_variable(
                path, file, lambda shapes: _select_variable(path, shapes, variable)
            )
    _require_square(path, values.shape, values.dtype)
    return np.array(np.squeeze(values), dtype=float, order="C")


def _read_npy(path: Path, file: BinaryIO) -> np.ndarray:
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    _require_square(path, shape, kind)
    length = file.tell() + math.prod(shape) * kind.itemsize
    file.seek(0)
    # np.fromfile would report a failing disk as a short file.
    return npy.read_array(BytesIO(file.read(length)), allow_pickle=False)


def _select_variable(path: Path, shapes: Mapping[str, Shape], expected: str | None) -> str:
    square = [name for name, shape in shapes.items() if _is_square(shape)]
    chosen = [name for name in square if expected in (None, name)]
    if len(chosen) != 1:
        raise InputError(
            f"{path}: its square matrices are {format_items(square) or 'none'}. Expected one, or a "
            f"name in the table such as {path.name}:{square[0] if square else 'VARIABLE'}."
        )
    _require_square(path, shapes[chosen[0]])
    return chosen[0]


def _read_text(path: Path) -> tuple[np.ndarray, list[str] | None]:
    lines, *other_sheets = read_sheets(path)
    if other_sheets:
        raise InputError(f"{path}: found {len(other_sheets) + 1} sheets, expected one matrix.")
    data = [line.strip() for line in lines if re.search(r"\d", line) and line[0] != "#"]
    sample = data[len(data) // 2] if data else ""
    separator = next((mark for mark in SEPARATORS if mark in sample), " ")
    if separator == "\t" and re.search(r"\d +-?\d", sample):
        separator = " "
    rows = list(islice(split_lines(path, lines, separator), _MAX_ROWS))
    if len(rows) == _MAX_ROWS:
        raise InputError(f"{path}: found over {MAX_REGIONS:,} rows, the most regions allowed.")
    start = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
    if start is None:
        raise InputError(f"{path}: found {sample[:40]!r}, expected rows of numbers.")
    if _is_numbered_header([cells for _, cells in rows[start:]]):
        start += 1
    header = rows[start - 1][1] if start else []
    body = [row for row in rows[start:] if not is_total(row[1][0])] or rows[start:]
    if header and is_total(header[_count_columns(header) - 1]):
        header = header[: _count_columns(header) - 1]
        body = [(line, cells[: _count_columns(cells) - 1] or cells) for line, cells in body]

    width = max(_count_columns(cells) for _, cells in body)
    has_words = not _is_mostly_numeric([cells[0] for _, cells in body])
    skip = int(has_words or width == len(body) + 1)
    _refuse_thousands(path, [(line, cells[skip:]) for line, cells in body])
    lengths = [len(cells) - skip for _, cells in body]
    is_triangle = lengths == list(range(1, len(body) + 1))
    shape = len(body), max(width - skip, min(*lengths, len(body)))
    if max(shape) > MAX_REGIONS:
        _require_square(path, shape)
    values = np.full(shape, np.nan)
    for row, (line, cells) in zip(values, body, strict=True):
        numbers = _parse_numbers(path, line, cells[skip : skip + len(row)])
        if len(numbers) < len(row) and not is_triangle:
            raise InputError(f"{path}, line {line}: found {len(numbers)} of {len(row)} values.")
        row[: len(numbers)] = numbers
    _require_square(path, shape)

    row_names = [cells[0] for _, cells in body] if has_words else None
    column_names = header[: _count_columns(header)][-len(body) :]
    if len(column_names) < len(body) or all(to_number(name) is not None for name in column_names):
        return values, row_names
    down, across = (
        list(map(normalize_column_name, names)) for names in (row_names or (), column_names)
    )
    if down and down != across:
        if sorted(set(down)) != sorted(across):
            odd = format_items(sorted(set(down) ^ set(across)), 4)
            raise InputError(f"{path}: its rows and its columns name different regions ({odd}).")
        values = values[:, [across.index(name) for name in down]]
    return values, row_names or column_names


def _parse_numbers(path: Path, line: int, cells: list[str]) -> list[float | None]:
    try:
        return list(map(float, cells))
    except ValueError:
        numbers = list(map(to_number, cells))
    if None in numbers:
        word = cells[numbers.index(None)]
        raise InputError(f"{path}, line {line}: found {word[:40]!r}, expected a number.")
    return numbers


def _refuse_thousands(path: Path, rows: list[tuple[int, list[str]]]) -> None:
    """1,200 is 1.2 only if another cell, such as 0,5, shows that its mark is a decimal one."""
    for mark in ",.":
        having = (row for row in rows if mark in "".join(row[1]))
        marked = ((line, cell) for line, cells in having for cell in cells if mark in cell)
        first = next(marked, None)
        if first and all(_GROUPED.fullmatch(cell) for _, cell in chain([first], marked)):
            raise InputError(
                f"{path}, line {first[0]}: {first[1]!r} may hold a thousands separator. Save the "
                "matrix without them, or with another number of decimals than three."
            )


def _count_columns(cells: list[str]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def _is_data(cells: list[str]) -> bool:
    """Numbers from the second cell on: the first may be the region's name."""
    return _is_mostly_numeric(cells[1 : _count_columns(cells)] or cells[:1])


def _is_mostly_numeric(cells: list[str]) -> bool:
    return 2 * sum(to_number(cell) is not None for cell in cells) >= len(cells)


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Whether the first row numbers the regions, as pandas and R do by default."""
    corner, *rest = rows[0][: _count_columns(rows[0])]
    counting = len(rest) > 1 and all(cell.isdecimal() and len(cell) < 10 for cell in rest)
    if not counting or (np.diff([int(cell) for cell in rest]) <= 0).any():
        return False
    return not corner or to_number(corner) is None or len(rows) == len(rest) + 2
