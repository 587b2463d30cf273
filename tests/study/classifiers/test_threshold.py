"""With unequal classes, a network's threshold treats both alike."""

import numpy as np
import pytest

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import build


def measure_rate_gaps(name, seeds, epochs):
    """Sensitivity minus specificity at a class ratio of 1:3, without and with the intercept."""
    test, gaps = simulate_cohort(200, 20, effect=0.7, seed=99), []
    for seed in range(seeds):
        train = simulate_cohort(48, 20, effect=0.7, positive_share=0.25, seed=seed)
        model = build(name, ModelSettings(epochs=epochs), seed=seed, device="cpu").fit(train)
        positive = model.log_odds(test) >= np.array([[model.intercept], [0]])
        gaps.append(positive[:, test.labels == 1].mean(1) + positive[:, test.labels == 0].mean(1))
    return np.mean(gaps, axis=0) - 1


def test_intercept_balances_sensitivity_and_specificity():
    without, with_intercept = measure_rate_gaps("hgnn", seeds=4, epochs=60)
    assert without < -0.25
    assert abs(with_intercept) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cdhgc", "braingnn", "mme-gcn"])
def test_intercept_balances_other_networks(name):
    assert abs(measure_rate_gaps(name, seeds=4, epochs=100)[1]) < 0.15


def test_intercept_is_saved_and_leaves_evidence_unchanged():
    cohort, settings = simulate_cohort(16, 12, positive_share=0.25), ModelSettings(epochs=2)
    model = build("hgnn", settings, seed=0, device="cpu").fit(cohort)
    state = model.state()
    restored = build("hgnn", settings, seed=0, device="cpu").restore(state)
    np.testing.assert_array_equal(restored.log_odds(cohort), model.log_odds(cohort))
    assert state.pop("intercept") != 0
    np.testing.assert_allclose(
        restored.restore(state).region_evidence(cohort), model.region_evidence(cohort), atol=1e-9
    )
