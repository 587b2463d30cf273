"""Choose a run's route to its distortion from what was acquired, and follow it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from cdhgc.dataset.bids.fieldmap_metadata import (
    GRADIENT_ECHO_SUFFIXES,
    compute_mm_per_hertz,
    describe_reverse_b0s,
    has_same_contrast,
)
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.dataset.bids.timing import Encoding, read_encoding
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.distortion.field import Distortion, estimate_from_reversed_pair, undistort_image
from cdhgc.imaging.distortion.fieldmaps import compute_field_hertz
from cdhgc.imaging.frames import read_first_frame
from cdhgc.imaging.masks import extract_epi_brain, require_structure
from cdhgc.imaging.registration.multiresolution import register_rigid
from cdhgc.imaging.settings import DistortionMethod
from cdhgc.imaging.volume import Volume
from cdhgc.imaging.wraparound import read_magnitude

FRAMES_SEARCHED = 12
LEAST_B0_LEVEL = 0.7

Route = tuple[str, Callable[[], Distortion]]


def load_encoding(scan: Scan) -> Encoding:
    try:
        return read_encoding(scan, read_header(scan))
    except UnusableScanError:
        return Encoding()


def measure_distortion(
    run: Run,
    picture: Volume,
    mask: np.ndarray,
    siblings: Sequence[Run],
    method: DistortionMethod,
    notes: list[str],
) -> tuple[Distortion | None, str]:
    """The distortion of `picture`, which shows `run`, and its route.

    `siblings` are the session's runs of this kind. The route `registration` comes without a
    distortion: it needs the anatomy, and so comes later.
    """
    if method == "none" or run.scan.preprocessed_by:
        return None, run.scan.preprocessed_by or "none"
    name, obstacles = run.scan.path.name, []
    notes.extend(describe_reverse_b0s(run))
    for route, follow in _iterate_routes(run, picture, mask, siblings):
        try:
            distortion = follow()
        except UnusableScanError as error:
            obstacles.append(str(error).rstrip("."))
            continue
        if route == "pepolar" and load_encoding(run.scan).sign is None:
            notes.append(f"{name}: no polarity; paired with its reverse by `dir-` label.")
        return distortion, route
    reason = "; ".join(obstacles) or "no field map or usable reverse phase-encoded scan"
    notes.append(f"{name}: distortion not measured: {reason}.")
    return None, "registration" if method == "registration" else "none"


def _iterate_routes(
    run: Run, picture: Volume, mask: np.ndarray, siblings: Sequence[Run]
) -> Iterator[Route]:
    """Best first. Only images of one contrast are ever compared: dropout would pass for a shift."""
    own, maps = load_encoding(run.scan), run.fieldmaps.get("epi", ())
    opposed = [scan for scan in maps if own.get_polarity_to(load_encoding(scan)) == -1]
    for sibling in siblings:
        if own.get_polarity_to(load_encoding(sibling.scan)) == -1:
            middle = sibling.echoes[len(sibling.echoes) // 2]
            yield "pepolar", partial(_estimate_against_reverse, picture, mask, own, middle)
    for alike in (scan for scan in maps if own.get_polarity_to(load_encoding(scan)) == 1):
        for reverse in opposed:
            yield "pepolar", partial(_estimate_from_map_pair, picture, own, alike, reverse)
    if run.fieldmaps.keys() & GRADIENT_ECHO_SUFFIXES:
        yield "fieldmap", partial(_estimate_from_fieldmap, picture, own, run)
    for reverse in opposed:
        if has_same_contrast(reverse, run.scan):
            yield "pepolar", partial(_estimate_against_reverse, picture, mask, own, reverse)


def _estimate_against_reverse(
    picture: Volume, mask: np.ndarray, own: Encoding, reverse: Scan
) -> Distortion:
    header = read_header(reverse)
    # A DWI's b0 may come anywhere; a BOLD run has settled after its first few frames.
    limit = None if "bval" in reverse.companions else FRAMES_SEARCHED
    series = Volume(read_magnitude(reverse, header, [], limit), header.affine)
    frames = [series.frame(index) for index in range(series.data.shape[3])]
    points, shown = picture.points(mask)[::20], picture.data[mask][::20]
    values = np.array([frame.at(points) for frame in frames])
    # By contrast, since the receiver's gain may differ. Diffusion weighting also darkens a frame.
    likeness = (values @ (shown - shown.mean())) / np.maximum(values.std(axis=1), 1e-12)
    level = np.median(values, axis=1)
    is_weighted = ("task" not in reverse.entities) & (level < LEAST_B0_LEVEL * level.max())
    other = frames[np.argmax(np.where(is_weighted, -np.inf, likeness))]
    require_structure(other)
    assert own.axis is not None
    ratio = load_encoding(reverse).compute_sensitivity_ratio(own)
    return estimate_from_reversed_pair(picture, other, mask, own.axis, ratio)


def _estimate_from_map_pair(
    picture: Volume, own: Encoding, alike: Scan, reverse: Scan
) -> Distortion:
    image, encoding = read_first_frame(alike), load_encoding(alike)
    found = _estimate_against_reverse(image, extract_epi_brain(image)[1], encoding, reverse)
    shift = found.shift.like(found.shift.data * own.compute_sensitivity_ratio(encoding))
    return _transform_shift(shift, *extract_epi_brain(undistort_image(image, found)), picture, own)


def _estimate_from_fieldmap(picture: Volume, own: Encoding, run: Run) -> Distortion:
    mm_per_hertz = compute_mm_per_hertz(own)
    hertz, magnitude, mask = compute_field_hertz(run.fieldmaps)
    return _transform_shift(hertz.like(hertz.data * mm_per_hertz), magnitude, mask, picture, own)


def _transform_shift(
    shift: Volume, anatomy: Volume, mask: np.ndarray, picture: Volume, own: Encoding
) -> Distortion:
    """A shift measured on `anatomy`, moved to where the head lay in `picture`."""
    assert own.axis is not None
    flat, _ = extract_epi_brain(picture)
    distortion = Distortion(picture.like(np.zeros(picture.shape)), own.axis)
    for _ in range(2):  # The second fit is to the corrected image, so distortion cannot bias it.
        to_run = register_rigid(undistort_image(flat, distortion), anatomy, mask).transform
        moved = Volume(shift.data, to_run @ shift.affine).near(picture.points())
        distortion = Distortion(picture.like(moved.reshape(picture.shape)), own.axis)
    return distortion
