"""Slices and projections of a brain, cropped to it, with the subject's left on the left."""

import colorsys
from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image
from scipy import ndimage

from cdhgc.imaging.volume import Volume
from cdhgc.report.images.raster import draw_text

WIDTH = 1400
_MARGIN_MM = 10
# The axis that is cut, the axis that runs rightwards and the axis that runs upwards.
AXIAL, CORONAL, SAGITTAL = (2, 0, 1), (1, 0, 2), (0, 1, 2)
_ROWS = (
    [(AXIAL, at) for at in np.linspace(0.2, 0.86, 7)],
    [(CORONAL, at) for at in (0.28, 0.5, 0.7)] + [(SAGITTAL, at) for at in (0.27, 0.47, 0.73)],
)


@dataclass(frozen=True)
class Mosaic:
    """Two rows of cuts along an image's own axes, in square pixels whatever its voxels are.

    `points` is rows x columns x 3: where each pixel lies in the scanner. Any image of the same
    scanner space can be laid over another, whatever its grid.
    """

    points: np.ndarray

    @classmethod
    def of(cls, brain: Volume) -> Self:
        """`brain` is in RAS order, as `Volume.load` leaves it, and zero outside the brain."""
        box = brain.cropped(brain.data)
        extent = np.array(box.shape) * box.spacing + 2 * _MARGIN_MM
        # A failed mask may be a sliver, which must not be blown up to fill the width.
        extent[:2] = np.maximum(extent[:2], extent.max() / 2)
        rows = []
        for cuts in _ROWS:
            millimetres = sum(extent[axes[1]] for axes, _ in cuts) / (WIDTH - len(cuts))
            row = np.hstack(
                [_select_slice_indices(box, extent, axes, at, millimetres) for axes, at in cuts]
            )
            rows.append(np.pad(row, ((0, 0), (0, WIDTH - row.shape[1]), (0, 0)), mode="edge"))
        return cls(np.vstack(rows))

    def sample(self, image: Volume, order: int = 1) -> np.ndarray:
        return image.at(self.points.reshape(-1, 3), order).reshape(self.points.shape[:2])

    def grey(self, image: Volume, brain: Volume) -> Image.Image:
        """Draw `image`, with the window set by its values where `brain` is not zero."""
        values = self.sample(image.like(np.abs(image.data, dtype=np.float32)))
        inside = values[(self.sample(brain, order=0) != 0) & (values > 0)]
        median, top = np.percentile(inside if inside.size else 1, [50, 99.5])
        values /= 1.1 * top
        # Bright CSF would leave the tissue of a b0 image nearly black.
        return _orient_slice(values ** min(1, np.log(0.45) / np.log(median / (1.1 * top))))

    def coloured(self, image: Volume) -> Image.Image:
        """An image of red, green and blue bytes, brightened so that thin tracts show."""
        channels = np.dstack([self.sample(image.frame(channel)) for channel in range(3)])
        return _orient_slice(channels / 190)

    def outline(self, inside: Volume, colour: str) -> Image.Image:
        smooth = self.sample(inside.like(inside.data.astype(np.float32))) > 0.5
        edge = smooth & ~ndimage.binary_erosion(smooth, iterations=2)
        layer = Image.new("RGBA", edge.shape[::-1])
        layer.paste(colour, mask=Image.fromarray(edge))
        return layer

    def regions(self, labels: Volume) -> Image.Image:
        """Each region tinted and outlined. Neighbours in the table get distant hues."""
        codes = self.sample(labels, order=0).astype(int)
        hues = np.arange(codes.max() + 1) * 0.381966 % 1
        colours = np.array([colorsys.hsv_to_rgb(hue, 0.7, 255) for hue in hues], dtype=np.uint8)
        edge = (codes != np.roll(codes, 1, axis=0)) | (codes != np.roll(codes, 1, axis=1))
        opacity = np.where(edge, 200, 80).astype(np.uint8) * (codes > 0)
        return Image.fromarray(np.dstack([colours[codes], opacity]))


def draw_projections(density: Volume) -> Image.Image:
    """Direction-coloured density seen from above, from behind and from the right."""
    box = density.cropped(density.data.max(axis=3), _MARGIN_MM)
    extent = np.array(box.shape) * box.spacing
    views = (AXIAL, CORONAL, SAGITTAL)
    scale = min(
        0.92 * WIDTH / sum(extent[across] for _, across, _ in views), 500 / extent[1:].max()
    )
    picture = Image.new("RGB", (WIDTH, round(scale * extent[1:].max())))
    gap = (WIDTH - scale * sum(extent[across] for _, across, _ in views)) / 4
    left = gap
    for cut, across, up in views:
        # Squares favour the dense bundles over the haze of all that lies behind them.
        total = np.sqrt(np.square(box.data, dtype=np.float32).sum(axis=cut)).swapaxes(0, 1)[::-1]
        brightest = total.max(axis=2)
        view = _convert_to_uint8(total / np.percentile(brightest[brightest > 0], 98))
        view = view.resize(
            (round(scale * extent[across]), round(scale * extent[up])), Image.Resampling.BICUBIC
        )
        picture.paste(view, (round(left), (picture.height - view.height) // 2))
        sides = "LR" if across == 0 else "PA"
        draw_text(picture, sides[0], (left + 30, picture.height - 10), "ld")
        draw_text(picture, sides[1], (left + view.width - 30, picture.height - 10), "rd")
        left += view.width + gap
    return picture


def _select_slice_indices(
    box: Volume, extent: np.ndarray, axes: tuple[int, int, int], at: float, millimetres: float
) -> np.ndarray:
    cut, across, up = axes

    def steps(axis: int) -> np.ndarray:
        count = int(extent[axis] / millimetres)
        offsets = (np.arange(count) - (count - 1) / 2) * millimetres / box.spacing[axis]
        return (box.shape[axis] - 1) / 2 + offsets

    rows, columns = np.meshgrid(steps(up)[::-1], steps(across), indexing="ij")
    voxels = np.full((*rows.shape, 3), np.round(at * (box.shape[cut] - 1)))
    voxels[..., up], voxels[..., across] = rows, columns
    return apply_affine(box.affine, voxels)


def _orient_slice(values: np.ndarray) -> Image.Image:
    picture = _convert_to_uint8(values).convert("RGB")
    draw_text(picture, "L", (10, 8), "la")
    draw_text(picture, "R", (WIDTH / len(_ROWS[0]) - 10, 8), "ra")
    return picture


def _convert_to_uint8(values: np.ndarray) -> Image.Image:
    return Image.fromarray((np.clip(values, 0, 1) * 255).astype(np.uint8))
