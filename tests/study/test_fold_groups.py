"""No group of relatives or repeats straddles any split, however its ids and columns are spelled."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.metrics import _draw_bootstrap_weights, compute_mean_auc
from cdhgc.study.evaluation.shuffling import draw_shuffled_labels
from cdhgc.study.inference import calibrated_model
from cdhgc.study.inference.calibration import Calibration
from cdhgc.study.settings import Protocol
from cdhgc.study.similarity import link_similar_scans
from cdhgc.study.splits import (
    find_external_scans,
    make_folds,
    make_inner_splits,
    make_site_splits,
    select_training_rows,
)
from cdhgc.study.training.crossvalidation import score_out_of_fold, split_external
from cdhgc.study.training.pipeline import Learner
from tests.studies import plan_of, write_matrix_table

COLUMNS = ["family_id", "Family_ID", "FAMID", "rel_family_id", "TwinPair", "twin-id", "Mother_ID"]
# How the member `m` of group `g` is written: the id, and the value of the kinship column.
SPELLINGS = [
    lambda g, m: (f"sub-{g}x{m}", f"F{g:0{m + 1}}"),
    lambda g, m: (f"{g}_{m}", f"{'fF'[m % 2]}-{g}"),
    lambda g, m: (f"S{g}n{m}", f"{g + 100}{'.0' * (m % 2)}"),
    lambda g, m: (f"sub-{g:02}_ses-{m}", "n/a"),
    lambda g, m: (f"P{g}-visit{m}", "n/a"),
    lambda g, m: (f"{g + 1:0{m + 2}}", "n/a"),
    lambda g, m: (f"{g}{'abc'[m]}", "n/a"),
]


@given(st.sampled_from(COLUMNS), st.sampled_from(SPELLINGS), st.integers(0, 999), st.booleans())
def test_no_group_straddles_any_split(tmp_path_factory, column, spell, seed, is_concordant):
    rng, rows, truth = np.random.default_rng(seed), [], {}
    for group in range(18):
        for member in range(rng.integers(1, 4)):
            label = (group + (member * (not is_concordant))) % 2
            site = "ABC"[(group // 6 + member * (group % 6 == 5)) % 3]
            truth[len(rows)] = group
            rows.append(
                " ".join([*spell(group, member), ["NC", "AD"][label], site, str(len(rows))])
            )
    table = tmp_path_factory.mktemp("groups") / "table.tsv"
    write_matrix_table(table, f"participant_id {column} diagnosis site row", *rows)
    sessions = plan_of(table, sessions="all").steps("assemble")[0].job.sessions
    subjects = pd.DataFrame([entry.row | {"label": label} for entry, label in sessions])
    groups = subjects["row"].map(truth).to_numpy()

    def assert_whole(values, among=slice(None)):
        assert pd.DataFrame(values).groupby(groups[among]).nunique().max(axis=None) == 1

    for split in ("stratified", "site"):
        protocol = Protocol(split=split, seed=seed)
        assert_whole(folds := make_folds(subjects, protocol, 1))
        train = select_training_rows(subjects, folds == 1, protocol)
        inner = make_inner_splits(Cohort(subjects, pd.DataFrame()).take(train), 3, seed)
        assert inner
        for fit, held_out in inner:
            assert not set(groups[train][fit]) & set(groups[train][held_out])
    assert "A" not in set(subjects["site"][train])
    for fit, held_out in make_site_splits(subjects, 3):
        assert not set(groups[fit]) & set(groups[held_out])
    assert_whole(find_external_scans(subjects, Protocol(external_sites=("C",))))
    assert_whole(_draw_bootstrap_weights(subjects, 5).T > 0)
    shuffled = draw_shuffled_labels(subjects, rng, 5).T
    assert (shuffled != subjects[["label"]].to_numpy()).any()
    label_counts = pd.DataFrame(shuffled).groupby(groups).nunique()
    assert label_counts.eq(subjects["label"].groupby(groups).nunique(), axis=0).all(axis=None)


def test_discordant_twins_exchange_labels_within_their_pair():
    ids = np.arange(40)
    subjects = pd.DataFrame({"participant_id": ids, "fold_group": ids // 2, "label": ids % 2})
    shuffled = draw_shuffled_labels(subjects, np.random.default_rng(0), 50)
    assert (shuffled.reshape(50, 20, 2).sum(axis=2) == 1).all()
    assert (shuffled == ids % 2).mean() == pytest.approx(0.5, abs=0.05)


@pytest.fixture(scope="module")
def twins():
    """Simulated pairs that share half their variance, with one random label a pair."""
    parts = simulate_cohort(120, 60, "none").only(["fc"])
    pair = np.arange(80) // 2
    subjects = parts.subjects[:80].assign(label=pair % 2, fold_group=pair.astype(str))
    return replace(parts, subjects=subjects, fc=(parts.fc[:80] + parts.fc[80 + pair]) / 2)


def test_twins_with_random_labels_score_chance(twins, learner):
    def score(cohort):
        cohort, _ = split_external(cohort, learner().protocol)
        return compute_mean_auc(cohort.subjects, score_out_of_fold(cohort, learner()))

    undeclared = replace(twins, subjects=twins.subjects.drop(columns="fold_group"))
    assert score(undeclared) > 0.7
    assert score(twins) < 0.6
    assert score(link_similar_scans(undeclared)) < 0.6


@pytest.mark.parametrize("template_count", [0, 10, 60])
def test_unrelated_subjects_and_templates_are_not_linked(template_count):
    cohort = simulate_cohort(60, 30, "both", effect=2, sites=3, site_effect=3)
    cohort.sc[:template_count] = cohort.sc[0]
    assert "fold_group" not in link_similar_scans(cohort).subjects


def test_final_model_holds_out_whole_groups_and_counts_them_once(twins, learner, monkeypatch):
    subjects = twins.subjects.assign(site=np.where(np.arange(80) < 41, "a", "b"))
    scores, fitted, fitting = score_out_of_fold(twins, learner(folds=2)), [], Learner.start_fit
    monkeypatch.setattr(Learner, "start_fit", lambda *a: fitted.append(a[1]) or fitting(*a))
    calibrated_model.CalibratedModel.fit(replace(twins, subjects=subjects), learner(), scores)
    first, second, final = (set(cohort.groups) for cohort in fitted)
    assert not first & second and len(final) == 40

    values = np.random.default_rng(0).normal(twins.labels[::2]).repeat(2)
    naive, grouped = (
        Calibration.fit(values, twins.labels, np.ones(80), p) for p in (None, subjects)
    )
    np.testing.assert_allclose(grouped.covariance, 2 * naive.covariance)
