"""Test an EPI run's distortion correction, handedness and identity against the anatomy."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage

from cdhgc.dataset.bids.preprocessed import is_native
from cdhgc.dataset.bids.scans import Scan
from cdhgc.imaging.distortion.field import Distortion, undistort_image
from cdhgc.imaging.masks import estimate_shading
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.registration.linear import AFFINE, RIGID
from cdhgc.imaging.registration.multiresolution import FixedBrain
from cdhgc.imaging.volume import Volume

# Differences in the correlation of the fit to the anatomy.
FIT_TOLERANCE, MIN_RESCALING_GAIN = 0.002, 0.015
# Differences in the match with the T1w, over that with its mirror image or the template.
DECISIVE_MARGIN, MIN_MARGIN = 0.1, 0.05
MAX_SCALE = 8


@dataclass(frozen=True)
class Epi:
    """A run's reference image without shading, its brain mask and its field of view."""

    image: Volume
    mask: np.ndarray
    field_of_view: Volume

    def undistort(self, distortion: Distortion | None) -> Epi:
        if distortion is None:
            return self
        points = self.image.points()
        voxels = self.image.voxels(points)
        voxels[:, distortion.axis] += (
            distortion.shift.near(points) / self.image.spacing[distortion.axis]
        )
        mask = ndimage.map_coordinates(self.mask, voxels.T, order=0, mode="nearest").reshape(
            self.mask.shape
        )
        return replace(self, image=undistort_image(self.image, distortion), mask=mask)

    @property
    def brain(self) -> Volume:
        return self.image.like(self.image.data * self.mask)


@dataclass(frozen=True)
class Verification:
    """What passed the tests: `distortion` or None, and `standard` with or without the T1w.

    `transform` maps that T1w's points to the run.
    """

    distortion: Distortion | None
    standard: Standard
    transform: np.ndarray | None
    measures: dict[str, float]


def verify_run(
    scan: Scan, epi: Epi, distortion: Distortion | None, standard: Standard, notes: list[str]
) -> Verification:
    """Drop or rescale a `distortion` that fits badly, and drop the T1w of another subject."""
    if standard.personal is None:
        if distortion is None:
            return Verification(None, standard, None, {})
        template = standard.template.fixed_brain
        start = template.register(epi.image, AFFINE, epi.field_of_view).transform
        distortion, _, measures = _verify_distortion(
            scan, epi, distortion, template, start, AFFINE, notes
        )
        return Verification(distortion, standard, None, measures)

    own, own_notes = standard.personal.fixed_brain, list[str]()
    transform = own.register(epi.image, RIGID, epi.field_of_view).transform
    verified, measures = distortion, {}
    if distortion is not None:
        verified, transform, measures = _verify_distortion(
            scan, epi, distortion, own, transform, RIGID, own_notes
        )
    if not standard.is_group_average:
        handedness, is_related = _compare_with_mirror(epi.undistort(verified), standard, transform)
        # A standard space makes all brains alike, and there the pipeline has paired the two.
        if not is_related and is_native(scan):
            notes.append(
                f"{scan.path.name}: it matches the T1w no better than the T1w's mirror image or "
                "the template, so the T1w is probably another subject's; the T1w was not used."
            )
            return verify_run(scan, epi, distortion, replace(standard, personal=None), notes)
        measures["handedness"] = handedness
    notes.extend(own_notes)
    return Verification(verified, standard, transform, measures)


def _compare_with_mirror(epi: Epi, standard: Standard, transform: np.ndarray) -> tuple[float, bool]:
    """Return the handedness, and whether the run or its mirror image shows the T1w's brain.

    Handedness is the folding match as stored, minus that of the mirror image.
    """
    assert standard.personal is not None
    own, brain = standard.personal.fixed_brain, epi.brain

    def score(fixed: FixedBrain, matrix: np.ndarray) -> np.ndarray:
        matches = fixed.compute_folding_match(brain, matrix), fixed.compute_match(brain, matrix)
        return np.array(matches)

    stored = score(own, transform)
    mirrored = score(own, own.register_mirrored(epi.image, transform, epi.field_of_view).transform)
    handedness = float(stored[0] - mirrored[0])
    if abs(handedness) >= DECISIVE_MARGIN:
        return handedness, True
    template = standard.template.fixed_brain
    generic = score(template, template.register(brain, AFFINE, epi.field_of_view).transform)
    # The coarse match can confirm a scan that is too blurred for the folding to show.
    stored_margin = (stored - np.maximum(mirrored, generic)).max()
    mirrored_margin = mirrored[0] - max(stored[0], generic[0])
    return handedness, bool(max(stored_margin, mirrored_margin) >= MIN_MARGIN)


def _verify_distortion(
    scan: Scan,
    epi: Epi,
    distortion: Distortion,
    fixed: FixedBrain,
    start: np.ndarray,
    motions: np.ndarray,
    notes: list[str],
) -> tuple[Distortion | None, np.ndarray, dict[str, float]]:
    """Return the distortion to apply, the transform that goes with it, and the gain in fit."""
    image = epi.image.cropped(epi.mask, 20).coarsened(3)
    mask = epi.image.like(epi.mask).cropped(epi.mask, 20).coarsened(3).data > 0.5
    coarse = Epi(image, mask, epi.field_of_view)

    @cache
    def fit_at(scale: float) -> tuple[float, np.ndarray]:
        corrected = coarse.undistort(distortion.scale_by(scale) if scale else None)
        # Shading estimated before the correction has absorbed part of the signal pile-up.
        flat = image.like(corrected.image.data / estimate_shading(corrected.image, corrected.mask))
        fit = fixed.refine(flat, start, motions, epi.field_of_view)
        return fit.correlation, fit.transform

    def get_correlation(scale: float) -> float:
        return fit_at(scale)[0]

    def climb(scale: float, factor: float) -> float:
        while 1 / MAX_SCALE < abs(scale) < MAX_SCALE:
            best = max((scale, scale * factor, scale / factor), key=get_correlation)
            if best == scale:
                break
            scale = best
        return scale

    without, stated = get_correlation(0), get_correlation(1)
    is_harmless = stated >= without - FIT_TOLERANCE
    signs = (1,) if stated > without + MIN_RESCALING_GAIN else (1, -1)
    best = max((climb(sign, 2) for sign in signs), key=get_correlation)
    if get_correlation(best) > max(without + 2 * FIT_TOLERANCE, stated + MIN_RESCALING_GAIN):
        scale = best if abs(best) == 1 else climb(best, 2**0.25)
        causes = ["PhaseEncodingDirection"] * (scale < 0)
        causes += ["the readout time and the field map's units"] * (abs(scale) != 1)
        notes.append(
            f"{scan.path.name}: the distortion field fits the anatomy at {stated:.3f} as the "
            f"metadata give it, at {without:.3f} without correction and at "
            f"{get_correlation(scale):.3f} multiplied by {scale:.2g}; applied that factor. Check "
            f"{', '.join(causes)}."
        )
    elif not (scale := int(is_harmless)):
        notes.append(
            f"{scan.path.name}: distortion correction would worsen the fit to the anatomy from "
            f"{without:.3f} to {stated:.3f}; it was not applied."
        )
    correlation, transform = fit_at(scale)
    applied = distortion.scale_by(scale) if scale else None
    return applied, transform, {"distortion_gain": correlation - without}
