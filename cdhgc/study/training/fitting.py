"""What every model does with its training subjects, and with the state that it saves."""

from collections.abc import Iterable, Iterator

import numpy as np

from cdhgc.errors import InputError
from cdhgc.study.cohort import Cohort

State = dict[str, np.ndarray]

_VALUES_AT_ONCE = 2_000_000


class DivergedError(InputError):
    @classmethod
    def of(cls, name: str, symptom: str) -> "DivergedError":
        return cls(
            f"{name} diverged: {symptom}. Look for extreme values in the matrices, or take this "
            "model out of `models` and run again: the other models' finished work is kept."
        )


def compute_balanced_weights(train: Cohort) -> np.ndarray:
    """Scan weights, averaging 1, that count each class equally and each subject in it equally."""
    totals = np.bincount(train.labels, train.weights, minlength=2)
    if not totals.all():
        raise InputError(
            f"The {len(train)} training scans are all of one class. A model needs subjects of "
            "both: check the task's labels, or use fewer folds."
        )
    return train.weights / totals[train.labels] * len(train) / 2


def compute_balancing_shift(held_out: np.ndarray, weights: np.ndarray) -> float:
    """What puts 0 midway between the classes' held-out scores. `weights` are the balanced ones.

    Class weights alone do not: with more features than subjects, a fit learns the smaller class by
    heart, and new subjects of both classes then score like the larger one.
    """
    return -float(np.average(held_out, weights=weights))


def iterate_chunks(scans: int, regions: int) -> Iterator[slice]:
    """Slices of few enough matrices that working copies of them stay small."""
    size = max(1, _VALUES_AT_ONCE // regions**2)
    return (slice(start, start + size) for start in range(0, scans, size))


def compute_mean_matrices(train: Cohort, names: Iterable[str]) -> State:
    """Each edge's mean over the subjects who cover it, or 0. For topology, the majority's edge."""
    means = {}
    for name in names:
        stack, weights = get_matrices(train, name), train.weights
        total, covered = np.zeros((2, *stack.shape[1:]))
        for rows in iterate_chunks(*stack.shape[:2]):
            missing = np.isnan(stack[rows])
            total += np.tensordot(weights[rows], np.where(missing, 0, stack[rows]), axes=1)
            covered += np.tensordot(weights[rows], ~missing, axes=1)
        mean = np.divide(total, covered, out=total, where=covered > 0)
        means[name] = (mean > 0.5 if name == "topology" else mean).astype(np.float32)
    return means


def impute_matrices(cohort: Cohort, means: State) -> Iterator[State]:
    """The matrices that `means` names, a chunk of scans at a time, with the means for NaN."""
    regions = len(next(iter(means.values())))
    stacks = {name: get_matrices(cohort, name) for name in means}
    for name, stack in stacks.items():
        if stack.shape[1] != regions:
            raise InputError(
                f"The model was trained on {regions} regions, but these {name} matrices have "
                f"{stack.shape[1]}. Use the training atlas."
            )
    for rows in iterate_chunks(len(cohort), regions):
        yield {
            name: np.where(np.isnan(stack[rows]), means[name], stack[rows]).astype(np.float32)
            for name, stack in stacks.items()
        }


def get_matrices(cohort: Cohort, name: str) -> np.ndarray:
    if name not in cohort.matrices:
        raise InputError(
            f"This model needs {name} matrices, but the cohort has only "
            f"{' and '.join(cohort.matrices)}. Add them, or choose another model."
        )
    return cohort.matrices[name]


def nest_state(prefix: str, state: State) -> State:
    return {f"{prefix}.{key}": value for key, value in state.items()}


def unnest_state(prefix: str, state: State) -> State:
    start = f"{prefix}."
    return {key.removeprefix(start): state[key] for key in sorted(state) if key.startswith(start)}
