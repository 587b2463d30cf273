"""The scan jobs: what they write, and that bad data excludes a scan while a bug fails the job."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.derivatives import find_product, get_sidecar_path, read_status
from cdhgc.dataset.files import read_own_matrix, read_table
from cdhgc.imaging.settings import AnatSettings, BoldSettings, DwiSettings
from cdhgc.imaging.threads import get_thread_count
from cdhgc.imaging.volume import Volume
from cdhgc.jobs import anat, fc, sc
from cdhgc.simulate.demo import plan_session, write_description
from cdhgc.simulate.settings import DemoSettings
from cdhgc.simulate.subject import get_truth_path, simulate_subject

STEM = "sub-sim01"


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    root = tmp_path_factory.mktemp("raw")
    simulate_subject(root, 1, seed=0)
    return root


@pytest.fixture(scope="module")
def jobs(raw, tmp_path_factory):
    session = plan_session(raw, 1)
    where = {"root": tmp_path_factory.mktemp("out"), "stem": STEM, "atlas": "aal90"}
    made = {
        "anat": anat.Job(**where, t1w=session.t1w, settings=AnatSettings()),
        "fc": fc.Job(**where, runs=session.bold, settings=BoldSettings()),
        "sc": sc.Job(**where, runs=session.dwi, settings=DwiSettings(save_streamlines=True)),
    }
    for job in made.values():
        job.run()
    return made


def product(job, name):
    return find_product(job.root, STEM, job.stage, name)


def test_the_demos_connectomes_are_recovered(raw, jobs, agreement):
    found, truth = (
        {x: read_own_matrix(path(x)) for x in ("fc", "sc")}
        for path in (lambda x: product(jobs[x], x), lambda x: get_truth_path(raw, STEM, x))
    )
    scores = [agreement(found[x], truth[x]) for x in ("fc", "sc")]
    scores.append(agreement(np.log1p(found["sc"]), np.log1p(truth["sc"])))
    print("FC, SC and log SC against the truth:", np.round(scores, 3))
    assert min(scores) >= 0.8


def test_saved_streamlines_lie_in_the_brain_and_every_file_has_a_sidecar(jobs):
    status = read_status(jobs["sc"].root, STEM, "sc")
    streamlines = nib.streamlines.load(product(jobs["sc"], "streamlines")).streamlines
    assert len(streamlines) == status.measures["dwi_streamlines"]
    brain = Volume.load(product(jobs["sc"], "dwiref"))
    assert np.mean(brain.at(streamlines.get_data()[::100], order=0) > 0) > 0.99
    for name in status.products:
        assert '"min_fa": 0.2' in get_sidecar_path(product(jobs["sc"], name)).read_text()


def test_anatomy_is_the_same_at_any_thread_count(jobs, tmp_path, monkeypatch):
    import torch

    threads = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads + 1))
    torch.set_num_threads(threads + 1)
    try:
        (again := replace(jobs["anat"], root=tmp_path)).run()
    finally:
        torch.set_num_threads(threads)
    for name in ("t1w", "labels"):
        np.testing.assert_array_equal(
            *(Volume.load(product(x, name)).data for x in (again, jobs["anat"]))
        )


@pytest.mark.parametrize("stage", ["fc", "sc"])
def test_a_connectome_is_the_same_at_any_thread_count(jobs, tmp_path, monkeypatch, stage):
    shutil.copytree(jobs[stage].root / STEM / "anat", tmp_path / STEM / "anat")
    monkeypatch.setenv("OMP_NUM_THREADS", str(get_thread_count() % 3 + 1))
    (again := replace(jobs[stage], root=tmp_path)).run()
    for name in read_status(tmp_path, STEM, stage).products:
        assert product(again, name).read_bytes() == product(jobs[stage], name).read_bytes()


def test_an_exclusion_removes_the_matrix_and_the_user_can_overrule_it(jobs):
    strict = replace(jobs["fc"], settings=BoldSettings(max_mean_fd=0.01))
    strict.run()
    status = read_status(strict.root, STEM, "fc")
    assert status.status == "excluded"
    assert "bold.nii.gz: mean framewise displacement" in status.reason
    assert not list(strict.root.rglob("*pearson*"))

    replace(strict, overrule="include").run()
    assert product(strict, "fc").exists()
    assert "Included by hand" in read_status(strict.root, STEM, "fc").notes[-1]


def test_a_t1w_given_as_dwi_is_excluded_by_name(raw, jobs, tmp_path):
    scan = replace(jobs["sc"].runs[0].scan, path=plan_session(raw, 1).t1w.path)
    replace(jobs["sc"], root=tmp_path, runs=(Run((scan,)),)).run()
    assert "T1w.nii.gz has 1 volumes" in read_status(tmp_path, STEM, "sc").reason


def test_a_cohort_with_bad_scans_finishes_and_excludes_exactly_those(raw, tmp_path):
    bids, output_directory = tmp_path / "bids", tmp_path / "out"
    write_description(bids, DemoSettings(people=3))
    for subject, directories in enumerate((("func", "dwi"), ("func", "dwi"), ("dwi",)), 1):
        for path in (
            path for directory in directories for path in (raw / STEM / directory).iterdir()
        ):
            copy = bids / str(path.relative_to(raw)).replace("sim01", f"sim{subject:02d}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    first, second, third = (plan_session(bids, subject) for subject in (1, 2, 3))
    first.bold[0].scan.path.write_bytes(first.bold[0].scan.path.read_bytes()[:3_000_000])
    second.dwi[0].scan.path.write_bytes(b"")
    image = Volume.load(third.dwi[0].scan.path)
    image.like(np.random.default_rng(0).random(image.data.shape, np.float32)).save(
        third.dwi[0].scan.path
    )

    command = [
        Path(sys.executable).with_name("cdhgc"),
        "run",
        bids,
        output_directory,
        "connectomes",
        "-c1",
    ]
    subprocess.run(command, check=True, capture_output=True)
    cohort = read_table(output_directory / "cohort.tsv")
    assert cohort["fc_status"].tolist() == ["excluded", "included", "missing"]
    assert cohort["sc_status"].tolist() == ["included", "excluded", "excluded"]
    for reason, cause in zip(cohort["reason"], ("truncated", "empty", "noise"), strict=True):
        assert cause in reason
    assert "no BOLD" in cohort["reason"][2]
    assert (
        len(
            [*output_directory.rglob("*pearson*.tsv"), *output_directory.rglob("*count_relmat.tsv")]
        )
        == 2
    )
