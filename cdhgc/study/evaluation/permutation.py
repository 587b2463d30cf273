"""What cross-validation scores when the labels mean nothing."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.metrics import compute_mean_auc
from cdhgc.study.evaluation.shuffling import draw_shuffled_labels
from cdhgc.study.training.crossvalidation import score_cohorts_out_of_fold
from cdhgc.study.training.pipeline import Learner

log = logging.getLogger(__name__)


def compute_null_aucs(cohort: Cohort, learner: Learner, permutations: int) -> Iterator[float]:
    """The cross-validated AUC on shuffled labels, with everything refitted each time."""
    rngs = (np.random.default_rng([learner.protocol.seed, 0, n, 1]) for n in range(permutations))
    shuffled = [replace(cohort, subjects=shuffle_labels(cohort.subjects, rng)) for rng in rngs]
    for index, scores in enumerate(score_cohorts_out_of_fold(shuffled, learner)):
        log.info("%s: permutation %d of %d is done", learner.model, index + 1, permutations)
        yield compute_mean_auc(shuffled[index].subjects, scores)


def shuffle_labels(subjects: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return subjects.assign(label=draw_shuffled_labels(subjects, rng, 1)[0])
