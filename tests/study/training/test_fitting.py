import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.study.cohort import Cohort
from cdhgc.study.splits import make_inner_splits
from cdhgc.study.training import fitting
from cdhgc.study.training.fitting import (
    compute_balanced_weights,
    compute_mean_matrices,
    impute_matrices,
)


def cohort_of(ids, labels, **matrices):
    subjects = pd.DataFrame({"participant_id": list(map(str, ids)), "label": labels})
    return Cohort(subjects, pd.DataFrame({"name": ["a", "b"]}), **matrices)


def one_edge(values):
    return np.array([[[0, value], [value, 0]] for value in values], dtype=np.float32)


def test_classes_and_subjects_count_equally():
    weights = compute_balanced_weights(cohort_of("aaabc", [0, 0, 0, 0, 1]))
    np.testing.assert_allclose(weights / 5, [1 / 12, 1 / 12, 1 / 12, 1 / 4, 1 / 2])


def test_gaps_take_the_mean_of_the_training_subjects(monkeypatch):
    monkeypatch.setattr(fitting, "_VALUES_AT_ONCE", 8)
    train = cohort_of(
        "aabcd", 0, sc=one_edge([1, 3, 8, np.nan, 2]), topology=one_edge([0, 0, 1, np.nan, 1])
    )
    means = compute_mean_matrices(train, ["sc", "topology"])
    test = cohort_of("xyz", 0, sc=one_edge([100, 100, np.nan]), topology=one_edge([0, 0, np.nan]))
    first, last = impute_matrices(test, means)
    assert first["sc"][:, 0, 1].tolist() == [100, 100]
    assert last["sc"][0, 0, 1] == pytest.approx(4)
    assert last["topology"][0, 0, 1] == 1


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 1)), min_size=1, max_size=30))
def test_inner_splits_keep_subjects_whole_and_both_classes_on_the_fitted_side(scans):
    cohort = cohort_of(*zip(*scans, strict=True))
    splits = make_inner_splits(cohort, 5, seed=0)
    fewest = min(len(set(cohort.groups[cohort.labels == label])) for label in (0, 1))
    assert len(splits) == (min(5, fewest) if fewest > 1 else 0)
    for fit, held_out in splits:
        assert not set(cohort.groups[fit]) & set(cohort.groups[held_out])
        assert set(cohort.labels[fit]) == {0, 1}
    if splits:
        assert sorted(np.concatenate([rows for _, rows in splits])) == list(range(len(cohort)))
