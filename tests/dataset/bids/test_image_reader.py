"""Whatever a file holds, the reader gives finite voxels or names the file. Faults pass through."""

import errno
import gzip
import subprocess
import sys
import tracemalloc
import zlib

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.dataset.bids.images import read_header, read_voxels, require_whole
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError

VOXELS = np.random.default_rng(0).uniform(0, 100, (10, 12, 14, 3))
AFFINE = np.diag([4.0, 4, 4, 1])
NAMES = st.sampled_from(["odd.nii", "odd.nii.gz"])


def content(shape=None, affine=AFFINE):
    """A small image's bytes, under a header that may claim another `shape`."""
    whole = nib.Nifti1Image(VOXELS.astype(np.float32), AFFINE).to_bytes()
    header = nib.Nifti1Header(whole[:348])
    header.set_data_shape(shape or VOXELS.shape)
    header.set_sform(affine)
    return header.binaryblock + whole[348:]


def packed(name, plain):
    return gzip.compress(plain, 1) if name.endswith(".gz") else bytes(plain)


def read(directory, name, stored):
    (directory / name).write_bytes(stored)
    scan = Scan(directory / name)
    return read_voxels(scan, read_header(scan))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@given(
    name=NAMES,
    kind=st.sampled_from([nib.Nifti1Image, nib.Nifti2Image]),
    dtype=st.sampled_from(["u1", "i2", "u2", "i4", "f4", "f8"]),
    order=st.sampled_from("<>"),
    extension=st.binary(max_size=40),
)
def test_voxels_are_nibabels(directory, name, kind, dtype, order, extension):
    image = kind(VOXELS - 20, AFFINE, kind.header_class(endianness=order), dtype=dtype)
    if extension:
        image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", extension))
    found = read(directory, name, packed(name, image.to_bytes()))
    np.testing.assert_allclose(found, nib.load(directory / name).get_fdata(), atol=1e-4)


@pytest.mark.parametrize("name", ["odd.nii", "odd.nii.gz"])
@pytest.mark.parametrize(
    ("shape", "affine", "cause"),
    [
        ((10_000, 10_000, 10_000), AFFINE, "at most 4,000,000,000 values"),
        ((900, 900, 900), AFFINE, "voxels in a volume"),
        ((3000, 10, 10), AFFINE, "2,048 voxels across"),
        ((10, 12, 14, 20_000), AFFINE, "10,000 volumes"),
        ((100, 100, 100, 3000), AFFINE, "truncated"),
        (None, np.diag([4e3, 4e3, 4e3, 1]), "spans"),
        (None, np.diag([4e-3, 4e-3, 4e-3, 1]), "spans"),
        (None, np.diag([4, 4, 40, 1]), "voxels of 4 x 4 x 40 mm"),
        (
            None,
            AFFINE @ [[1, 1, 0, 0], [0, 0.01, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
            "right angles",
        ),
        (None, AFFINE + 1e20 * np.eye(4, k=3), "origin"),
    ],
)
def test_an_absurd_claim_is_refused_in_little_memory(directory, name, shape, affine, cause):
    stored = packed(name, content(shape, affine))
    tracemalloc.start()
    try:
        with pytest.raises(UnusableScanError, match=f"odd.nii.*{cause}"):
            read(directory, name, stored)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("shape", [(10_000, 10_000, 10_000), (100, 100, 100, 3000)])
def test_check_and_the_job_refuse_a_huge_claim_under_a_memory_cap(tmp_path, shape):
    (tmp_path / "bold.nii.gz").write_bytes(gzip.compress(content(shape)))
    program = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
from pathlib import Path
from cdhgc.dataset.bids.validation import check_scans
from cdhgc.dataset.derivatives import read_status
from cdhgc.dataset.bids.scans import Run, Scan, Session
from cdhgc.imaging.settings import BoldSettings
from cdhgc.jobs.fc import Job
runs = (Run((Scan(Path("bold.nii.gz"), metadata={"RepetitionTime": 2}),)),)
print(*check_scans([Session("sub-1", None, None, runs, ())])[1])
Job(root=Path(), stem="sub-1", atlas="aal90", runs=runs, settings=BoldSettings()).run()
print(read_status(Path(), "sub-1", "fc").reason)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert not done.returncode, done.stderr
    by_check, by_job = done.stdout.decode().splitlines()
    assert by_check == by_job
    assert by_job.startswith(("bold.nii.gz claims shape", "bold.nii.gz is truncated"))


@given(name=NAMES, kept=st.floats(0, 0.9999))
def test_a_file_cut_anywhere_is_named_as_damaged(directory, name, kept):
    whole = packed(name, content())
    with pytest.raises(UnusableScanError, match=r"odd\.nii.* is (empty|truncated)"):
        read(directory, name, whole[: int(kept * len(whole))])


@given(position=st.floats(0, 0.9999), bit=st.integers(0, 7))
def test_a_flipped_bit_in_a_packed_file_never_changes_a_voxel(directory, position, bit):
    stored = bytearray(gzip.compress(content()))
    stored[int(position * len(stored))] ^= 1 << bit
    try:
        found = read(directory, "odd.nii.gz", stored)
    except UnusableScanError as error:
        assert "odd.nii.gz" in str(error)
    else:
        np.testing.assert_array_equal(found, VOXELS.astype(np.float32))


def test_values_that_no_scanner_gives_are_read_as_zero(directory):
    voxels = VOXELS.copy()
    voxels[:4, 0, 0, 0] = np.nan, -np.inf, 3e38, 1e300
    found = read(directory, "odd.nii", nib.Nifti1Image(voxels, AFFINE).to_bytes())
    assert not found[:4, 0, 0, 0].any() and found[4:].all()


def test_a_file_packed_in_several_pieces_is_whole(directory):
    plain = content()
    found = read(directory, "odd.nii.gz", gzip.compress(plain[:999]) + gzip.compress(plain[999:]))
    np.testing.assert_array_equal(found, VOXELS.astype(np.float32))


FIELDS = ["dim", "datatype", "pixdim", "vox_offset", "scl_slope", "scl_inter", "sform_code"]
FIELDS += ["qform_code", "quatern_b", "qoffset_x", "srow_x", "srow_z"]


@given(
    name=NAMES,
    fields=st.dictionaries(st.sampled_from(FIELDS), st.tuples(st.integers(0, 7), st.floats())),
    damage=st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=6),
)
def test_any_header_gives_voxels_or_a_named_error(directory, name, fields, damage):
    plain = bytearray(content())
    header = np.frombuffer(plain, nib.Nifti1Header.template_dtype, 1)
    for field, (index, value) in fields.items():
        with np.errstate(all="ignore"):
            np.put(header[field], index, np.array(value).astype(header[field].dtype), "wrap")
    for position, value in damage.items():
        plain[position] = value
    try:
        assert np.isfinite(read(directory, name, packed(name, plain))).all()
    except UnusableScanError as error:
        assert name in str(error)


@given(name=NAMES, stored=st.binary(max_size=600))
def test_other_files_are_not_images(directory, name, stored):
    with pytest.raises(UnusableScanError, match=name):
        read(directory, name, stored)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.EIO, "Input/output error"), OSError),
        (OSError(errno.EMFILE, "Too many open files"), OSError),
        (MemoryError(), MemoryError),
        (zlib.error("Error -4 while decompressing data"), MemoryError),
    ],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_scan(directory, monkeypatch, fault, raised):
    read(directory, "odd.nii.gz", gzip.compress(content()))
    header = read_header(scan := Scan(directory / "odd.nii.gz"))

    def fail(*_):
        raise fault

    monkeypatch.setattr(gzip.GzipFile, "read", fail)
    for step in (lambda: read_header(scan), lambda: read_voxels(scan, header)):
        with pytest.raises(raised):
            step()


def test_a_scan_that_vanishes_with_its_disk_is_not_excluded(directory):
    read(directory, "odd.nii", content())
    header = read_header(scan := Scan(directory / "odd.nii"))
    scan.path.unlink()
    for step in (lambda: read_header(scan), lambda: require_whole(scan, header)):
        with pytest.raises(FileNotFoundError):
            step()
