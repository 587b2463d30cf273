"""A subject's anatomy: their brain, its tissue classes and the atlas's regions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.transform import Rotation

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.bias import estimate_bias_field
from cdhgc.imaging.frames import read_first_frame
from cdhgc.imaging.masks import compute_t1w_mask, require_structure
from cdhgc.imaging.registration.linear import AFFINE
from cdhgc.imaging.registration.multiresolution import FixedBrain
from cdhgc.imaging.registration.template import Warp, warp_template
from cdhgc.imaging.volume import Volume, extract_rotation, transform_points

CSF, GREY, WHITE = 1, 2, 3
TISSUE_NAMES = ("Cerebrospinal Fluid", "Gray Matter", "White Matter")
MAX_TILT_DEGREES = 30


@dataclass(frozen=True)
class Anatomy:
    """Three images on one grid, zero outside the brain. `labels` counts regions from 1."""

    brain: Volume
    tissues: Volume
    labels: Volume

    @classmethod
    def of_template(cls, atlas: Atlas) -> Self:
        brain, drawn = read_first_frame(Scan(atlas.template)), read_first_frame(Scan(atlas.labels))
        brain = brain.cropped(brain.data, 6)
        codes = atlas.regions["index"].to_numpy()
        # Negative codes index from the end, so they need a half of their own.
        position = np.zeros(2 * abs(codes).max() + 1, np.int16)
        position[codes] = np.arange(1, len(codes) + 1)
        labels = drawn.like(position[np.rint(drawn.data).astype(int)]).onto(brain, order=0)
        return cls(brain, classify_tissues(brain), labels)

    @property
    def mask(self) -> np.ndarray:
        return self.tissues.data > 0

    @cached_property
    def fixed_brain(self) -> FixedBrain:
        mask = self.brain.like(self.mask).coarsened(2).data > 0.5
        return FixedBrain(self.brain.coarsened(2), mask)

    def match(self, image: Volume, transform: np.ndarray) -> float:
        """How much `image` resembles this brain once `transform` has carried it there."""
        return self.fixed_brain.compute_match(image, transform)

    def warped(self, warp: Warp, grid: Volume) -> Self:
        """This template's images on a subject's `grid`."""
        points = warp.to_template(grid.points())
        images = (self.brain, self.tissues, self.labels)
        return type(self)(*(grid.like(x.at(points, order=0).reshape(grid.shape)) for x in images))


def segment_t1w(t1w: Volume, template: Anatomy) -> tuple[Anatomy, float]:
    """The anatomy of a raw T1w, and how well the template matches it (0 to 1)."""
    require_structure(t1w)
    head = _resample_to_working_resolution(t1w)
    brain = _extract_brain(head)
    linear = fit_template(brain, template)
    tilt = Rotation.from_matrix(extract_rotation(head.affine).T @ extract_rotation(linear))
    if np.degrees(tilt.magnitude()) > MAX_TILT_DEGREES:
        # deepbet learnt from upright heads, so its first mask served only to find the pose.
        brain = _extract_brain(head.onto(_make_upright_grid(brain, extract_rotation(linear))))
        linear = fit_template(brain, template)
    _require_t1_contrast(brain, template, linear)
    labels = propagate_labels(template, brain, linear)
    return Anatomy(brain, classify_tissues(brain), labels), template.match(brain, linear)


def propagate_labels(template: Anatomy, brain: Volume, linear: np.ndarray) -> Volume:
    """The template's regions in `brain`, by a warp that refines `linear`."""
    warp, inside = warp_template(brain, template.brain, linear), brain.data > 0
    labels = np.zeros(brain.shape, np.int16)
    labels[inside] = template.labels.at(warp.to_template(brain.points(inside)), order=0)
    return brain.like(labels)


def fit_template(brain: Volume, template: Anatomy, seen: Volume | None = None) -> np.ndarray:
    """The affine transform that carries the template's points into `brain`."""
    return template.fixed_brain.register(brain, AFFINE, seen).transform


def _require_t1_contrast(brain: Volume, template: Anatomy, linear: np.ndarray) -> None:
    """Alignment accepts any contrast; the warp and the tissue classes do not."""
    coarse = template.brain.coarsened(4)
    deep = ~coarse.within(10, coarse.data == 0)
    found = brain.at(transform_points(linear, coarse.points(deep)))
    if not np.corrcoef(found[found > 0], coarse.data[deep][found > 0])[0, 1] > 0:
        raise UnusableScanError("not a brain with T1 contrast: white matter is not the brightest")


def _resample_to_working_resolution(t1w: Volume) -> Volume:
    """Voxels finer than about 1 mm only cost time; thick slices would make labels blocky."""
    spacing = np.where(t1w.spacing < 0.9, 1.0, np.minimum(t1w.spacing, max(2, t1w.spacing.min())))
    return t1w if np.allclose(spacing, t1w.spacing, rtol=0.05) else t1w.onto(t1w.grid(spacing))


def _make_upright_grid(brain: Volume, rotation: np.ndarray) -> Volume:
    spacing = brain.spacing.min()
    shape = np.ceil(np.array([200, 250, 230]) / spacing).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = rotation * spacing
    affine[:3, 3] = brain.centre_of_mass - transform_points(affine, shape * [0.5, 0.5, 0.55])
    return Volume(np.zeros(shape, bool), affine)


def _extract_brain(head: Volume) -> Volume:
    """The bias-corrected brain, cropped, and above zero exactly inside its mask."""
    mask = compute_t1w_mask(head)
    image, inside = head.cropped(mask, 10), head.like(mask).cropped(mask, 10).data
    values = image.data[inside] / estimate_bias_field(image, inside).near(image.points(inside))
    data = np.zeros(image.shape, np.float32)
    # Vessels and fat are far brighter than white matter, and would dominate the registration.
    data[inside] = np.clip(values / np.percentile(values, 99), 1e-3, 1)
    return image.like(data)


def classify_tissues(brain: Volume) -> Volume:
    """CSF, grey and white matter by k-means on T1w intensity."""
    inside = brain.data > 0
    sample = brain.data[inside][:: max(1, inside.sum() // 50_000)].astype(float)
    centres, _ = kmeans2(sample, np.percentile(sample, [5, 45, 85]), iter=20, minit="matrix")
    classes = 1 + np.digitize(brain.data, np.sort(centres[1:] + centres[:-1]) / 2)
    return brain.like((classes * inside).astype(np.uint8))
