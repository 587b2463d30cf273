import pandas as pd
import pytest

from cdhgc.report import answers, task_tables
from cdhgc.report.results import Study, Task


def task_of(
    low=0.7,
    subjects=100,
    confound_q=0.5,
    adds=True,
    permutation_p=None,
    shuffles=99,
    recorded=("site", "age", "sex", "motion", "relatives"),
    confound_auc=0.6,
    external=None,
):
    scores = {"linear": 0.99, "cdhgc": 0.9, "cdhgc-plus": 0.8}
    tables = {
        "metrics": [
            {"model": model, "metric": metric, "mean": mean, "ci_low": low, "ci_high": 1, "sd": 0}
            | {
                "title": model,
                "kind": "ours" if "cdhgc" in model else "simple",
                "approximate": False,
            }
            for model, mean in scores.items()
            for metric in ("acc", "sen", "spe", "bacc", "auc")
        ],
        "predictions": [{"participant_id": row, "label": row % 2} for row in range(subjects)],
        "confounds": [
            {"confound": name, "group": name, "auc": confound_auc, "n": 9}
            | {"p": confound_q, "q": confound_q}
            for name in recorded
            if name != "relatives"
        ],
        "added_value": [{"model": "cdhgc-plus", "adds": adds, "p": 0.01}],
        "permutation": [{"model": "cdhgc-plus", "p": permutation_p, "permutations": shuffles}]
        if permutation_p
        else [],
        "comparisons": [
            {"model": "linear", "reference": "cdhgc-plus", "metric": "auc", "difference": 0.19}
            | {"ci_low": 0.1, "ci_high": 0.3, "p": 0.01, "q": 0.02}
        ],
        **{name: [] for name in ("warnings", "external_metrics", "sc_use", "exclusions")},
    }
    if external:
        tables["external_predictions"] = tables["predictions"][:40]
        tables["external_metrics"] = [
            row | {"mean": (mean := external.get(row["metric"], 0.9)), "ci_low": mean - 0.1}
            for row in tables["metrics"]
        ]
    frames = {name: pd.DataFrame(rows) for name, rows in tables.items()}
    description = {"positive": "AD", "negative": ["NC", "CN"], "modalities": ["fc"]}
    description["columns_used"] = {name: [name.upper()] for name in recorded}
    return Task("t", None, description, frames)


def test_the_headline_is_the_recommended_model_and_not_the_best():
    answer = answers.assess_performance(task_of())
    assert answer.headline == "AUC 0.80"
    detail = " ".join(answer.detail.split())
    assert detail.endswith("cdhgc-plus on held-out subjects: AD (n = 50) against NC/CN (n = 50).")
    assert ("neutral", "linear: AUC 0.99") in answer.points


def test_differences_are_the_lead_minus_the_other():
    row = task_tables.tabulate_task(task_of())["differences"].data.iloc[0]
    assert row[["reference", "difference", "ci_low", "ci_high"]].tolist() == [
        "linear",
        -0.19,
        -0.3,
        -0.1,
    ]


def test_no_model_is_said_to_beat_confounds_that_were_never_recorded():
    assert "Beyond confounds, p" in task_tables.tabulate_task(task_of())["checks"].headings
    unrecorded = task_tables.tabulate_task(task_of(confound_q=float("nan")))
    assert "Beyond confounds, p" not in unrecorded["checks"].headings


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Checks passed"),
        ({"low": 0.45}, "Inconclusive"),
        ({"low": float("nan")}, "Inconclusive"),
        ({"permutation_p": 0.2}, "Inconclusive"),
        ({"permutation_p": 0.2, "shuffles": 4}, "Checks passed"),
        ({"subjects": 20}, "With care"),
        ({"confound_q": 0.01}, "With care"),
        ({"confound_q": float("nan")}, "With care"),
        ({"adds": False}, "With care"),
        ({"recorded": ("age", "sex", "motion", "relatives")}, "Partly checked"),
        ({"recorded": ("site", "age", "sex", "motion")}, "Partly checked"),
    ],
)
def test_trust_needs_every_check(changes, headline):
    assert answers.assess_reliability(task_of(**changes)).headline == headline


def test_trust_answer_names_used_columns_and_missing_checks():
    points = answers.assess_reliability(task_of(recorded=("age", "sex"))).points
    assert ("caution", "Not checked: site, head motion and relatives") in points
    assert ("neutral", "Columns used: age from AGE, sex from SEX") in points


@pytest.mark.parametrize(
    ("changes", "first_answer", "score"),
    [
        ({}, "Yes", "AUC 0.80"),
        ({"low": 0.45}, "No", "AUC 0.80"),
        ({"permutation_p": 0.2}, "No", "AUC 0.80"),
        ({"external": {"auc": 0.9}}, "Yes", "AUC 0.80"),
        ({"external": {"auc": 0.7}}, "Yes", "AUC 0.70"),
        ({"external": {"auc": 0.52}}, "No", "AUC 0.52"),
        ({"external": {"auc": 0.75, "bacc": 0.5}}, "No", "AUC 0.75"),
        ({"confound_auc": 0.99, "confound_q": 1e-9}, "No", "Confounded"),
    ],
)
def test_headline_is_least_favourable_result(changes, first_answer, score):
    task = task_of(**changes)
    cohort = pd.DataFrame({"participant_id": [1], "fc_status": "included", "sc_status": "missing"})
    assert (
        answers.assess_outcome(Study(None, {}, cohort, None, [], [task])).headline == first_answer
    )
    assert answers.assess_performance(task).headline == score
