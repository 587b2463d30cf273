"""An array that knows where it lies. Points are rows of RAS millimetres; transforms are 4 x 4."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy import linalg, ndimage

IDENTITY = np.eye(4)


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    # Coordinate by coordinate in memory, which is several times quicker here and for SciPy.
    moved = transform[:3, :3] @ points.T
    moved += transform[:3, 3:] if points.ndim == 2 else transform[:3, 3]
    return moved.T


def extract_rotation(transform: np.ndarray) -> np.ndarray:
    """The rotation nearest to a transform, without its scaling and shear."""
    return linalg.polar(transform[:3, :3])[0]


def multiply_along_axes(data: np.ndarray, matrices: Iterable[np.ndarray]) -> np.ndarray:
    """Multiply each axis by its matrix. BLAS filters an image several times faster than SciPy."""
    data = np.ascontiguousarray(data, np.float32)
    for matrix in matrices:
        # Vanishing weights would be subnormal numbers, on which some processors stall.
        weights = np.where(abs(matrix) > 1e-9, matrix, 0).astype(np.float32)
        data = np.tensordot(data, weights, (0, 1))
    return data


@dataclass(frozen=True)
class Volume:
    """`data` has three spatial axes, and a fourth for a series."""

    data: np.ndarray
    affine: np.ndarray

    @classmethod
    def load(cls, path: Path) -> Self:
        image: Any = nib.as_closest_canonical(nib.load(path))
        return cls(np.asarray(image.dataobj), image.affine)

    def save(self, path: Path, tr: float | None = None) -> None:
        image = nib.Nifti1Image(self.data, self.affine)
        image.set_sform(self.affine, "scanner")
        image.set_qform(self.affine, "scanner")
        image.header.set_xyzt_units("mm", "sec" if tr else None)
        image.header["pixdim"][4] = tr or 1
        image.to_filename(path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:3]

    @property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine)))

    @property
    def centre_of_mass(self) -> np.ndarray:
        return transform_points(self.affine, np.array(ndimage.center_of_mass(self.data)))

    def like(self, data: np.ndarray) -> Self:
        return type(self)(data, self.affine)

    def frame(self, index: int) -> Self:
        return self.like(self.data[..., index])

    def mean_of(self, frames: np.ndarray) -> Self:
        return self.like(reduce(np.add, (self.data[..., i] for i in frames)) / len(frames))

    def points(self, where: np.ndarray | None = None) -> np.ndarray:
        """The centres of the voxels in `where`, or of all voxels, in C order."""
        voxels = np.indices(self.shape).reshape(3, -1).T if where is None else np.argwhere(where)
        return transform_points(self.affine, voxels)

    def voxels(self, points: np.ndarray) -> np.ndarray:
        return transform_points(np.linalg.inv(self.affine), points)

    def contains(self, points: np.ndarray) -> np.ndarray:
        voxels = self.voxels(points)
        return np.all((voxels >= -0.5) & (voxels <= np.array(self.shape) - 0.5), axis=-1)

    def at(self, points: np.ndarray, order: int = 1) -> np.ndarray:
        """Values at `points`, zero outside. Order 0 takes the nearest voxel, as labels need."""
        coordinates = self.voxels(points).T
        return ndimage.map_coordinates(self.data, coordinates, order=order, mode="grid-constant")

    def near(self, points: np.ndarray) -> np.ndarray:
        """Values of a smooth field at `points`; beyond its edge, the edge's value."""
        return ndimage.map_coordinates(self.data, self.voxels(points).T, order=1, mode="nearest")

    def onto(self, grid: Volume, transform: np.ndarray = IDENTITY, order: int = 1) -> Self:
        """Resample to `grid`, whose points `transform` carries into this volume's space."""
        matrix = (np.linalg.inv(self.affine) @ transform @ grid.affine)[:3]
        resample = partial(ndimage.affine_transform, order=order, mode="grid-constant")
        scales = np.diag(matrix)
        is_parallel = abs(matrix[:, :3] - np.diag(scales)).max() * max(grid.shape) < 1e-3
        axes = zip(self.shape, grid.shape, scales, matrix[:, 3], strict=True)
        if is_parallel and order == 0:
            sources = (
                resample(np.arange(1, old + 1), [scale], shift, [new])
                for old, new, scale, shift in axes
            )
            data = np.pad(self.data, (1, 0))[np.ix_(*sources)]
        elif is_parallel and self.data.dtype == np.float32:
            weights = (
                resample(np.eye(old), [scale, 1], [shift, 0], (new, old))
                for old, new, scale, shift in axes
            )
            data = multiply_along_axes(self.data, weights)
        else:
            data = resample(self.data, matrix, output_shape=grid.shape)
        return type(self)(data, grid.affine)

    def smoothed(self, sigma_mm: float | np.ndarray) -> Self:
        weights = (
            ndimage.gaussian_filter(np.eye(size), (sigma, 0), mode="nearest", truncate=3)
            for size, sigma in zip(self.shape, sigma_mm / self.spacing, strict=True)
        )
        return self.like(multiply_along_axes(self.data, weights))

    def grid(self, spacing: float | np.ndarray) -> Self:
        """An empty, shear-free grid over the same box, with other voxel sizes."""
        shape = np.maximum(np.round(np.array(self.shape) * self.spacing / spacing), 2).astype(int)
        axes = extract_rotation(self.affine / np.append(self.spacing, 1)) * spacing
        centre = transform_points(self.affine, (np.array(self.shape) - 1) / 2)
        return type(self)(np.zeros(shape, bool), from_matvec(axes, centre - axes @ (shape - 1) / 2))

    def coarsened(self, spacing_mm: float) -> Self:
        """Block means, with voxels as near to `spacing_mm` as whole blocks allow."""
        block = np.maximum(np.floor(spacing_mm / self.spacing + 0.1), 1).astype(int)
        data = self.data.astype(np.float32, copy=False)
        for axis, size in enumerate(block):
            if size > 1:
                rows = np.moveaxis(data, axis, 0)[: data.shape[axis] // size * size]
                total = reduce(np.add, (rows[at::size] for at in range(size)))
                data = np.moveaxis(total / np.float32(size), 0, axis)
        return type(self)(data, self.affine @ from_matvec(np.diag(block), (block - 1) / 2))

    def cropped(self, where: np.ndarray, margin_mm: float = 0) -> Self:
        """The box around the true voxels of `where`."""
        box = ndimage.find_objects((where != 0).view(np.uint8))[0]
        margin = np.ceil(margin_mm / self.spacing).astype(int)
        start = np.maximum([side.start for side in box] - margin, 0)
        stop = [side.stop for side in box] + margin
        data = self.data[tuple(map(slice, start, stop, strict=True))]
        return type(self)(data, self.affine @ from_matvec(np.eye(3), start))

    def padded(self, voxels: int) -> Self:
        corner = from_matvec(np.eye(3), [-voxels] * 3)
        return type(self)(np.pad(self.data, voxels), self.affine @ corner)

    def distance_to(self, where: np.ndarray) -> np.ndarray:
        """Millimetres from each voxel to the nearest voxel in `where`."""
        return ndimage.distance_transform_edt(~where, sampling=self.spacing)

    def within(self, millimetres: float, where: np.ndarray) -> np.ndarray:
        """`distance_to(where) <= millimetres`, found sooner by looking no farther than that."""
        squares = np.where(np.ascontiguousarray(where), np.float32(0), np.float32(np.inf))
        for axis, spacing in enumerate(self.spacing):
            rows = np.moveaxis(squares, axis, 0)
            before = rows.copy("K")
            for step in range(1, int(millimetres / spacing + 1e-3) + 1):
                farther = before + np.float32(step * spacing) ** 2
                np.minimum(rows[step:], farther[:-step], out=rows[step:])
                np.minimum(rows[:-step], farther[step:], out=rows[:-step])
        return squares <= (millimetres + 1e-3) ** 2

    def spread(self, where: np.ndarray, sigma_mm: float) -> Self:
        """The local mean of the voxels in `where`, carried on beyond them."""
        weight = self.like(where).smoothed(sigma_mm).data
        mean = self.like(self.data * where).smoothed(sigma_mm).data / np.maximum(weight, 1e-6)
        nearest = ndimage.distance_transform_edt(
            weight < 0.05, sampling=self.spacing, return_distances=False, return_indices=True
        )
        return self.like(mean[tuple(nearest)])
