"""Decide which imported FC files hold Fisher's z.

An infinite diagonal shows it. Where a tool has reset the diagonal, only values above 1 do, and not
everyone has one, so a training table's files with that diagonal are judged together. A file that is
given to a saved model is judged alone, by its own values and the model's precedent.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from cdhgc.dataset.matrices.inspection import Matrix
from cdhgc.dataset.tables.reader import normalize_value
from cdhgc.dataset.validation_issues import format_items

_NO_ACCIDENT = 0.001

# Of a model's training files of z: how many showed it, and how many there were. The key is their
# diagonal, followed by their site if other files with that diagonal held r.
Precedent = Mapping[str, Sequence[int]]
# Each matrix with its table and its site.
Files = Iterable[tuple[Matrix, Path | None, str | None]]


def detect_fisher_z(files: Files) -> list[str]:
    """Set `is_z` of each training matrix, and say so if the sites differ."""
    alike: dict[tuple[object, str], dict[str | None, list[Matrix]]]
    alike = defaultdict(lambda: defaultdict(list))
    for matrix, table, site in files:
        if not matrix.problems:
            alike[table, matrix.diagonal][site].append(matrix)
    notes = []
    for sites in alike.values():
        showing, count = _count_evidence(chain(*sites.values()))
        of_z = [site for site, own in sites.items() if _holds_z(own, showing, count)]
        if 0 < len(of_z) < len(sites):
            notes.append(
                f"FC was read as Fisher's z at {format_items(map(str, of_z))}, and as r at the "
                "other sites, where too few values pass 1. If that is wrong, convert all files to "
                "r."
            )
        for site, own in sites.items():
            for matrix in own:
                if site in of_z or matrix.shows_z:
                    _mark_as_z(matrix)
    return notes


def apply_precedent(files: Files, precedent: Precedent) -> None:
    """Set `is_z` of each matrix, whatever the other files hold."""
    for matrix, _, site in files:
        if matrix.shows_z or precedent.keys() & _list_keys(matrix, site):
            _mark_as_z(matrix)


def build_precedent(matrices: Iterable[Matrix], sites: Iterable[str | None] = ()) -> Precedent:
    """So that a new file is read as it would have been among these. `sites` has each one's."""
    alike = defaultdict(list)
    for matrix, site in zip_longest(matrices, sites):
        for key in () if matrix.problems else _list_keys(matrix, site):
            alike[key].append(matrix)
    # If every file of z showed it, one that does not is better taken for r.
    precedent = {
        key: _count_evidence(own)
        for key, own in alike.items()
        if all(matrix.is_z for matrix in own) and not all(matrix.shows_z for matrix in own)
    }
    return {k: n for k, n in precedent.items() if " " not in k or k.split()[0] not in precedent}


def _list_keys(matrix: Matrix, site: str | None) -> list[str]:
    return [matrix.diagonal, *([f"{matrix.diagonal} {normalize_value(site)}"] if site else [])]


def _mark_as_z(matrix: Matrix) -> None:
    matrix.is_z = True
    matrix.notes.append("Converted Fisher's z to r.")


def _holds_z(site: Sequence[Matrix], anywhere: int, everyone: int) -> bool:
    """One damaged file must not rescale a site of r, nor one site's z another site's r."""
    telling_share = 0.5 if site[0].diagonal == "one" else 0.1
    (here, files), is_usual = _count_evidence(site), anywhere / everyone > telling_share
    if here / files > telling_share:
        return here > 1 or is_usual
    if not is_usual:
        return False

    from scipy.special import bdtr

    # The added file keeps a few others, all above 1, from counting as certainty.
    elsewhere = (anywhere - here) / (everyone - files + 1)
    return bdtr(here, files, elsewhere) > _NO_ACCIDENT


def _count_evidence(matrices: Iterable[Matrix]) -> tuple[int, int]:
    showing = [matrix.shows_z for matrix in matrices]
    return sum(showing), len(showing)
