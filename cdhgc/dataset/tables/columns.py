"""Find the site, scanner, age, sex, date, motion and kinship columns under their usual names."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from cdhgc.dataset.settings import Columns
from cdhgc.dataset.tables.reader import normalize_column_name

_SUFFIX = "(id|idl|no|nr|num|number|code|name|label|key)"
_CENTRE = "cent(re|er)"
_YEARS = "(in)?(y|yr|yrs|year|years)"
AGE_IN_MONTHS = "interviewage|age(in)?months"


def _list_biobank_patterns(field: int, title: str) -> tuple[str, ...]:
    """UK Biobank's `54-2.0`, `f.54.2.0`, `p54_i2` or title. Instance 2 is the imaging session."""
    return tuple(
        f"[fx]?{field}{instance}0|(participant)?p{field}i{instance}|{title}instance{instance}"
        for instance in "23"
    )


# The patterns match a name without case or punctuation. An earlier pattern has priority.
_PATTERNS = {
    "site": (
        "site",
        f"(scan|scanning|imaging|mri|acquisition|acq|study)?(site|{_CENTRE}){_SUFFIX}?",
        *_list_biobank_patterns(54, f"(ukbiobank)?assessment{_CENTRE}"),
        f"(ukbiobank|ukb)?(assessment|recruitment|clinical|data|collection)(site|{_CENTRE}).*",
        f"(hospital|institution|institute){_SUFFIX}?",
    ),
    "scanner": (
        f"(mri?)?scanner({_SUFFIX}|model|type)?",
        "(mriinfo)?(deviceserialnumber|manufacturers?model(name)?)|mfgmodel|stationname",
    ),
    "manufacturer": ("(scanner|mri|mriinfo)?(manufacturer|vendor)",),
    "field_strength": ("(magnetic|mri)?(field|fld)streng(th)?",),
    "age": (
        "ageinyrs",  # HCP's `Age` is a five-year band.
        "age",
        f"(scan|mri|visit)?age(at)?(scan|mri|visit|imaging|exam|session)?({_YEARS})?",
        *_list_biobank_patterns(21003, f"agewhenattendedassessment{_CENTRE}"),
        AGE_IN_MONTHS,
        f"ptage|age(at)?(entry|baseline|bl|recruitment)|agewhenattendedassessment{_CENTRE}.*",
    ),
    "sex": (
        "sex",
        f"(pt|patient|biological|genetic)?(sex|gender)({_SUFFIX}|atbirth|mf)?|mf",
        "[fx]?3100|(participant)?p31",
    ),
    "date": ("acqtime", "(acq|acquisition|scan|mri|exam|visit|session|study)?date|dateofscan"),
}
ROLES = tuple(_PATTERNS)
COVARIATE_ROLES = tuple(role for role in ROLES if role != "date")

_KINSHIP_PATTERNS = {
    "family": f"(rel)?(family|fam|pedigree|household|kindred|sibship)({_SUFFIX}|group)?|fid"
    f"|(sibling|sib)({_SUFFIX}|group)",
    "twin": f"(twins?|twinpair|twinset|pair|sibpair|siblingpair|cotwin)({_SUFFIX}|group)?"
    r"|geneticpairedsubjectid\d?",
    "parent": f"(mother|father|mom|dad|maternal|paternal|parent){_SUFFIX}",
}
_SCAN = "((bold|dwi|dti|fc|sc|func|fmri|mri|rest|scan)_)*"
_MILLIMETRES = r"(_?\(mm\)|_mm)?"
_DISPLACEMENT = (
    rf"(\w+_)?((mean|avg|average)_?fd|fd_?mean)(_power|_jenkinson)?{_MILLIMETRES}"
    rf"|{_SCAN}(mean_)?framewise_displacement{_MILLIMETRES}"
)
# The last is UK Biobank's mean head motion in the resting-state scan.
MOTION = (
    rf"{_DISPLACEMENT}|{_SCAN}(fd|(mean_)?(head_)?motion){_MILLIMETRES}"
    r"|(f\.|p)?25741[._]i?[23](\.0)?"
)


def find_column(role: str, header: frozenset[str], settings: Columns) -> str | None:
    """The column of `header` that has `role`: the configured one, or else one of a usual name."""
    configured = normalize_column_name(getattr(settings, role, role))
    return configured if configured != role and configured in header else _find_alias(role, header)


def is_known_alias(column: str) -> bool:
    header = frozenset([column])
    return bool(get_kinship_kind(column)) or any(_find_alias(role, header) for role in ROLES)


@lru_cache(maxsize=2**15)
def get_kinship_kind(column: str) -> str | None:
    """`family`, `twin` or `parent`, for a column whose values identify one."""
    kinds = (kind for kind, pattern in _KINSHIP_PATTERNS.items() if matches_name(pattern, column))
    return next(kinds, None)


def is_motion_column(column: str) -> bool:
    return bool(re.fullmatch(MOTION, column))


def is_displacement_column(column: str) -> bool:
    """Whether the name says that the column holds mean framewise displacement."""
    return bool(re.fullmatch(_DISPLACEMENT, column))


def describe_columns(columns_used: Mapping[str, Sequence[str]]) -> str:
    """A sentence that names the columns which supplied each role."""
    used = [
        f"{role.replace('_', ' ')} from {' and '.join(f'`{title}`' for title in titles)}"
        for role, titles in columns_used.items()
    ]
    return f"Columns used: {', '.join(used) or 'none for site, age, sex or relatives'}."


def matches_name(pattern: str, column: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", column)))


@lru_cache(maxsize=2**15)
def _find_alias(role: str, header: frozenset[str]) -> str | None:
    columns = sorted(header, key=lambda column: (len(column), column))
    matching = (c for pattern in _PATTERNS[role] for c in columns if matches_name(pattern, c))
    return next(matching, None)
