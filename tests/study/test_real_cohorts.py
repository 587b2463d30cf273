"""The real cohorts, with two epochs for each network. docs/results.md has the full runs."""

import numpy as np
import pandas as pd
import pytest

from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.metrics import compute_mean_auc
from cdhgc.study.registry import MODELS
from cdhgc.study.training.crossvalidation import score_out_of_fold

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def cohorts(shared_data):
    def load(directory):
        subjects = pd.read_csv(directory / "participants.tsv", sep="\t")
        subjects["label"] = subjects["diagnosis"].isin(["ASD", "SCZ"]).astype(int)
        stacks = {
            name: np.array([np.load(directory / file) for file in subjects[name]], dtype=np.float32)
            for name in subjects.columns.intersection(["fc", "sc"])
        }
        if "sc" in stacks:
            stacks["topology"] = (stacks["sc"] > 0).astype(np.float32)
        return Cohort(subjects, pd.read_csv(directory / "regions.tsv", sep="\t"), **stacks)

    names = ("lausanne_schizophrenia", "ucla_autism", "abide1_aal116")
    return {name: load(shared_data / "cohorts" / name) for name in names}


@pytest.mark.parametrize(
    ("name", "model"),
    [*(("lausanne_schizophrenia", model) for model in MODELS), ("ucla_autism", "cdhgc")],
)
def test_every_model_scores_real_subjects(cohorts, learner, name, model):
    scores = score_out_of_fold(cohorts[name], learner(model, folds=2))
    assert np.isfinite(scores["log_odds"]).all()
    assert scores.groupby("fold")["log_odds"].nunique().min() > 1


@pytest.mark.parametrize(
    ("name", "model", "low", "high"),
    [
        ("abide1_aal116", "linear", 0.68, 0.76),  # Dadi et al. 2019 report 0.66 and 0.71.
        ("abide1_aal116", "tangent", 0.68, 0.76),
        ("ucla_autism", "linear", 0.35, 0.7),  # Near chance: more would suggest a leak.
    ],
)
def test_simple_models_score_as_they_do_elsewhere(cohorts, learner, name, model, low, high):
    cohort = cohorts[name]
    assert low < compute_mean_auc(cohort.subjects, score_out_of_fold(cohort, learner(model))) < high
