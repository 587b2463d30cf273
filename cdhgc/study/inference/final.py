"""Make a task's final model, and describe it for whoever receives the directory."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from cdhgc.dataset.files import read_table
from cdhgc.study.cohort import Cohort, open_cohort
from cdhgc.study.evaluation.metrics import Performance
from cdhgc.study.evaluation.tables import evaluate_exclusions, evaluate_external, evaluate_models
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.calibration import Calibration
from cdhgc.study.persistence.model_directory import pack_atlas, save_model
from cdhgc.study.splits import count_class_sizes
from cdhgc.study.training.crossvalidation import HeldOut, split_external
from cdhgc.study.training.pipeline import Learner

# The rest of task.json names subjects who were left out, and files on the trainer's machine.
_SHARED = (
    *("name", "column", "positive", "negative", "simulated"),
    *("atlas", "preprocessing", "fisher_z"),
)


def write_final_model(task: Path, learner: Learner) -> None:
    """Calibration and performance come from the first repeat, so more repeats retrain nothing."""
    directory = task / "models" / learner.model
    cohort, external = split_external(open_cohort(task / "cohort"), learner.protocol)
    scores = HeldOut.load(task, learner.model, 1).scores
    model = CalibratedModel.fit(cohort, learner, scores)
    external_scores = {learner.model: model.score(external)} if len(external) else {}
    audits = (
        evaluate_models(cohort, {learner.model: [scores]}, learner.protocol),
        evaluate_exclusions(read_table(task / "labelled.tsv")),
        evaluate_external(external.subjects, external_scores),
    )
    warnings = pd.concat(tables["warnings"] for tables in audits)
    description = json.loads((task / "task.json").read_bytes())
    shared = {key: description.get(key) for key in _SHARED}
    if replayed := shared["preprocessing"]:
        replayed["atlas"] = pack_atlas(replayed["atlas"], directory)
    about = {
        "task": shared,
        "people": dict(
            zip(("negative", "positive"), count_class_sizes(cohort.subjects), strict=True)
        ),
        "performance": _measure_performance(cohort, scores).to_dict("records"),
        "warnings": warnings.query("level == 'warning'")["message"].tolist(),
    }
    save_model(model, directory, about)


def _measure_performance(cohort: Cohort, scores: pd.DataFrame) -> pd.DataFrame:
    """That of the probabilities which `predict` gives, each fold calibrated on the others."""
    standardised, folds = scores["standardised"].to_numpy(), scores["fold"].to_numpy()
    log_odds = np.empty(len(scores))
    for own in np.unique(folds)[:, None] == folds:
        others = Calibration.fit(standardised[~own], cohort.labels[~own], cohort.weights[~own])
        log_odds[own] = others.log_odds(standardised[own])[0]
    raw, calibrated = (
        Performance.of(cohort.subjects, [each]).table()
        for each in (scores, scores.assign(log_odds=log_odds))
    )
    # A slope of 0 would erase the order that an AUC measures.
    table = calibrated.mask(raw["metric"].str.startswith("auc"), raw, axis=0)
    return table[["metric", "mean", "ci_low", "ci_high"]].dropna()
