from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind
from sklearn.metrics import roc_auc_score

from cdhgc.errors import InputError
from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.classifiers.linear import compute_log_loss
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import build


def fitted(train, name="cdhgc-plus"):
    return build(name, ModelSettings(), seed=0, device="auto").fit(train)


def auc(model, test):
    return roc_auc_score(test.labels, model.log_odds(test))


def train_and_test(kind, z_scores=100, regions=60, **options):
    sizes = enumerate((z_scores, 200))
    return (simulate_cohort(size, regions, kind, seed=seed, **options) for seed, size in sizes)


@pytest.mark.parametrize("kind", ["fc", "sc"])
def test_a_difference_in_one_modality_and_its_regions_are_found(kind):
    train, test = train_and_test(kind, z_scores=60)
    model = fitted(train)
    assert auc(model, test) >= 0.9
    hypergraph_alone = model.hypergraph.score(model._compute_z_scores(test))
    assert roc_auc_score(test.labels, hypergraph_alone) >= 0.9
    evidence = model.region_evidence(test)
    t = ttest_ind(evidence[test.labels == 1], evidence[test.labels == 0]).statistic
    assert len(set(t.argsort()[-10:]) & set(get_planted_regions(60))) >= 4


@pytest.mark.parametrize("kind", ["coupling", "strength-coupling"])
def test_a_difference_in_coupling_alone_is_found(kind):
    train, test = train_and_test(kind, regions=90)
    assert auc(fitted(train, "linear"), test) < 0.6
    assert auc(fitted(train), test) >= 0.8


def test_coupling_between_different_regions_is_found():
    def compensating(cohort):
        """A trait scales regions 0-4's fibres and shifts 5-9's FC: in patients, the other way."""
        trait = np.random.default_rng(len(cohort)).choice([-1, 1], (len(cohort), 1, 1))
        wired, active = (np.arange(30) // 5 == block for block in (0, 1))
        shift = 0.1 * trait * (1 - 2 * cohort.labels[:, None, None]) * (active[:, None] ^ active)
        sc = cohort.sc * 2.0 ** (trait * (wired[:, None] ^ wired))
        return replace(cohort, fc=cohort.fc + shift, sc=sc)

    train, test = map(compensating, train_and_test("none", regions=30))
    assert auc(fitted(train, "cdhgc-plus-no-hypergraph"), test) >= 0.8


@pytest.mark.parametrize(
    "stored",
    [
        lambda sc: sc / sc.sum(axis=(1, 2), keepdims=True),
        lambda sc: (sc > 0) * (0.3 + 0.3 * np.tanh(np.log1p(sc) / 5)),
    ],
    ids=["density", "FA"],
)
def test_sc_need_not_be_counts_nor_fc_signed(stored):
    train, test = (
        replace(each, fc=np.abs(each.fc), sc=stored(each.sc))
        for each in train_and_test("sc", z_scores=60, regions=30)
    )
    assert auc(fitted(train), test) >= 0.9


def test_ten_subjects_give_modest_odds_on_noise_and_firm_ones_on_signal():
    def loss(kind, seed):
        train, test = (simulate_cohort(n, 30, kind, seed=seed + n) for n in (10, 60))
        return compute_log_loss(fitted(train).log_odds(test), test.labels).mean()

    assert np.mean([loss("none", seed) for seed in range(5)]) < 0.75
    assert loss("both", 0) < 0.45


def test_a_modality_that_never_varies_does_no_harm():
    train, test = (
        replace(each, sc=0 * each.sc, topology=0 * each.topology)
        for each in train_and_test("fc", z_scores=30, regions=16)
    )
    assert auc(fitted(train), test) >= 0.9


def test_two_subjects_a_class_are_needed():
    assert np.isfinite(fitted(simulate_cohort(4, 8)).log_odds(simulate_cohort(2, 8))).all()
    with pytest.raises(InputError, match="at least two"):
        fitted(simulate_cohort(4, 8, positive_share=0.25))
