"""Locate the brain at low resolution, then segment its bounding box at high resolution."""

import numpy as np
import torch
from scipy import ndimage

from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.brain_extraction.network import load_network

# The input sizes, intensity scaling and margin with which the weights were trained.
LOCALIZATION_SHAPE = (128, 128, 128)
SEGMENTATION_SHAPE = (256, 256, 256)
INTENSITY_QUANTILES = (0.005, 0.995)
INTENSITY_MEAN, INTENSITY_STD = 0.449, 0.226
BOX_MARGIN = 0.1
MIN_SLICE_FRACTION = 0.02


def predict_brain_mask(head: np.ndarray) -> np.ndarray:
    """Return the boolean brain mask of a finite, roughly upright T1w array in RAS axis order."""
    coarse = _resize_nearest(head, LOCALIZATION_SHAPE)
    intensity_range = np.quantile(coarse, INTENSITY_QUANTILES)
    coarse_mask = _run_network("localization", coarse, intensity_range)
    box = _find_bounding_box(_select_largest_component(coarse_mask), head.shape)
    fine = _resize_nearest(head[box], SEGMENTATION_SHAPE)
    box_mask = _resize_nearest(_run_network("segmentation", fine, intensity_range), head[box].shape)
    mask = np.zeros(head.shape, bool)
    mask[box] = _fill_holes(_select_largest_component(box_mask))
    return mask


def _run_network(name: str, image: np.ndarray, intensity_range: np.ndarray) -> np.ndarray:
    scaled = image.astype(np.float32).clip(*intensity_range.tolist())
    if scaled.min() == scaled.max():
        raise UnusableScanError("not a brain: over 99% of the voxels have the same value")
    scaled -= scaled.mean()
    scaled *= INTENSITY_STD / scaled.std()
    scaled += INTENSITY_MEAN
    with torch.inference_mode():
        background, brain = load_network(name)(torch.from_numpy(scaled)[None, None])[0]
        return (brain > background).contiguous().numpy()


def _resize_nearest(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, size in enumerate(shape):
        image = image.take((2 * np.arange(size) + 1) * image.shape[axis] // (2 * size), axis)
    return image


def _find_bounding_box(mask: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the extent of `mask` plus `BOX_MARGIN` on each side, as slices of `shape`."""
    box = []
    for axis, size in enumerate(shape):
        slice_fractions = np.moveaxis(mask, axis, 0).mean(axis=(1, 2))
        indices = np.flatnonzero(slice_fractions > MIN_SLICE_FRACTION)
        if not indices.size:
            raise UnusableScanError("not a brain: brain extraction found none")
        start, stop = np.array([indices[0], indices[-1] + 1]) * size / mask.shape[axis]
        centre, radius = round((start + stop) / 2), round((1 + 2 * BOX_MARGIN) * (stop - start)) / 2
        box.append(slice(max(int(centre - radius), 0), int(centre + radius)))
    return tuple(box)


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return components == 1 + np.bincount(components[mask], minlength=2)[1:].argmax()


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """`ndimage.binary_fill_holes`, by one labelling pass instead of iterated dilation."""
    background, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return (background != background[0, 0, 0])[1:-1, 1:-1, 1:-1]
