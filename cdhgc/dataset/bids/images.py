"""Open NIfTI images with their axes in RAS order, so that storage order can change no result."""

import gzip
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from io import BufferedIOBase
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.spatialimages import HeaderDataError

from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError

VOXELS_ACROSS = (8, 2048)
MAX_VOXELS = 600_000_000  # In a volume. A head at 0.25 mm has 500 million.
MAX_VOLUMES = 10_000
MAX_VALUES = 4_000_000_000  # A 1.6 mm whole-brain run of 2,000 volumes has about 3 billion.
VOXEL_MM = (0.1, 25)
FIELD_OF_VIEW_MM = (30, 600)

_FARTHEST_ORIGIN_MM = 1e5
_LARGEST_VALUE = 1e15  # No scanner's; beyond it, sums of squares overflow. Read as 0, like NaN.
_BEST_GZIP_RATIO = 1032
_ZLIB_OUT_OF_MEMORY = "Error -4 "


@dataclass(frozen=True)
class Header:
    """An image's geometry. `stored` is the file's own; the properties describe it in RAS order."""

    stored: nib.Nifti1Header
    stored_affine: np.ndarray
    notes: tuple[str, ...]

    @property
    def orientation(self) -> np.ndarray:
        """For each stored axis, the RAS axis that it becomes and whether it is reversed (-1)."""
        return orientations.io_orientation(self.stored_affine).astype(int)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.stored.get_data_shape()[:3]

    @property
    def affine(self) -> np.ndarray:
        return self.stored_affine @ orientations.inv_ornt_aff(self.orientation, self.stored_shape)

    @property
    def volumes(self) -> int:
        return int(np.prod(self.stored.get_data_shape()[3:]))

    @property
    def span(self) -> range:
        """The bytes of the uncompressed file that hold the voxels."""
        start = max(self.stored.get_data_offset(), self.stored.single_vox_offset)
        size = math.prod(self.stored_shape) * self.volumes * self.stored.get_data_dtype().itemsize
        return range(start, start + size)

    def direction(self, code: str) -> tuple[int, int]:
        """The RAS axis and sign of a BIDS direction such as `j-`."""
        axis, sign = self.orientation["ijk".index(code[0])]
        return int(axis), int(-sign if code.endswith("-") else sign)


def read_header(scan: Scan) -> Header:
    """Check a scan's geometry without reading its voxels."""
    if scan.problem:
        raise UnusableScanError(scan.problem)
    if scan.path.stat().st_size == 0:
        raise UnusableScanError(f"{scan.path.name} is empty (0 bytes). Copy or convert it again.")
    with _open_image(scan.path) as file:
        header = _parse_header(file.read(nib.Nifti2Header.sizeof_hdr))
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
    _require_size(scan.path.name, shape, dtype)
    notes: list[str] = []
    affine = _choose_affine(scan, header, notes)
    _require_geometry(scan.path.name, shape, affine)
    return Header(header, affine, tuple(notes))


def require_whole(scan: Scan, header: Header) -> None:
    """Refuse a file that is shorter than its header claims, without holding its voxels."""
    with _open_image(scan.path) as file:
        end, size = header.span.stop, scan.path.stat().st_size
        if isinstance(file, gzip.GzipFile):
            with scan.path.open("rb") as packed:
                packed.seek(-4, os.SEEK_END)  # gzip ends with the length, modulo 2**32.
                spare = (int.from_bytes(packed.read(), "little") - end) % 2**32
            if spare < 2**20 and end < size * _BEST_GZIP_RATIO:
                return
            size = file.seek(min(end, size * _BEST_GZIP_RATIO))
        if size < end:
            raise EOFError(f"{size:,} of {end:,} bytes")


def read_voxels(scan: Scan, header: Header, limit: int | None = None) -> np.ndarray:
    """Float32 voxels in RAS order, of at most `limit` volumes.

    There is always a fourth axis, every value is finite, and each volume is one run of memory.
    """
    require_whole(scan, header)
    shape, orientation = header.stored_shape, header.orientation
    volumes = min(header.volumes, limit or header.volumes)
    data = np.empty((*np.take(shape, np.argsort(orientation[:, 0])), volumes), np.float32, "F")
    with _open_image(scan.path) as file, np.errstate(all="ignore"):
        slope, intercept = header.stored.get_slope_inter()
        file.seek(header.span.start)
        # A volume at a time, since nibabel would hold the whole series in double precision.
        for frame in np.moveaxis(data, 3, 0):
            content = file.read(len(header.span) // header.volumes)
            stored = np.frombuffer(content, header.stored.get_data_dtype(), frame.size)
            frame[:] = orientations.apply_orientation(stored.reshape(shape, order="F"), orientation)
            frame *= slope or 1
            frame += intercept or 0
            frame[~(abs(frame) < _LARGEST_VALUE)] = 0
        file.seek(0, os.SEEK_END)  # gzip compares its checksum only once it meets the end.
    return data


@contextmanager
def _open_image(path: Path) -> Iterator[BufferedIOBase]:
    """Blames damage on the scan. `nib.load` would blame it for a failing disk too."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (EOFError, ValueError, OverflowError, BadGzipFile, zlib.error, HeaderDataError) as error:
        if str(error).startswith(_ZLIB_OUT_OF_MEMORY):
            raise MemoryError(str(error)) from error
        raise UnusableScanError(
            f"{path.name} is truncated or damaged ({error}); expected a whole NIfTI image. "
            "Copy or convert it again."
        ) from error


def _parse_header(start: bytes) -> nib.Nifti1Header:
    """The header without its extensions, which may claim any size."""
    for version in (nib.Nifti1Header, nib.Nifti2Header):
        if version.may_contain_header(start):
            return version(start[: version.sizeof_hdr])
    raise HeaderDataError("no NIfTI header")


def _require_size(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    fewest, most = VOXELS_ACROSS
    if len(shape) < 3 or min(shape[:3]) < fewest or min(shape) < 1:
        raise UnusableScanError(
            f"{name} has shape {shape}; expected a 3-D or 4-D image at least {fewest} voxels "
            "across. Check that it is not a localiser."
        )
    voxels, volumes = math.prod(shape[:3]), math.prod(shape[3:])
    for found, limit, unit in (
        (voxels * volumes, MAX_VALUES, "values"),
        (voxels, MAX_VOXELS, "voxels in a volume"),
        (max(shape[:3]), most, "voxels across"),
        (volumes, MAX_VOLUMES, "volumes"),
    ):
        if found > limit:
            raise UnusableScanError(
                f"{name} claims shape {shape}; expected at most {limit:,} {unit}. "
                "Convert it again from DICOM."
            )
    if dtype.kind not in "iuf":
        raise UnusableScanError(
            f"{name} holds values of type {dtype}; expected real numbers. Export its magnitude."
        )


def _require_geometry(name: str, shape: tuple[int, ...], affine: np.ndarray) -> None:
    """These limits also bound the grids that a scan is resampled to."""
    spacing = nib.affines.voxel_sizes(affine)
    for what, sizes, (low, high) in (
        ("spans", spacing * shape[:3], FIELD_OF_VIEW_MM),
        ("has voxels of", spacing, VOXEL_MM),
    ):
        if not np.all((low <= sizes) & (sizes <= high)):
            raise UnusableScanError(
                f"{name} {what} {' x '.join(f'{size:.4g}' for size in sizes)} mm; expected {low} "
                f"to {high} mm along each axis. Correct the voxel sizes in its header."
            )
    if abs(np.linalg.det(affine)) < 0.5 * spacing.prod() or abs(affine).max() > _FARTHEST_ORIGIN_MM:
        raise UnusableScanError(
            f"{name} has the affine {affine[:3].round(2).tolist()}; expected three axes at about "
            "right angles, and an origin near the scanner. Convert it again from DICOM."
        )


def _choose_affine(scan: Scan, header: nib.Nifti1Header, notes: list[str]) -> np.ndarray:
    """The sform if it is valid, else the qform, else the orientation that the user states."""
    sform, _ = header.get_sform(coded=True)
    try:
        qform, _ = header.get_qform(coded=True)
    except ValueError, HeaderDataError:
        qform = None
    valid = [
        form
        for form in (sform, qform)
        if form is not None and np.isfinite(form).all() and np.linalg.det(form) != 0
    ]
    if len(valid) == 2 and not np.allclose(valid[0], valid[1], atol=0.05):
        notes.append(f"{scan.path.name}: the qform and sform disagree; used the sform.")
    if valid:
        return valid[0]
    codes = str(scan.metadata.get("AxisCodes", "")).upper()
    if len(codes) != 3 or not all(set(codes) & set(pair) for pair in ("LR", "PA", "IS")):
        raise UnusableScanError(
            f"{scan.path.name} has neither a valid sform nor a qform, so left and right are "
            "unknown. Convert it again, or state where its axes point with a metadata override "
            "such as `AxisCodes: LAS`."
        )
    notes.append(f"{scan.path.name}: no orientation in the header; took the axes as {codes}.")
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for stored, (axis, sign) in enumerate(orientations.axcodes2ornt(codes).astype(int)):
        affine[axis, stored] = sign * header.get_zooms()[stored]
    return affine
