import numpy as np

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.cohort import open_cohort, save_cohort


def test_a_cohort_survives_saving(tmp_path):
    cohort = simulate_cohort(4, 12)
    cohort.subjects["site"] = ["01", "1", "NA", None]
    cohort.fc[0, 3] = np.nan
    save_cohort(cohort, tmp_path)
    loaded = open_cohort(tmp_path)
    assert loaded.subjects["site"].fillna("none").tolist() == ["01", "1", "NA", "none"]
    for name, stack in cohort.matrices.items():
        np.testing.assert_array_equal(loaded.matrices[name], stack)


def test_saving_fewer_modalities_leaves_no_stale_matrices(tmp_path):
    cohort = simulate_cohort(4, 12)
    save_cohort(cohort, tmp_path)
    save_cohort(cohort.only(["fc"]), tmp_path)
    assert list(open_cohort(tmp_path).matrices) == ["fc"]
