import pytest

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.duplicates import merge_duplicates


@pytest.mark.parametrize("modality", ["fc", "sc"])
def test_a_rounded_copy_under_another_id_is_the_same_subject(modality):
    cohort = simulate_cohort(20, 16)
    stack = cohort.matrices[modality]
    stack[7] = stack[2].round(3)
    groups = merge_duplicates(cohort).groups
    assert groups[7] == groups[2]
    assert len(set(groups)) == 19


@pytest.mark.parametrize("modalities", [("fc",), ("fc", "sc")])
def test_one_subject_under_many_ids_is_no_template(modalities):
    cohort = simulate_cohort(20, 16).only(modalities)
    for stack in cohort.matrices.values():
        stack[:5] = stack[0]
    assert len(set(merge_duplicates(cohort).groups)) == 16


@pytest.mark.parametrize("sharing", [8, 20])
def test_a_template_that_many_share_merges_nobody(sharing):
    cohort = simulate_cohort(20, 16)
    cohort.sc[:sharing] = cohort.sc[0]
    assert len(set(merge_duplicates(cohort).groups)) == 20


def test_a_small_site_in_a_smaller_unit_is_not_one_subject():
    cohort = simulate_cohort(100, 16)
    cohort.sc[:8] /= cohort.sc[:8].sum(axis=(1, 2), keepdims=True)
    assert len(set(merge_duplicates(cohort).groups)) == 100
