from dataclasses import replace

import numpy as np
import pytest

from cdhgc.errors import InputError
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.settings import Protocol
from cdhgc.study.training.adjustment import Adjustment

BOTH = Protocol(harmonise=True, regress=("age", "sex"))


@pytest.mark.parametrize("modality", ["fc", "sc"])
def test_a_site_effect_is_removed_from_new_subjects(modality):
    def cohort(seed):
        made = simulate_cohort(200, 12, "none", seed=seed)
        made.subjects["site"] = ["a", "b"] * 100
        made.fc[::2] = np.tanh(np.arctanh(made.fc[::2] * 0.999) + 0.3)
        made.sc[::2] *= 3
        return made

    def gap(subjects):
        edges = subjects.edges(modality)
        return abs(edges[::2].mean() - edges[1::2].mean())

    new = cohort(1)
    adjusted = Adjustment.fit(cohort(0), Protocol(harmonise=True)).apply(new)
    assert gap(adjusted) < 0.1 * gap(new)
    np.testing.assert_array_equal(adjusted.sc == 0, new.sc == 0)
    np.testing.assert_array_equal(adjusted.fc, adjusted.fc.transpose(0, 2, 1))


def test_an_age_effect_is_removed_from_new_subjects():
    train, new = (simulate_cohort(150, 12, "none", seed=seed) for seed in (0, 1))
    for cohort in (train, new):
        cohort.fc[:, 0, 1] = np.tanh((cohort.subjects["age"] - 50) / 60 + cohort.fc[:, 2, 7])
    adjusted = Adjustment.fit(train, Protocol(regress=("age",))).apply(new)
    assert np.corrcoef(new.fc[:, 0, 1], new.subjects["age"])[0, 1] > 0.8
    assert abs(np.corrcoef(adjusted.fc[:, 0, 1], new.subjects["age"])[0, 1]) < 0.2


def test_labels_change_nothing():
    cohort = simulate_cohort(40, 12, sites=2)
    flipped = replace(cohort, subjects=cohort.subjects.assign(label=np.roll(cohort.labels, 1)))
    np.testing.assert_equal(
        Adjustment.fit(cohort, BOTH).arrays, Adjustment.fit(flipped, BOTH).arrays
    )


def test_unseen_tiny_and_unknown_sites_pass_unadjusted_and_flagged():
    cohort, protocol = simulate_cohort(40, 12, sites=2), Protocol(harmonise=True)
    cohort.subjects.loc[:3, "site"] = ["unseen", "tiny", "tiny", None]
    cohort.fc[5, 2], cohort.fc[5, :, 2] = np.nan, np.nan
    adjustment = Adjustment.fit(cohort.take(np.arange(1, 40)), protocol)
    adjusted = adjustment.apply(cohort)
    unchanged = np.isclose(adjusted.fc, cohort.fc, atol=1e-6, equal_nan=True).all(axis=(1, 2))
    assert np.flatnonzero(unchanged).tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(adjustment.complete(cohort.subjects, protocol), ~unchanged)
    np.testing.assert_array_equal(np.isnan(adjusted.fc), np.isnan(cohort.fc))


def test_a_missing_covariate_is_flagged():
    cohort = simulate_cohort(30, 12, sites=2)
    cohort.subjects.loc[4, "sex"] = None
    adjustment = Adjustment.fit(cohort, BOTH)
    assert np.flatnonzero(~adjustment.complete(cohort.subjects, BOTH)).tolist() == [4]
    assert np.isfinite(adjustment.apply(cohort).fc).all()


@pytest.mark.parametrize("name", ["label", "height"])
def test_an_unknown_covariate_gets_a_message(name):
    with pytest.raises(InputError, match="It has: age, sex, site"):
        Adjustment.fit(simulate_cohort(10, 12), Protocol(regress=(name,)))


@pytest.mark.parametrize("seen", [["F", "M"], ["F", "F"]])
def test_an_unseen_category_counts_as_missing(seen):
    cohort, protocol = simulate_cohort(30, 12), Protocol(regress=("sex",))
    cohort.subjects["sex"] = seen * 15
    adjustment = Adjustment.fit(cohort, protocol)
    new = cohort.take(np.zeros(3, dtype=int))
    new.subjects["sex"] = ["F", "2", None]
    assert adjustment.complete(new.subjects, protocol).tolist() == [True, False, False]
    np.testing.assert_array_equal(*adjustment.apply(new).fc[1:])
