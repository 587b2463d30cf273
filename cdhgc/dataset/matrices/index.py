"""Index a study from tables that name each session's matrix files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from cdhgc.dataset.bids.scans import make_stem
from cdhgc.dataset.index import Index
from cdhgc.dataset.matrices.imported import Source
from cdhgc.dataset.matrices.reader import split_variable
from cdhgc.dataset.reading import describe_unreadable
from cdhgc.dataset.sites import assign_unique_ids, derive_site_names
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.dataset.tables.columns import ROLES, find_column, get_kinship_kind
from cdhgc.dataset.tables.dates import DateCell
from cdhgc.dataset.tables.identifiers import Matcher, make_bids_label, strip_entity_prefix
from cdhgc.dataset.tables.join import (
    SESSION_COLUMNS,
    get_session_id,
    move_session_suffix,
    read_subject_rows,
)
from cdhgc.dataset.tables.labels import Records
from cdhgc.dataset.tables.reader import Row, normalize_column_name, normalize_value, to_number
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError


@dataclass(eq=False)
class _Table:
    """`rows` and `sites`, the sites that those rows state, are keyed by the table's subject ids."""

    name: str
    rows: dict[str, list[Row]]
    sites: dict[str, set[str]]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.rows)

    @cached_property
    def sessions(self) -> set[str | None]:
        return {_get_session_id(row) for rows in self.rows.values() for row in rows}

    @cached_property
    def modalities(self) -> set[str]:
        rows = [row for rows in self.rows.values() for row in rows]
        return {name for name in MODALITIES if any(row.cells.get(name) for row in rows)}

    def is_complement_of(self, other: _Table) -> bool:
        """Whether the tables hold different sessions or different modalities, as waves do."""
        are_waves = None not in self.sessions | other.sessions and self.sessions.isdisjoint(
            other.sessions
        )
        return are_waves or self.modalities.isdisjoint(other.modalities)

    def find_same_subject(self, other: _Table, subject: str) -> str | None:
        """This table's id for `other`'s `subject`, if the two are at one site."""
        own = self.matcher(subject)
        if own is None or (own != subject and own in other.rows):
            return None
        sites, other_sites = self.sites[own], other.sites[subject]
        is_same = sites & other_sites if sites and other_sites else self.is_complement_of(other)
        return own if is_same else None


def index_matrices(paths: Sequence[Path], labels: Path | None, records: Records) -> Index:
    issues, tables = records.issues, []
    for name, path in zip(
        derive_site_names([p.with_suffix("") for p in paths]), paths, strict=True
    ):
        with collect_errors(issues.errors):
            tables.append(_read_table(name, path, records))
    listed, wave_names = _merge_tables(tables)
    index = Index(subject_ids=assign_unique_ids([key for key, _ in listed], issues))
    if labels:
        records.read_labels(labels, index.subject_ids, as_labels=False)

    absent = []
    beside = {path: path.with_name("regions.tsv") for path in paths}
    regions = {table: path for table, path in beside.items() if path.exists()}
    sessions: dict[str, dict[str | None, list[DateCell]]] = defaultdict(dict)
    for key, row in listed:
        subject, session = index.subject_ids[key], _get_session_id(row)
        stem = make_stem(subject, session)
        label = DateCell(
            strip_entity_prefix(get_session_id(row) or ""), row.path, row.location, is_label=True
        )
        sessions[subject][session] = [label] if session else []
        records.participants.add(subject, row)
        for modality in filter(row.cells.get, MODALITIES):
            path = row.path.parent / (row.cells[modality] or "").replace("\\", "/")
            source = Source(path, regions.get(row.path), row.path, records.read_site(row))
            if describe_unreadable(split_variable(path)[0]):
                absent.append(f"{row.cells[modality]} (line {row.line} of {row.path})")
            if index.sources.setdefault(modality, {}).setdefault(stem, source).path != path:
                issues.errors.append(
                    f"{row.location} gives {stem} a second {modality} file. Tell the sessions "
                    "apart by a session_id column."
                )
    if absent:
        issues.errors.append(
            f"These matrix files do not exist, or may not be read: {format_items(absent, 4)}. "
            "Paths are relative to the table; write n/a for a matrix that a subject lacks, or "
            "fetch them with `datalad get`."
        )
    records.covariates += _list_numeric_columns([row for _, row in listed], records)
    are_sites = len(paths) > 1 and len(wave_names) < len(paths)
    default_sites = {new: name for (name, _), new in index.subject_ids.items() if are_sites}
    for entries in records.list_entries(sessions, default_sites).values():
        index.entries += entries
    return index


def _read_table(name: str, path: Path, records: Records) -> _Table:
    rows = list(map(move_session_suffix, read_subject_rows(path)))
    if not any(row.cells.get(modality) for row in rows for modality in MODALITIES):
        found = format_items(rows[0].cells, 20) if rows else "no rows"
        raise InputError(f"{path}: expected matrix files in a column `fc` or `sc`; found {found}.")
    table = _Table(name, {}, defaultdict(set))
    for row in rows:
        if not make_bids_label(label := strip_entity_prefix(row.cells["participant_id"] or "")):
            raise InputError(f"{row.location}: a participant_id needs Latin letters or digits.")
        table.rows.setdefault(subject := f"sub-{label}", []).append(row)
        if site := records.read_site(row):
            table.sites[subject].add(normalize_value(site))
    return table


def _merge_tables(tables: Sequence[_Table]) -> tuple[list[tuple[tuple[str, str], Row]], set[str]]:
    """Each row under the (table, id) that first lists its subject, and the tables that share any.

    Rows without a session take their table's name as one, if another table repeats a modality.
    """
    keys: dict[tuple[str, str], tuple[str, str]] = {}
    sharing, repeating = set(), set()
    for position, table in enumerate(tables):
        for subject in table.rows:
            keys[table.name, subject] = table.name, subject
            for earlier in reversed(tables[:position]):
                if own := earlier.find_same_subject(table, subject):
                    keys[table.name, subject] = keys[earlier.name, own]
                    sharing |= {table.name, earlier.name}
                    if table.modalities & earlier.modalities:
                        repeating |= {table.name, earlier.name}
    listed = []
    for table in tables:
        for subject, rows in table.rows.items():
            for row in rows:
                if table.name in repeating and not get_session_id(row):
                    row = replace(row, cells=row.cells | {"session_id": table.name})
                listed.append((keys[table.name, subject], row))
    return listed, sharing


def _get_session_id(row: Row) -> str | None:
    typed = get_session_id(row)
    return typed and f"ses-{make_bids_label(strip_entity_prefix(typed))}"


def _list_numeric_columns(rows: Sequence[Row], records: Records) -> list[str]:
    """Measures such as head motion, for the confound audit. Text, such as names, stays behind."""
    settings, sheet = records.columns, records.participants
    taken = {"participant_id", "label", "person", "fold_group", "day"}
    taken |= {*SESSION_COLUMNS, *MODALITIES, *ROLES}
    taken |= set(
        map(normalize_column_name, filter(None, [*records.label_columns, *vars(settings).values()]))
    )
    taken |= {find_column(role, each, settings) or "" for role in ROLES for each in sheet.headers}
    numeric = []
    for column in sorted(filterfalse(get_kinship_kind, sheet.titles.keys() - taken)):
        filled = [row for row in rows if row.cells.get(column)]
        words = [row for row in filled if to_number(row.cells[column] or "") is None]
        if words and len(words) >= len(filled) / 2:
            continue
        numeric.append(column)
        if words:
            records.issues.notes.append(
                f"{words[0].location}: {column} is {words[0].cells[column]!r}, which counts as "
                "missing. Write a number or n/a."
            )
        for row in words:
            row.cells[column] = None
    return numeric
