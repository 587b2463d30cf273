"""After a change or a fault, the jobs leave what they would in an empty directory."""

import contextlib
import errno
import os
from pathlib import Path

import numpy as np
import pytest

from cdhgc.dataset.derivatives import get_status_path, read_status
from cdhgc.dataset.files import read_table
from cdhgc.jobs.__main__ import run_job
from cdhgc.planning.check import check_study
from cdhgc.study.cohort import open_cohort
from cdhgc.study.duplicates import merge_duplicates
from tests.studies import connectomes, matrix_cohort, plan_of, study_of

KINDS = ("import", "cohort", "pages", "assemble", "train", "evaluate", "explain", "report")


def run(table, output_directory, kinds=KINDS, **settings):
    plan = plan_of(table, evaluation={"folds": 2}, **settings)
    output_directory.mkdir(exist_ok=True)
    with contextlib.chdir(output_directory):
        for step in (step for kind in kinds for step in plan.steps(kind)):
            run_job(step.parameters)
    return output_directory


def results(output_directory):
    files = [
        output_directory / "cohort.tsv",
        output_directory / "report.html",
        *output_directory.glob("report/**/*.*"),
    ]
    files += [path for path in output_directory.glob("tasks/kept/**/*.*") if path.suffix != ".npz"]
    return {str(path.relative_to(output_directory)): path.read_bytes() for path in files}


def test_nothing_remains_of_a_subject_label_task_or_model_that_is_gone(tmp_path):
    table = matrix_cohort(tmp_path / "in", ["AD", "NC"] * 6)
    task = {"positive": "AD", "negative": "NC"}
    before = {"tasks": {"kept": task, "gone": task}, "models": ["linear", "tangent"]}
    earlier = results(run(table, tmp_path / "out", **before))
    for part in ("sub-01.html", "sub-01/fc.png", "sub-03/fc.png", "gone_roc", "regions_tangent"):
        assert any(part in name for name in earlier)

    header, _, *rows = table.read_text().replace("sub-02\tNC", "sub-02\tAD").splitlines()
    table.write_text("\n".join([header, *rows]))
    after = {"tasks": {"kept": task}, "overrule": {"sub-03": "exclude"}}
    changed, fresh = (results(run(table, tmp_path / name, **after)) for name in ("out", "fresh"))
    assert sorted(changed) == sorted(fresh)
    assert [name for name in fresh if changed[name] != fresh[name]] == []


def test_a_copy_an_empty_sc_and_a_constant_region_get_sensible_results(tmp_path):
    table = matrix_cohort(tmp_path / "in", ["AD", "NC"] * 5)
    table.write_text(table.read_text().replace("fc3.npy\tsc3.npy", "fc1.npy\tsc1.npy"))
    constant = connectomes()[0]
    constant[2] = constant[:, 2] = np.nan
    for name, matrix in {"sc2": np.zeros((6, 6)), "fc4": constant, "fc5": np.ones((6, 6))}.items():
        np.save(table.with_name(f"{name}.npy"), matrix)
    described = check_study(study_of(table), with_labels=True)
    assert "very same FC: (sub-01, sub-03)" in described

    output_directory = run(table, tmp_path / "out", ("import", "cohort", "assemble"))
    reasons = (
        read_table(output_directory / "cohort.tsv").set_index("participant_id")["reason"].dropna()
    )
    assert reasons.to_dict() == {
        "sub-02": "SC: sc2.npy holds no connection: every value is 0 or missing",
        "sub-05": "FC: fc5.npy: every connection is 1. Export it again",
    }
    cohort = merge_duplicates(open_cohort(output_directory / "tasks" / "ad_vs_nc" / "cohort"))
    assert cohort.groups[:3].tolist() == ["sub-01", "sub-01", "sub-04"]
    assert np.isnan(cohort.fc[2]).all(axis=1).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("suffix", [".npy", ".txt"])
@pytest.mark.parametrize("method", ["stat", "open"])
@pytest.mark.parametrize("fault", [errno.EIO, errno.ESTALE, None])
def test_a_fault_of_the_machine_excludes_nobody(tmp_path, monkeypatch, suffix, method, fault):
    table = matrix_cohort(tmp_path / "in", ["AD"] * 3)
    np.savetxt(table.with_name("fc2.txt"), connectomes()[0])
    table.write_text(table.read_text().replace("fc2.npy", f"fc2{suffix}"))
    job, sound = plan_of(table).steps("import")[0].job, getattr(Path, method)

    def failing(path, *arguments, **options):
        if path.stem == "fc2":
            raise OSError(fault, os.strerror(fault)) if fault else MemoryError
        return sound(path, *arguments, **options)

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError if fault else MemoryError):
        patch.setattr(Path, method, failing)
        job.run()
    assert not get_status_path(tmp_path, "sub-02", "fc").exists()
    job.run()
    assert read_status(tmp_path, "sub-02", "fc").status == "included"


@pytest.mark.parametrize("reader", ["numpy.lib.format.read_magic", "numpy.lib.format.read_array"])
def test_a_disk_that_fails_in_the_middle_of_a_file_is_no_damage(tmp_path, monkeypatch, reader):
    def failing(*arguments, **options):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    study = study_of(matrix_cohort(tmp_path, ["AD"]))
    monkeypatch.setattr(reader, failing)
    with pytest.raises(OSError, match="Input/output"):
        check_study(study, with_labels=False)
