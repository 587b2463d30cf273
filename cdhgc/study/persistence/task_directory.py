"""Read what training left in a task's directory, and write the tables beside it."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cdhgc.dataset.files import read_table, write_table, write_text
from cdhgc.study.cohort import open_cohort
from cdhgc.study.evaluation import tables as evaluation
from cdhgc.study.evaluation.summary import summarise_task
from cdhgc.study.explanation.localisation import localise_differences
from cdhgc.study.explanation.ranking import explain_hyperedges, explain_regions
from cdhgc.study.persistence.model_directory import read_model
from cdhgc.study.settings import EvaluationSettings, Protocol
from cdhgc.study.splits import count_class_sizes
from cdhgc.study.training.adjustment import Adjustment
from cdhgc.study.training.crossvalidation import HeldOut, load_training, split_external


def write_results(task: Path, models: Sequence[str], settings: EvaluationSettings) -> None:
    cohort, external = split_external(open_cohort(task / "cohort"), settings)
    runs = {model: _load_runs(task, model, settings.repeats) for model in models}
    scores: evaluation.Scores = {name: [run.scores for run in each] for name, each in runs.items()}
    history = {
        name: evaluation.concat_by_repeat([run.history for run in runs[name]]) for name in runs
    }
    nulls = {
        model: read_table(task / "permutations" / f"{model}.tsv")
        for model in models
        if settings.permutations
    }
    external_scores = {
        model: read_model(task / "models" / model)[0].score(external)
        for model in models
        if len(external)
    }
    parts = [
        evaluation.evaluate_models(cohort, scores, settings),
        evaluation.evaluate_exclusions(read_table(task / "labelled.tsv")),
        evaluation.evaluate_external(external.subjects, external_scores),
        evaluation.evaluate_permutations(cohort.subjects, scores, nulls),
        {"history": evaluation.concat_by_model(history)},
    ]
    tables = {name: table for part in parts for name, table in part.items()}
    warnings = pd.concat([part["warnings"] for part in parts if "warnings" in part])
    tables["warnings"] = warnings.sort_values("level", ascending=False, kind="stable")
    for name, table in tables.items():
        write_table(task / f"{name}.tsv", table)
    description = json.loads((task / "task.json").read_bytes())
    write_text(
        task / "summary.txt",
        summarise_task(description, count_class_sizes(cohort.subjects), tables),
    )


def write_explanations(task: Path, models: Sequence[str], repeats: int, protocol: Protocol) -> None:
    cohort = load_training(task, protocol)
    # Nothing is predicted here, so the adjustment, which is given no label, may see everyone.
    localised = localise_differences(Adjustment.fit(cohort, protocol).apply(cohort))
    tables: dict[str, evaluation.Tables] = {"regions": {}, "hyperedges": {}, "members": {}}
    for model in models:
        runs = _load_runs(task, model, repeats)
        tables["regions"][model] = explain_regions(cohort, runs, localised)
        hyperedges = explain_hyperedges(cohort, runs, localised)
        tables["hyperedges"][model], tables["members"][model] = hyperedges
    for name, parts in tables.items():
        write_table(task / f"{name}.tsv", evaluation.concat_by_model(parts))


def _load_runs(task: Path, model: str, repeats: int) -> list[HeldOut]:
    return [HeldOut.load(task, model, repeat) for repeat in range(1, repeats + 1)]
