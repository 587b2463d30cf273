"""Bring a cohort of imported matrices to one region order, Pearson r and symmetric weights.

The files are surveyed first and read again when they are needed, so that a cohort of any size
takes the memory of one matrix.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from cdhgc.dataset.atlas import Atlas, read_regions
from cdhgc.dataset.edges import compute_nan_mean, extract_edges
from cdhgc.dataset.matrices.fisher import Precedent, apply_precedent, detect_fisher_z
from cdhgc.dataset.matrices.inspection import Matrix, Names
from cdhgc.dataset.tables.reader import normalize_column_name
from cdhgc.dataset.validation_issues import ValidationIssues, collect_errors, format_items
from cdhgc.errors import InputError

_LEAST_COUPLING = 0.1
_ENOUGH_FOR_A_MEAN = 20


@dataclass(frozen=True)
class Source:
    """A matrix file, the table that names it, the regions.tsv beside that, and the row's site."""

    path: Path
    regions: Path | None = None
    table: Path | None = None
    site: str | None = None


Matrices = dict[str, dict[str, Matrix]]  # By modality, then by session.


def import_cohort(
    sources: Mapping[str, Mapping[str, Source]],
    atlas: Atlas,
    issues: ValidationIssues,
    precedent: Precedent | None = None,
    *,
    is_atlas_named: bool = True,
) -> tuple[Matrices, pd.DataFrame]:
    """The matrices and their regions. A bad file is that subject's problem; most bad is an error.

    `precedent` is a saved model's, or None for a training cohort. Matrices without region names
    take those of `atlas` only if `is_atlas_named`.
    """
    listed = dict.fromkeys(s.regions for files in sources.values() for s in files.values())
    tables: dict[Path | None, pd.DataFrame] = {}
    for path in filter(None, listed):
        with collect_errors(issues.errors):
            tables[path] = read_regions(path)
    names = {path: tuple(table["name"]) for path, table in tables.items()}
    cohort: Matrices = {modality: {} for modality in sources}
    for modality, files in sources.items():
        for stem, source in files.items():
            matrix = cohort[modality][stem] = Matrix(source.path, modality)
            with collect_errors(matrix.problems):
                matrix.inspect(names.get(source.regions))

    usual = {
        name: _find_modal_matrix(found)
        for name, each in cohort.items()
        if (found := _select_usable(each))
    }
    if len({matrix.size for matrix in usual.values()}) > 1:
        fc, sc = usual["fc"], usual["sc"]
        issues.errors.append(
            f"FC has {fc.size} regions ({fc.path}) and SC has {sc.size} ({sc.path}). Both must "
            "come from one atlas."
        )
    regions = next(iter(tables.values()), None)
    if regions is None:
        regions = _infer_regions(usual.values(), atlas, is_atlas_named)
    expected = tuple(regions["name"])
    for modality, matrices in cohort.items():
        for matrix in _select_usable(matrices):
            with collect_errors(matrix.problems):
                _match_regions(matrix, expected)
        failed = [matrix for matrix in matrices.values() if matrix.problems]
        if len(failed) > len(matrices) / 2 and not issues.errors:
            issues.errors.append(
                f"{len(failed)} of {len(matrices)} {modality.upper()} files cannot be used. "
                f"{failed[0].problems[0]}"
            )
    fc_files = [(cohort["fc"][stem], s.table, s.site) for stem, s in sources.get("fc", {}).items()]
    if precedent is None:
        issues.notes += detect_fisher_z(fc_files)
    else:
        apply_precedent(fc_files, precedent)
    if not issues.errors:
        issues.notes += filter(
            None,
            [*map(_describe_shared_matrices, cohort.values()), _describe_order_mismatch(cohort)],
        )
    return cohort, regions


def _select_usable(matrices: Mapping[str, Matrix]) -> list[Matrix]:
    return [matrix for matrix in matrices.values() if not matrix.problems]


def _find_modal_matrix(matrices: Sequence[Matrix]) -> Matrix:
    """A file with the size and the names that most have."""

    def kind(matrix: Matrix) -> tuple[int, frozenset[str]]:
        return matrix.size, frozenset(matrix.names or ())

    commonest = Counter(map(kind, matrices)).most_common(1)[0][0]
    return next(matrix for matrix in matrices if kind(matrix) == commonest)


def _infer_regions(
    candidates: Iterable[Matrix], atlas: Atlas, is_atlas_named: bool
) -> pd.DataFrame:
    usual = max(candidates, key=lambda matrix: (bool(matrix.names), matrix.size), default=None)
    if usual is None:
        return atlas.regions
    in_atlas = set(map(normalize_column_name, usual.names or ())) <= set(
        map(normalize_column_name, atlas.names)
    )
    if usual.size == len(atlas.names) and in_atlas and (usual.names or is_atlas_named):
        return atlas.regions
    numbers = range(1, usual.size + 1)
    return pd.DataFrame({"index": numbers, "name": usual.names or list(map(str, numbers))})


def _match_regions(matrix: Matrix, expected: Names) -> None:
    if matrix.names is None:
        if matrix.size != len(expected):
            raise InputError(
                f"{matrix.path} has {matrix.size} regions, where the cohort (or its regions.tsv) "
                f"has {len(expected)}."
            )
        return
    try:
        matrix.order = _find_permutation(matrix.names, expected)
    except InputError as error:
        raise InputError(f"{matrix.path} {error}") from None
    if matrix.order is not None:
        matrix.notes.append("Put the regions in the cohort's order, by name.")


@lru_cache(maxsize=16)
def _find_permutation(names: Names, cohort_names: Names) -> np.ndarray | None:
    own, expected = (
        list(map(normalize_column_name, names)),
        list(map(normalize_column_name, cohort_names)),
    )
    if own == expected:
        return None
    rows, known = {key: row for row, key in enumerate(own)}, set(expected)
    if unknown := [name for name in names if normalize_column_name(name) not in known]:
        raise InputError(
            f"names {len(unknown)} regions that the cohort lacks, such as {unknown[0]!r}. FC, SC "
            "and regions.tsv must use the same region names."
        )
    if len(rows) < len(own) or len(known) < len(expected):
        raise InputError("is in another region order, and the names repeat.")
    return np.array([rows.get(key, -1) for key in expected])


def _describe_shared_matrices(matrices: Mapping[str, Matrix]) -> str | None:
    holders = defaultdict(list)
    for stem, matrix in matrices.items():
        if not matrix.problems:
            holders[matrix.modality.upper(), matrix.checksum].append(stem)
    twins = {key: stems for key, stems in holders.items() if len(stems) > 1}
    if not twins:
        return None
    groups = format_items((f"({format_items(stems, 3)})" for stems in twins.values()), 4)
    return (
        f"These sessions have the very same {next(iter(twins))[0]}: {groups}. Check that the table "
        "names the right files."
    )


def _describe_order_mismatch(cohort: Matrices) -> str | None:
    """Connected regions correlate in every brain, so no relation hints at two region orders."""
    groups = [_select_usable(cohort.get(modality, {})) for modality in ("fc", "sc")]
    if not all(groups):
        return None
    fc, sc = map(_rank_mean_edges, groups)
    coupling = fc.corr(sc) if min(fc.nunique(), sc.nunique()) > 1 else np.nan
    if not coupling < max(_LEAST_COUPLING, 2 / np.sqrt(len(fc))):
        return None
    return (
        f"Mean FC and mean SC look unrelated (rank correlation {coupling:.2f}). Check that both "
        "list the regions in the same order: if not, models that combine them are wrong."
    )


def _rank_mean_edges(matrices: Sequence[Matrix]) -> pd.Series:
    sample = matrices[:: math.ceil(len(matrices) / _ENOUGH_FOR_A_MEAN)]
    return pd.Series(compute_nan_mean(extract_edges(matrix.load()) for matrix in sample)).rank()
