"""Which files serve as a run's field maps, and what `check` says about them."""

import nibabel as nib
import numpy as np
import pytest

from cdhgc.dataset.bids.validation import check_fieldmaps
from tests.studies import BOLD, DWI, scans, study_of, write

FORWARD = {"PhaseEncodingDirection": "j-", "B0FieldSource": "b0", "RepetitionTime": 2}
REVERSE = {"PhaseEncodingDirection": "j", "B0FieldIdentifier": "b0"}


def add_image(root, name, **sidecar):
    stem = "_".join(part for part in name.split("/")[-1].split("_") if part[:4] in ("sub-", "ses-"))
    path = root.joinpath(*stem.split("_"), name)
    write(root, {f"{path}.json": sidecar})
    nib.Nifti1Image(np.ones((10, 10, 10, 2), "f4"), np.diag([4, 4, 4, 1])).to_filename(
        f"{path}.nii"
    )


def list_fieldmaps(run):
    return [
        scan.path.name.removesuffix(".nii") for found in run.fieldmaps.values() for scan in found
    ]


@pytest.mark.parametrize(
    "name",
    [
        "func/sub-01_ses-1_task-rest_dir-PA_sbref",
        "func/sub-01_ses-1_task-motor_bold",
        "func/sub-01_ses-2_task-motor_bold",
        "dwi/sub-01_ses-1_dir-PA_sbref",
        "fmap/sub-01_ses-2_dir-PA_epi",
    ],
)
def test_identifier_links_any_reverse_series_of_the_subject(tmp_path, name):
    add_image(tmp_path, "func/sub-01_ses-1_task-rest_bold", **FORWARD)
    add_image(tmp_path, "func/sub-01_ses-1_task-rest_sbref")
    add_image(tmp_path, name, **REVERSE)
    (run,) = study_of(tmp_path).index.sessions["sub-01_ses-1"].bold
    assert list_fieldmaps(run) == [name.split("/")[1]]


@pytest.mark.parametrize(("sessions", "expected"), [("123", ["1"]), ("23", [])])
def test_reused_identifier_links_only_the_own_session(tmp_path, sessions, expected):
    add_image(tmp_path, "func/sub-01_ses-1_task-rest_bold", **FORWARD)
    for session in sessions:
        add_image(tmp_path, f"fmap/sub-01_ses-{session}_dir-PA_epi", **REVERSE)
    (run,) = study_of(tmp_path).index.sessions["sub-01_ses-1"].bold
    assert [scan.entities["ses"] for scan in run.fieldmaps.get("epi", ())] == expected


@pytest.mark.parametrize("plus", ["+", "%2B"])
def test_intended_for_matches_labels_with_plus(tmp_path, plus):
    add_image(tmp_path, "func/sub-01+a_task-rest_acq-mb+8_bold")
    target = "bids::sub-01+a/func/sub-01+a_task-rest_acq-mb+8_bold.nii".replace("+", plus)
    add_image(tmp_path, "fmap/sub-01+a_dir-PA_epi", IntendedFor=[target])
    (run,) = study_of(tmp_path).index.sessions["sub-01+a"].bold
    assert list_fieldmaps(run) == ["sub-01+a_dir-PA_epi"]


def test_reverse_b0_without_gradient_files_becomes_a_field_map(tmp_path):
    write(tmp_path, scans("sub-01", DWI.replace("_dwi", "_dir-AP_dwi")))
    add_image(tmp_path, "dwi/sub-01_dir-PA_dwi")
    (run,) = study_of(tmp_path).index.sessions["sub-01"].dwi
    assert list_fieldmaps(run) == ["sub-01_dir-PA_dwi"]
    assert run.fieldmaps["epi"][0].problem is None


def test_forward_dwi_without_gradient_files_is_reported_by_relative_path(tmp_path):
    write(tmp_path, scans("sub-01", DWI.replace("_dwi", "_run-1_dwi")))
    add_image(tmp_path, "dwi/sub-01_run-2_dwi")
    _, second = study_of(tmp_path).index.sessions["sub-01"].dwi
    assert second.scan.problem.startswith("sub-01/dwi/sub-01_run-2_dwi.nii has no .bval")


@pytest.mark.parametrize(
    ("run_fields", "map_fields", "expected"),
    [
        ({}, {}, None),
        ({"TotalReadoutTime": None, "EstimatedTotalReadoutTime": 0.03}, {}, None),
        ({"PhaseEncodingDirection": None, "PhaseEncodingAxis": "j"}, {}, "polarity"),
        ({"TotalReadoutTime": 30}, {}, "TotalReadoutTime"),
        ({}, {"EchoTime2": None}, "echo times"),
    ],
)
def test_check_reports_unusable_field_map(tmp_path, run_fields, map_fields, expected):
    run = FORWARD | {"TotalReadoutTime": 0.03} | run_fields
    add_image(tmp_path, "func/sub-01_task-rest_bold", **run)
    echoes = {"EchoTime1": 0.005, "EchoTime2": 0.007} | map_fields
    add_image(tmp_path, "fmap/sub-01_phasediff", B0FieldIdentifier="b0", **echoes)
    add_image(tmp_path, "fmap/sub-01_magnitude1")
    reported = check_fieldmaps(study_of(tmp_path).index.sessions.values())
    assert [expected in note for note in reported] == [True] * bool(expected)


def test_check_reports_epi_map_of_unknown_polarity(tmp_path):
    add_image(tmp_path, "func/sub-01_task-rest_bold", **FORWARD)
    add_image(tmp_path, "fmap/sub-01_epi", B0FieldIdentifier="b0")
    problems = check_fieldmaps(study_of(tmp_path).index.sessions.values())
    assert "sub-01_epi.nii is not known to have the opposite polarity" in problems[0]


@pytest.mark.parametrize(("chunks", "is_usable"), [("1", True), ("12", False)])
def test_chunks_are_not_taken_for_runs(tmp_path, chunks, is_usable):
    patterns = [BOLD.replace("_bold", f"_chunk-{chunk}_bold") for chunk in chunks]
    runs = study_of(write(tmp_path, scans("sub-01", *patterns))).index.sessions["sub-01"].bold
    assert {run.scan.problem is None for run in runs} == {is_usable}
