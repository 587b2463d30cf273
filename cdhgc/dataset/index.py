"""Index a study from its file names, sidecars and tables: quick enough to do on every run."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cdhgc.dataset.bids.scans import Session
from cdhgc.dataset.bids.sessions import ScanFinder
from cdhgc.dataset.bids.timeline import find_nearest_day
from cdhgc.dataset.bids.unused import note_unused
from cdhgc.dataset.matrices.imported import Source
from cdhgc.dataset.sites import Site, assign_unique_ids, find_sites
from cdhgc.dataset.subject_table import Entry
from cdhgc.dataset.tables.dates import DateCell
from cdhgc.dataset.tables.join import SESSION_COLUMNS, join_rows, read_subject_rows
from cdhgc.dataset.tables.labels import Records
from cdhgc.dataset.tables.reader import read_rows
from cdhgc.dataset.validation_issues import collect_errors, format_items


@dataclass
class Index:
    """Each subject's `entries` in order of time, with their scans or else their matrix files.

    `unmatched` are the suffixes of which the dataset has scans, and the config selects none.
    `subject_ids` has the study-wide id of each (table or BIDS root, id there).
    """

    entries: list[Entry] = field(default_factory=list)
    sessions: dict[str, Session] = field(default_factory=dict)
    sources: dict[str, dict[str, Source]] = field(default_factory=dict)
    unmatched: set[str] = field(default_factory=set)
    subject_ids: dict[tuple[str, str], str] = field(default_factory=dict)

    def has(self, stem: str, modality: str) -> bool:
        if session := self.sessions.get(stem):
            return bool(session.bold if modality == "fc" else session.dwi)
        return stem in self.sources.get(modality, {})

    def of(self, subjects: set[str]) -> Index:
        entries = [entry for entry in self.entries if entry.participant_id in subjects]
        stems = {entry.stem for entry in entries}
        sources = {
            modality: kept
            for modality, files in self.sources.items()
            if (kept := {stem: source for stem, source in files.items() if stem in stems})
        }
        sessions = {stem: session for stem, session in self.sessions.items() if stem in stems}
        return replace(self, entries=entries, sessions=sessions, sources=sources)


def index_scans(
    roots: Sequence[Path],
    labels: Path | None,
    records: Records,
    finder: ScanFinder,
    max_gap_days: int | None,
    processed: Container[str],
) -> Index:
    issues = records.issues
    sites = find_sites(roots, issues, processed)
    ids = assign_unique_ids([(site.name, sub) for site in sites for sub in site.subjects()], issues)
    if labels:
        records.read_labels(labels, ids)
    index, alone = Index(subject_ids=ids), []
    for site in sites:
        own = {subject: ids[site.name, subject] for subject in site.subjects()}
        _read_tables(site, own, records)
        by_subject, dates = {}, {}
        for subject, participant_id in own.items():
            found = finder.find_sessions(
                site, subject, participant_id, records.site(participant_id) or site.name
            )
            by_subject[participant_id] = {v.session_id: v for v in found} or {
                None: Session(participant_id)
            }
            dates[participant_id] = {
                s: _list_scan_dates(site, subject, s) for s in by_subject[participant_id]
            }
        default_sites = dict.fromkeys(dates, site.name) if len(sites) > 1 else {}
        for participant_id, entries in records.list_entries(dates, default_sites).items():
            index.entries += entries
            sessions = by_subject[participant_id]
            donors = [e for e in entries if (t1w := sessions[e.session_id].t1w) and not t1w.problem]
            for entry in entries:
                session = sessions[entry.session_id]
                if donors and not session.t1w and (session.bold or session.dwi):
                    donor = find_nearest_day(
                        entry.day, (other.day for other in donors), max_gap_days
                    )
                    if donor is None:
                        alone.append(entry.stem)
                    else:
                        session = replace(session, t1w=sessions[donors[donor].session_id].t1w)
                index.sessions[entry.stem] = session
    if alone:
        issues.notes.append(
            f"No T1w is known to lie within {max_gap_days} days of {format_items(alone)}, which go "
            "to the template directly. Date the sessions (acq_time in sessions.tsv) or set "
            "`max_gap_days`."
        )
    note_unused(finder, sites, issues)
    index.unmatched = {
        suffix
        for suffix in finder.filtered
        if not any(getattr(session, suffix.lower(), True) for session in index.sessions.values())
    }
    return index


def _read_tables(site: Site, ids: dict[str, str], records: Records) -> None:
    issues, used = records.issues, cache(records.is_needed)

    def first(name: str) -> Path | None:
        paths = (directory / name for directory in site.table_directories)
        return next((path for path in paths if path.exists() or path.is_symlink()), None)

    sheets = {"participants.tsv": records.participants, "sessions.tsv": records.sessions}
    for name, sheet in sheets.items():
        if path := first(name):
            with collect_errors(issues.label_errors):
                joined = join_rows(read_subject_rows(path, used), ids, issues, as_labels=True)
                for participant_id, rows in joined.rows.items():
                    for row in rows:
                        sheet.add(participant_id, row)
    for subject, participant_id in ids.items():
        if path := first(f"{subject}/{subject}_sessions.tsv"):
            with collect_errors(issues.label_errors):
                for row in read_rows(path, *SESSION_COLUMNS, only=used):
                    records.sessions.add(participant_id, row)


def _list_scan_dates(site: Site, subject: str, session: str | None) -> list[DateCell]:
    """The times in the session's scans.tsv or, without any, the session's label."""
    if not session:
        return []
    directory = site.directory / subject / session
    with collect_errors([]):  # scans.tsv is optional, and so is a date.
        rows = read_rows(directory / f"{subject}_{session}_scans.tsv", "filename")
        times = ((row, row.cells.get("acq_time")) for row in rows)
        if cells := [DateCell(text, row.path, row.location) for row, text in times if text]:
            return cells
    return [DateCell(session.removeprefix("ses-"), site.directory, str(directory), is_label=True)]
