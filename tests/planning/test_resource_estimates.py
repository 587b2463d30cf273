import nibabel as nib
import numpy as np
import pytest
import yaml

from cdhgc import BUNDLE
from cdhgc.planning import machine
from cdhgc.planning.resource_estimates import can_use_gpu, estimate_resources
from tests.studies import labelled_bids, matrix_cohort, plan_of, write


def test_scan_estimate_follows_header_not_file_size(tmp_path):
    bids = labelled_bids(tmp_path, ["AD", "NC"])
    for subject, volumes in (("sub-01", 100), ("sub-02", 2000)):
        header = nib.Nifti1Image(np.zeros((8, 8, 8, 2), np.int16), np.diag([2, 2, 2, 1])).header
        header.set_data_shape((100, 100, 70, volumes))
        with nib.openers.Opener(
            bids / subject / "func" / f"{subject}_task-rest_bold.nii.gz", "wb"
        ) as f:
            header.write_to(f)
    plan = plan_of(bids, models=["linear"])
    short, long = (estimate_resources(step, plan.study) for step in plan.steps("fc"))
    assert long.megabytes - short.megabytes > 4 * 0.7 * 1900 and long.minutes > short.minutes


def test_study_estimate_grows_with_subjects_and_only_networks_request_gpu(tmp_path):
    small, large = (
        plan_of(matrix_cohort(tmp_path / str(n), ["AD", "NC"] * n, 90), models=["linear", "cdhgc"])
        for n in (5, 50)
    )
    for step in small.steps("assemble", "train", "final"):
        twin = large.find(step.kind, step.wildcards)
        assert (
            estimate_resources(step, small.study).megabytes
            < estimate_resources(twin, large.study).megabytes
        )
    wanting = {(step.kind, step.wildcards["model"]) for step in small if can_use_gpu(step)}
    assert wanting == {("train", "cdhgc"), ("final", "cdhgc")}


@pytest.mark.parametrize(
    ("partition", "expected"), [(None, False), ("gpu", False), ("big", True), ("cpu,big", True)]
)
def test_a_gpu_is_asked_only_of_a_partition_that_has_one(
    tmp_path, monkeypatch, partition, expected
):
    listing = "cpu* (null)\\ngpu (null)\\nbig gpu:a100:4(S:0-1)\\n"
    (write(tmp_path, {"sinfo": f"#!/bin/sh\nprintf '{listing}'"}) / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.has_gpu_partition.__wrapped__(partition) == expected


def test_the_slurm_profile_keeps_all_that_the_default_one_sets():
    default, slurm = (
        yaml.safe_load((BUNDLE / "workflow/profiles" / name / "config.yaml").read_text())
        for name in ("default", "slurm")
    )
    assert default.items() <= slurm.items()
