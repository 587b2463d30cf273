"""Apply the head-motion limits to imported matrices whose table gives the motion."""

import re
from statistics import median

from cdhgc.dataset.tables.columns import is_displacement_column, is_motion_column
from cdhgc.imaging.qc import list_failures
from cdhgc.planning.study import Study

_MIN_VALUES_FOR_UNIT = 10


def find_motion_exclusions(study: Study) -> dict[tuple[str, str], str]:
    """The reason for each (session stem, modality) past its `max_mean_fd`, unless overruled."""
    config, index, reasons = study.config, study.index, {}
    columns = filter(is_motion_column, {name for entry in index.entries for name in entry.facts})
    for column in sorted(columns):
        values = {e.stem: x for e in index.entries if isinstance(x := e.facts.get(column), float)}
        is_dwi = bool(re.search(r"(^|_)(dwi|dti|dmri|sc)_", column)) or "fc" not in index.sources
        modality, settings = ("sc", config.dwi) if is_dwi else ("fc", config.bold)
        if not _is_in_millimetres(column, [*values.values()], settings.max_mean_fd):
            continue
        for stem, value in values.items():
            is_kept = study.overruled.get((stem, modality)) == "include"
            if index.has(stem, modality) and not is_kept:
                for reason in list_failures({"mean_fd": value}, settings):
                    reasons[stem, modality] = f"By the column {column}, {reason}."
    return reasons


def _is_in_millimetres(column: str, values: list[float], limit: float) -> bool:
    """A column called `motion` or `fd` may hold a rating, or another quantity."""
    if is_displacement_column(column):
        return True
    is_rating = all(value.is_integer() for value in values)
    return not is_rating and (len(values) < _MIN_VALUES_FOR_UNIT or median(values) <= limit)
