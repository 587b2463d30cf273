"""The steps of one task: gather its subjects, train each model, evaluate and explain."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from cdhgc.dataset.derivatives import Stage
from cdhgc.dataset.selection import Sample, pair_sessions, select_earliest
from cdhgc.dataset.settings import Task
from cdhgc.dataset.subject_table import MODALITIES, Entry
from cdhgc.dataset.tables.reader import normalize_column_name
from cdhgc.dataset.tasks import label_of
from cdhgc.dataset.validation_issues import format_items
from cdhgc.jobs import assemble, evaluate, explain, final, permute, train
from cdhgc.planning.connectomes import ROOT, Connectomes
from cdhgc.planning.steps import Step
from cdhgc.planning.study import Study
from cdhgc.study.model_settings import resolve_settings
from cdhgc.study.registry import MODELS

Sessions = tuple[tuple[Entry, int | None], ...]


def plan_task(study: Study, name: str, connectomes: Connectomes) -> list[Step]:
    config, task = study.config, study.tasks[name]
    sessions = _list_labelled_sessions(study, task)
    modalities = _choose_modalities(study, sessions)
    models = tuple(m for m in config.models if set(MODELS[m].modalities) <= set(modalities))
    only = " and ".join(modalities).upper()
    if idle := [model for model in config.models if model not in models]:
        study.issues.notes.append(f"{name} uses {only} alone, so {format_items(idle)} cannot run.")
    samples = [
        s for s in _list_possible_samples(study, sessions, modalities) if s.label is not None
    ]
    skipped = assemble.describe_untrainable(samples, config.evaluation.protocol)
    directory = Path("tasks", name)
    saved_models = Path(config.output, directory).glob("models/*/model.json")
    if skipped and config.participants and any(saved_models):
        study.issues.notes.append(f"With these `participants`, {name} is left as it was. {skipped}")
        return []
    if not models:
        skipped = f"None of `models` can learn from {only} alone. Add one that can, such as linear."

    job = assemble.Job(
        root=ROOT,
        name=name,
        sessions=sessions,
        modalities=modalities,
        first_only=config.sessions == "first",
        max_gap_days=config.max_gap_days,
        protocol=config.evaluation.protocol,
        description=_describe_task(study, task),
        skipped=skipped,
        is_imported=bool(config.matrices),
    )
    stages: list[Stage] = [*modalities, "topology"] if "sc" in modalities else [*modalities]
    dependencies = [
        connectomes.regions,
        *connectomes.of([entry.stem for entry, _ in sessions], stages),
    ]
    extras = [directory / "cohort", directory / "labelled.tsv"]
    cohort = Step("assemble", {"task": name}, job, [directory / "task.json"], dependencies, extras)
    return [cohort] if skipped else [cohort, *_plan_models(study, name, models, cohort)]


def list_expected_samples(study: Study, task: Task) -> list[Sample]:
    """Who would be in the task if every scan passed QC."""
    sessions = _list_labelled_sessions(study, task)
    samples = _list_possible_samples(study, sessions, _choose_modalities(study, sessions))
    return select_earliest(samples) if study.config.sessions == "first" else samples


def _plan_models(study: Study, name: str, models: tuple[str, ...], cohort: Step) -> list[Step]:
    config, directory, gate = study.config, Path("tasks", name), cohort.outputs[0]
    evaluation = config.evaluation
    how = evaluation.protocol, resolve_settings(name, config.training), config.device

    numbers = tuple(range(1, evaluation.repeats + 1))
    # A GPU has room for all repeats in one stack. Apart, they spread over cores and nodes.
    batches = [numbers] if config.device.startswith("cuda") else [(each,) for each in numbers]

    def fitting(
        kind: str, job: Any, files: list[str], dependencies: list[Step], **wildcards: str
    ) -> Step:
        spec = MODELS[job.model]
        modules = [f"cdhgc.{spec.source.partition(':')[0]}"]
        wildcards = {"task": name, "model": job.model} | wildcards
        declared, *extras = (directory / file for file in files)
        return Step(kind, wildcards, job, [declared], dependencies, extras, spec, modules, gate)

    def summing(kind: str, job: Any, files: tuple[str, ...], dependencies: list[Step]) -> Step:
        declared, *extras = (directory / file for file in files)
        return Step(
            kind, {"task": name}, job, [declared], dependencies, extras, unless_skipped=gate
        )

    folds, finals, shuffles = [], [], []
    for model in models:
        repeats = [
            fitting(
                "train",
                train.Job(directory, model, batch, *how),
                [f"folds/{model}/repeat-{repeat}" for repeat in batch],
                [cohort],
                repeat=str(batch[0]),
            )
            for batch in batches
        ]
        folds += repeats
        job = final.Job(directory, model, *how)
        finals.append(fitting("final", job, [f"models/{model}"], [cohort, repeats[0]]))
        if evaluation.permutations:
            test = permute.Job(directory, model, evaluation.permutations, *how)
            shuffles.append(fitting("permute", test, [f"permutations/{model}.tsv"], [cohort]))
    scored = folds + shuffles + (finals if evaluation.external_sites else [])
    results = summing(
        "evaluate", evaluate.Job(directory, models, evaluation), assemble.RESULTS, scored
    )
    if evaluation.external_sites:
        results.modules = [module for step in finals for module in step.modules]
    reasons = explain.Job(directory, models, evaluation.repeats, evaluation.protocol)
    explained = summing("explain", reasons, assemble.EXPLANATIONS, folds)
    return [*folds, *finals, *shuffles, results, explained]


def _list_labelled_sessions(study: Study, task: Task) -> Sessions:
    """The labelled sessions of anyone who is ever in the task, with no task's label column left."""
    hidden = study.label_files.keys() - {"site", "age", "sex"}
    hidden = (hidden - set(study.config.evaluation.regress)) | {task.column}
    for role, titles in study.columns_used.items():  # A task on `gender` has no covariate `sex`.
        if normalize_column_name(task.column) in map(normalize_column_name, titles):
            hidden.add(role)
    sessions = []
    for entry in study.index.entries:
        if task.column in entry.facts:
            facts = {key: value for key, value in entry.facts.items() if key not in hidden}
            plain = Entry(entry.participant_id, entry.session_id, entry.day, facts)
            sessions.append((plain, label_of(task, entry.facts[task.column])))
    members = {entry.participant_id for entry, label in sessions if label is not None}
    return tuple(session for session in sessions if session[0].participant_id in members)


def _list_possible_samples(
    study: Study, sessions: Sessions, modalities: tuple[Stage, ...]
) -> list[Sample]:
    """The samples there would be if every scan passed QC."""
    return pair_sessions(sessions, modalities, study.index.has, study.config.max_gap_days)


def _choose_modalities(study: Study, sessions: Sessions) -> tuple[Stage, ...]:
    """What everyone in the task must have, so that all its models see the same subjects."""
    if study.config.modalities:
        return tuple(name for name in MODALITIES if name in study.config.modalities)

    def subject_count(*modalities: Stage) -> int:
        return len(
            {s.entry.participant_id for s in _list_possible_samples(study, sessions, modalities)}
        )

    needed = {
        name for model in study.config.models for name in MODELS[model].modalities or MODALITIES
    }
    commonest = max((name for name in MODALITIES if name in needed), key=subject_count)
    if len(needed) == 2 and 0 < subject_count(commonest) <= 2 * subject_count(*MODALITIES):
        return MODALITIES
    if len(needed) == 2 and subject_count(*MODALITIES):
        study.issues.notes.append(
            f"Only {subject_count(*MODALITIES)} of {subject_count(commonest)} subjects have both "
            "FC and SC. To study those, set `modalities: [fc, sc]`."
        )
    return (commonest,)


def _describe_task(study: Study, task: Task) -> dict[str, Any]:
    config = study.config
    replayed: dict[str, Any] = {
        "atlas": config.atlas,
        "topology": asdict(config.topology),
        "max_gap_days": config.max_gap_days,
        "columns": asdict(config.columns),
    }
    if config.matrices:
        replayed["bold"] = {"max_mean_fd": config.bold.max_mean_fd}
        replayed["dwi"] = {"max_mean_fd": config.dwi.max_mean_fd}
    else:
        replayed |= {name: asdict(getattr(config, name)) for name in ("anat", "bold", "dwi")}
    return asdict(task) | {
        "label_source": ", ".join(sorted(study.label_files.get(task.column, ()))),
        "columns_used": study.columns_used,
        "simulated": study.simulated,
        "atlas": None if config.matrices or not study.atlas else study.atlas.name,
        "preprocessing": replayed,
    }
