"""List the numeric variables of a MATLAB file without reading them, and read one."""

import re
import struct
import zlib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cdhgc.dataset.reading import MAX_MATLAB_MB, require_readable

Shape = tuple[int, ...]
Choose = Callable[[dict[str, Shape]], str]

_HDF5 = b"\x89HDF\r\n\x1a\n"
_NUMERIC_CLASS = re.compile(r"double|single|logical|sparse|u?int\d+")
_HEADER_BYTES = 128
_COMPRESSED = 15
_NUMERIC_TAGS = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16}


def read_variable(path: Path, file: BinaryIO, choose: Choose) -> np.ndarray:
    """`choose` is given the shape of each numeric variable, and names one."""
    start = file.read(520)
    file.seek(0)
    if _HDF5 in (start[:8], start[512:]):
        return _read_hdf5(file, choose)
    require_readable(path, MAX_MATLAB_MB)
    return _read_mat5(BytesIO(file.read()), choose)


def _read_hdf5(file: BinaryIO, choose: Choose) -> np.ndarray:
    """MATLAB's -v7.3."""
    import h5py

    with h5py.File(file) as variables:
        shapes = {
            name: values.shape or ()
            for name, values in variables.items()
            if isinstance(values, h5py.Dataset) and values.dtype.kind in "biuf"
        }
        return variables[choose(shapes)][()].T


def _read_mat5(file: BytesIO, choose: Choose) -> np.ndarray:
    from scipy.io import matlab

    listed = matlab.whosmat(file)
    name = choose({name: shape for name, shape, kind in listed if _NUMERIC_CLASS.fullmatch(kind)})
    if matlab.matfile_version(file)[0] == 1:
        file = dict(matlab.varmats_from_mat(file))[name]
        _require_sound_tags(file.getvalue())
    values = matlab.loadmat(file, variable_names=[name], spmatrix=False)[name]
    if isinstance(values, np.ndarray):
        return values
    values = values.tocsc()
    values.check_format()  # SciPy trusts the indices too.
    return values.toarray()


def _require_sound_tags(content: bytes) -> None:
    """SciPy trusts the types in a file of one variable, and a damaged one crashes Python."""
    tag = struct.Struct("<II" if content[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">II")
    content, at = content[_HEADER_BYTES:], tag.size
    if tag.unpack_from(content)[0] == _COMPRESSED:
        content = zlib.decompressobj().decompress(content[tag.size :], MAX_MATLAB_MB * 10**6)
    while at < len(content):
        kind, size = tag.unpack_from(content, at)
        if kind >> 16:  # Up to four bytes of data lie in the tag itself.
            kind, size = kind & 0xFFFF, 0
        if kind not in _NUMERIC_TAGS or at + tag.size + size > len(content):
            raise ValueError("its variable is damaged")
        at += tag.size + size + -size % 8
