"""Find the brain in a T1w or an EPI image."""

import numpy as np
from scipy import ndimage

from cdhgc.errors import UnusableScanError
from cdhgc.imaging.volume import Volume

BRAIN_ML = (200, 10_000)  # From half of a newborn's brain to twice an adult's whole head.
MIN_NEIGHBOUR_CORRELATION = 0.5
SURROUND_MM = 12


def require_structure(image: Volume) -> None:
    """Refuse blank images and noise: in any head, neighbouring voxels are alike."""
    rows = np.moveaxis(image.data, int(np.argmin(image.spacing)), -1)[::3, ::3]
    if rows.min() == rows.max():
        raise UnusableScanError("not a brain: every voxel has the same value")
    # The air in an MP2RAGE is bright noise, so the image's middle may speak for it.
    middle = rows[tuple(slice(size // 4, size - size // 4) for size in rows.shape)]
    correlation = max(
        np.corrcoef(part[..., 1:].ravel(), part[..., :-1].ravel())[0, 1]
        for part in (rows, middle)
        if part.min() < part.max()
    )
    if not correlation >= MIN_NEIGHBOUR_CORRELATION:
        raise UnusableScanError(
            f"not a brain: it looks like noise (neighbouring voxels correlate at "
            f"{correlation:.2f}; expected {MIN_NEIGHBOUR_CORRELATION} or more)"
        )


def compute_t1w_mask(head: Volume) -> np.ndarray:
    """Return the brain mask of `head`, which must lie roughly upright on its grid."""
    from cdhgc.imaging.anat.brain_extraction.inference import predict_brain_mask

    return _require_brain_size(head, predict_brain_mask(head.data))


def extract_epi_brain(image: Volume) -> tuple[Volume, np.ndarray]:
    """An EPI image without its shading, and its brain mask."""
    from dipy.segment.threshold import otsu

    smooth = image.smoothed(1.5)
    mask = smooth.data > otsu(np.minimum(smooth.data, np.percentile(smooth.data, 95))) / 1.5
    # A surface coil can leave the brain's centre darker than the scalp, so mask and shading are
    # estimated in turn.
    for _ in range(2):
        shading = estimate_shading(image, _require_brain_size(image, mask))
        mask = _extract_largest_component(image, smooth.data > 0.5 * shading)
    return image.like(image.data / shading), _require_brain_size(image, mask)


def estimate_shading(image: Volume, mask: np.ndarray) -> np.ndarray:
    """Return the local mean of the voxels in `mask`, extended over the image and above zero."""
    return np.maximum(image.spread(mask, 15).data, 1e-6)


def find_acquired_voxels(image: Volume, brain: np.ndarray) -> Volume:
    """Where the scanner looked. Other pipelines pad a slab with zeros, which is not dark skull."""
    filled = image.data != 0
    is_stripped = filled[image.within(9, brain) & ~image.within(4, brain)].mean() < 0.5
    return image.like(ndimage.binary_fill_holes(filled) | is_stripped)


def extract_surround(image: Volume, mask: Volume) -> Volume:
    """Return `image` within `SURROUND_MM` of `mask` as bytes, on the mask's cropped grid.

    That shows what the mask left out, and stops short of the face.
    """
    margin = int(np.ceil(SURROUND_MM / mask.spacing.min()))
    box = mask.cropped(mask.data).padded(margin)
    coarse = box.coarsened(3)
    nearby = coarse.like(coarse.within(SURROUND_MM, coarse.data > 0.5).astype(np.float32))
    values = image.onto(box).data * (nearby.onto(box).data > 0.5)
    white = 1.25 * np.percentile(values[box.data][::7], 99.5)
    return box.like(np.clip(values * (255 / max(white, 1e-12)), 0, 255).astype(np.uint8))


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * np.sum(first & second) / max(first.sum() + second.sum(), 1))


def _extract_largest_component(grid: Volume, bright: np.ndarray) -> np.ndarray:
    """The largest body in `bright`, cut free of thin bridges to the scalp and without holes."""
    pieces, count = ndimage.label(~grid.within(6, ~bright))
    if count == 0:
        return np.zeros_like(bright)
    core = pieces == 1 + np.argmax(np.bincount(pieces.ravel())[1:])
    body = bright & grid.within(9, core)
    closed = ~grid.within(5, ~grid.within(5, body))
    # Slice by slice, since a slab can cut a ventricle open.
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    return ndimage.binary_fill_holes(closed | body, in_plane)


def _require_brain_size(grid: Volume, mask: np.ndarray) -> np.ndarray:
    millilitres, (least, most) = mask.sum() * grid.voxel_mm3 / 1000, BRAIN_ML
    if not least <= millilitres <= most:
        raise UnusableScanError(
            f"not a brain: found {millilitres:,.0f} ml of tissue; expected {least} to {most:,}"
        )
    return mask
