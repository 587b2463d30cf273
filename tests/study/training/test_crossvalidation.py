from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.registry import MODELS
from cdhgc.study.splits import make_folds
from cdhgc.study.training.batched_fit import run_fit
from cdhgc.study.training.crossvalidation import cross_validate, map_folds, split_external


@pytest.mark.parametrize("model", MODELS)
def test_nothing_fitted_depends_on_a_test_subject(learner, model):
    learner = learner(model, folds=2, harmonise=True, regress=("age", "sex"))
    cohort, stranger = (simulate_cohort(20, 12, "both", sites=2, seed=seed) for seed in (0, 1))
    cohort.fc[::7, 3], cohort.fc[::7, :, 3] = np.nan, np.nan
    folds = make_folds(cohort.subjects, learner.protocol, 1)

    def fitted_after_replacing(rows):
        changed = deepcopy(cohort)
        changed.subjects.loc[rows, ["age", "sex", "site"]] = [150, "X", "elsewhere"]
        changed.subjects.loc[rows, "label"] = 1 - cohort.labels[rows]
        for name, stack in changed.matrices.items():
            stack[rows] = stranger.matrices[name][rows]
        with patch("cdhgc.study.training.crossvalidation.make_folds", return_value=folds):
            return next(map_folds([(changed, 1)], learner, lambda fold: fold.pipeline.state()))[0]

    before = fitted_after_replacing(folds == 0)
    assert {"adjustment.fc.slopes", "adjustment.fc.shift"} <= before.keys()
    np.testing.assert_equal(fitted_after_replacing(folds == 1), before)


def test_each_row_is_scored_by_the_model_that_did_not_see_it(learner):
    cohort = simulate_cohort(20, 12)
    [run] = cross_validate(cohort, learner())
    assert run.scores["participant_id"].tolist() == cohort.subjects["participant_id"].tolist()
    for fold in range(1, 6):
        rows = np.flatnonzero(run.scores["fold"] == fold)
        train = cohort.take(np.flatnonzero(run.scores["fold"] != fold))
        pipeline = run_fit(learner().start_fit(train, 1, fold))
        test = cohort.take(rows)
        np.testing.assert_allclose(run.scores["log_odds"][rows], pipeline.log_odds(test))
        np.testing.assert_allclose(run.arrays["regions"][rows], pipeline.region_evidence(test))


@pytest.mark.parametrize("model", ["cdhgc", "cdhgc-plus", "linear", "hgnn"])
def test_a_repeat_is_the_same_whatever_the_threads_and_the_other_repeats(learner, model):
    cohort, learner = simulate_cohort(40, 60), learner(model, folds=2)
    with threadpool_limits(1):
        [alone] = cross_validate(cohort, learner, [2])
    with threadpool_limits(2):
        _, batched = cross_validate(cohort, learner, [1, 2])
    assert batched.scores.equals(alone.scores) and batched.history.equals(alone.history)
    np.testing.assert_equal(batched.arrays, alone.arrays)


def test_a_copy_of_an_external_subject_is_kept_out_of_training(learner):
    cohort = simulate_cohort(20, 12)
    cohort.subjects.loc[:4, "site"] = "away"
    cohort.fc[10] = cohort.fc[0]
    internal, external = split_external(cohort, learner(external_sites=("away",)).protocol)
    assert (len(internal), len(external)) == (14, 6)
