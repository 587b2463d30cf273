"""Foresee what the jobs would refuse, from headers alone."""

from collections.abc import Container, Iterable
from pathlib import Path

import nibabel as nib
import numpy as np

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.fieldmap_metadata import describe_reverse_b0s, find_fieldmap_problems
from cdhgc.dataset.bids.gradients import read_gradients
from cdhgc.dataset.bids.images import Header, read_header, read_voxels, require_whole
from cdhgc.dataset.bids.scans import Run, Scan, Session
from cdhgc.dataset.bids.timing import read_timing
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError

_BRAIN_ML = 2800


def check_scans(
    sessions: Iterable[Session], gone: Container[Path] = ()
) -> tuple[int, list[str], list[str]]:
    """How many scans are usable, why the others are not, and the repairs that will be made."""
    usable = 0
    unusable: list[str] = []
    repairs: list[str] = []
    for session in sessions:
        runs = session.bold + session.dwi
        for scan in filter(None, [session.t1w, *(echo for run in runs for echo in run.echoes)]):
            if scan.path in gone or not (scan.problem or scan.path.exists()):  # It was dropped.
                continue
            problems: list[str] = []
            with collect_errors(problems):
                header = _read_header_of_whole(scan)
                repairs += header.notes
                if "bval" in scan.companions:
                    read_gradients(scan, header, repairs)
                elif scan is not session.t1w:
                    read_timing(scan, header, repairs)
                usable += 1
            unusable += problems
        for run in _select_runs_with_fieldmaps(session, gone):
            with collect_errors([]):  # The run's own problems are listed above.
                repairs += describe_reverse_b0s(run)
    return usable, list(dict.fromkeys(unusable)), list(dict.fromkeys(repairs))


def check_fieldmaps(sessions: Iterable[Session], gone: Container[Path] = ()) -> list[str]:
    """Return why each linked field map cannot be used, with the name of its run."""
    problems: list[str] = []
    for run in (run for session in sessions for run in _select_runs_with_fieldmaps(session, gone)):
        with collect_errors([]):  # `check_scans` reports a run that cannot be read.
            name = run.scan.path.name
            problems += (f"{name}: {each.rstrip('.')}." for each in find_fieldmap_problems(run))
    return problems


def _select_runs_with_fieldmaps(session: Session, gone: Container[Path]) -> list[Run]:
    runs = (run for run in session.bold + session.dwi if run.fieldmaps)
    return [run for run in runs if run.scan.path not in gone and run.scan.path.exists()]


def is_damaged(scan: Scan) -> bool:
    problems: list[str] = []
    with collect_errors(problems):
        _read_header_of_whole(scan)
    return bool(problems)


def _read_header_of_whole(scan: Scan) -> Header:
    require_whole(scan, header := read_header(scan))
    return header


def check_atlas(atlas: Atlas) -> None:
    """The image and the table must hold the same codes, and the labels lie on the template."""
    labels, template = (Scan(path) for path in (atlas.labels, atlas.template))
    label_header, template_header = read_header(labels), read_header(template)
    if label_header.volumes > 1:
        raise InputError(f"{atlas.labels} is 4-D. Expected one volume with a code for each region.")
    codes = read_voxels(labels, label_header)[..., 0]
    drawn, listed = set(np.unique(codes).tolist()) - {0}, set(atlas.regions["index"])
    if drawn != listed:
        raise InputError(
            f"{atlas.labels} holds {len(drawn)} regions and its regions.tsv lists {len(listed)}. "
            "Only in the image: "
            f"{format_items(f'{code:g}' for code in sorted(drawn - listed)) or 'none'}. Only in "
            f"the table: {format_items(sorted(listed - drawn)) or 'none'}. Each `index` must be "
            "that region's value in the image."
        )
    brain = read_voxels(template, template_header)[..., 0] > 0
    if (millilitres := brain.sum() * abs(np.linalg.det(template_header.affine)) / 1000) > _BRAIN_ML:
        raise InputError(
            f"{atlas.template} has {millilitres:,.0f} ml above zero; expected a brain of at most "
            f"{_BRAIN_ML:,}. Name a skull-stripped T1w as the Template."
        )
    to_template = np.linalg.inv(template_header.affine) @ label_header.affine
    voxels = np.rint(nib.affines.apply_affine(to_template, np.argwhere(codes)[::7])).astype(int)
    within = voxels[((voxels >= 0) & (voxels < brain.shape)).all(axis=1)]
    if (share := brain[tuple(within.T)].sum() / len(voxels)) < 0.75:
        raise InputError(
            f"Only {share:.0%} of {atlas.labels} lies on the brain of {atlas.template}. Name the "
            "skull-stripped T1w that the atlas was drawn on as its Template."
        )
