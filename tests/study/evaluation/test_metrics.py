import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics

from cdhgc.study.evaluation.comparison import compare_models, run_corrected_t_test
from cdhgc.study.evaluation.metrics import Performance, compute_reliability


def scored(size, seed=0, separation=1.0, folds=5):
    labels = np.arange(size) % 2
    noise = np.random.default_rng(seed).normal(size=size)
    return pd.DataFrame(
        {
            "participant_id": np.arange(size),
            "label": labels,
            "fold": np.arange(size) // 2 % folds + 1,
            "log_odds": separation * (labels - 0.5) + noise,
        }
    )


def table(scans, resamples=500):
    return Performance.of(scans, [scans], resamples).table().set_index("metric")


@given(st.integers(20, 60), st.integers(0, 99))
def test_metrics_agree_with_scikit_learn(size, seed):
    scans = scored(size, seed).round(1)
    per_fold = pd.DataFrame(
        {
            "acc": metrics.accuracy_score(y, score >= 0),
            "sen": metrics.recall_score(y, score >= 0),
            "spe": metrics.recall_score(y, score >= 0, pos_label=0),
            "bacc": metrics.balanced_accuracy_score(y, score >= 0),
            "auc": metrics.roc_auc_score(y, score),
            "brier": metrics.brier_score_loss(y, expit(score)),
        }
        for y, score in ((f["label"], f["log_odds"]) for _, f in scans.groupby("fold"))
    )
    ours = table(scans, 50).loc[per_fold.columns]
    np.testing.assert_allclose(ours["mean"], per_fold.mean())
    np.testing.assert_allclose(ours["sd"], per_fold.std(), atol=1e-12)
    assert ours["mean"].between(ours["ci_low"], ours["ci_high"]).all()


def test_the_interval_is_binomial_for_one_test_set_and_wider_for_folds():
    single, folded = (table(scored(400, folds=k), 2000).loc["acc"] for k in (1, 5))
    width = 2 * 1.96 * np.sqrt(single["mean"] * (1 - single["mean"]) / 400)
    assert single["ci_high"] - single["ci_low"] == pytest.approx(width, rel=0.1)
    assert folded["ci_high"] - folded["ci_low"] == pytest.approx(width * 2**0.5, rel=0.1)


def test_more_sessions_or_repeats_of_the_same_subjects_add_no_certainty():
    once = scored(40)
    often = pd.concat([once, once[:15], once[:15]], ignore_index=True)
    pd.testing.assert_frame_equal(table(often), table(once))
    repeated = Performance.of(once, [once] * 3, 500).table().set_index("metric")
    pd.testing.assert_frame_equal(repeated.drop(columns="sd"), table(once).drop(columns="sd"))


def test_a_perfect_score_on_few_subjects_keeps_its_uncertainty():
    exact = stats.binomtest(10, 10).proportion_ci().low
    assert table(scored(20, separation=50)).loc["sen", "ci_low"] == pytest.approx(exact)


def test_a_model_that_always_says_positive_keeps_its_uncertainty():
    exact = stats.binomtest(10, 20).proportion_ci()
    row = table(scored(20).assign(log_odds=1.0)).loc["acc"]
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(tuple(exact))


def test_within_site_auc_ignores_what_site_alone_tells():
    scans = scored(600, separation=0)
    at_clinic = np.random.default_rng(1).random(600) < 0.1 + 0.8 * scans["label"]
    scans = scans.assign(site=at_clinic.astype(str), log_odds=scans["log_odds"] + 9 * at_clinic)
    result = table(scans, 10)["mean"]
    assert result["auc"] > 0.85
    assert result["auc_within_site"] == pytest.approx(0.5, abs=0.1)


def test_calibration_of_a_known_forecast():
    scans = scored(20, folds=1).assign(log_odds=logit(0.85))
    assert table(scans).loc["ece", "mean"] == pytest.approx(0.35)
    np.testing.assert_allclose(compute_reliability(scans, [scans, scans]), [[0.85, 0.5, 20]])


def test_the_paired_test_is_nadeau_and_bengios():
    differences = np.array([0.1, 0.02, 0.07, -0.01, 0.12, 0.05, 0.0, 0.09, 0.04, 0.02])
    t = differences.mean() / np.sqrt((1 / 10 + 1 / 4) * differences.var(ddof=1))
    mean, low, high, p = run_corrected_t_test(differences[None], folds=5, tests=10)
    assert p == pytest.approx(2 * stats.t.sf(t, 9))
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 9) * mean / t)


def test_comparisons_put_the_recommended_model_first():
    weak, strong = scored(200, separation=0), scored(200, separation=3)
    scores = {"linear": weak, "tangent": weak, "cdhgc-plus": strong}
    performances = {name: Performance.of(weak, [each], 200) for name, each in scores.items()}
    auc = compare_models(performances, 1).query("metric == 'auc'").set_index(["model", "reference"])
    assert auc.loc[("cdhgc-plus", "linear"), "ci_low"] > 0
    assert auc.loc[("linear", "tangent"), ["difference", "p"]].tolist() == [0, 1]


def test_tiny_sites_do_not_dominate_the_mean():
    large, tiny = scored(200, separation=0, folds=1), scored(8, separation=50, folds=4)
    tiny[["participant_id", "fold"]] += [200, 1]
    scans = pd.concat([large, tiny], ignore_index=True)
    result, alone = table(scans)["mean"], table(large)["mean"]
    assert result["acc"] == pytest.approx(np.mean((scans["log_odds"] >= 0) == scans["label"]))
    assert result["auc"] == pytest.approx((200 * alone["auc"] + 8) / 208)


def test_identical_relatives_do_not_narrow_intervals():
    once = scored(40).assign(fold_group=lambda scans: scans["participant_id"])
    twins = pd.concat([once, once.assign(participant_id=once["participant_id"] + 40)])
    pd.testing.assert_frame_equal(table(twins.reset_index(drop=True)), table(once))


def test_auc_interval_covers_chance_when_folds_double_the_variance():
    """Each fold is scored by the other folds' mean difference in ten features of noise."""
    scans, rng, covered = scored(60), np.random.default_rng(0), []
    signs = scans["label"].to_numpy() - 0.5
    is_training = (scans["fold"].to_numpy()[:, None] != scans["fold"].to_numpy()) * signs
    for _ in range(60):
        features = rng.normal(size=(60, 10))
        log_odds = np.sum(features * (is_training @ features), axis=1)
        row = table(scans.assign(log_odds=log_odds), 50).loc["auc"]
        covered.append(row["ci_low"] <= 0.5 <= row["ci_high"])
    assert np.mean(covered) >= 0.95
