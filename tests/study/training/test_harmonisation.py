import numpy as np
from sklearn.linear_model import LinearRegression

from cdhgc.study.training.harmonisation import fit_combat, fit_slopes

# neuroCombat 0.2.12 on `sample()`, with its defaults: scans 0, 8 and 39, the first four features.
NEUROCOMBAT = [
    [-0.7723, 1.7122, 1.4947, 2.1704],
    [0.8614, 0.4936, 0.3388, 0.0624],
    [-0.1449, -0.0933, 2.1208, 0.4222],
]


def sample():
    rng = np.random.default_rng(0)
    batch, age = np.repeat([0, 1, 2], [8, 12, 20]), rng.normal(size=(40, 1))
    values = rng.normal(size=(40, 30)) * rng.uniform(0.5, 2, (3, 30))[batch]
    return values + rng.normal(size=(3, 30))[batch], batch, age


def test_combat_agrees_with_neurocombat():
    values, batch, _ = sample()
    scale, shift = fit_combat(values, batch)
    harmonised = values * scale[batch] + shift[batch]
    np.testing.assert_allclose(harmonised[[0, 8, 39], :4], NEUROCOMBAT, atol=1e-4)


def test_combat_leaves_alone_what_it_cannot_estimate():
    values, batch, _ = sample()
    values[:, 0], values[:, 1], values[1:8, 2] = 3, np.nan, np.nan
    scale, shift = fit_combat(values, batch)
    assert (scale[0, :3] == 1).all() and (shift[0, :3] == 0).all()
    assert np.isfinite(scale).all() and scale[1, 2] != 1


def test_slopes_are_least_squares_over_the_scans_that_have_the_feature():
    values, batch, age = sample()
    values[::3, 0] = np.nan
    seen = ~np.isnan(values[:, 0])
    design = np.column_stack([age, batch == 1, batch == 2])
    expected = LinearRegression().fit(design[seen], values[seen, 0]).coef_[0]
    np.testing.assert_allclose(fit_slopes(values, age, batch)[0, 0], expected, rtol=1e-5)
