import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.significance import (
    compute_held_out_t,
    compute_overlap_p,
    compute_q_values,
)
from cdhgc.study.explanation.localisation import localise_differences
from cdhgc.study.explanation.ranking import explain_hyperedges, explain_regions
from cdhgc.study.training.crossvalidation import HeldOut, cross_validate


def test_within_one_fold_the_statistic_is_students_t():
    values, labels = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 2
    values[:7, 0] = np.nan
    expected = stats.ttest_ind(values[labels == 1], values[labels == 0], nan_policy="omit")
    t, dof = compute_held_out_t(pd.DataFrame(values), labels, np.ones(30))
    np.testing.assert_allclose([t, dof], [expected.statistic, expected.df])


def test_a_folds_own_offset_and_scale_do_not_matter():
    values, rows = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30)
    labels, folds = rows % 2, rows % 3
    moved = values * 10.0 ** folds[:, None] + folds[:, None]
    np.testing.assert_allclose(
        *(compute_held_out_t(pd.DataFrame(v), labels, folds) for v in (values, moved))
    )


@pytest.mark.parametrize("features", [1, 5, 40])
def test_p_values_hold_under_the_null(features):
    """2,000 regions, each scored by the training folds' mean difference in its own features."""
    data = np.random.default_rng(0).normal(size=(50, 2000, features))
    labels, folds = np.arange(50) % 2, np.arange(50) // 10
    evidence = np.empty((50, 2000))
    for test in np.arange(5)[:, None] == folds:
        direction = np.tensordot(labels[~test] - 0.5, data[~test], axes=1)
        evidence[test] = np.sum(data[test] * direction, axis=2)
    t, dof = compute_held_out_t(pd.DataFrame(evidence), labels, folds)
    assert np.mean(stats.t.sf(t, dof) < 0.01) > 0.012
    assert np.mean(compute_overlap_p(t, dof) < 0.01) <= 0.012


def test_untested_values_do_not_count_towards_the_fdr():
    np.testing.assert_allclose(
        compute_q_values(np.array([0.01, np.nan, 0.04])), [0.02, np.nan, 0.04]
    )


@pytest.mark.parametrize("difference", ["fc", "sc"])
def test_planted_regions_lead_the_table(learner, difference):
    cohort = simulate_cohort(80, 40, difference)
    table = explain_regions(cohort, list(cross_validate(cohort, learner())))
    planted = table[(table["index"] - 1).isin(get_planted_regions(40))]
    assert (planted["rank"] <= 10).sum() >= 4
    assert planted["q"].median() < 0.05
    assert planted["stability"].mean() > 2 * table["stability"].mean()


def test_a_hyperedge_reports_the_member_that_patients_swap():
    labels = np.arange(40) % 2
    scores = pd.DataFrame(
        {"participant_id": range(40), "label": labels, "fold": np.arange(40) // 8}
    )
    features = np.random.default_rng(0).normal(size=(40, 5))
    features[:, 1] += 3 * labels
    features[4:, 4] = np.nan
    members = np.tile(np.arange(5)[:, None], (40, 1, 4))
    members[:, :, 1:] = -1
    members[:, 1, 1], members[:, 1, 2] = 0, np.where(labels, 2, 3)
    run = HeldOut(scores, pd.DataFrame(), {"features.knn": features, "members.knn": members})
    edges, changes = explain_hyperedges(Cohort(scores, pd.DataFrame({"name": [*"abcde"]})), [run])

    assert edges.loc[0, ["centre", "gained", "lost"]].tolist() == ["b", "c", "d"]
    assert edges["q"].lt(0.05).tolist() == [True, False, False, False]
    assert dict(changes[["member", "change"]].to_numpy()) == {
        "a": "kept",
        "c": "gained",
        "d": "lost",
    }


def test_folds_of_two_subjects_give_no_t():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 30)))
    assert np.isnan(compute_held_out_t(values, np.arange(8) % 2, np.arange(8) // 2)[0]).all()


@pytest.mark.parametrize("difference", ["fc", "sc"])
def test_false_discoveries_are_held_on_planted_data(learner, difference):
    false_shares, found = [], []
    for seed in range(4):
        cohort = simulate_cohort(80, 40, difference, effect=1.5, seed=seed).only([difference])
        table = explain_regions(cohort, list(cross_validate(cohort, learner(folds=2))))
        is_planted = (table.loc[table["q"] < 0.05, "index"] - 1).isin(get_planted_regions(40))
        false_shares.append(1 - is_planted.mean())
        found.append(is_planted.sum())
    assert np.mean(false_shares) <= 0.05
    assert min(found) >= 4


def test_site_differences_are_not_localised():
    cohort = simulate_cohort(80, 20, "none", sites=2, site_bias=0.7, site_effect=6)
    assert localise_differences(cohort)["p_fwe"].min() > 0.05
    cohort.subjects["site"] = "one"
    assert localise_differences(cohort)["p_fwe"].min() < 0.05


def test_identical_relatives_add_no_evidence():
    values, labels = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    once, _ = compute_held_out_t(pd.DataFrame(values), labels, np.ones(40))
    rows = np.arange(80) // 2
    twice, _ = compute_held_out_t(pd.DataFrame(values[rows]), labels[rows], np.ones(80), rows)
    np.testing.assert_allclose(twice, once, rtol=0.02)
