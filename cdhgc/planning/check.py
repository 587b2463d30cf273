"""The `check` that precedes every run: all of a study's problems at once, and what will be done."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from cdhgc.dataset.atlas import UNNAMED_ATLAS
from cdhgc.dataset.bids.validation import check_atlas, check_fieldmaps, check_scans
from cdhgc.dataset.matrices.imported import import_cohort
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.dataset.tables.columns import describe_columns
from cdhgc.dataset.validation_issues import ValidationIssues, collect_errors, format_items
from cdhgc.errors import InputError
from cdhgc.planning.learning import list_expected_samples
from cdhgc.planning.motion import find_motion_exclusions
from cdhgc.planning.study import Study


def check_study(
    study: Study, *, with_labels: bool, open_files: bool = True, gone: Collection[Path] = ()
) -> str:
    """Describe the study, or raise an `InputError` that lists all that is wrong with it.

    A run whose connectomes are up to date need not `open_files`: cohort.tsv has what they held.
    The scans that are `gone` have results, and so will not be excluded.
    """
    config, index = study.config, study.index
    found = ValidationIssues(list(study.issues.errors), notes=list(study.issues.notes))
    (found.errors if with_labels else found.notes).extend(study.issues.label_errors)
    if gone:
        names = format_items(sorted(path.name for path in gone), 4)
        found.notes.append(f"These scans cannot be read now, and their results are kept: {names}.")
    excluded: list[str] = []
    repairs: list[str] = []
    unusable_fieldmaps: list[str] = []
    if open_files and config.matrices and study.atlas and index.sources:
        of_matrices = ValidationIssues()
        is_named = config.atlas != UNNAMED_ATLAS
        cohort, _ = import_cohort(index.sources, study.atlas, of_matrices, is_atlas_named=is_named)
        found.errors += of_matrices.errors
        found.notes += of_matrices.notes
        files = [matrix for matrices in cohort.values() for matrix in matrices.values()]
        excluded = [problem for matrix in files for problem in matrix.problems]
        moving = find_motion_exclusions(study).items()
        excluded += [f"{modality.upper()} of {stem}: {why}" for (stem, modality), why in moving]
        counts = Counter(note for matrix in files for note in matrix.notes)
        repairs = [f"{note} ({count} files)" for note, count in counts.items()]
    elif open_files and not config.matrices:
        if study.atlas and Path(config.atlas).is_absolute():
            with collect_errors(found.errors):
                check_atlas(study.atlas)
        if not config.is_demo and index.sessions:
            usable, excluded, repairs = check_scans(index.sessions.values(), gone)
            unusable_fieldmaps = check_fieldmaps(index.sessions.values(), gone)
            if not (usable or excluded or study.processed or gone):
                found.errors.append(
                    "The dataset has no T1w, BOLD or DWI scan that the config selects."
                )

    sections = [
        _format_section("Notes", list(dict.fromkeys(found.notes))),
        _format_section("To be excluded (cohort.tsv will have the reasons)", excluded, 25),
        _format_section("Field maps that will not be used", unusable_fieldmaps, 5),
        _format_section(
            "To be repaired or skipped (the sidecars will have the record)", repairs, 5
        ),
    ]
    if found.errors:
        raise InputError(
            "\n".join(filter(None, [*sections, _format_section("To fix first", found.errors)]))
        )
    return "\n".join(filter(None, [*_format_overview(study), *sections]))


def _format_overview(study: Study) -> list[str]:
    index = study.index
    subjects = {entry.participant_id for entry in index.entries}
    have = {m: sum(index.has(entry.stem, m) for entry in index.entries) for m in MODALITIES}
    if study.config.matrices:
        contents = f"{have['fc']} with FC, {have['sc']} with SC"
    else:
        t1w = sum(session.t1w is not None for session in index.sessions.values())
        contents = f"{t1w} with T1w, {have['fc']} with BOLD, {have['sc']} with DWI"
    kind = "Simulated study" if study.simulated else "Study"
    size = "1 subject" if len(subjects) == 1 else f"{len(subjects)} subjects"
    if len(index.entries) > len(subjects):
        size += f" in {len(index.entries)} sessions"
    lines = [f"{kind}: {size} ({contents}).", describe_columns(study.columns_used)]
    for modality in MODALITIES:
        if 0 < have[modality] < len(index.entries):
            lacking = (entry.stem for entry in index.entries if not index.has(entry.stem, modality))
            lines.append(f"No {modality.upper()} for {format_items(lacking)}.")
    for column in dict.fromkeys(task.column for task in study.tasks.values()):
        if unlabelled := [entry.stem for entry in index.entries if column not in entry.facts]:
            lines.append(f"No {column} for {format_items(unlabelled)}.")
    for name, task in study.tasks.items():
        labels = {(s.entry.participant_id, s.label) for s in list_expected_samples(study, task)}
        sizes = Counter(label for _, label in labels)
        lines.append(
            f"Task {name}: {'/'.join(task.positive)} (n = {sizes[1]}) against "
            f"{'/'.join(task.negative)} (n = {sizes[0]}) before QC, from {task.column} in "
            f"{format_items(sorted(study.label_files.get(task.column, ())))}."
        )
    return lines


def _format_section(title: str, items: list[str], most: int = 100) -> str:
    lines = ["  - " + item.replace("\n", "\n    ") for item in items[:most]]
    if len(items) > most:
        lines.append(f"  - and {len(items) - most} more")
    return "\n".join([f"{title}:", *lines]) if items else ""
