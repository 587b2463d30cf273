from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.calibration import Calibration
from cdhgc.study.inference.reference_distribution import Reference
from cdhgc.study.training.crossvalidation import score_out_of_fold


@pytest.fixture(scope="module")
def train():
    return simulate_cohort(60, 40, "both")


@pytest.fixture(scope="module")
def model(train, learner):
    return CalibratedModel.fit(train, learner(), score_out_of_fold(train, learner()))


def test_calibration_recovers_a_known_line_and_is_less_sure_on_few_subjects():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=5000)
    labels = (rng.random(5000) < expit(2 * scores - 1)).astype(int)
    many, few = (Calibration.fit(scores[:n], labels[:n], np.ones(n)) for n in (5000, 50))
    np.testing.assert_allclose(many.line, [2, -1 - logit(labels.mean())], atol=0.12)
    assert few.log_odds(np.ones(1))[1] > 5 * many.log_odds(np.ones(1))[1]


def test_a_model_worse_than_chance_gives_even_odds_however_rare_the_class():
    labels = (np.arange(200) < 50).astype(int)
    calibration = Calibration.fit(-1.0 * labels, labels, np.ones(200))
    np.testing.assert_allclose(expit(calibration.log_odds(np.array([-1, 1]))[0]), 0.5, atol=1e-6)


def test_separable_scores_do_not_give_certainty():
    labels = np.arange(20) % 2
    log_odds, _ = Calibration.fit(1.0 * labels, labels, np.ones(20)).log_odds(np.ones(1))
    assert expit(log_odds) == pytest.approx(11 / 12, abs=1e-4)


def test_subjects_from_unseen_sites_are_judged(model):
    new = simulate_cohort(60, 40, "both", sites=4, site_effect=2, seed=1)
    assert model.objections(new).count(None) >= 54


def test_the_scale_limits_follow_the_training_spread(train):
    sc = train.sc / train.sc.mean(axis=(1, 2), keepdims=True)

    def refused(training_scales, scale):
        reference = Reference.fit(replace(train, sc=sc * training_scales[:, None, None]), "sc")
        return all(reference.objections(replace(train, sc=sc * scale), "sc"))

    alike, varied = np.ones(60), np.geomspace(0.6, 1 / 0.6, 60)
    assert [refused(alike, scale) for scale in (0.6, 0.75, 1.4, 2)] == [True, False, False, True]
    assert [refused(varied, scale) for scale in (0.5, 2, 4)] == [False, False, True]
    assert not refused(np.where(np.arange(60) < 10, 3, 1), 3)


@pytest.mark.parametrize(
    ("modality", "spoil", "reason"),
    [
        ("fc", lambda m: np.corrcoef(np.random.default_rng(0).normal(size=(40, 30))), "correlates"),
        ("fc", lambda m: np.eye(40), "correlates"),
        ("fc", lambda m: np.where(np.arange(40) < 10, m, np.nan), "covers only"),
        ("fc", lambda m: m + 0.45, "times theirs"),
        ("fc", lambda m: m - 0.45, "differ from their mean"),
        ("fc", lambda m: np.clip(m, -0.4, 0.4), "strongest correlation"),
        ("sc", lambda m: np.roll(m, (7, 7), (0, 1)), "correlates"),
        ("sc", lambda m: m / 1000, "check the units"),
    ],
)
def test_a_spoilt_connectome_is_refused(model, modality, spoil, reason):
    new = simulate_cohort(2, 40, "both", seed=1)
    new.matrices[modality][0] = spoil(new.matrices[modality][0])
    spoilt, sound = model.objections(new)
    assert spoilt.startswith(modality.upper()) and reason in spoilt
    assert sound is None


def test_training_subjects_are_known_by_their_connectome_and_not_their_id(model, train):
    others = simulate_cohort(60, 40, "both", seed=1)
    renamed, namesakes = (
        replace(train, subjects=others.subjects),
        replace(others, subjects=train.subjects),
    )
    rescanned = replace(train, fc=(train.fc + others.fc) / 2, sc=(3 * train.sc + others.sc) / 4)
    assert model.is_in_training(renamed).all()
    assert model.is_in_training(rescanned).mean() > 0.9
    assert not model.is_in_training(namesakes).any()
