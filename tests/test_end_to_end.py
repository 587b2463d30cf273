"""The whole path on a small demo, through the installed command: raw scans to a diagnosis."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cdhgc.dataset.files import read_table

SETTINGS = """
demo: {people: 6}
evaluation: {folds: 3}
training: {epochs: 3}
"""


def cdhgc(directory, *arguments, status=0):
    command = [Path(sys.executable).with_name("cdhgc"), *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def run_demo(directory, *arguments):
    return cdhgc(directory, "run", "demo", "démo out", "--configfile", "small.yaml", *arguments)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    (directory / "small.yaml").write_text(SETTINGS)
    return directory / "démo out", run_demo(directory, "--cores", "2")


def test_it_ends_with_the_results_and_the_report(demo):
    output_directory, printed = demo
    ending = printed[printed.index("FC: 6 included; SC: 6 included") :]
    for expected in ("AUC", "cdhgc-plus", f"Report: {output_directory / 'report.html'}"):
        assert expected in ending
    assert (
        "simulated" in ending.lower()
        and "imulated" in (output_directory / "report.html").read_text()
    )


def test_everyone_has_the_documented_files(demo):
    output_directory, _ = demo
    for name in (
        "anat/*_atlas-AAL90_dseg.nii.gz",
        "func/*_atlas-AAL90_stat-mean_timeseries.tsv",
        "func/*_atlas-AAL90_stat-pearsoncorrelation_relmat.tsv",
        "dwi/*_atlas-AAL90_stat-count_relmat.tsv",
        "dwi/*_atlas-AAL90_stat-topology_relmat.tsv",
    ):
        assert (
            len(
                [
                    path
                    for path in output_directory.glob(f"sub-*/{name}")
                    if "space-" not in path.name
                ]
            )
            == 6
        )


def test_every_model_sees_the_same_subjects_and_the_linear_one_finds_the_difference(demo):
    task = demo[0] / "tasks" / "patient_vs_control"
    predictions = read_table(task / "predictions.tsv")
    folds = predictions.pivot(index="participant_id", columns="model", values="fold")
    assert folds.shape == (6, 3) and (folds.nunique(axis=1, dropna=False) == 1).all()
    metrics = read_table(task / "metrics.tsv").set_index(["model", "metric"])
    assert metrics.loc[("linear", "auc"), "mean"] > 0.8
    assert json.loads((task / "task.json").read_text())["simulated"]


def test_a_second_run_does_nothing_and_prints_the_results_again(demo):
    printed = run_demo(demo[0].parent, "--cores", "1")
    assert "Nothing to be done" in printed and "AUC" in printed


def test_snakemakes_own_report_lands_where_the_command_was_run(demo):
    directory = demo[0].parent
    run_demo(directory, "--report", "provenance.html")
    assert "metrics.tsv" in (directory / "provenance.html").read_text()


def test_the_output_is_a_valid_bids_derivatives_dataset(demo):
    command = [Path(sys.executable).with_name("bids-validator-deno"), demo[0], "--format", "json"]
    outcome = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert [issue for issue in outcome["issues"]["issues"] if issue["severity"] == "error"] == []
    assert len(outcome["summary"]["subjects"]) == 6


def test_a_model_diagnoses_raw_scans_under_another_task_name(demo, tmp_path):
    shutil.copytree(demo[0] / "sourcedata/demo/sub-sim02", tmp_path / "new/sub-sim02")
    for path in list(tmp_path.rglob("*task-rest*")):
        path.rename(path.with_name(path.name.replace("rest", "eyesopen")))
    arguments = ("predict", demo[0] / "tasks/patient_vs_control/models/linear", "new", "out")
    printed = cdhgc(tmp_path, *arguments, "--config", "bold={task: eyesopen, drop_volumes: 99}")
    assert "sub-sim02: patient" in printed and "In the training set" in printed
    fc = "sub-sim02/func/*_stat-pearsoncorrelation_relmat.tsv"
    (again,), (trained_on,) = (tmp_path / "out/connectomes").glob(fc), demo[0].glob(fc)
    assert again.read_text() == trained_on.read_text()
    for flags in (["--dry-run"], ["--until", "list_regions"]):
        printed = cdhgc(tmp_path, *arguments, *flags, status=1)
        assert "nobody was diagnosed" in printed and "Traceback" not in printed
