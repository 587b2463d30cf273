import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.estimator import ConnectomeClassifier
from cdhgc.study.model_settings import ModelSettings


@pytest.fixture(scope="module")
def data():
    cohort = simulate_cohort(40, 16, "both", effect=1.5)
    return np.stack([cohort.fc, cohort.sc], axis=1), np.where(cohort.labels, "AD", "NC")


def test_it_cross_validates_with_text_labels(data):
    model = ConnectomeClassifier("linear", folds=2)
    assert cross_val_score(model, *data, cv=2, scoring="roc_auc").mean() > 0.9
    assert (model.fit(*data).predict(data[0]) == data[1]).mean() > 0.9


def test_a_clone_gives_the_same_probabilities(data):
    model = ConnectomeClassifier("cdhgc", training=ModelSettings(epochs=2, width=8), folds=2)
    one, other = (each.fit(*data).predict_proba(data[0]) for each in (model, clone(model)))
    np.testing.assert_array_equal(one, other)
    assert model.region_evidence(data[0][:3]).shape == (3, 16)


def test_one_modality_works_in_a_grid_search(data):
    search = GridSearchCV(ConnectomeClassifier(folds=2), {"model": ["linear", "tangent"]}, cv=2)
    assert search.fit(data[0][:, 0], data[1]).best_score_ > 0.6


def test_misuse_gets_a_message(data):
    matrices, labels = data
    model = ConnectomeClassifier("linear", folds=2)
    with pytest.raises(NotFittedError):
        model.predict(matrices)
    with pytest.raises(ValueError, match="two classes"):
        model.fit(matrices, np.arange(40) % 3)
    with pytest.raises(ValueError, match="FC comes first"):
        model.fit(matrices[:, ::-1], labels)
    with pytest.raises(ValueError, match="Expected"):
        model.fit(matrices.reshape(40, -1), labels)
    with pytest.raises(ValueError, match="in training it was"):
        model.fit(matrices, labels).predict(matrices[..., :8, :8])
    with pytest.raises(ValueError, match="not symmetric"):
        model.fit(np.tril(matrices), labels)
    with pytest.raises(ValueError, match="infinite"):
        model.predict(np.where(matrices == 0, np.inf, matrices))


@pytest.mark.parametrize("state", [None, np.random.RandomState(0)])
def test_it_takes_any_random_state_of_scikit_learn(data, state):
    assert ConnectomeClassifier("linear", folds=2, random_state=state).fit(*data).score(*data) > 0.8
