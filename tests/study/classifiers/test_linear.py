from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power, logm
from scipy.stats import ttest_ind
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from cdhgc.dataset.edges import extract_edges
from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.classifiers import linear
from cdhgc.study.classifiers.tangent import Tangent
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import build


def fitted(name, train):
    return build(name, ModelSettings(), seed=0, device="cpu").fit(train)


@pytest.mark.parametrize("regions", [6, 20], ids=["more subjects", "more edges"])
def test_it_is_scikit_learns_balanced_logistic_regression(monkeypatch, regions):
    monkeypatch.setattr(linear, "STRENGTHS", np.array([30.0]))
    train, test = (
        simulate_cohort(40, regions, positive_share=0.3, seed=s).only(["fc"]) for s in (0, 1)
    )
    scaler = StandardScaler().fit(train.edges("fc"))
    reference = LogisticRegression(
        alpha=scaler.n_features_in_ / 30, class_weight="balanced", tol=1e-8
    )
    reference.fit(scaler.transform(train.edges("fc")).astype(float), train.labels)
    expected = reference.decision_function(scaler.transform(test.edges("fc")))
    # The intercept alone is set on held-out subjects.
    assert np.ptp(fitted("linear", train).log_odds(test) - expected) < 2e-3


@pytest.mark.parametrize("name", ["linear", "tangent", "cdhgc-plus-no-hypergraph"])
def test_a_rare_class_is_found_as_often_as_the_common_one(name):
    train = simulate_cohort(100, 40, "fc", effect=0.35, positive_share=0.2).only(["fc"])
    test = simulate_cohort(200, 40, "fc", effect=0.35, seed=50)
    assert np.mean(fitted(name, train).log_odds(test) >= 0) == pytest.approx(0.5, abs=0.15)


def test_inner_folds_regularise_noise_more_than_signal():
    def spread(difference):
        train, test = (simulate_cohort(60, 20, difference, seed=seed) for seed in (0, 1))
        return fitted("linear", train).log_odds(test).std()

    assert spread("none") < 0.5 < 2 < spread("both")


@pytest.mark.parametrize("name", ["linear", "tangent", "cdhgc-plus-no-hypergraph"])
def test_repeating_a_subjects_scan_changes_nothing(name):
    train, test = (simulate_cohort(20, 10, seed=seed).only(["fc"]) for seed in (0, 1))
    repeated = train.take(np.r_[np.arange(20), 0, 0, 0, 3])
    scores = [fitted(name, cohort).log_odds(test) for cohort in (train, repeated)]
    assert np.ptp(scores[0] - scores[1]) < 2e-3
    np.testing.assert_allclose(*scores, atol=1e-2)  # The inner fits stop at a looser tolerance.


@pytest.mark.parametrize(("name", "kind"), [("linear", "fc"), ("linear", "sc"), ("tangent", "fc")])
def test_a_planted_difference_and_its_regions_are_found(name, kind):
    train, test = (simulate_cohort(100, 60, kind, seed=seed) for seed in (0, 1))
    model = fitted(name, train)
    assert roc_auc_score(test.labels, model.log_odds(test)) > 0.9
    evidence = model.region_evidence(test)
    t = ttest_ind(evidence[test.labels == 1], evidence[test.labels == 0]).statistic
    assert len(set(t.argsort()[-10:]) & set(get_planted_regions(60))) >= 4
    # Each edge has two ends.
    moved = model.log_odds(test) - model.log_odds(train).mean()
    np.testing.assert_allclose(evidence.sum(axis=1) / 2, moved, atol=1e-3)


def test_the_unit_of_sc_does_not_matter():
    def scores(unit):
        train, test = (simulate_cohort(30, 12, "sc", seed=seed) for seed in (0, 1))
        model = fitted("linear", replace(train, sc=train.sc * unit))
        return model.log_odds(replace(test, sc=test.sc * unit))

    np.testing.assert_allclose(scores(1e-6), scores(1), atol=1e-3)


def test_tangent_features_are_the_whitened_logarithm():
    cohort = simulate_cohort(5, 8)
    view = Tangent()
    view.fit_transform(cohort)
    shrunk = 0.9 * cohort.fc.astype(float) + 0.1 * np.eye(8)
    whitener = fractional_matrix_power(shrunk.mean(axis=0), -0.5)
    expected = extract_edges(np.array([logm(whitener @ fc @ whitener) for fc in shrunk]))
    np.testing.assert_allclose(view.features(cohort.matrices), expected, atol=1e-5)


def test_tangent_repairs_indefinite_fc_whatever_its_diagonal():
    cohort = simulate_cohort(12, 20)
    strongest = np.where(np.abs(cohort.fc) > 0.45, cohort.fc, 0)
    assert np.linalg.eigvalsh(strongest).min() < -0.1
    features = [
        Tangent().fit_transform(replace(cohort, fc=fc))
        for fc in (strongest, strongest * (1 - np.eye(20, dtype=np.float32)))
    ]
    assert np.isfinite(features).all()
    np.testing.assert_array_equal(*features)
