"""When a subject's sessions took place, and which are close enough to share scans."""

import re
from collections.abc import Iterable, Mapping

# No "w": it stands for a wave, years long, as often as for a week.
_DAYS_IN = {"d": 1, "day": 1, "wk": 7, "week": 7, "y": 365.25, "yr": 365.25, "year": 365.25}
_DAYS_IN |= dict.fromkeys(("m", "mo", "month"), 365.25 / 12)
_FIRST_NAMES = ("sc", "screening", "bl", "baseline", "pre")


def parse_session_day(session_id: str | None) -> float | None:
    """The day that a label such as `ses-M012` or `ses-d0129` stands for."""
    label = (session_id or "").removeprefix("ses-").casefold()
    if label in ("bl", "baseline"):
        return 0
    parts = re.fullmatch(r"([a-z]+)(\d{1,9})", label)
    return int(parts[2]) * _DAYS_IN[parts[1]] if parts and parts[1] in _DAYS_IN else None


def build_timeline(*sources: Mapping[str | None, float | None]) -> dict[str | None, int | None]:
    """One subject's sessions in order, each with its day since the first, where that is known.

    Each source dates every session or gives None. Their zeros differ, so only one is used: the
    first of those that date the most sessions.
    """
    days = max(sources, key=lambda source: sum(day is not None for day in source.values()))
    order = sorted(days, key=_name_order)
    known = {session: day for session, day in days.items() if day is not None}
    by_date = iter(
        sorted((session for session in order if session in known), key=known.__getitem__)
    )
    order = [next(by_date) if session in known else session for session in order]
    first = min(known.values(), default=0)
    return {s: round(known[s] - first) if s in known else None for s in order}


def find_nearest_day(
    day: float | None, others: Iterable[float | None], max_gap: int | None
) -> int | None:
    """The position of the closest of `others` within `max_gap` days; None as the gap means any."""
    gaps = [
        (float("inf") if day is None or other is None else abs(other - day), position)
        for position, other in enumerate(others)
    ]
    close = [gap for gap in gaps if max_gap is None or gap[0] <= max_gap]
    return min(close)[1] if close else None


def _name_order(session_id: str | None) -> tuple[int, list[str | int]]:
    label = (session_id or "").removeprefix("ses-").casefold()
    parts = [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]
    return _FIRST_NAMES.index(parts[0]) if parts[0] in _FIRST_NAMES else len(_FIRST_NAMES), parts
