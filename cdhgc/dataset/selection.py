"""Choose the sessions that a task uses, and pair FC with SC across nearby sessions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cdhgc.dataset.bids.timeline import find_nearest_day
from cdhgc.dataset.derivatives import Stage
from cdhgc.dataset.subject_table import Entry


@dataclass(frozen=True)
class Sample:
    """One row of a cohort: a session, its label, and the session that each modality comes from."""

    entry: Entry
    label: int | None
    stems: dict[Stage, str]


def pair_sessions(
    sessions: Sequence[tuple[Entry, int | None]],
    modalities: Sequence[Stage],
    has: Callable[[str, Stage], bool],
    max_gap_days: int | None,
) -> list[Sample]:
    """The sessions that have every modality, in their given order.

    A session with FC alone takes SC from the nearest of that subject's sessions with SC alone, if
    it has the same label. No scan is used twice.
    """
    owned = {entry.stem: [m for m in modalities if has(entry.stem, m)] for entry, _ in sessions}
    donors = defaultdict(list)
    for entry, label in sessions:
        if owned[entry.stem] == ["sc"]:
            donors[entry.participant_id, label].append(entry)
    samples = []
    for entry, label in sessions:
        stems = dict.fromkeys(owned[entry.stem], entry.stem)
        if list(stems) == ["fc"]:
            free = donors[entry.participant_id, label]
            found = find_nearest_day(entry.day, (other.day for other in free), max_gap_days)
            if found is not None:
                stems["sc"] = free.pop(found).stem
        if len(stems) == len(modalities):
            samples.append(Sample(entry, label, stems))
    return samples


def select_earliest(samples: Sequence[Sample]) -> list[Sample]:
    """Each subject's first sample."""
    first: dict[str, Sample] = {}
    for sample in samples:
        first.setdefault(sample.entry.participant_id, sample)
    return list(first.values())
