import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cdhgc.dataset.files import read_table, write_table
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.inference.final import write_final_model
from cdhgc.study.persistence.model_directory import read_model
from cdhgc.study.splits import count_class_sizes


@pytest.fixture(scope="module")
def task(run_task, tmp_path_factory):
    cohort = simulate_cohort(30, 16, "sc", effect=2)
    directory = tmp_path_factory.mktemp("task")
    return run_task(
        directory, cohort, ("linear", "cdhgc", "brainnn", "tangent"), repeats=2, folds=3
    )


def test_tables_begin_with_the_documented_columns(task):
    expected = {
        "metrics": "model metric mean sd ci_low ci_high",
        "predictions": "participant_id session_id model repeat fold label probability",
        "regions": "model region t p q",
        "hyperedges": "model family centre t p q",
        "confounds": "confound auc p",
    }
    for name, columns in expected.items():
        table = read_table(task / f"{name}.tsv")
        assert len(table) and " ".join(table.columns).startswith(columns)


def test_models_share_their_folds_and_metrics_follow_from_predictions(task):
    predictions = read_table(task / "predictions.tsv")
    folds = predictions.groupby(["repeat", "participant_id"])["fold"].agg(["nunique", "size"])
    assert folds.to_numpy().tolist() == [[1, 4]] * 60
    per_fold = predictions.query("model == 'tangent'").groupby(["repeat", "fold"])
    aucs = [roc_auc_score(fold["label"], fold["probability"]) for _, fold in per_fold]
    metrics = read_table(task / "metrics.tsv").set_index(["model", "metric"])
    assert metrics.loc[("tangent", "auc"), "mean"] == pytest.approx(np.mean(aucs))


def test_approximations_and_simulations_are_marked(task):
    summary = (task / "summary.txt").read_text()
    assert "SIMULATED" in summary and "brainnn*" in summary and "linear*" not in summary


def test_a_model_that_needs_sc_loses_its_score_with_anothers(task):
    use = read_table(task / "sc_use.tsv").set_index("model")
    assert use.loc["linear", "auc"] > 0.9 and use.loc["linear", "auc_swapped"] < 0.65
    assert "tangent" not in use.index


def test_when_site_explains_the_label_the_results_say_so_first(run_task, tmp_path):
    run_task(tmp_path, simulate_cohort(40, 12, "none", sites=2, site_bias=1, site_effect=3))
    summary = (tmp_path / "summary.txt").read_text()
    assert summary.splitlines()[1].startswith("WARNING: Site alone explains the label")
    assert "No model is shown to add anything" in summary
    assert read_table(tmp_path / "confounds.tsv").iloc[0, :2].tolist() == ["site", 1]


def test_a_tiny_cohort_with_a_duplicate_is_evaluated_with_warnings(run_task, tmp_path):
    cohort = simulate_cohort(8, 12)
    one, other = np.flatnonzero(cohort.labels)[:2]
    cohort.fc[other] = cohort.fc[one]
    run_task(tmp_path, cohort, ("linear", "cdhgc"))
    folds = (predictions := read_table(tmp_path / "predictions.tsv"))["fold"]
    assert folds[one] == folds[other] and folds.max() == 3
    assert count_class_sizes(predictions) == (4, 3)
    messages = " ".join(read_table(tmp_path / "warnings.tsv")["message"])
    assert "the same connectome" in messages and "3 folds in place of 5" in messages


def test_a_saved_model_carries_the_warning_of_uneven_exclusion(run_task, learner, tmp_path):
    cohort = simulate_cohort(20, 12)
    run_task(tmp_path, cohort)
    lost = pd.DataFrame({"participant_id": range(20), "label": 1, "included": False})
    write_table(tmp_path / "labelled.tsv", pd.concat([cohort.subjects.assign(included=True), lost]))
    write_final_model(tmp_path, learner())
    assert "20 of 30 positive" in " ".join(read_model(tmp_path / "models/linear")[1]["warnings"])


def test_leaving_sites_out_flags_them_and_survives_a_site_of_one_class(run_task, tmp_path):
    cohort = simulate_cohort(45, 12, "both", sites=3)
    cohort.subjects.loc[np.flatnonzero(cohort.labels)[:4], "site"] = "clinic"
    run_task(tmp_path, cohort, split="site", harmonise=True)
    assert read_table(tmp_path / "metrics.tsv")["mean"].notna().all()
    messages = " ".join(read_table(tmp_path / "warnings.tsv")["message"])
    assert "1 of 4 held-out sites have only one class" in messages
    assert "45 of 45 held-out scans passed partly or wholly unadjusted" in messages


def test_an_external_cohort_is_scored_and_shapes_nothing(run_task, tmp_path):
    cohort = simulate_cohort(60, 16, "both", sites=3)
    away = (cohort.subjects["site"] == "site3").to_numpy()
    both = run_task(tmp_path / "both", cohort, harmonise=True, external_sites=("site3",))
    home = run_task(tmp_path / "home", cohort.take(np.flatnonzero(~away)), harmonise=True)
    for name in ("predictions.tsv", "models/linear/weights.safetensors"):
        assert (both / name).read_bytes() == (home / name).read_bytes()
    external = read_table(both / "external_predictions.tsv")
    assert len(external) == away.sum() and not external["adjusted"].any()
    auc = read_table(both / "external_metrics.tsv").set_index("metric").loc["auc", "mean"]
    assert auc == pytest.approx(roc_auc_score(external["label"], external["probability"]))


def test_a_real_difference_beats_every_shuffle(run_task, tmp_path):
    run_task(tmp_path, simulate_cohort(30, 12, "both", effect=2), folds=2, permutations=9)
    row = read_table(tmp_path / "permutation.tsv").iloc[0]
    assert row["p"] == 0.1
    assert row["null_mean"] == pytest.approx(0.5, abs=0.15)


def test_failed_external_validation_leads_summary_and_reaches_saved_model(run_task, tmp_path):
    cohort = simulate_cohort(60, 16, "both", effect=2, sites=3)
    away = cohort.subjects["site"] == "site3"
    cohort.subjects.loc[away, "label"] = 1 - cohort.subjects["label"]
    run_task(tmp_path, cohort, folds=2, external_sites=("site3",))
    summary = " ".join((tmp_path / "summary.txt").read_text().split())
    assert summary.index("WARNING: External validation failed") < summary.index("Cross-validated")
    assert "in the external cohort, and is not shown to beat chance" in summary
    assert "Not checked, since no column gives them: head motion, relatives." in summary
    assert "External validation failed" in read_model(tmp_path / "models/linear")[1]["warnings"][0]
