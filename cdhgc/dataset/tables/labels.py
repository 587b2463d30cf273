"""Each session's diagnosis, site, age, sex and date, from whichever table gives them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cdhgc.dataset.bids.timeline import build_timeline, parse_session_day
from cdhgc.dataset.settings import Columns
from cdhgc.dataset.subject_table import Entry
from cdhgc.dataset.tables.columns import (
    AGE_IN_MONTHS,
    COVARIATE_ROLES,
    ROLES,
    find_column,
    is_known_alias,
    is_motion_column,
    matches_name,
)
from cdhgc.dataset.tables.dates import DateCell, DateParser
from cdhgc.dataset.tables.identifiers import Matcher
from cdhgc.dataset.tables.join import (
    SESSION_COLUMNS,
    Sheet,
    get_session_id,
    join_rows,
    read_subject_rows,
)
from cdhgc.dataset.tables.reader import Row, normalize_column_name, normalize_value, to_number
from cdhgc.dataset.validation_issues import ValidationIssues, collect_errors, format_items
from cdhgc.errors import InputError

_SEXES = {"m": "M", "male": "M", "f": "F", "female": "F"}
_MISSING_AGES = (999, 9999)

# For each of a subject's sessions, the cells that may date it if no table of subjects does.
SessionDates = Mapping[str | None, Sequence[DateCell]]


@dataclass
class Records:
    """A study's tables. The config's `labels` outranks sessions.tsv, and that participants.tsv.

    `columns_used` has, for each role such as `site`, the titles of the columns that supplied it.
    """

    columns: Columns
    label_columns: Sequence[str]
    issues: ValidationIssues
    covariates: list[str] = field(default_factory=list)
    labels: Sheet = field(default_factory=Sheet)
    sessions: Sheet = field(default_factory=Sheet)
    participants: Sheet = field(default_factory=Sheet)
    label_files: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    columns_used: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    _spellings: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def sheets(self) -> tuple[Sheet, ...]:
        return self.labels, self.sessions, self.participants

    @property
    def known_columns(self) -> set[str]:
        return {column for sheet in self.sheets for column in sheet.titles}

    def is_needed(self, column: str) -> bool:
        configured = filter(None, vars(self.columns).values())
        named = map(normalize_column_name, [*self.label_columns, *configured, *self.covariates])
        return column in named or column in SESSION_COLUMNS or is_known_alias(column)

    def list_values(self, column: str) -> Iterator[tuple[str, str]]:
        """Each (subject, text) of `column`, in every table."""
        for sheet in (sheet for sheet in self.sheets if column in sheet.titles):
            for subject, rows in sheet.rows.items():
                yield from ((subject, text) for row in rows if (text := row.cells.get(column)))

    def note_column(self, role: str, column: str) -> None:
        if column not in self.columns_used[role]:
            titles = (sheet.titles[column] for sheet in self.sheets if column in sheet.titles)
            self.columns_used[role][column] = next(titles)

    def read_labels(
        self, path: Path, ids: Mapping[tuple[str, str], str], *, as_labels: bool = True
    ) -> None:
        """`ids` gives the study-wide id of each (site, id). For `as_labels`, see `join_rows`."""
        homes = defaultdict(list)
        for (_, own), new in ids.items():
            homes[own].append(new)
        # A table names a subject by the id in the data, or by the study-wide one if that clashes.
        spelling = {new: own if len(homes[own]) == 1 else new for (_, own), new in ids.items()}
        clashing = Matcher((own for own in homes if len(homes[own]) > 1), as_labels=as_labels)
        site_named = Matcher(site for site, _ in ids)
        with collect_errors(self.issues.label_errors):
            rows = []
            for row in read_subject_rows(path):
                given = row.cells["participant_id"] or ""
                if given not in spelling and (shared := clashing(given)):
                    if not (site := site_named(self.read_site(row) or "")):
                        raise InputError(
                            f"{row.location}: {shared} could be {format_items(homes[shared])}. "
                            f"Write that id, or name the site in a column `{self.columns.site}`."
                        )
                    given = ids.get((site, shared), shared)
                given = given if given in homes else spelling.get(given, given)
                rows.append(replace(row, cells=row.cells | {"participant_id": given}))
            known = {typed: new for new, typed in spelling.items()}
            self.labels = join_rows(rows, known, self.issues, as_labels=as_labels)

    def read_site(self, row: Row) -> str | None:
        """The site that `row` itself states."""
        column = find_column("site", frozenset(row.titles or row.cells), self.columns)
        return row.get_name(column) if column else None

    def site(self, participant_id: str) -> str | None:
        rows = (row for sheet in self.sheets for row in sheet.rows.get(participant_id, []))
        return next(filter(None, map(self.read_site, rows)), None)

    def list_entries(
        self, subjects: Mapping[str, SessionDates], default_sites: Mapping[str, str]
    ) -> dict[str, list[Entry]]:
        """Each subject's sessions in order. Their dates are parsed together."""
        dates = {
            subject: {s: self._find_dates(subject, s, cells) for s, cells in sessions.items()}
            for subject, sessions in subjects.items()
        }
        parser = DateParser([c for own in dates.values() for cells in own.values() for c in cells])
        entries = {}
        problems: list[str] = []
        for subject, sessions in dates.items():
            listed: dict[str | None, float | None] = dict.fromkeys(sessions)
            for session, cells in sessions.items():
                with collect_errors(problems if len(sessions) > 1 else []):
                    listed[session] = min(filter(None, map(parser.parse, cells)), default=None)
            days = build_timeline(
                listed, {session: parse_session_day(session) for session in sessions}
            )
            site = default_sites.get(subject)
            entries[subject] = [
                Entry(subject, session, day, self._collect_facts(subject, session, site))
                for session, day in days.items()
            ]
        self.issues.errors += problems[:3]
        return entries

    def _find_dates(
        self, subject: str, session: str | None, given: Sequence[DateCell]
    ) -> Sequence[DateCell]:
        """`acq_time` outranks the `given` cells, and another date column only a session label."""
        names = ("acq_time", "date") if all(cell.is_label for cell in given) else ("acq_time",)
        for name in names if session else ():
            with collect_errors([]):
                # A row without a session would give all sessions one date.
                if (cell := self._find_cell(subject, session, name)) and get_session_id(cell[0]):
                    row, column = cell
                    return [DateCell(row.cells[column] or "", row.path, row.location)]
        return given

    def _collect_facts(
        self, subject: str, session: str | None, site: str | None
    ) -> dict[str, str | float]:
        facts: dict[str, str | float] = {"site": site} if site else {}
        for name in dict.fromkeys([*COVARIATE_ROLES, *self.covariates]):
            with collect_errors(self.issues.label_errors):
                cell = self._find_cell(subject, session, name)
                if cell and (value := _parse_covariate(name, *cell)) is not None:
                    facts[name] = (
                        self._normalize_spelling(name, value) if isinstance(value, str) else value
                    )
                    if name in COVARIATE_ROLES or is_motion_column(name):
                        self.note_column(name if name in ROLES else "head motion", cell[1])
        for column in self.label_columns:
            with collect_errors(self.issues.label_errors):
                facts.pop(column, None)
                row = self._label(subject, session, normalize_column_name(column))
                if row and (label := row.cells[normalize_column_name(column)]):
                    facts[column] = label
                    per_session = row.path.name.endswith("_sessions.tsv")
                    self.label_files[column].add("sessions.tsv" if per_session else row.path.name)
        return facts

    def _normalize_spelling(self, column: str, text: str) -> str:
        """The first spelling met, so that `Oslo` and `OSLO` are one site."""
        return self._spellings.setdefault((column, normalize_value(text)), text)

    def _label(self, subject: str, session: str | None, column: str) -> Row | None:
        """A blank stays blank: a diagnosis from another session or table may be outdated."""
        if column in self.labels.titles:
            return self.labels.find(subject, session, column)
        sheet = self.sessions if self.sessions.has_value(subject, column) else self.participants
        return sheet.find(subject, session, column)

    def _find_cell(self, subject: str, session: str | None, name: str) -> tuple[Row, str] | None:
        """The row and the column that give a role, or the covariate `name`, a value."""
        for sheet in self.sheets:
            for column in self._list_columns(sheet, name):
                row = sheet.find(subject, session, column)
                if row and (row.get_name(column) if name == "site" else row.cells[column]):
                    return row, column
        return None

    def _list_columns(self, sheet: Sheet, name: str) -> list[str]:
        configured = normalize_column_name(
            getattr(self.columns, name, name) if name in ROLES else name
        )
        is_explicit = configured != name and any(configured in s.titles for s in self.sheets)
        if is_explicit or name not in ROLES:
            return [configured] if configured in sheet.titles else []
        return list(filter(None, (find_column(name, each, self.columns) for each in sheet.headers)))


def _parse_covariate(name: str, row: Row, column: str) -> str | float | None:
    text = row.get_name(column) or ""
    if name == "age":
        return _parse_age(row, column)
    if name == "sex":
        return None if re.fullmatch(r"-\d+", text) else _SEXES.get(normalize_value(text), text)
    number = None if name in COVARIATE_ROLES else to_number(text)
    return number if number is not None and math.isfinite(number) else text


def _parse_age(row: Row, column: str) -> float | None:
    """Years. BIDS once wrote the oldest as `89+`, DICOM writes `071Y`, and HCP `22-25`."""
    text = re.sub(r"(?i)(?<=\d)\s*(\+|y|yrs?|years?)$", "", row.cells[column] or "")
    if band := re.fullmatch(r"(\d{1,3})\s*[-\N{EN DASH}]\s*(\d{1,3})", text):
        return (int(band[1]) + int(band[2])) / 2
    age = replace(row, cells={column: text}).number(column)
    if not 0 <= age < math.inf or age in _MISSING_AGES:
        return None
    return age / 12 if matches_name(AGE_IN_MONTHS, column) else age
