"""Read the study that a config describes: its sessions, its tasks and what is wrong with it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cdhgc.config import Config
from cdhgc.dataset.atlas import Atlas, load_atlas
from cdhgc.dataset.bids.annex import read_keys
from cdhgc.dataset.bids.sessions import ScanFinder
from cdhgc.dataset.index import Index, index_scans
from cdhgc.dataset.matrices.index import index_matrices
from cdhgc.dataset.matrices.reader import read_matrix
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.settings import Columns, Overrule, Task
from cdhgc.dataset.subject_table import Entry
from cdhgc.dataset.tables.identifiers import Matcher, strip_entity_prefix
from cdhgc.dataset.tables.kinship import assign_fold_groups
from cdhgc.dataset.tables.labels import Records
from cdhgc.dataset.tables.reader import Row, normalize_column_name
from cdhgc.dataset.tasks import check_task, derive_tasks
from cdhgc.dataset.validation_issues import ValidationIssues, collect_errors, format_items
from cdhgc.planning.steps import STATE

DEMO_DIRECTORY = Path("sourcedata", "demo")  # Within the output directory.
ANNEX_KEYS = STATE / "annex-keys.txt"


@dataclass
class Study:
    """`overruled` is keyed by session and modality, and `label_files` by column.

    `processed` are the git-annex keys that earlier runs recorded. `columns_used` has the titles of
    the columns that supplied each role, such as `site`.
    """

    config: Config
    issues: ValidationIssues
    index: Index
    processed: frozenset[str]
    atlas: Atlas | None = None
    tasks: dict[str, Task] = field(default_factory=dict)
    label_files: dict[str, set[str]] = field(default_factory=dict)
    overruled: dict[tuple[str, str], Overrule] = field(default_factory=dict)
    columns_used: dict[str, list[str]] = field(default_factory=dict)
    simulated: bool = False

    @property
    def sources(self) -> list[Path]:
        """The tables of matrices, or the BIDS roots. The demo has none."""
        config = self.config
        return [] if config.is_demo else list(map(Path, config.matrices or config.bids))

    @cached_property
    def cohort_bytes(self) -> int:
        """About how much memory everyone's FC, SC and topology take together."""
        regions = len(self.atlas.names) if self.atlas else 0
        for sources in self.index.sources.values():
            with collect_errors([]):
                regions = len(read_matrix(next(iter(sources.values())).path)[0])
        return len(self.index.entries) * 3 * 4 * regions**2


def read_study(config: Config) -> Study:
    """Raises nothing that the user could fix: that is all in the study's `issues`."""
    issues = ValidationIssues()
    columns = [task.column for task in (config.tasks or {}).values()]
    columns += ["diagnosis"] * (config.is_demo or not columns)
    records = Records(config.columns, list(dict.fromkeys(columns)), issues)
    records.covariates += config.evaluation.regress
    processed = read_keys(config.output / ANNEX_KEYS)
    index = _index_sources(config, records, processed)
    by_site = config.evaluation.split == "site" or bool(config.evaluation.external_sites)
    assign_fold_groups(index.entries, index.subject_ids, records, sources_are_sites=by_site)
    study = Study(config, issues, index, processed, label_files=records.label_files)
    study.columns_used = {role: [*each.values()] for role, each in records.columns_used.items()}
    study.simulated = _is_simulated(config)
    with collect_errors(issues.errors):
        study.atlas = load_atlas(config.atlas)
    if study.index.entries:
        _find_tasks(study, records)
        _apply_choices(study)
    return study


def _index_sources(config: Config, records: Records, processed: frozenset[str]) -> Index:
    labels = Path(config.labels) if config.labels else None
    if config.matrices:
        return index_matrices(list(map(Path, dict.fromkeys(config.matrices))), labels, records)
    if not config.is_demo:
        finder = ScanFinder(config.filters, config.bold.task, config.metadata)
        roots = list(map(Path, dict.fromkeys(config.bids)))
        return index_scans(roots, labels, records, finder, config.max_gap_days, processed)

    from cdhgc.simulate.demo import plan_demo

    sessions, subjects = plan_demo(DEMO_DIRECTORY, config.demo)
    for line, cells in enumerate(subjects.astype(str).to_dict("records"), 2):
        row = Row(DEMO_DIRECTORY / "participants.tsv", line, {str(k): v for k, v in cells.items()})
        records.participants.add(cells["participant_id"], row)
    ids = {("", session.participant_id): session.participant_id for session in sessions}
    if labels:
        records.read_labels(labels, ids)
    listed = records.list_entries({subject: {None: []} for subject in ids.values()}, {})
    entries = [entry for (entry,) in listed.values()]
    return Index(entries, {session.stem: session for session in sessions}, subject_ids=ids)


def _is_simulated(config: Config) -> bool:
    directories = [Path(table).parent for table in config.matrices or ()] or map(Path, config.bids)
    for directory in directories:
        with collect_errors([]):
            if read_json(directory / "dataset_description.json").get("Simulated") is True:
                return True
    return config.is_demo


def _find_tasks(study: Study, records: Records) -> None:
    config, problems = study.config, study.issues.label_errors

    def values(column: str) -> list[str]:
        return [str(entry.facts[column]) for entry in study.index.entries if column in entry.facts]

    for key, column in vars(config.columns).items():
        is_default = column == getattr(Columns, key)
        if not is_default and normalize_column_name(column) not in records.known_columns:
            found = format_items(sorted(records.known_columns), 20)
            problems.append(f"columns.{key}: no table has a column `{column}`. They have {found}.")

    sites = set(values("site"))
    if unknown := sorted(set(config.evaluation.external_sites) - sites):
        found = format_items(sorted(sites), 20) or "not given"
        problems.append(
            f"evaluation.external_sites names {format_items(unknown)}, where nobody was scanned. "
            f"The sites are: {found}."
        )

    if config.tasks is not None:
        unmet: list[str] = []
        for name, task in config.tasks.items():
            with collect_errors(unmet):
                check_task(name, task, values(task.column), records.known_columns)
        # A config that was written for one's own study can be tried on the demo first.
        if not (unmet and config.is_demo and not config.labels):
            study.tasks = config.tasks
            problems += unmet
            return
        study.issues.notes.append(
            f"The demo lacks the groups of {format_items(config.tasks)}, so it runs its own task "
            "instead."
        )
    with collect_errors(problems):
        study.tasks = derive_tasks(values("diagnosis"))
    if not study.tasks and not problems:
        found = format_items(Counter(values("diagnosis")))
        others = format_items(sorted(records.known_columns - {"participant_id", "fc", "sc"}), 20)
        study.issues.notes.append(
            "No model is trained, since "
            + (f"everyone's diagnosis is {found}." if found else "nobody has a `diagnosis`.")
            + (
                f" To use another column ({others}), define `tasks`."
                if others and not found
                else ""
            )
        )


def _apply_choices(study: Study) -> None:
    """Apply `overrule` and `participants`, each of which must name subjects who exist."""
    config, entries = study.config, study.index.entries
    subject = Matcher((entry.participant_id for entry in entries), as_labels=True)
    session = Matcher((entry.stem for entry in entries if entry.session_id), as_labels=True)
    by_name = defaultdict(list)
    for entry in entries:
        for name in {entry.participant_id, entry.stem}:
            by_name[name].append(entry)

    def named(key: str, typed: str) -> list[Entry]:
        who, stem = subject(typed), session(typed) if key == "overrule" else None
        found = by_name[who or stem or ""]
        # YAML reads an unquoted 010 as the octal number 8.
        octal = subject(f"{int(typed):o}") if re.fullmatch(r"[1-9]\d*", typed) else None
        if octal and octal != who and strip_entity_prefix(octal).startswith("0"):
            study.issues.errors.append(f"{key}: {typed} could mean {octal}. Write ids with sub-.")
        elif not found:
            known = format_items(dict.fromkeys(entry.participant_id for entry in entries), 4)
            study.issues.errors.append(f"{key}: the study has no {typed}. It has {known}.")
        return found

    for typed, choice in sorted(config.overrule.items(), key=lambda item: "ses-" in item[0]):
        choices = choice if isinstance(choice, dict) else {"fc": choice, "sc": choice}
        for entry in named("overrule", typed):
            study.overruled |= {(entry.stem, name): how for name, how in choices.items()}
    if config.participants:
        chosen = {
            e.participant_id for typed in config.participants for e in named("participants", typed)
        }
        study.index = study.index.of(chosen)
