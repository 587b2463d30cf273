"""Numbers and lists as a reader wants them."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

NOT_KNOWN = "n/a"


def format_number(value: Any, spec: str = ".2f") -> str:
    if pd.isna(value):
        return NOT_KNOWN
    return format(value, f"+z{spec[1:]}" if spec[0] == "+" else f"z{spec}").replace(
        "-", "\N{MINUS SIGN}"
    )


def format_interval(low: float, high: float) -> str:
    if pd.isna(low) or pd.isna(high):
        return ""
    return (" to " if low < 0 else "\N{EN DASH}").join(map(format_number, (low, high)))


def format_probability(value: float) -> str:
    """Rounding must not turn a probability into a certainty."""
    return "<0.01" if value < 0.005 else ">0.99" if value >= 0.995 else format_number(value)


def format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else format_number(value, ".3f" if value < 0.1 else ".2f")


def format_p_equals(value: float, symbol: str = "p") -> str:
    return f"{symbol} < 0.001" if value < 0.001 else f"{symbol} = {format_p_value(value)}"


def format_value(value: Any) -> str:
    """Any value of cohort.tsv: text as it is, and numbers to three figures."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return format_number(value, ",.0f" if abs(value) >= 100 else ".3g")
    return NOT_KNOWN if value is None else str(value)


def format_count(amount: int, one: str, many: str | None = None) -> str:
    return f"{amount:,} {one if amount == 1 else many or one + 's'}"


def format_list(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
