from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind
from sklearn.metrics import roc_auc_score

from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.registry import build


def fitted(train, name="cdhgc", seed=0, **settings):
    return build(name, ModelSettings(**settings), seed=seed, device="auto").fit(train)


def test_a_difference_planted_in_fc_and_its_regions_are_found():
    train, test = simulate_cohort(80, 40, "fc"), simulate_cohort(100, 40, "fc", seed=1)
    model = fitted(train)
    assert roc_auc_score(test.labels, model.log_odds(test)) >= 0.85
    evidence = model.region_evidence(test)
    t = ttest_ind(evidence[test.labels == 1], evidence[test.labels == 0]).statistic
    assert len(set(t.argsort()[-10:]) & set(get_planted_regions(40))) >= 4


def test_sixteen_subjects_with_a_wide_difference_are_enough():
    train, test = (simulate_cohort(n, 90, "both", planted=20, seed=n) for n in (16, 60))
    assert roc_auc_score(test.labels, fitted(train).log_odds(test)) >= 0.85


def test_shuffled_labels_give_chance():
    cohort = simulate_cohort(200, 12, "fc")
    halves = np.arange(200).reshape(2, -1)
    aucs = []
    for seed in range(10):
        labels = np.random.default_rng(seed).permutation(cohort.labels)
        shuffled = replace(cohort, subjects=cohort.subjects.assign(label=labels))
        for train, test in (halves, halves[::-1]):
            model = fitted(shuffled.take(train), seed=seed, epochs=10, width=8, layers=1)
            aucs.append(roc_auc_score(labels[test], model.log_odds(shuffled.take(test))))
    assert 0.45 <= np.mean(aucs) <= 0.55


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cdhgc", {"t-knn": 12, "tcs": 4}),
        ("cdhgc-no-tdhg", {"static": 12}),
        ("cdhgc-tknn-only", {"t-knn": 12}),
        ("cdhgc-tcs-only", {"tcs": 4}),
        ("cdhgc-no-chgconv", {"t-knn": 12, "tcs": 4}),
        ("cdhgc-plus", {"t-knn": 12, "tcs": 8}),
    ],
)
def test_hyperedges_are_listed_under_their_centres(name, counts):
    cohort = simulate_cohort(6, 12)
    found = fitted(cohort, name, epochs=1, width=8, k3=4).hyperedges(cohort)
    assert found.families == tuple(counts)
    exists = ~np.isnan(found.feature)
    assert (exists.sum(axis=2) == list(counts.values())).all()
    np.testing.assert_array_equal(found.members[..., 0], np.where(exists, np.arange(12), -1))
    if "tcs" in counts:
        degrees = cohort.topology.sum(axis=2)
        for degree, hub in zip(degrees, exists[:, -1], strict=True):
            assert degree[hub].min() >= degree[~hub].max()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("ad_vs_nc", (8, 3, 5)),
        ("ad_vs_mci", (9, 3, 6)),
        ("MCI_vs_CN", (8, 4, 7)),
        ("asd_vs_td", (10, 4, 6)),
        ("scz_vs_hc", (8, 3, 5)),
        ("relapse", (8, 3, 5)),
    ],
)
def test_the_papers_tasks_take_its_settings(task, expected):
    settings = resolve_settings(task, ModelSettings())
    assert (settings.k3, settings.m, settings.k4) == expected


def test_a_users_setting_outranks_the_preset():
    settings = resolve_settings("asd_vs_nc", ModelSettings(m=1, k2=4, layers=3, epochs=1))
    network = build("cdhgc", settings, seed=0, device="cpu").make_network(12)
    assert (network.design.k2, network.design.k3, network.design.m) == (4, 10, 1)
    assert len(network.layers) == 3
