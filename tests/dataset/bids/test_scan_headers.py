"""Geometry, gradient tables and timing, as scanners and converters really write them."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cdhgc.dataset.bids.gradients import read_gradients
from cdhgc.dataset.bids.images import read_header, read_voxels
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.bids.timing import read_encoding, read_timing
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.volume import extract_rotation

LAS = np.diag([-4.0, 4, 4, 1])
SEVEN = np.vstack([np.zeros(3), Rotation.random(6, rng=0).apply([1, 0, 0])])
STORAGE = ["".join(x) for axes in permutations(["LR", "PA", "IS"]) for x in product(*axes)]


def image(shape=(10, 12, 14, 7), affine=LAS):
    return nib.Nifti1Image(np.random.default_rng(0).random(shape, dtype=np.float32), affine)


def saved(directory, nifti, bvals=None, bvecs=None, **metadata):
    nifti.to_filename(directory / "scan.nii")
    tables = {"bval": bvals, "bvec": bvecs}
    for kind, rows in tables.items():
        if rows is not None:
            np.savetxt(directory / kind, np.atleast_2d(rows))
    companions = {kind: directory / kind for kind in tables}
    return Scan(directory / "scan.nii", metadata=metadata, companions=companions)


def gradients(scan, notes=None):
    return read_gradients(scan, read_header(scan), [] if notes is None else notes)


@pytest.mark.parametrize("axes", STORAGE)
def test_storage_order_changes_neither_voxels_nor_world_directions(tmp_path, axes):
    tilt = nib.affines.from_matvec(Rotation.from_euler("xz", [20, 15], degrees=True).as_matrix())
    original = image(affine=tilt @ np.diag([4.0, 5, 6, 1]))
    stored = original.as_reoriented(
        nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", axes)))
    )
    bvecs = SEVEN @ (stored.affine[:3, :3] / nib.affines.voxel_sizes(stored.affine))
    if np.linalg.det(stored.affine) > 0:
        bvecs[:, 0] *= -1
    front = next(i for i, code in enumerate(axes) if code in "PA")
    direction = "ijk"[front] + "-" * (axes[front] == "P")
    scan = saved(tmp_path, stored, [0] + [1000] * 6, bvecs.T, PhaseEncodingDirection=direction)

    header = read_header(scan)
    np.testing.assert_array_equal(read_voxels(scan, header), original.dataobj)
    np.testing.assert_allclose(header.affine, original.affine, atol=1e-4)
    world = gradients(scan).bvecs @ extract_rotation(header.affine).T
    np.testing.assert_allclose(world, SEVEN, atol=1e-5)
    encoding = read_encoding(scan, header)
    assert (encoding.axis, encoding.sign) == (1, 1)


def test_one_bvec_file_serves_las_and_ras(tmp_path):
    tables = [
        gradients(saved(tmp_path, image(affine=affine), [0] + [1000] * 6, SEVEN.T)).bvecs
        for affine in (LAS, abs(LAS))
    ]
    np.testing.assert_allclose(*tables)
    np.testing.assert_allclose(tables[0], SEVEN * [-1, 1, 1])


@pytest.mark.parametrize("volumes", [2, 7])
def test_a_transposed_table_is_turned_by_the_volume_count(tmp_path, volumes):
    bvals = np.array([[0]] + [[1000]] * (volumes - 1))
    scan = saved(tmp_path, image((10, 10, 10, volumes)), bvals, SEVEN[:volumes])
    np.testing.assert_allclose(gradients(scan).bvecs, SEVEN[:volumes] * [-1, 1, 1])


def test_three_by_three_is_read_as_bids_rows(tmp_path):
    scan = saved(tmp_path, image((10, 10, 10, 3)), [0, 1000, 1000], SEVEN[:3].T)
    np.testing.assert_allclose(gradients(scan).bvecs, SEVEN[:3] * [-1, 1, 1])


def test_low_b_is_b0_and_near_values_are_one_shell(tmp_path):
    table = gradients(saved(tmp_path, image(), [60, 1490, 3000, 1510, 5, 1500, 2995], SEVEN.T))
    assert np.flatnonzero(~table.weighted).tolist() == [0, 4]
    assert [shell.tolist() for shell in table.shells] == [[1, 3, 5], [2, 6]]


def test_vector_lengths_are_rounding_or_a_scaled_b(tmp_path):
    bvecs, notes = SEVEN * np.array([[np.nan], [1.01], [0.5], [1], [1], [1], [1]]), []
    table = gradients(saved(tmp_path, image(), [0] + [2000] * 6, bvecs.T), notes)
    np.testing.assert_allclose(table.bvals, [0, 2000, 500, 2000, 2000, 2000, 2000])
    np.testing.assert_allclose(np.linalg.norm(table.bvecs, axis=1), [0] + [1] * 6)
    assert "not of unit length" in notes[0]


@pytest.mark.parametrize(
    ("bvals", "cause"),
    [([0, 1000], "7 volumes, but 2 b-values"), ([0] + [1] * 6, "s/mm2"), (None, r"no \.bval")],
)
def test_unusable_tables_name_their_cause(tmp_path, bvals, cause):
    with pytest.raises(UnusableScanError, match=cause):
        gradients(saved(tmp_path, image(), bvals, SEVEN.T))


@given(text=st.binary(max_size=60) | st.text("01.e- \n,nainf", max_size=60).map(str.encode))
def test_any_bval_file_gives_a_table_or_a_named_error(tmp_path_factory, text):
    scan = saved(tmp_path_factory.mktemp("bval"), image(), None, SEVEN.T)
    scan.companions["bval"].write_bytes(text)
    try:
        assert np.isfinite(gradients(scan).bvals).all()
    except UnusableScanError as error:
        assert "bval" in str(error) or "scan.nii" in str(error)


@pytest.mark.parametrize(
    ("zoom", "unit", "sidecar", "tr"),
    [(1500, "sec", 1.5, 1.5), (0, "sec", 1.5, 1.5), (1500, "msec", None, 1.5)],
)
def test_the_sidecars_tr_wins_and_a_mismatch_is_noted(tmp_path, zoom, unit, sidecar, tr):
    nifti, notes = image(), []
    nifti.header["pixdim"][4] = zoom
    nifti.header.set_xyzt_units("mm", unit)
    scan = saved(tmp_path, nifti, RepetitionTime=sidecar)
    assert read_timing(scan, read_header(scan), notes).tr == tr
    assert "header's" in notes[0]


@pytest.mark.parametrize("stated", [None, 2000, 0, "fast"])
def test_no_tr_is_ever_assumed(tmp_path, stated):
    scan = saved(tmp_path, image(), RepetitionTime=stated)
    with pytest.raises(UnusableScanError, match="RepetitionTime"):
        read_timing(scan, read_header(scan), [])


@pytest.mark.parametrize(
    ("direction", "slices", "axis", "step"), [("k", 14, 2, 1), ("k-", 14, 2, -1), ("i", 10, 0, -1)]
)
def test_slice_times_follow_their_axis_and_sign(tmp_path, direction, slices, axis, step):
    times = np.arange(slices) / 10
    sidecar = {"SliceTiming": times.tolist(), "SliceEncodingDirection": direction}
    scan = saved(tmp_path, image(), RepetitionTime=2, **sidecar)
    timing = read_timing(scan, read_header(scan), [])
    assert timing.slice_axis == axis
    np.testing.assert_array_equal(timing.slice_times, times[::step])


@pytest.mark.parametrize("times", [[0, 1], [0] * 13 + [86399.6], "interleaved", ["x"] * 14])
def test_impossible_slice_times_are_skipped_openly(tmp_path, times):
    scan, notes = saved(tmp_path, image(), RepetitionTime=2, SliceTiming=times), []
    assert read_timing(scan, read_header(scan), notes).slice_times is None
    assert "skipped slice-timing" in notes[-1]


def test_estimated_readout_time_is_used_but_polarity_is_never_guessed(tmp_path):
    scan = saved(tmp_path, image(), PhaseEncodingAxis="j", EstimatedTotalReadoutTime=0.03)
    encoding = read_encoding(scan, read_header(scan))
    assert (encoding.axis, encoding.sign, encoding.mm_per_hertz) == (1, None, 0.12)


def test_a_trailing_axis_of_one_is_a_single_volume(tmp_path):
    scan = saved(tmp_path, image((10, 12, 14, 1, 1)))
    assert read_voxels(scan, read_header(scan)).shape == (10, 12, 14, 1)


def test_the_sform_wins_over_a_qform_that_disagrees(tmp_path):
    nifti = image(affine=abs(LAS))
    nifti.set_qform(nib.affines.from_matvec(np.eye(3) * 4, [30, 0, 0]), 1)
    header = read_header(saved(tmp_path, nifti))
    np.testing.assert_allclose(header.affine, abs(LAS))
    assert "disagree" in header.notes[0]


def test_without_an_orientation_the_user_must_state_one(tmp_path):
    nifti = image(affine=None)
    nifti.header.set_zooms((4, 4, 4, 1))
    with pytest.raises(UnusableScanError, match="left and right"):
        read_header(saved(tmp_path, nifti))
    assert nib.aff2axcodes(read_header(saved(tmp_path, nifti, AxisCodes="LPS")).stored_affine) == (
        *"LPS",
    )
