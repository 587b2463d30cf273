"""The memory and time that a job should be given, from the size of its input."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.preprocessed import is_native
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import InputError
from cdhgc.planning.steps import Step
from cdhgc.planning.study import Study
from cdhgc.study.registry import MODELS
from cdhgc.study.splits import THRESHOLD_FOLDS, are_unequal

TRAINING = ("train", "final", "permute")

_SLOWER_NODE = 4  # A job that runs out of time is lost, while spare minutes cost little.
_LEAST_MINUTES = 5
_STACKED_MEGABYTES = 2000


@dataclass(frozen=True)
class ResourceEstimate:
    megabytes: int
    minutes: int


@dataclass(frozen=True)
class _Cost:
    """Megabytes, with a margin, and CPU seconds: fixed, and for each megabyte of input."""

    megabytes: float
    copies: float = 0
    seconds: float = 5
    seconds_a_megabyte: float = 0


_COSTS = {
    "simulate": _Cost(600, seconds=10),
    "anat": _Cost(1800, 2, 15, 0.03),
    "fc": _Cost(1000, 1.8, 15, 0.03),
    "sc": _Cost(1200, 2.7, 30, 0.2),
    "topology": _Cost(300),
    "page": _Cost(1000),
    "regions": _Cost(300),
    "import": _Cost(500, 0, 10, 0.1),
    "pages": _Cost(500, 0, 10, 0.04),
    "cohort": _Cost(500),
    "assemble": _Cost(500, 1.2, 10, 0.03),
    "evaluate": _Cost(1000, 2.5, 20, 0.05),
    "explain": _Cost(700, 2.5, 15, 0.1),
    "report": _Cost(800, 1, 30, 0.02),
}
# A network's time against CDHGC's, where it is over twice as long.
_SLOW_NETWORKS = {"brainnn": 5, "rh-brainfs": 30}


def estimate_resources(step: Step, study: Study, threads: int = 1) -> ResourceEstimate:
    if step.kind in TRAINING:
        megabytes, seconds = _estimate_training_cost(step, study, threads)
    else:
        cost = _Cost(300) if step.is_trivial else _COSTS[step.kind]
        if not all(map(is_native, step.scans)):  # The job segments a T1w in the scan's space.
            cost = replace(cost, megabytes=_COSTS["anat"].megabytes, seconds=2 * cost.seconds)
        size = (
            _estimate_image_megabytes(step.scans)
            if "stem" in step.wildcards
            else study.cohort_bytes / 1e6
        )
        megabytes = cost.megabytes + cost.copies * size
        seconds = cost.seconds + cost.seconds_a_megabyte * size
    return ResourceEstimate(
        math.ceil(megabytes), _LEAST_MINUTES + math.ceil(_SLOWER_NODE * seconds / 60)
    )


def can_use_gpu(step: Step) -> bool:
    return step.kind in TRAINING and MODELS[step.job.model].has_network


def _estimate_training_cost(step: Step, study: Study, threads: int) -> tuple[float, float]:
    """Megabytes and CPU seconds, fitted to runs of up to 5,000 subjects or 400 regions."""
    job, entries, cohort = step.job, study.index.entries, study.cohort_bytes / 1e6
    subject_count, edges = len(entries), study.cohort_bytes / 12 / len(entries)
    folds, site_count = job.protocol.folds, len({entry.facts.get("site") for entry in entries})
    if job.protocol.split == "site":
        folds = site_count
    runs = len(job.repeats) if step.kind == "train" else getattr(job, "permutations", 0)
    fits = folds * runs or 1 + 3 * (site_count > 1)  # A final model also holds out sites.

    seconds = 0.1 * cohort + subject_count**2 / 300_000
    under_way = min(fits, max(threads, _STACKED_MEGABYTES // cohort))
    megabytes = 1200 + cohort + under_way * (2.5 * cohort + edges / 500)
    if MODELS[job.model].has_network:
        epoch = subject_count * (0.6 + edges / 20_000) / 1000
        labels = [label for _, label in step.dependencies[0].job.sessions]
        if are_unequal(labels.count(0), labels.count(1)):
            epoch *= THRESHOLD_FOLDS
        seconds += _SLOW_NETWORKS.get(job.model, 2) * epoch * (job.training.epochs + 5)
    if job.model == "rh-brainfs":
        megabytes += 26 * math.sqrt(edges)
    if job.model == "cdhgc" and job.training.search:
        megabytes, seconds = megabytes + 4000, seconds * job.training.search_budget
    return megabytes, 15 + fits * seconds


def _estimate_image_megabytes(scans: Iterable[Scan]) -> float:
    """As float32. A file's own size says little, since a masked image shrinks tenfold."""
    values = 0
    for scan in scans:
        with suppress(InputError, OSError):  # It is not yet simulated, or its job will say why.
            header = read_header(scan)
            values += math.prod(header.stored_shape) * header.volumes
    return 4 * values / 1e6
