"""Warp an atlas's template to a subject's brain."""

import io
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cdhgc.imaging.registration.linear import synthesize_contrast
from cdhgc.imaging.threads import get_thread_count
from cdhgc.imaging.volume import Volume, transform_points

FINEST_MM = 2.0
DEEP_MM = 10


@dataclass(frozen=True)
class Warp:
    """`linear` carries template points to the subject; `field` (mm) corrects the way back."""

    linear: np.ndarray
    field: Volume

    def to_template(self, points: np.ndarray) -> np.ndarray:
        near = transform_points(np.linalg.inv(self.linear), points)
        return near + np.column_stack([self.field.frame(axis).at(near) for axis in range(3)])


def warp_template(
    brain: Volume,
    template: Volume,
    linear: np.ndarray,
    seen: Volume | None = None,
    *,
    t1_contrast: bool = True,
) -> Warp:
    """Refine `linear` by greedy's diffeomorphic registration. Both brains are zero outside."""
    spacing = max(FINEST_MM, min(brain.spacing.min(), 3.0))
    # The template's frame makes the result the same however the head lay in the scanner.
    grid = template.cropped(template.data).grid(spacing).padded(4)
    fixed = _antialias_image(brain, spacing).onto(grid, linear)
    moving = _antialias_image(template, spacing).onto(grid)
    seen = seen or brain.like(np.ones(brain.shape, bool))
    trusted = ndimage.binary_erosion(seen.onto(grid, linear, 0).data, iterations=2, border_value=1)
    if not t1_contrast:
        inside = template.like(template.data > 0).onto(grid, order=0).data
        # At the brain's edge the template's CSF meets the scan's masked-out dark, and would be
        # learnt as dark: the warp would then push the template's ventricles off the scan's.
        deep = ~grid.within(DEEP_MM, ~inside | (fixed.data == 0))
        moving = synthesize_contrast(fixed, moving, inside, trusted & deep)
    # A slab's edge is not the brain's. Completing the brain with the template keeps the warp from
    # squeezing the missing part into the slab.
    gain = fixed.data[trusted].sum() / moving.data[trusted].sum()
    fixed = fixed.like(np.where(trusted, fixed.data, gain * moving.data))
    shift = _run_greedy(fixed, moving, trusted, stiff=not t1_contrast)
    return Warp(linear, grid.like(shift @ (grid.affine[:3, :3] / spacing).T))


def _antialias_image(image: Volume, spacing: float) -> Volume:
    return image.smoothed(0.4 * np.sqrt(np.maximum(spacing**2 - image.spacing**2, 0)))


def _run_greedy(fixed: Volume, moving: Volume, mask: np.ndarray, *, stiff: bool) -> np.ndarray:
    """The displacement in millimetres along the axes of the grid that both images share."""
    import SimpleITK
    from picsl_greedy import Greedy3D

    def as_itk(data: np.ndarray) -> SimpleITK.Image:
        image = SimpleITK.GetImageFromArray((data / data.max()).T.astype(np.float32))
        image.SetSpacing(fixed.spacing.round(4).tolist())
        return image

    # BOLD shows too little anatomy to steer a fine warp.
    smoothing = "20mm 6mm" if stiff else "3.5mm 1.2mm"
    greedy = Greedy3D()
    greedy.execute(
        f"-i fixed moving -gm mask -m NCC 2x2x2 -n 60x40x15 -s {smoothing} -wp 0 -seed 1 -V 0 "
        f"-threads {get_thread_count()} -o warp",
        out=io.StringIO(),
        fixed=as_itk(fixed.data),
        moving=as_itk(moving.data),
        mask=as_itk(mask),
        warp=None,
    )
    return SimpleITK.GetArrayFromImage(greedy["warp"]).transpose(2, 1, 0, 3).astype(np.float32)
