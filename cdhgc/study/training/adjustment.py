"""Remove covariate and site effects from connectomes, as learnt from the training subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cdhgc.errors import InputError
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.settings import Protocol
from cdhgc.study.training.harmonisation import MIN_SITE_SCANS, fit_combat, fit_slopes

_RANGE_MARGIN = 0.1


@dataclass(frozen=True)
class Term:
    """One regressor: a standardised numeric column, or one of a categorical column's `levels`.

    `limits` are the least and the greatest value to which a numeric effect is extrapolated.
    """

    column: str
    level: str | None
    mean: float
    sd: float
    levels: Sequence[str] = ()
    limits: Sequence[float] = ()  # Optional in format 1.

    def values(self, subjects: pd.DataFrame) -> np.ndarray:
        """NaN where the covariate is unknown, or a category that no training subject had."""
        low, high = self.limits or (-np.inf, np.inf)
        return (self._read(subjects).clip(low, high) - self.mean) / self.sd

    def describe_out_of_range(self, subjects: pd.DataFrame) -> list[str]:
        """For each scan, a sentence if its value is beyond those of the training subjects."""
        low, high = self.limits or (self.mean - 3 * self.sd, self.mean + 3 * self.sd)
        return [
            f"{self.column} is {value:g}, outside the range of {low:.3g} to {high:.3g} that the "
            "model can adjust for. Check the value and its unit."
            if value < low or value > high
            else ""
            for value in self._read(subjects)
        ]

    def _read(self, subjects: pd.DataFrame) -> np.ndarray:
        column = subjects.reindex(columns=[self.column])[self.column]
        if self.level is None:
            return pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
        text = column.astype(str)
        return np.where(column.notna() & text.isin(self.levels), text == self.level, np.nan)


@dataclass(frozen=True)
class Adjustment:
    """The default changes nothing. `arrays` holds each modality's slopes, scales and shifts.

    FC is adjusted as Fisher's z, and SC as the logarithm of the edges that exist: an absent edge
    stays absent, and the topology stays as it is.
    """

    terms: tuple[Term, ...] = ()
    sites: tuple[str, ...] = ()
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(cls, train: Cohort, protocol: Protocol) -> Self:
        subjects = train.subjects.drop(columns="label", errors="ignore")
        terms = tuple(
            term for column in protocol.regress for term in _build_terms(subjects, column)
        )
        names, counts = np.unique(get_sites(subjects), return_counts=True)
        large = [str(name) for name in names[counts >= MIN_SITE_SCANS] if name != "n/a"]
        fitted = cls(terms, tuple(large) if protocol.harmonise and len(large) > 1 else ())
        batch, covariates = fitted._batch(subjects), fitted._covariates(subjects)
        for modality in train.modalities if terms or fitted.sites else ():
            values = _transform_edges(train, modality)
            if terms:
                slopes = fit_slopes(values, covariates, batch)
                fitted.arrays[f"{modality}.slopes"] = slopes
                values -= covariates @ slopes
            if fitted.sites:
                scale, shift = fit_combat(values[batch >= 0], batch[batch >= 0])
                fitted.arrays.update({f"{modality}.scale": scale, f"{modality}.shift": shift})
        return fitted

    def apply(self, cohort: Cohort) -> Cohort:
        if not self.arrays:
            return cohort
        stacks: dict[str, Any] = {}
        batch = self._batch(cohort.subjects)
        known = batch >= 0
        for modality in cohort.modalities:
            values = _transform_edges(cohort, modality)
            if self.terms:
                values -= self._covariates(cohort.subjects) @ self.arrays[f"{modality}.slopes"]
            if self.sites:
                values[known] *= self.arrays[f"{modality}.scale"][batch[known]]
                values[known] += self.arrays[f"{modality}.shift"][batch[known]]
            stacks[modality] = _restore_matrices(values, cohort, modality)
        return replace(cohort, **stacks)

    def complete(self, subjects: pd.DataFrame, protocol: Protocol) -> np.ndarray:
        """False for a scan that misses some of the adjustment that `protocol` asks for."""
        complete = (self._batch(subjects) >= 0) | (not protocol.harmonise)
        for term in self.terms:
            complete &= ~np.isnan(term.values(subjects))
        return complete

    def describe_out_of_range(self, subjects: pd.DataFrame) -> list[str]:
        """For each scan, the covariates that are beyond the training range, or an empty text."""
        by_term = [term.describe_out_of_range(subjects) for term in self.terms]
        return [" ".join(filter(None, (t[row] for t in by_term))) for row in range(len(subjects))]

    def _batch(self, subjects: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.sites, dtype=object).get_indexer(
            pd.Index(get_sites(subjects), dtype=object)
        )

    def _covariates(self, subjects: pd.DataFrame) -> np.ndarray:
        columns = [term.values(subjects) for term in self.terms]
        return np.nan_to_num(np.reshape(columns, (len(columns), len(subjects))).T)


def _build_terms(subjects: pd.DataFrame, name: str) -> list[Term]:
    usable = subjects.dropna(axis="columns", how="all").columns.difference(
        ["participant_id", "session_id", "person", "fold_group", "similar_to"]
    )
    if name not in usable:
        raise InputError(
            f"evaluation.regress names `{name}`, which is not a covariate of this cohort. "
            f"It has: {', '.join(usable) or 'none'}. The diagnosis cannot be one."
        )
    column = subjects[name].dropna()
    numbers = pd.to_numeric(column, errors="coerce").dropna().astype(float)
    # A stray `90+` among ages is an unknown age, and does not make every age a category.
    if name != "site" and len(numbers) > len(column) / 2:
        # The range of a few subjects understates their population's.
        margin = max(_RANGE_MARGIN, 2 / len(numbers)) * float(numbers.max() - numbers.min())
        limits = float(numbers.min()) - margin, float(numbers.max()) + margin
        spread = float(numbers.std(ddof=0)) or 1.0
        return [Term(name, None, float(numbers.mean()), spread, limits=limits)]
    shares = column.astype(str).value_counts(normalize=True).sort_index()
    levels = shares.index.tolist()
    # A lone level regresses nothing out, but its term still notices another category.
    return [Term(name, level, float(shares[level]), 1.0, levels) for level in levels[1:] or levels]


def _transform_edges(cohort: Cohort, modality: str) -> np.ndarray:
    edges = cohort.edges(modality).astype(float)
    if modality == "fc":
        return np.arctanh(edges.clip(-0.9999, 0.9999))
    return np.log(np.where(edges > 0, edges, np.nan))


def _restore_matrices(values: np.ndarray, cohort: Cohort, modality: str) -> np.ndarray:
    edges = np.tanh(values) if modality == "fc" else np.exp(values)
    edges = np.where(np.isnan(edges), cohort.edges(modality), edges)
    stack = cohort.matrices[modality].copy()
    rows, columns = np.triu_indices(len(cohort.regions), 1)
    stack[:, rows, columns] = stack[:, columns, rows] = edges
    return stack
