"""Group dataset roots into sites, and keep subjects apart whose ids clash across sites."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cdhgc.dataset.bids.layout import Tree
from cdhgc.dataset.bids.preprocessed import identify_pipeline
from cdhgc.dataset.tables.identifiers import make_bids_label
from cdhgc.dataset.validation_issues import ValidationIssues, collect_errors, format_items
from cdhgc.errors import InputError


@dataclass
class Site:
    """The roots that hold one set of subjects: raw scans (under None) and their derivatives."""

    directory: Path
    trees: dict[str | None, Tree] = field(default_factory=dict)
    name: str = ""

    def subjects(self) -> list[str]:
        return sorted({subject for tree in self.trees.values() for subject in tree.subjects()})

    @property
    def table_directories(self) -> list[Path]:
        """Where its participants.tsv and sessions.tsv files may lie."""
        return list(dict.fromkeys([self.directory, *(tree.root for tree in self.trees.values())]))


def find_sites(
    roots: Sequence[Path], issues: ValidationIssues, processed: Container[str]
) -> list[Site]:
    kinds: dict[Path, str | None] = {}
    for root in roots:
        with collect_errors(issues.errors):
            _require_subjects(root)
            kinds[root] = identify_pipeline(root)
    homes = {root: _find_parent_dataset(root) if kind else root for root, kind in kinds.items()}
    # Derivatives may lie anywhere, but those inside another raw dataset are of other subjects.
    raw = {home for root, home in homes.items() if not kinds[root] or home != root}
    one_study = len(set(kinds.values())) == len(kinds) and sum(map(_has_subjects, raw)) < 2
    sites: list[Site] = []
    for root, kind in sorted(kinds.items(), key=lambda item: item[1] is not None):
        home = homes[root]
        site = next((s for s in sites if one_study or s.directory == home), None)
        within = [s for s in sites if s.directory.is_relative_to(home)]  # Such as home/rawdata.
        if site is None and kind and len(within) == 1:
            site = within[0]
        if site is None or kind in site.trees:
            sites.append(site := Site(home if site is None else root))
        site.trees[kind] = Tree(root, processed)
    for site, name in zip(
        sites, derive_site_names([site.directory for site in sites]), strict=True
    ):
        site.name = name
    return sites


def derive_site_names(paths: Sequence[Path]) -> list[str]:
    """The part of each path, nearest its end, that tells them all apart."""
    for depth in range(1, min((len(path.parts) for path in paths), default=0) + 1):
        names = [path.parts[-depth] for path in paths]
        if len({make_bids_label(name).casefold() for name in names} - {""}) == len(names):
            return names
    return [f"site{number}" for number in range(1, len(paths) + 1)]


def assign_unique_ids(
    subjects: Sequence[tuple[str, str]], issues: ValidationIssues
) -> dict[tuple[str, str], str]:
    """The study-wide id of each (site, id): `sub-01` is `sub-Oslo+01` if another site has one.

    `1_11` is `sub-111`, or `sub-1+11` if another id would get that label too.
    """
    holders = Counter(subject for _, subject in set(subjects))
    labels = Counter(map(make_bids_label, holders))
    ids = {}
    for site, subject in subjects:
        prefix = f"{make_bids_label(site)}+" if holders[subject] > 1 else ""
        label = subject.removeprefix("sub-")
        if labels[make_bids_label(subject)] > 1:
            label = re.sub(r"(?<=\d)[\W_]+(?=\d)", "+", label)
        ids[site, subject] = f"sub-{prefix}{make_bids_label(label)}"
    if renamed := [new for (_, old), new in ids.items() if holders[old] > 1]:
        issues.notes.append(
            "Ids that occur at several sites are taken for different subjects: "
            f"{format_items(renamed)}."
        )
    users = Counter(new.casefold() for new in ids.values())
    if twins := [old for (_, old), new in ids.items() if users[new.casefold()] > 1]:
        issues.errors.append(
            f"{format_items(twins)} differ only in case or punctuation. Rename them."
        )
    return ids


def _find_parent_dataset(derivative: Path) -> Path:
    """The dataset in whose derivatives/ a directory lies, or else the directory itself."""
    above = (f.parent for f in (derivative, *derivative.parents) if f.name == "derivatives")
    return next(above, derivative)


def _has_subjects(directory: Path) -> bool:
    return bool(Tree(directory).subjects())


def _require_subjects(root: Path) -> None:
    if not root.is_dir():
        raise InputError(
            f"{root}: there is no such directory. `bids` names a BIDS root, or `demo`."
        )
    if not _has_subjects(root):
        inner = sorted({path.parent for path in root.glob("*/sub-*") if path.is_dir()})
        hint = (
            f" List the roots inside it as `bids` in the config: {format_items(inner)}."
            if inner
            else ""
        )
        raise InputError(f"{root} has no sub-* directories, so it is not a BIDS root.{hint}")
