"""Find the subjects who must share a fold, from kinship columns and from their ids."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cdhgc.dataset.components import Link, find_components
from cdhgc.dataset.subject_table import Entry
from cdhgc.dataset.tables.columns import get_kinship_kind
from cdhgc.dataset.tables.identifiers import make_bids_label, normalize_id, strip_entity_prefix
from cdhgc.dataset.tables.labels import Records
from cdhgc.dataset.tables.reader import normalize_column_name, normalize_value
from cdhgc.dataset.validation_issues import ValidationIssues, format_items

# The study-wide id of each (source, id in that source).
SubjectIds = Mapping[tuple[str, str], str]

_MAX_MULTIPLE_BIRTH = 6
_MIN_SEX_AGREEMENT = 0.9
_PLACEHOLDER = re.compile(
    r"yes|no|true|false|none|unknown|unrelated|single(ton)?|no[nt]?.?twin|[md]z|-\d+|\W*"
)
# `01a`, `01v2` or `01post`: a relative, a second session, or a coincidence.
_REPEAT_SUFFIX = re.compile(r"(.*\d)([a-d]|(v|t|ses|scan|twin)\d|bl|fu\d?|pre|post)", re.IGNORECASE)


def assign_fold_groups(
    entries: Sequence[Entry], ids: SubjectIds, records: Records, *, sources_are_sites: bool
) -> None:
    """Give linked subjects the fact `fold_group`: the least id among them.

    With `sources_are_sites`, the config declares that each table or BIDS root is another site.
    """
    links = [
        *_link_by_columns(ids, records),
        *_link_by_spelling(ids, records.issues),
        *(() if sources_are_sites else _link_across_sources(entries, ids, records)),
    ]
    groups = find_components(links)
    for entry in entries:
        if group := groups.get(entry.participant_id):
            entry.facts["fold_group"] = group


def _link_by_columns(ids: SubjectIds, records: Records) -> Iterator[Link]:
    configured = records.columns.group and normalize_column_name(records.columns.group)
    for column in sorted(records.known_columns):
        if not (kind := "family" if column == configured else get_kinship_kind(column)):
            continue
        holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for subject, text in records.list_values(column):
            if not _PLACEHOLDER.fullmatch(normalize_value(text)):
                holders[normalize_id(text)].add(subject)
        if column != configured:
            _drop_category_codes(holders, column, kind, len(ids), records.issues)
        if holders:
            records.note_column("relatives", column)
        yield from ((subject, (kind, key)) for key in holders for subject in holders[key])
        if kind == "parent" or (kind == "twin" and all(len(s) == 1 for s in holders.values())):
            yield from _link_references(holders, kind, ids)


def _drop_category_codes(
    holders: dict[tuple[str, ...], set[str]],
    column: str,
    kind: str,
    subject_count: int,
    issues: ValidationIssues,
) -> None:
    """Remove values that too many subjects share to be an id, such as birth order or 0 for none."""
    for key, subjects in list(holders.items()):
        is_small_unit = kind == "twin" or key == ("0",)
        if len(subjects) > max(_MAX_MULTIPLE_BIRTH, 0 if is_small_unit else subject_count / 2 - 1):
            del holders[key]
            issues.notes.append(
                f"{len(subjects)} subjects have {column} = {''.join(key)}, so that value is taken "
                f"for a category. If they are all related, set `columns.group: {column}`."
            )


def _link_references(
    holders: Mapping[tuple[str, ...], set[str]], kind: str, ids: SubjectIds
) -> list[Link]:
    """Link the subjects whom a co-twin or parent column names by their id."""
    named = [(new, key) for (_, own), new in ids.items() if (key := normalize_id(own)) in holders]
    # Nobody is their own parent: such a column has a numbering of its own.
    is_reference = not any(subject in holders[key] for subject, key in named)
    return [(subject, (kind, key)) for subject, key in named if is_reference]


def _link_by_spelling(ids: SubjectIds, issues: ValidationIssues) -> Iterator[Link]:
    spellings = defaultdict(list)
    for (source, own), subject in ids.items():
        spellings[source, normalize_id(own)].append(strip_entity_prefix(own))
        repeat = _REPEAT_SUFFIX.fullmatch(make_bids_label(strip_entity_prefix(own)))
        yield subject, ("id", source, normalize_id(own))
        if repeat:
            yield subject, ("id", source, normalize_id(repeat[1]))
    if similar := [" and ".join(each) for each in spellings.values() if len(each) > 1]:
        issues.notes.append(
            "These ids differ only in leading zeros, case or punctuation: "
            f"{format_items(similar, 4)}. They count as different subjects, and share a fold. For "
            "one subject, write one id."
        )


def _link_across_sources(entries: Sequence[Entry], ids: SubjectIds, records: Records) -> list[Link]:
    """Link an id that occurs in several sources, unless the site or the sex tells them apart."""
    sources: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for (source, own), subject in ids.items():
        sources[normalize_id(own)][source] = subject
    repeated = {key: [*each.values()] for key, each in sources.items() if len(each) > 1}
    sex = {entry.participant_id: entry.facts["sex"] for entry in entries if "sex" in entry.facts}
    agreement = [len({sex[s] for s in each if s in sex}) < 2 for each in repeated.values()]
    sexes_agree = sum(agreement) >= _MIN_SEX_AGREEMENT * len(agreement)
    links: list[Link] = []
    for key, subjects in repeated.items():
        sites = [records.site(subject) for subject in subjects]
        for subject, site in zip(subjects, sites, strict=True):
            if sexes_agree and None in sites:
                links.append((subject, ("source", key)))
            elif site:
                links.append((subject, ("source", key, normalize_value(site))))
    if linked := find_components(links):
        records.issues.notes.append(
            f"{format_items(sorted(linked), 4)} may be the same subjects in several tables or BIDS "
            "roots, so equal ids share a fold. If they are not, give them different values of "
            "`site`."
        )
    return links
