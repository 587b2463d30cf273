"""Join the rows of participant, session and label tables to sessions. Never by row order."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cdhgc.dataset.bids.timeline import parse_session_day
from cdhgc.dataset.tables.identifiers import (
    Matcher,
    has_separated_digits,
    make_bids_label,
    split_session_suffix,
    strip_entity_prefix,
)
from cdhgc.dataset.tables.reader import Row, normalize_value, read_rows
from cdhgc.dataset.validation_issues import ValidationIssues, format_items
from cdhgc.errors import InputError

ID_COLUMNS = (
    *("participant_id", "subject_id", "sub_id", "participant", "subject", "id"),
    *("ptid", "scandir_id", "oasisid", "src_subject_id", "eid", "f.eid"),
)
SESSION_COLUMNS = ("session_id", "session")


def read_subject_rows(path: Path, only: Callable[[str], bool] | None = None) -> list[Row]:
    rows = read_rows(path, *ID_COLUMNS, only=only)
    rows = [row for row in rows if any(row.cells.values())]
    if nameless := [row for row in rows if not row.cells["participant_id"]]:
        raise InputError(f"{nameless[0].location} has values but no participant_id. Fill it in.")
    for row in rows:  # One missing value makes pandas write every whole number as `7.0`.
        for column in filter(row.cells.get, ("participant_id", *SESSION_COLUMNS)):
            row.cells[column] = re.sub(r"^(\d+)\.0$", r"\1", row.cells[column] or "")
    return rows


def get_session_id(row: Row) -> str | None:
    return next(filter(None, map(row.cells.get, SESSION_COLUMNS)), None)


def move_session_suffix(row: Row) -> Row:
    """The row with the session in its id, as in `sub-01_ses-2`, moved to `session_id`."""
    subject, session = split_session_suffix(row.cells["participant_id"] or "")
    if session is None:
        return row
    if listed := get_session_id(row):
        run = re.search(r"run[\s_-]?\d+$", session, re.IGNORECASE)
        session = listed + (run[0] if run else "")
    return replace(row, cells=row.cells | {"participant_id": subject, "session_id": session})


@dataclass
class Sheet:
    """Rows by the subject they are about. `titles` has each column's name as it was written."""

    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    titles: dict[str, str] = field(default_factory=dict)
    headers: list[frozenset[str]] = field(default_factory=list)
    _last_path: Path | None = None

    def add(self, participant_id: str, row: Row) -> None:
        self.rows[participant_id].append(row)
        if row.path is not self._last_path:
            self._last_path, titles = row.path, row.titles or {name: name for name in row.cells}
            self.titles |= titles
            if (header := frozenset(titles)) not in self.headers:
                self.headers.append(header)

    def find(self, participant_id: str, session_id: str | None, column: str) -> Row | None:
        """The row that gives this session's `column`. Another session's row never does."""
        rows = [row for row in self.rows.get(participant_id, []) if column in row.cells]
        dated = [row for row in rows if get_session_id(row)]
        if dated and session_id:
            labels = [
                make_bids_label(strip_entity_prefix(get_session_id(row) or "")) for row in dated
            ]
            own = Matcher(labels)(session_id) or _is_same_day(labels, session_id)
            rows = [row for row, label in zip(dated, labels, strict=True) if label == own]
        if len(values := {normalize_value(row.cells[column] or "n/a") for row in rows}) > 1:
            raise InputError(
                f"{rows[0].path}, lines {format_items(row.line for row in rows)}: {participant_id} "
                f"has several values of {column} ({format_items(sorted(values))}). Keep one row, "
                "or tell the sessions apart by a session_id column that matches the ses-* "
                "directories."
            )
        return rows[0] if rows else None

    def has_value(self, participant_id: str, column: str) -> bool:
        return any(column in row.cells for row in self.rows.get(participant_id, []))


def _is_same_day(typed: Iterable[str], session_id: str) -> str | None:
    """ADNI's tables write `bl` for the session that its converters name `ses-M000`."""
    day = parse_session_day(session_id)
    alike = {name for name in typed if day is not None and parse_session_day(name) == day}
    return alike.pop() if len(alike) == 1 else None


def join_rows(
    rows: Sequence[Row], ids: Mapping[str, str], issues: ValidationIssues, *, as_labels: bool
) -> Sheet:
    """File `rows` under study-wide ids. `ids` maps each id that the table may use to one.

    With `as_labels`, the keys of `ids` are directory names, which cannot hold punctuation.
    """
    # `1_11` is sub-111 only in a table where such ids are the rule.
    as_labels &= 2 * sum(has_separated_digits(_get_id(row)) for row in rows) > len(rows)
    sheet, match = Sheet(), Matcher(ids, as_labels=as_labels)
    rows = [row if match(_get_id(row)) else move_session_suffix(row) for row in rows]
    matches = {given: match(given) for given in map(_get_id, rows)}
    spellings = defaultdict(set)
    for given, found in matches.items():
        spellings[found].add(strip_entity_prefix(given))
    strays, guessed = [], []
    for row in rows:
        found = matches[given := _get_id(row)]
        inexact = found is not None and strip_entity_prefix(found) != strip_entity_prefix(given)
        if found is None or (inexact and len(spellings[found]) > 1):
            strays.append(f"{given} (line {row.line})")
            continue
        sheet.add(ids[found], row)
        if inexact:
            guessed.append(f"{given} as {found}")
    if guessed:
        issues.notes.append(f"{rows[0].path}: read {format_items(guessed, 3)}.")
    if contested := [sorted(each) for key, each in spellings.items() if key and len(each) > 1]:
        issues.notes.append(
            f"{rows[0].path} lists {format_items((' and '.join(each) for each in contested), 3)}, "
            "which could be one subject. Only the spelling of the data's id is used: write that "
            "one."
        )
    if strays and (unlisted := sorted(set(ids.values()) - set(sheet.rows))):
        (issues.notes if sheet.rows else issues.label_errors).append(
            f"{rows[0].path} lists {format_items(strays, 3)}, who have no data, and has no row for "
            f"{format_items(unlisted, 3)}. If these are the same subjects, write their ids alike."
        )
    return sheet


def _get_id(row: Row) -> str:
    return row.cells["participant_id"] or ""
