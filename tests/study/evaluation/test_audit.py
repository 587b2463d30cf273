import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.evaluation.audit import Audit, count_exclusions
from cdhgc.study.evaluation.warnings import check_confounds, check_exclusion_balance


@pytest.fixture
def cohort():
    return simulate_cohort(120, 12, "none", sites=4)


def scores(values):
    return [pd.DataFrame({"fold": np.arange(len(values)) % 5, "log_odds": values})]


def test_each_kind_of_confound_is_found(cohort):
    label, rng = cohort.labels, np.random.default_rng(0)
    cohort.subjects["mean_fd"] = rng.normal(size=120) - label
    cohort.subjects["tr"] = np.where(label, 2.0, rng.choice([1.0, 3.0], 120))
    cohort.subjects["fc_route"] = np.where(label & (np.arange(120) % 2), "template", "t1w")
    cohort.subjects["moca"] = label
    cohort.fc[label == 1, 0], cohort.fc[label == 1, :, 0] = np.nan, np.nan
    table = Audit.of(cohort).table().set_index("confound")

    assert table.loc["mean_fd", "auc"] == pytest.approx(
        roc_auc_score(label, -cohort.subjects["mean_fd"])
    )
    assert table.loc[["tr", "fc_missing_regions", "all"], "auc"].tolist() == [1, 1, 1]
    found = set(table.index[table["q"] < 0.05])
    assert found == {"mean_fd", "tr", "fc_route", "fc_missing_regions", "all"}


def test_clinical_columns_are_no_confounds(cohort):
    plain, ill = Audit.of(cohort).table().set_index("confound"), cohort.labels == 1
    cohort.subjects["illness_duration"] = 5.0 * ill
    cohort.subjects["onset_age"] = cohort.subjects["mean_fd"] = np.where(
        ill, np.arange(120), np.nan
    )
    table = Audit.of(cohort).table().set_index("confound")
    assert set(table.index) == {*plain.index, "mean_fd"}
    assert table.loc["all", "auc"] == plain.loc["all", "auc"]


@pytest.mark.parametrize("name", ["func_mean_fd", "fd_mean", "meanfd", "motion", "n_volumes"])
def test_confounds_are_found_under_their_usual_names(cohort, name):
    cohort.subjects[name] = 1.0 + cohort.labels
    assert Audit.of(cohort).table().set_index("confound").loc[name, "auc"] == 1


def test_a_new_scanner_at_conversion_is_found(cohort):
    session = np.arange(120) // 60
    cohort.subjects["participant_id"] = np.tile(cohort.subjects["participant_id"][:60], 2)
    cohort.subjects["label"], cohort.subjects["site"] = session, np.where(session, "new", "old")
    assert Audit.of(cohort).table().set_index("confound").loc["site", "auc"] == 1


def test_many_small_sites_are_not_mistaken_for_a_confound(cohort):
    cohort.subjects["site"] = (np.arange(120) // 3).astype(str)
    audit = Audit.of(cohort)
    assert audit.table().set_index("confound").loc["site", "auc"] < 0.62
    assert not list(
        check_confounds(audit.table(), audit.compute_added_value({"a": scores(cohort.labels)}))
    )


def test_a_model_that_only_reads_age_adds_nothing(cohort):
    label, (ageing, noise) = cohort.labels, np.random.default_rng(0).normal(size=(2, 120))
    cohort.subjects["age"] = 60 + 5 * (ageing + 1.5 * label)
    models = {"age": scores(cohort.subjects["age"] + noise), "brain": scores(2 * label + noise)}
    table = Audit.of(cohort).compute_added_value(models)
    assert table["auc_model"].min() > 0.8
    assert table["adds"].tolist() == [False, True]


def test_exclusions_count_subjects_by_class_and_site():
    labelled = pd.DataFrame(
        {
            "participant_id": [*range(40), 0],
            "label": [1] * 20 + [0] * 20 + [1],
            "site": ["a", "b"] * 20 + ["a"],
            "included": [False] * 11 + [True] * 30,
        }
    )
    table = count_exclusions(labelled)
    assert table.to_numpy().tolist()[:4] == [
        ["all", 0, 20, 0],
        ["all", 1, 20, 10],
        ["a", 0, 10, 0],
        ["a", 1, 10, 5],
    ]
    assert "10 of 20 positive and 0 of 20 negative" in next(check_exclusion_balance(table))[1]
