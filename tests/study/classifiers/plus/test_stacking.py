import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from cdhgc.study.classifiers.plus.stacking import fit_stacking_weights


def test_many_subjects_recover_the_true_weights():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 4000)) * [[1], [10], [1]]
    labels = rng.random(4000) < expit([1.5, 0.05, 0] @ scores)
    weights = fit_stacking_weights(scores, labels, np.ones(4000), np.full(3, 0.3))
    np.testing.assert_allclose(weights * [1, 10, 1], [1.5, 0.5, 0], atol=0.12)


@given(st.integers(0, 2**16), st.integers(4, 40), st.floats(1e-3, 1e3))
def test_weights_are_never_negative_and_undo_a_scores_unit(seed, z_scores, unit):
    scores = np.random.default_rng(seed).normal(size=(3, z_scores)) * [[1], [1], [0]]
    rest = (np.arange(z_scores) % 2, np.ones(z_scores), np.full(3, 0.3))
    weights = fit_stacking_weights(scores, *rest)
    assert weights[:2].min() > 0 == weights[2]
    np.testing.assert_allclose(fit_stacking_weights(scores * unit, *rest) * unit, weights)
