"""Find the field maps that were meant for a run. One that names no run is never guessed at."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

from cdhgc.dataset.bids.layout import NO_GRADIENTS
from cdhgc.dataset.bids.scans import Run, Scan

SUFFIXES = (
    *("phasediff", "phase1", "phase2", "fieldmap"),
    *("magnitude", "magnitude1", "magnitude2", "epi"),
)
SERIES_SUFFIXES = ("sbref", "bold", "dwi")


def link_fieldmaps(
    echoes: Sequence[Scan], fieldmaps: Sequence[Scan], series: Sequence[Scan]
) -> dict[str, tuple[Scan, ...]]:
    """Return the run's field maps by suffix, from `B0FieldSource` or else from `IntendedFor`.

    `fieldmaps` and the EPI `series` are all of the subject's. A series that carries the run's
    identifier and another phase encoding serves as an `epi` field map.
    """
    run = echoes[0]
    sources = _get_metadata_values(run, "B0FieldSource")
    candidates = [*fieldmaps, *series] if sources else []
    identified = [
        scan for scan in candidates if sources & _get_metadata_values(scan, "B0FieldIdentifier")
    ]
    # Converters often reuse one identifier in every session, where it means that session's map.
    session = run.entities.get("ses")
    own_session = [x for x in identified if x.entities.get("ses") == session and x not in echoes]
    if not own_session and len({x.entities.get("ses") for x in identified} - {session}) > 1:
        identified = []
    identified = own_session or identified
    names = {_parse_stem(echo.path.name) for echo in echoes}
    linked = [scan for scan in fieldmaps if scan in identified] or [
        scan
        for scan in fieldmaps
        if names & set(map(_parse_stem, _get_metadata_values(scan, "IntendedFor")))
    ]

    # Magnitude images seldom carry the link themselves.
    groups = [_get_group_key(scan) for scan in linked]
    found: dict[str, tuple[Scan, ...]] = {}
    for scan in fieldmaps:
        if scan in linked or (_get_suffix(scan) != "epi" and _get_group_key(scan) in groups):
            found[_get_suffix(scan)] = (*found.get(_get_suffix(scan), ()), scan)
    reversed_series = (_convert_to_fieldmap(scan) for scan in series if scan in identified)
    for scan in sorted(reversed_series, key=lambda scan: SERIES_SUFFIXES.index(_get_suffix(scan))):
        if _is_encoded_differently(scan, run):
            found["epi"] = (*found.get("epi", ()), scan)
    return found


def link_reverse_b0s(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    """Turn a reverse-encoded DWI file without gradient files into the other runs' field map."""
    complete = [run.scan for run in runs if run.scan.companions]
    b0s = [
        run.scan
        for run in runs
        if _convert_to_fieldmap(run.scan) != run.scan
        and any(_is_encoded_differently(run.scan, scan) for scan in complete)
    ]

    def add_b0s(run: Run) -> Run:
        maps = [
            _convert_to_fieldmap(scan) for scan in b0s if _is_encoded_differently(scan, run.scan)
        ]
        linked = run.fieldmaps.get("epi", ())
        epi = (*linked, *(scan for scan in maps if scan not in linked))
        return replace(run, fieldmaps=run.fieldmaps | {"epi": epi}) if epi else run

    return tuple(add_b0s(run) for run in runs if run.scan not in b0s)


def _convert_to_fieldmap(scan: Scan) -> Scan:
    """A field map needs no gradient files."""
    return replace(scan, problem=None) if NO_GRADIENTS in (scan.problem or "") else scan


def _is_encoded_differently(first: Scan, second: Scan) -> bool:
    directions = [scan.metadata.get("PhaseEncodingDirection") for scan in (first, second)]
    labels = [scan.entities.get("dir") for scan in (first, second)]
    return any(None not in pair and pair[0] != pair[1] for pair in (directions, labels))


def _get_metadata_values(scan: Scan, key: str) -> set[str]:
    value = scan.metadata.get(key) or []
    return set(map(str, value if isinstance(value, list) else [value]))


def _parse_stem(reference: str) -> str:
    """A BIDS URI and a subject-relative path both end in the file's name, which is unique."""
    return PurePosixPath(unquote(reference).replace("\\", "/")).name.split(".")[0]


def _get_suffix(scan: Scan) -> str:
    return _parse_stem(scan.path.name).rpartition("_")[2]


def _get_group_key(scan: Scan) -> tuple[dict[str, str], bool]:
    return scan.entities, _get_suffix(scan) == "epi"
