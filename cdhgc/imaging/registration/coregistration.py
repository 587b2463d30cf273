"""Bring a subject's regions to an EPI run, through their T1w or straight from the template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.anatomy import CSF, WHITE, Anatomy, fit_template
from cdhgc.imaging.distortion.field import Distortion, estimate_from_anatomy
from cdhgc.imaging.distortion.routes import load_encoding
from cdhgc.imaging.masks import compute_dice
from cdhgc.imaging.registration.linear import RIGID, synthesize_contrast
from cdhgc.imaging.registration.template import warp_template
from cdhgc.imaging.settings import DistortionMethod
from cdhgc.imaging.volume import IDENTITY, Volume, extract_rotation, transform_points

PURITY = 0.9
FEWEST_NUISANCE_VOXELS = 10
CLEARANCE_MM = 5
VENTRICLE_DEPTH_MM = 20
MAX_ROTATION_DEGREES = 135


@dataclass(frozen=True)
class Coregistration:
    """`transform` carries the anatomy's points into `unmasked`, the run's image without shading."""

    anatomy: Anatomy
    transform: np.ndarray
    unmasked: Volume
    signal: Volume
    seen: Volume
    route: str
    match: float

    @property
    def picture(self) -> Volume:
        return self.unmasked.like(self.unmasked.data * self.signal.data)

    def resample_to_run(self, image: Volume, order: int = 0) -> Volume:
        return image.onto(self.signal, np.linalg.inv(self.transform), order)

    @cached_property
    def brain(self) -> np.ndarray:
        return self.resample_to_run(self.anatomy.tissues).data > 0

    @cached_property
    def labels(self) -> Volume:
        labels = self.resample_to_run(self.anatomy.labels)
        return labels.like(labels.data * self.signal.data)

    @property
    def overlap(self) -> float:
        """Dice of the run's brain and the anatomy's, within the run's field of view."""
        return compute_dice(
            self.brain & self.seen.onto(self.signal, order=0).data, self.signal.data
        )

    def coverage(self, regions: int) -> np.ndarray:
        """The share of each region that has signal in the run."""
        labels = self.anatomy.labels
        region = labels.data[labels.data > 0]
        seen = self.signal.at(
            transform_points(self.transform, labels.points(labels.data > 0)), order=0
        )
        inside, total = (np.bincount(region, w, regions + 1)[1:] for w in (seen, None))
        present = np.bincount(self.labels.data.ravel(), minlength=regions + 1)[1:] > 0
        return present * inside / np.maximum(total, 1)

    def make_nuisance_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The run's voxels of pure white matter and of ventricle, clear of every region."""
        tissues = self.anatomy.tissues
        free = self.anatomy.labels.data == 0
        coarse = tissues.like(self.anatomy.mask).coarsened(4)
        depth = coarse.like(coarse.distance_to(coarse.data < 0.5))
        # A trace of a region's activity in these would be regressed out of its whole network.
        clear = ~self.signal.within(CLEARANCE_MM, self.labels.data > 0)
        candidates = self.signal.data & clear
        deep = self.resample_to_run(depth, order=1).data > VENTRICLE_DEPTH_MM

        def purest(tissue: int, where: np.ndarray) -> np.ndarray:
            share = tissues.like((tissues.data == tissue) & free).coarsened(2)
            blurred = share.smoothed(0.5 * self.signal.spacing.mean())
            purity = self.resample_to_run(blurred, order=1).data * where
            cutoff = np.partition(purity, -FEWEST_NUISANCE_VOXELS, None)[-FEWEST_NUISANCE_VOXELS]
            return (purity >= min(PURITY, cutoff)) & (purity > 0)

        return purest(WHITE, candidates), purest(CSF, candidates & deep)

    def estimate_distortion(self, scan: Scan) -> Distortion:
        """The shift along the scan's encoding axis that makes `picture` most like the T1w."""
        axis = load_encoding(scan).axis
        assert axis is not None
        brain = self.resample_to_run(
            self.anatomy.brain.coarsened(self.picture.spacing.min()), order=1
        )
        expected = synthesize_contrast(
            self.picture, brain, self.brain, self.brain & self.signal.data
        )
        return estimate_from_anatomy(self.picture, expected, self.brain, axis)


@dataclass(frozen=True)
class Standard:
    """What a run can be registered to: an anatomy in the run's space if there is one, or the atlas.

    `is_group_average` marks a `personal` anatomy that is the standard space's own template.
    """

    atlas: Atlas
    personal: Anatomy | None = None
    is_group_average: bool = False

    @property
    def regions(self) -> int:
        return len(self.atlas.regions)

    @cached_property
    def template(self) -> Anatomy:
        return Anatomy.of_template(self.atlas)

    def select_feasible_method(
        self, method: DistortionMethod, runs: Sequence[Run]
    ) -> DistortionMethod:
        """`registration` needs a T1w and the encoding axis. Without them it is `measured`."""
        if method == "registration" and not (
            self.personal and all(load_encoding(run.scan).axis is not None for run in runs)
        ):
            return "measured"
        return method

    def coregister(
        self,
        image: Volume,
        signal: np.ndarray,
        seen: Volume,
        scan: Scan,
        notes: list[str],
        *,
        t1_contrast: bool,
        start: np.ndarray | None = None,
    ) -> Coregistration:
        """Register `image`, a picture of `scan` that covers `seen` and has brain in `signal`.

        `start` is an approximate transform from the T1w, which saves the search over orientations.
        """
        brain, mask = image.like(image.data * signal), image.like(signal)
        if own := self.personal:
            if start is None:
                rigid = own.fixed_brain.register(image, RIGID, seen).transform
            else:
                rigid = own.fixed_brain.refine(image, start, RIGID, seen).transform
            route = "standard" if self.is_group_average else "T1w"
            return Coregistration(own, rigid, image, mask, seen, route, own.match(brain, rigid))
        notes.append(f"{scan.path.name}: no usable T1w; registered to the template directly.")
        template = self.template
        linear = fit_template(brain, template, seen)
        _require_upright(linear)
        warp = warp_template(brain, template.brain, linear, seen, t1_contrast=t1_contrast)
        grid = template.brain.grid(1.5)
        warped = template.warped(warp, Volume(grid.data, linear @ grid.affine))
        match = template.match(brain, linear)
        return Coregistration(warped, IDENTITY, image, mask, seen, "template", match)


def _require_upright(linear: np.ndarray) -> None:
    """An image flipped front to back or top to bottom looks like its mirror image, half turned."""
    degrees = np.degrees(Rotation.from_matrix(extract_rotation(linear)).magnitude())
    if degrees > MAX_ROTATION_DEGREES:
        raise UnusableScanError(
            f"the head is rotated by {degrees:.0f} degrees against the header, as when an axis is "
            "flipped, and no T1w shows which side is left. Convert it again from DICOM"
        )
