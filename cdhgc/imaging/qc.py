"""Judge scans by their quality measures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cdhgc.errors import UnusableScanError

# A setting called min_X or max_X limits the measure X, which is described like this.
MEASURES = {
    "handedness": (
        "left and right are swapped against the T1w: the scan's mirror image matches its cortical "
        "folding better, so the handedness is {:.2f}"
    ),
    "outlier_fraction": "{:.1%} of the slices have artefacts, such as dropouts or spikes",
    "discontinuity": (
        "slices are out of position or blank in every volume: two adjacent ones differ {:.1f} "
        "times as much as their neighbours"
    ),
    "match": "not a brain, or not registered: its inside matches the anatomy at {:.2f}",
    "seconds": "{:.0f} s of usable data are left",
    "dof": "{:.0f} degrees of freedom are left",
    "mean_fd": "mean framewise displacement is {:.2f} mm",
    "tsnr": "temporal SNR is {:.1f}",
    "neighbour_correlation": "neighbouring directions correlate at {:.2f}",
    "overlap": "the overlap with the anatomical brain is {:.2f}",
    "regions": "{:.0%} of the regions are covered",
}


def list_failures(measures: Mapping[str, Any], settings: object) -> list[str]:
    """One sentence for each measure that is past its limit in `settings`."""
    return [
        f"{MEASURES[name].format(measures[name])} ({bound}_{name}: {limit:g})"
        for name, bound, limit in _find_violated_limits(measures, settings)
    ]


def _find_violated_limits(
    measures: Mapping[str, Any], settings: object
) -> Iterator[tuple[str, str, float]]:
    for name in (name for name in MEASURES if name in measures):
        for bound, sign in (("min", 1), ("max", -1)):
            limit = getattr(settings, f"{bound}_{name}", None)
            if limit is not None and not sign * measures[name] >= sign * limit:
                yield name, bound, limit


def _score_violations(measures: Mapping[str, Any], settings: object) -> tuple[int, float]:
    """How many limits are broken, and by how much in all."""
    broken = _find_violated_limits(measures, settings)
    excesses = [abs(measures[name] - limit) / abs(limit or 1) for name, _, limit in broken]
    return len(excesses), sum(excesses)


def find_covered_regions(coverage: np.ndarray, least: float) -> np.ndarray:
    """The regions that count. One without any signal never does, even if `least` is 0."""
    return (coverage > 0) & (coverage >= least)


def process_usable_runs[T, R](
    work: Callable[[T], R], runs: Mapping[str, T], notes: list[str]
) -> dict[str, R]:
    """`work` on each run, by file name. An unusable one is noted and left out, unless all are."""
    results, reasons = {}, []
    for name, run in runs.items():
        try:
            results[name] = work(run)
        except UnusableScanError as error:
            reasons.append(format_reason(name, str(error)))
    if not results:
        raise UnusableScanError(" ".join(reasons))
    notes.extend(f"Left out a run. {reason}" for reason in reasons)
    return results


def select_passing_runs(
    measures: Mapping[str, Mapping[str, Any]], settings: object, notes: list[str]
) -> list[str]:
    """The runs that meet the limits. If none does, the least bad one, for the caller to judge."""
    failed = {name: list_failures(found, settings) for name, found in measures.items()}
    kept = [name for name, why in failed.items() if not why]
    kept = kept or [min(failed, key=lambda name: _score_violations(measures[name], settings))]
    notes.extend(
        f"Left out a run. {format_reason(name, '; '.join(why))}"
        for name, why in failed.items()
        if name not in kept
    )
    return kept


def pool_measures(measures: Sequence[Mapping[str, Any]], weights: Sequence[int]) -> dict[str, Any]:
    """The measures of several runs as one: weighted means of numbers, and each distinct word."""
    merged: dict[str, Any] = {}
    for name in dict.fromkeys(name for found in measures for name in found):
        values = [found[name] for found in measures if name in found]
        shares = [weight for found, weight in zip(measures, weights, strict=True) if name in found]
        if isinstance(values[0], str):
            merged[name] = "+".join(sorted(set(values)))
        else:
            merged[name] = round(float(np.average(values, weights=shares)), 4)
    return merged


def format_reason(name: str, reason: str) -> str:
    """`reason` as a sentence that says which file it is about."""
    return (reason if name in reason else f"{name}: {reason}").rstrip(".") + "."
