"""Train on all folds but one, and record what the model makes of the subjects left out."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cdhgc.dataset.files import read_table, write_atomically, write_table
from cdhgc.study.cohort import Cohort, open_cohort
from cdhgc.study.duplicates import merge_duplicates
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import (
    find_external_scans,
    make_folds,
    require_blind_covariates,
    select_training_rows,
)
from cdhgc.study.training.batched_fit import Fit
from cdhgc.study.training.pipeline import Learner, Pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    """One model's results in one repeat. `scores` and `arrays` have a row a scan, in cohort order.

    `scores` has the ids, `label`, `fold`, `log_odds`, `standardised`, `adjusted` and, with SC,
    `log_odds_other_sc`. `arrays` has `regions` and, for a hypergraph model, `features.FAMILY`
    and `members.FAMILY`.
    """

    scores: pd.DataFrame
    history: pd.DataFrame
    arrays: dict[str, np.ndarray]

    def save(self, directory: Path) -> None:
        write_table(directory / "history.tsv", self.history)
        with write_atomically(directory / "evidence.npz") as scratch:
            np.savez_compressed(scratch, allow_pickle=False, **self.arrays)
        write_table(directory / "scores.tsv", self.scores)

    @classmethod
    def load(cls, task: Path, model: str, repeat: int) -> Self:
        directory = get_folds_directory(task, model, repeat)
        with np.load(directory / "evidence.npz") as arrays:
            tables = read_table(directory / "scores.tsv"), read_table(directory / "history.tsv")
            return cls(*tables, dict(arrays))


def get_folds_directory(task: Path, model: str, repeat: int) -> Path:
    return task / "folds" / model / f"repeat-{repeat}"


def load_training(task: Path, protocol: Protocol) -> Cohort:
    """A task's subjects, less the external cohort."""
    return split_external(open_cohort(task / "cohort"), protocol)[0]


def split_external(cohort: Cohort, protocol: Protocol) -> tuple[Cohort, Cohort]:
    """The subjects to train and cross-validate on, and the external cohort."""
    require_blind_covariates(cohort.subjects, protocol)
    cohort = merge_duplicates(cohort)
    external = find_external_scans(cohort.subjects, protocol)
    internal = cohort.take(np.flatnonzero(~external)) if external.any() else cohort
    return internal, cohort.take(np.flatnonzero(external))


@dataclass(frozen=True)
class Fold:
    """`rows` are those of `test` in the whole cohort. `pipeline` was fitted on `train`."""

    repeat: int
    number: int
    rows: np.ndarray
    train: Cohort
    test: Cohort
    pipeline: Pipeline


def map_folds[T](
    runs: Iterable[tuple[Cohort, int]], learner: Learner, examine: Callable[[Fold], T]
) -> Iterator[list[T]]:
    """For each (cohort, repeat), what `examine` makes of its folds. They all train together."""

    def fitting(cohort: Cohort, repeat: int, number: int, held_out: np.ndarray) -> Fit[T]:
        train = cohort.take(select_training_rows(cohort.subjects, held_out, learner.protocol))
        rows = np.flatnonzero(held_out)
        pipeline = yield from learner.start_fit(train, repeat, number)
        result = examine(Fold(repeat, number, rows, train, cohort.take(rows), pipeline))
        log.info("%s, repeat %d: fold %d is done", learner.model, repeat, number)
        return result

    fits = []
    for cohort, repeat in runs:
        folds = make_folds(cohort.subjects, learner.protocol, repeat)
        fits.append([fitting(cohort, repeat, n, folds == n) for n in range(1, folds.max() + 1)])
    results = learner.run_fits((fit for run in fits for fit in run), cohort)
    return (list(islice(results, len(run))) for run in fits)


def cross_validate(
    cohort: Cohort, learner: Learner, repeats: Iterable[int] = (1,)
) -> Iterator[HeldOut]:
    runs = ((cohort, repeat) for repeat in repeats)
    for folds in map_folds(runs, learner, lambda fold: _examine_fold(fold, learner.protocol)):
        scores = pd.concat([fold.scores for fold in folds])
        order = np.argsort(scores.index)
        yield HeldOut(
            scores.iloc[order].reset_index(drop=True),
            pd.concat([fold.history for fold in folds], ignore_index=True),
            {
                key: _concatenate_folds([fold.arrays[key] for fold in folds])[order]
                for key in folds[0].arrays
            },
        )


def score_out_of_fold(cohort: Cohort, learner: Learner) -> pd.DataFrame:
    """The first repeat's scores, without the cost of explaining them."""
    return next(score_cohorts_out_of_fold([cohort], learner))


def score_cohorts_out_of_fold(
    cohorts: Iterable[Cohort], learner: Learner
) -> Iterator[pd.DataFrame]:
    def score(fold: Fold) -> pd.DataFrame:
        return _tabulate_scores(fold, fold.pipeline.log_odds(fold.test))

    for folds in map_folds(((cohort, 1) for cohort in cohorts), learner, score):
        yield pd.concat(folds).sort_index()


def _tabulate_scores(fold: Fold, log_odds: np.ndarray) -> pd.DataFrame:
    standardised = fold.pipeline.standardise(log_odds)
    columns = {"fold": fold.number, "log_odds": log_odds, "standardised": standardised}
    return pd.DataFrame(columns, index=fold.rows)


def _examine_fold(fold: Fold, protocol: Protocol) -> HeldOut:
    """One fold's part of the results. Its scores are indexed by row of the cohort."""
    train, test, pipeline = fold.train, fold.test, fold.pipeline
    adjusted = pipeline.adjustment.apply(test)
    ids = test.subjects.filter(["participant_id", "session_id", "person", "fold_group", "label"])
    table = ids.set_axis(fold.rows).join(
        _tabulate_scores(fold, pipeline.classifier.log_odds(adjusted))
    )
    table["adjusted"] = pipeline.adjustment.complete(test.subjects, protocol)
    if test.sc is not None:
        rng = np.random.default_rng([protocol.seed, fold.repeat, fold.number])
        # Not from the test fold: there, someone else is more often of the other class.
        donors = pipeline.adjustment.apply(train.take(rng.integers(len(train), size=len(test))))
        swapped = replace(adjusted, sc=donors.sc, topology=donors.topology)
        table["log_odds_other_sc"] = pipeline.classifier.log_odds(swapped)
    losses = getattr(pipeline.classifier, "history", [])
    history = [(fold.number, epoch, loss) for epoch, loss in enumerate(losses, 1)]
    return HeldOut(
        table,
        pd.DataFrame(history, columns=["fold", "epoch", "loss"]),
        _compute_evidence(pipeline, train, adjusted),
    )


def _compute_evidence(pipeline: Pipeline, train: Cohort, adjusted: Cohort) -> dict[str, np.ndarray]:
    model = pipeline.classifier
    arrays = {"regions": model.region_evidence(adjusted)}
    if not hasattr(model, "hyperedges"):
        return arrays
    seen, unseen = model.hyperedges(pipeline.adjustment.apply(train)), model.hyperedges(adjusted)
    for index, family in enumerate(unseen.families):
        # A feature's sign means nothing across folds, so the training subjects set its direction.
        means = pd.DataFrame(seen.feature[:, index]).groupby(train.labels).mean().to_numpy()
        arrays[f"features.{family}"] = unseen.feature[:, index] * np.sign(means[1] - means[0])
        arrays[f"members.{family}"] = unseen.members[:, index].astype(np.int16)
    return arrays


def _concatenate_folds(parts: list[np.ndarray]) -> np.ndarray:
    """Join the folds. A search can give each its own hyperedge size: -1 fills the empty places."""
    width = max(part.shape[-1] for part in parts)
    padding = [[(0, 0)] * (part.ndim - 1) + [(0, width - part.shape[-1])] for part in parts]
    return np.concatenate(
        [np.pad(part, pad, constant_values=-1) for part, pad in zip(parts, padding, strict=True)]
    )
