"""Other pipelines' derivatives, read by their own conventions."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from cdhgc.dataset.bids.confounds import read_bold_confounds, read_dwi_quality
from cdhgc.dataset.bids.gradients import read_gradients
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.bids.timing import read_timing
from cdhgc.errors import UnusableScanError
from tests.studies import scans, study_of, tsv, write

MNI = "space-MNI152NLin2009cAsym"


def write_derivatives(root, generator, files):
    description = {"GeneratedBy": [{"Name": generator}]} if generator else {}
    return study_of(write(root, {"dataset_description.json": description} | files)).index.sessions


def make_bold_files(stem, *versions):
    patterns = [f"func/{{}}_task-rest_{version}_desc-preproc_bold.nii.gz" for version in versions]
    return scans(stem, "func/{}_task-rest_desc-confounds_timeseries.tsv", *patterns)


def write_series(directory, affine=None, **metadata):
    affine = np.diag([4.0, 4, 4, 1]) if affine is None else affine
    nib.Nifti1Image(np.ones((10, 10, 10, 4), "f4"), affine).to_filename(directory / "scan.nii")
    return Scan(directory / "scan.nii", metadata=metadata)


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        ("fMRIPrep", "fMRIPrep"),
        ("NiBabies", "NiBabies"),
        ("Tool", "Tool"),
        (None, "another pipeline"),
    ],
)
def test_versions_of_one_acquisition_count_once(tmp_path, generator, expected):
    versions = [MNI, "space-T1w", f"{MNI}_res-2", "rec-norm_space-T1w", "space-MNIInfant_cohort-1"]
    (run,) = write_derivatives(tmp_path, generator, make_bold_files("sub-01", *versions))[
        "sub-01"
    ].bold
    assert run.scan.path.name == "sub-01_task-rest_space-T1w_desc-preproc_bold.nii.gz"
    assert (run.scan.preprocessed_by, run.scan.problem) == (expected, None)


def test_converted_dataset_with_stray_derivative_stays_raw(tmp_path):
    files = scans("sub-01") | make_bold_files("sub-01", MNI)
    (run,) = write_derivatives(tmp_path, "HeuDiConv", files)["sub-01"].bold
    assert (run.scan.path.name, run.scan.preprocessed_by) == ("sub-01_task-rest_bold.nii.gz", None)


@pytest.mark.parametrize("anatomy_stem", ["sub-01", "sub-01_ses-M000"])
def test_one_anatomy_serves_every_session_in_each_space(tmp_path, anatomy_stem):
    patterns = "anat/{}_desc-preproc_T1w.nii.gz", f"anat/{{}}_{MNI}_desc-preproc_T1w.nii.gz"
    files = scans(anatomy_stem, *patterns) | make_bold_files("sub-01_ses-M048", MNI)
    session = write_derivatives(tmp_path, "fMRIPrep", files)["sub-01_ses-M048"]
    assert session.t1w.path.name == f"{anatomy_stem}_desc-preproc_T1w.nii.gz"
    assert session.bold[0].scan.companions["t1w"].name.startswith(f"{anatomy_stem}_{MNI}")


def test_qsiprep_vectors_follow_the_voxel_axes(tmp_path):
    along_lps = np.array([[0, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8], [0.8, 0, 0.6]])
    tables = {kind: tmp_path / kind for kind in ("bval", "bvec")}
    np.savetxt(tables["bval"], [[0, 1000, 1000, 1000]])
    np.savetxt(tables["bvec"], along_lps.T)
    scan = write_series(tmp_path, np.diag([-4.0, -4, 4, 1]))
    scan = replace(scan, companions=tables, preprocessed_by="QSIPrep")
    in_ras = read_gradients(scan, read_header(scan), []).bvecs
    np.testing.assert_allclose(in_ras, along_lps * [-1, -1, 1])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "desc-confounds_timeseries.tsv",
            tsv("framewise_displacement original_file", "n/a a", "1 a", "50 b", "3 b"),
            {"mean_fd": 2},
        ),
        ("confounds.tsv", tsv("framewise_displacement", "n/a", "10", "10"), {"mean_fd": 10}),
        (
            "space-ACPC_desc-image_qc.tsv",
            tsv("mean_fd raw_neighbor_corr", "0.5 0.3"),
            {"mean_fd": 0.5, "neighbour_correlation": 0.3},
        ),
        ("desc-ImageQC_dwi.csv", "mean_fd,raw_neighbor_corr\n4,\n", {"mean_fd": 4}),
    ],
)
def test_qsiprep_tables_give_quality_measures(tmp_path, name, content, expected):
    files = scans("sub-01", "dwi/{}_space-ACPC_desc-preproc_dwi.nii.gz")
    files[f"sub-01/dwi/sub-01_{name}"] = content
    (run,) = write_derivatives(tmp_path, "qsiprep", files)["sub-01"].dwi
    assert read_dwi_quality(run.scan) == expected


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "non_steady_count"),
    [("test-v21_desc-confounds_timeseries.tsv", 3), ("test_desc-confounds_regressors.tsv", 1)],
)
def test_real_fmriprep_confounds_are_read(shared_data, name, non_steady_count):
    path = shared_data / "derivatives" / "fmriprep" / name
    motion, count = read_bold_confounds(Scan(path, companions={"confounds": path}), 30)
    np.testing.assert_allclose(motion[:, 5], pd.read_csv(path, sep="\t")["rot_z"])
    assert count == non_steady_count


@pytest.mark.parametrize(
    ("space", "is_corrected", "shifts_slices", "reference_time"),
    [
        (None, True, False, 0.7),
        ("T1w", True, False, 0.7),
        (None, False, True, 0.45),
        ("T1w", False, False, 0),
    ],
)
def test_slice_timing_is_corrected_once(
    tmp_path, space, is_corrected, shifts_slices, reference_time
):
    sidecar = {"RepetitionTime": 2, "SliceTiming": [index / 10 for index in range(10)]}
    scan = write_series(tmp_path, SliceTimingCorrected=is_corrected, StartTime=0.7, **sidecar)
    scan = replace(scan, entities={"space": space} if space else {}, preprocessed_by="fMRIPrep")
    timing = read_timing(scan, read_header(scan), [])
    assert (timing.slice_times is not None) == shifts_slices
    assert timing.is_corrected == (is_corrected or shifts_slices)
    assert timing.reference_time == pytest.approx(reference_time)


def test_volume_timing_gives_the_repetition_time(tmp_path):
    scan = write_series(tmp_path, VolumeTiming=[0, 2.5, 5, 7.5])
    assert read_timing(scan, read_header(scan), []).tr == 2.5


@pytest.mark.parametrize("onsets", [[0, 1, 9, 10], [0, 2], "2"])
def test_irregular_volume_timing_is_rejected(tmp_path, onsets):
    scan = write_series(tmp_path, VolumeTiming=onsets)
    with pytest.raises(UnusableScanError, match="VolumeTiming"):
        read_timing(scan, read_header(scan), [])
