import numpy as np
import pytest
from scipy.stats import ttest_ind

from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort


def group_t(cohort, values):
    return ttest_ind(values[cohort.labels == 1], values[cohort.labels == 0]).statistic


def test_matrices_are_valid_and_resemble_connectomes():
    cohort = simulate_cohort(20, 40)
    assert cohort.fc.dtype == cohort.sc.dtype == np.float32
    np.testing.assert_allclose(cohort.fc, cohort.fc.mT, atol=1e-6)
    np.testing.assert_allclose(cohort.fc.diagonal(axis1=1, axis2=2), 1)
    assert np.linalg.eigvalsh(cohort.fc).min() > 0
    np.testing.assert_array_equal(cohort.sc, cohort.sc.mT.round())
    assert 0.2 < cohort.topology.mean() < 0.5
    fc, sc = cohort.edges("fc").mean(axis=0), np.log1p(cohort.edges("sc")).mean(axis=0)
    assert 0.3 < np.corrcoef(fc, sc)[0, 1] < 0.8


def test_a_seed_repeats_and_another_gives_new_subjects():
    one, again, other = (simulate_cohort(6, 10, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(one.fc, again.fc)
    assert not set(one.groups) & set(other.groups)
    assert not np.allclose(one.fc, other.fc)
    assert one.regions.equals(other.regions)


def test_a_difference_stays_in_its_modality():
    none, fc, coupling = (simulate_cohort(8, 12, kind) for kind in ("none", "fc", "coupling"))
    np.testing.assert_array_equal(fc.sc, none.sc)
    np.testing.assert_array_equal(coupling.sc, none.sc)
    changed = np.any(fc.fc != none.fc, axis=(1, 2))
    np.testing.assert_array_equal(changed, none.labels == 1)


def test_planted_regions_lose_fibres_and_fc_does_not_show_it():
    cohort = simulate_cohort(200, 30, "sc")
    t = group_t(cohort, np.log1p(cohort.sc).sum(axis=2))
    assert set(t.argsort()[:5]) == set(get_planted_regions(30))
    assert np.abs(group_t(cohort, cohort.edges("fc"))).max() < 4.5


@pytest.mark.parametrize("kind", ["coupling", "local-coupling", "strength-coupling"])
def test_a_coupling_difference_moves_no_edge(kind):
    cohort = simulate_cohort(400, 16, kind)
    for values in (cohort.edges("fc"), np.log1p(cohort.edges("sc"))):
        assert np.nanmax(np.abs(group_t(cohort, values[:, values.std(axis=0) > 0]))) < 4.5


def test_site_can_give_the_label_away():
    subjects = simulate_cohort(40, 6, "none", sites=2, site_bias=1, positive_share=0.25).subjects
    assert subjects["label"].sum() == 10
    assert ((subjects["site"] == "site2") == subjects["label"]).all()
