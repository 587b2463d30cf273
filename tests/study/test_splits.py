import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.errors import InputError
from cdhgc.study.evaluation.permutation import shuffle_labels
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import find_external_scans, make_folds, require_blind_covariates


def subjects(negative, positive, **columns):
    ids = [f"sub-{number:03d}" for number in range(negative + positive)]
    return pd.DataFrame({"participant_id": ids, "label": [0] * negative + [1] * positive} | columns)


@given(st.integers(3, 40), st.integers(3, 40), st.integers(2, 10), st.integers(0, 99))
def test_folds_are_stratified_and_keep_subjects_whole(negative, positive, folds, seed):
    rng = np.random.default_rng(seed)
    once = subjects(negative, positive)
    scans = once.loc[once.index.repeat(rng.integers(1, 4, len(once)))].sample(
        frac=1, random_state=0
    )
    protocol = Protocol(folds=folds, seed=seed)
    once["fold"], scans["fold"] = make_folds(once, protocol, 1), make_folds(scans, protocol, 1)

    assert (scans["fold"] == once["fold"][scans.index]).all()
    counts = pd.crosstab(once["fold"], once["label"])
    assert len(counts) == min(folds, negative, positive)
    assert (counts.max() - counts.min()).max() <= 1


def test_repeats_and_seeds_give_other_folds():
    cases = [(Protocol(), 1), (Protocol(), 2), (Protocol(seed=1), 1)]
    assert len({tuple(make_folds(subjects(20, 20), *case)) for case in cases}) == 3


def test_someone_whose_diagnosis_changes_stays_in_one_fold():
    scans = pd.concat([subjects(6, 4), subjects(0, 2)], ignore_index=True)
    scans["fold"] = make_folds(scans, Protocol(), 1)
    assert scans.groupby("participant_id")["fold"].nunique().max() == 1
    assert scans.groupby("fold")["label"].nunique().min() == 2


@pytest.mark.parametrize(("negative", "positive"), [(10, 0), (0, 0), (10, 2)])
def test_too_few_subjects_get_a_message(negative, positive):
    with pytest.raises(InputError, match=f"{positive} positive and {negative} negative"):
        make_folds(subjects(negative, positive), Protocol(), 1)


def test_each_site_is_left_out_whole():
    table = subjects(6, 6, site=["b", "a", "c"] * 4)
    assert make_folds(table, Protocol(split="site"), 1).tolist() == [2, 1, 3] * 4


@pytest.mark.parametrize(
    ("site", "message"), [("a", "same site"), (["a"] * 6 + ["b"] * 6, "Without a, the task has")]
)
def test_sites_that_cannot_be_left_out_get_a_message(site, message):
    with pytest.raises(InputError, match=message):
        make_folds(subjects(6, 6, site=site), Protocol(split="site"), 1)


def test_anyone_scanned_at_an_external_site_is_external():
    table = pd.DataFrame({"participant_id": ["x", "x", "y"], "site": ["home", "away", "home"]})
    assert find_external_scans(table, Protocol(external_sites=("away",))).tolist() == [
        True,
        True,
        False,
    ]


def test_a_covariate_that_is_the_diagnosis_is_refused():
    table = subjects(10, 10, group=["a"] * 10 + ["b"] * 10, age=np.arange(20))
    require_blind_covariates(table, Protocol(regress=("age",)))
    with pytest.raises(InputError, match="give away the diagnosis"):
        require_blind_covariates(table, Protocol(regress=("age", "group")))


def test_labels_are_shuffled_between_whole_subjects_of_one_site():
    once = subjects(15, 15, site=["a"] * 10 + ["b"] * 20)
    scans = pd.concat([once, once[::2]], ignore_index=True)
    shuffled = shuffle_labels(scans, np.random.default_rng(0))
    assert (shuffled["label"] != scans["label"]).any()
    assert shuffled.groupby("participant_id")["label"].nunique().max() == 1
    each = shuffled.drop_duplicates("participant_id")
    assert each.groupby("site")["label"].sum().equals(once.groupby("site")["label"].sum())


def test_labels_are_shuffled_even_if_only_patients_came_back():
    scans = pd.concat([once := subjects(20, 20), once[20:]], ignore_index=True)
    shuffled = shuffle_labels(scans, np.random.default_rng(0))
    assert 0.25 < (shuffled["label"] == scans["label"]).mean() < 0.75
