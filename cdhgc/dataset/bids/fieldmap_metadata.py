"""Read what a field map needs from its sidecars, so that `check` and the jobs apply one rule."""

import math
from collections.abc import Mapping, Sequence

from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.dataset.bids.timing import Encoding, get_echo_time, read_encoding
from cdhgc.errors import UnusableScanError

HERTZ_PER_UNIT = {"Hz": 1.0, "rad/s": 1 / (2 * math.pi), "T": 42.577e6}
GRADIENT_ECHO_SUFFIXES = {"fieldmap", "phasediff", "phase1"}
MAX_ECHO_TIME_DIFFERENCE = 0.3  # As a fraction. Beyond it, dropout would pass for a shift.

type Fieldmaps = Mapping[str, Sequence[Scan]]


def get_magnitude(fieldmaps: Fieldmaps) -> Scan:
    for suffix in ("magnitude", "magnitude1", "magnitude2"):
        if suffix in fieldmaps:
            return fieldmaps[suffix][0]
    raise UnusableScanError("its field map has no magnitude image")


def compute_hertz_factor(fieldmaps: Fieldmaps) -> float:
    """Return hertz per unit of a direct field map, or per radian of phase difference."""
    scans = {suffix: found[0] for suffix, found in fieldmaps.items()}
    if direct := scans.get("fieldmap"):
        if (factor := HERTZ_PER_UNIT.get(str(direct.metadata.get("Units")))) is None:
            raise UnusableScanError(f"{direct.path.name} has no Units of Hz, rad/s or T")
        return factor
    if difference := scans.get("phasediff"):
        early, late = get_echo_time(difference, "EchoTime1"), get_echo_time(difference, "EchoTime2")
    elif "phase2" in scans:
        early, late = get_echo_time(scans["phase1"]), get_echo_time(scans["phase2"])
    else:
        raise UnusableScanError("its field map has phase1 but no phase2")
    if early is None or late is None or early == late:
        raise UnusableScanError("its field map lacks two distinct echo times")
    return 1 / (2 * math.pi * (late - early))


def compute_mm_per_hertz(encoding: Encoding) -> float:
    """Return the signed shift along the run's phase-encoding axis."""
    if encoding.sign is None:
        raise UnusableScanError("the run has no PhaseEncodingDirection, so its polarity is unknown")
    if encoding.mm_per_hertz is None:
        raise UnusableScanError("the run has no TotalReadoutTime between 0 and 0.5 s")
    return encoding.sign * encoding.mm_per_hertz


def has_same_contrast(first: Scan, second: Scan) -> bool:
    one, other = get_echo_time(first), get_echo_time(second)
    return not (one and other) or abs(one / other - 1) < MAX_ECHO_TIME_DIFFERENCE


def find_fieldmap_problems(run: Run) -> list[str]:
    """Return why the linked field maps cannot be used, from headers and sidecars alone."""
    problems, encoding = [], read_encoding(run.scan, read_header(run.scan))
    if run.fieldmaps.keys() - {"epi"}:
        try:
            if not run.fieldmaps.keys() & GRADIENT_ECHO_SUFFIXES:
                raise UnusableScanError("its field map has no phasediff, phase1 or fieldmap image")
            compute_mm_per_hertz(encoding)
            compute_hertz_factor(run.fieldmaps)
            get_magnitude(run.fieldmaps)
            for suffix in run.fieldmaps.keys() - {"epi"}:
                read_header(run.fieldmaps[suffix][0])
        except UnusableScanError as error:
            problems.append(str(error))
    if maps := run.fieldmaps.get("epi"):
        try:
            _require_reverse_map(run.scan, encoding, maps)
        except UnusableScanError as error:
            problems.append(str(error))
    return problems


def _require_reverse_map(scan: Scan, encoding: Encoding, maps: Sequence[Scan]) -> None:
    polarities = [encoding.get_polarity_to(read_encoding(each, read_header(each))) for each in maps]
    opposed = [each for each, polarity in zip(maps, polarities, strict=True) if polarity == -1]
    if not opposed:
        raise UnusableScanError(
            f"{maps[0].path.name} is not known to have the opposite polarity; both need a "
            "PhaseEncodingDirection"
        )
    if 1 not in polarities and not any(has_same_contrast(each, scan) for each in opposed):
        raise UnusableScanError(
            f"{opposed[0].path.name} has another EchoTime, and no map of the run's own polarity to "
            "be compared with"
        )


def describe_reverse_b0s(run: Run) -> list[str]:
    """Say which DWI files serve only as field maps, in case their gradient files were lost."""
    return [
        f"{scan.path.name}: no .bval and .bvec files; used only as a reverse phase-encoded b0."
        for scan in run.fieldmaps.get("epi", ())
        if "_dwi." in scan.path.name and not scan.companions
    ]
