"""Compare subject and session ids across spellings, without joining different subjects."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from cdhgc.dataset.tables.reader import normalize_value

_SESSION_SUFFIX = re.compile(
    r"(?P<subject>.*?[^\W_])[\s_/.-]+(?:ses(?:sion)?(?:[\s_-]+|(?=\d))(?P<label>.+)"
    r"|(?P<suffix>(?:visit|wave|timepoint|tp|run|mr(?:_d)?)[\s_-]?\d.*"
    r"|baseline|follow[\s_-]?up\d*|retest))",
    re.IGNORECASE,
)


def strip_entity_prefix(identifier: str) -> str:
    return re.sub(r"(?i)^(sub|ses)[-_]", "", identifier.strip())


def make_bids_label(text: str) -> str:
    """`text` reduced to what a BIDS label may hold."""
    return re.sub(r"[^A-Za-z0-9+]", "", unicodedata.normalize("NFKD", text))


@lru_cache(maxsize=2**17)
def normalize_id(identifier: str) -> tuple[str, ...]:
    """The runs of letters and of digits, without case or leading zeros.

    `002_S_0295` and `2s295` are equal. `1_11`, `11_1` and `111` all differ.
    """
    text = re.sub(
        r"(?<=[^\W\d_])[\s_.-]+(?=[^\W\d_])", "", normalize_value(strip_entity_prefix(identifier))
    )
    return tuple(token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\W\d_]+|\+", text))


def has_separated_digits(identifier: str) -> bool:
    """Whether `make_bids_label` would join two numbers of `identifier` into one."""
    return normalize_id(identifier) != normalize_id(
        make_bids_label(strip_entity_prefix(identifier))
    )


def split_session_suffix(identifier: str) -> tuple[str, str | None]:
    """Split `sub-01_ses-2` or `OAS2_0001_MR2` into a subject id and a session label."""
    match = _SESSION_SUFFIX.fullmatch(strip_entity_prefix(identifier))
    if not match or not re.search(r"\d", match["subject"] if match["suffix"] else "0"):
        return identifier, None  # In `control_MR12`, the number identifies the subject.
    return match["subject"], match["label"] or match["suffix"]


class Matcher:
    """Finds the known id that a typed one means: the same but for `sub-`, or the only like it.

    With `as_labels`, the known ids are BIDS labels, so a typed id may have lost its punctuation.
    """

    def __init__(self, known: Iterable[str], *, as_labels: bool = False) -> None:
        self._as_labels = as_labels
        self._exact = {strip_entity_prefix(identifier): identifier for identifier in known}
        self._normalized = defaultdict(list)
        for identifier in self._exact.values():
            self._normalized[normalize_id(identifier)].append(identifier)

    def __call__(self, typed: str) -> str | None:
        if exact := self._exact.get(strip_entity_prefix(typed)):
            return exact
        matches = self._normalized.get(normalize_id(typed), [])
        if not matches and self._as_labels:
            matches = self._normalized.get(
                normalize_id(make_bids_label(strip_entity_prefix(typed))), []
            )
        return matches[0] if len(matches) == 1 else None
