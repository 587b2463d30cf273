"""Parse session dates, and infer from all of them whether the day or the month comes first."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from cdhgc.errors import InputError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = re.compile(r"(^|[T\s,]+)\d{1,2}:\d\d.*")
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()
_UNAMBIGUOUS = "any"


@dataclass(frozen=True)
class DateCell:
    """`location` names the cell in messages. A session label (`is_label`) need not be a date."""

    text: str
    path: Path
    location: str
    is_label: bool = False


class DateParser:
    """Takes the field order from a date's own table or, if that does not show it, from all."""

    def __init__(self, cells: Collection[DateCell]) -> None:
        self._readings = {cell: _list_readings(cell) for cell in cells}
        self._orders: dict[Path | None, set[str]] = defaultdict(lambda: {"dmy", "mdy", "ymd"})
        for cell, readings in self._readings.items():
            if readings and _UNAMBIGUOUS not in readings:
                self._orders[cell.path] &= readings.keys()
                self._orders[None] &= readings.keys()

    def parse(self, cell: DateCell) -> int | None:
        """The proleptic ordinal of the day, or None if the cell holds no date."""
        readings = self._readings[cell]
        if readings is None or (cell.is_label and not readings):
            return None
        for orders in (readings.keys(), self._orders[cell.path], self._orders[None]):
            if len(days := {readings[order] for order in orders if order in readings}) == 1:
                return days.pop()
        options = " or ".join(str(date.fromordinal(day)) for day in sorted({*readings.values()}))
        problem = f"is ambiguous: it could be {options}" if readings else "is not a valid date"
        raise InputError(f"{cell.location}: {cell.text[:40]!r} {problem}. Write it as YYYY-MM-DD.")


def _list_readings(cell: DateCell) -> dict[str, int] | None:
    """The day under each field order that gives a valid one. None if the text is no date."""
    text = _TIME.sub("", cell.text.strip()).casefold()
    if not cell.is_label and re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return {_UNAMBIGUOUS: _SPREADSHEET_EPOCH + int(text[:5])}
    if match := re.fullmatch(r"(\d{8})(t?\d{4,6})?", text):
        digits = match[1]
        return _make_readings(any=(digits[:4], digits[4:6], digits[6:])) or _make_readings(
            dmy=(digits[4:], digits[2:4], digits[:2]), mdy=(digits[4:], digits[:2], digits[2:4])
        )
    numbers = re.findall(r"\d+", text)
    months = [str(n) for n, name in enumerate(_MONTHS, 1) if re.search(rf"(?<![a-z]){name}", text)]
    if months and len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        return _make_readings(any=(year, months[0], day))
    if len(numbers) < 3 or (cell.is_label and not text[0].isdigit()):
        return {} if len(numbers) == 2 else None
    first, second, third = numbers[:3]
    if len(first) == 4:
        return _make_readings(any=(first, second, third))
    if "." in text and (dotted := _make_readings(any=(third, second, first))):
        return dotted  # No locale writes the month first with dots.
    year_first = {"ymd": (first, second, third)} if "-" in text and len(third) == 2 else {}
    return _make_readings(dmy=(third, second, first), mdy=(third, first, second), **year_first)


def _make_readings(**fields_by_order: tuple[str, str, str]) -> dict[str, int]:
    readings = {}
    for order, (year, month, day) in fields_by_order.items():
        with suppress(ValueError, OverflowError):
            century = (1900 if int(year) >= 69 else 2000) if len(year) == 2 else 0
            if 1800 <= century + int(year) < 2300:
                readings[order] = date(century + int(year), int(month), int(day)).toordinal()
    return readings
