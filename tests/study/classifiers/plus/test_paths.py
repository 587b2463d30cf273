from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.classifiers.features import build_edge_incidence
from cdhgc.study.classifiers.plus import hypergraph, ridge
from cdhgc.study.classifiers.plus.coupling import EdgeCoupling
from cdhgc.study.classifiers.plus.hypergraph import HypergraphPath
from cdhgc.study.classifiers.plus.ridge import PENALTY, EdgePath
from cdhgc.study.classifiers.plus.z_scores import ZScores
from cdhgc.study.training.batched_fit import run_fit

REGIONS = 10


def simulate_z_scores(subject_count=20, seed=0):
    cohort = simulate_cohort(subject_count, REGIONS, positive_share=0.3, seed=seed)
    noise = np.random.default_rng(seed).normal(size=(2, subject_count, 45)).astype(np.float32)
    return ZScores(cohort, {"tangent": noise[0], "sc": noise[1]})


def test_a_ridge_path_is_scikit_learns_ridge_on_edges_and_region_sums():
    train, test = simulate_z_scores(), simulate_z_scores(seed=1)
    path = EdgePath("sc", ("feature", "region"), seed=0)
    path.fit(train)

    both = np.vstack([train.edges["sc"], test.edges["sc"]]).astype(float)
    levels = [both, both @ build_edge_incidence(REGIONS)]
    design = np.hstack([level / np.sqrt(2 * level[:20].var(axis=0).sum()) for level in levels])
    labels = train.cohort.labels
    reference = Ridge(PENALTY).fit(design[:20], 2 * labels - 1, 10 / np.bincount(labels)[labels])
    np.testing.assert_allclose(path.score(test), reference.predict(design[20:]), atol=1e-4)
    moved = path.score(test) - path.score(train).mean()
    np.testing.assert_allclose(path.region_evidence(test).sum(axis=1) / 2, moved, atol=1e-4)


def test_edge_coupling_sums_to_the_correlation_of_the_z_scores():
    z_scores = simulate_z_scores(3)
    expected = [np.corrcoef(*pair)[0, 1] for pair in zip(*z_scores.edges.values(), strict=True)]
    found = EdgeCoupling(("brain",), seed=0).features(z_scores).sum(axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "fit",
    [
        EdgePath("sc", ("feature",), 0).fit,
        lambda train: run_fit(HypergraphPath(("tangent", "sc"), 10, 0, "cpu").start_fit(train)),
    ],
    ids=["ridge", "hypergraph"],
)
def test_held_out_scores_ignore_the_held_out_labels(monkeypatch, fit):
    train = simulate_z_scores()
    labels = np.arange(20) % 2
    for module in (ridge, hypergraph):
        monkeypatch.setattr(
            module, "make_inner_splits", lambda *_: [(np.arange(4, 20), np.arange(4))]
        )

    def held_out(labels):
        cohort = replace(train.cohort, subjects=train.cohort.subjects.assign(label=labels))
        return fit(replace(train, cohort=cohort))[:4]

    np.testing.assert_array_equal(held_out(labels), held_out(np.r_[1 - labels[:4], labels[4:]]))
    assert not np.allclose(held_out(labels), held_out(1 - labels))
