"""Real Snakemake runs of a copy of the workflow, whose jobs are replaced by a stand-in."""

import json
import os
import shutil
import subprocess
import sys
from base64 import urlsafe_b64encode
from pathlib import Path
from socket import gethostname

import pytest

from cdhgc import BUNDLE, PACKAGE
from cdhgc.dataset.files import read_table
from tests.studies import labelled_bids, scans, tsv, write

SUBJECT_COUNT = [f"sub-0{number}" for number in range(1, 7)]
SCORES = {"evaluate/ad_vs_nc", "explain/ad_vs_nc", "report/all"}
HGNN = {"train/ad_vs_nc/hgnn/1", "final/ad_vs_nc/hgnn"}
LINEAR = {"train/ad_vs_nc/linear/1", "final/ad_vs_nc/linear"}
STUDY = {"cohort/all", "assemble/ad_vs_nc"} | HGNN | LINEAR | SCORES


def jobs(kinds, subjects=SUBJECT_COUNT):
    return {f"{kind}/{subject}" for kind in kinds.split() for subject in subjects}


class Lab:
    def __init__(self, directory):
        self.directory = directory
        self.clone, self.output_directory = directory / "clone", directory / "my résults"
        self.bids = labelled_bids(directory / "my study", ["AD", "NC"] * 3)
        self.settings = {
            "bids": str(self.bids),
            "output": str(self.output_directory),
            "models": ["linear", "hgnn"],
        }
        shutil.copytree(PACKAGE, self.clone / "cdhgc")
        for name in ("workflow", "config", "atlases"):
            shutil.copytree(BUNDLE / name, self.clone / name)
        stand_in = Path(__file__).with_name("stand_in_job.py")
        shutil.copy(stand_in, self.clone / "workflow/scripts/run_job.py")

    def run(self, *arguments, fail="", succeeds=True, **settings):
        """The names of the jobs that ran. What was printed is in `self.printed`."""
        write(self.directory, {"config.json": self.settings | settings, "jobs": ""})
        result = subprocess.run(
            [
                sys.executable,
                "-m",
                "snakemake",
                "--configfile",
                "../config.json",
                "-c4",
                *arguments,
            ],
            cwd=self.clone,
            env=os.environ | {"JOBS_RUN": str(self.directory / "jobs"), "FAIL_JOB": fail},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.printed = result.stdout
        assert (result.returncode == 0) == succeeds, self.printed
        assert "Traceback" not in self.printed
        return set((self.directory / "jobs").read_text().split())

    def edit(self, module):
        with (self.clone / "cdhgc" / module).open("a") as source:
            source.write("\n# Edited.\n")

    def statuses(self):
        table = read_table(self.output_directory / "cohort.tsv")
        return dict(zip(table["participant_id"], table["fc_status"], strict=True))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    assert lab.run() == jobs("anat fc sc topology page") | STUDY | {"regions/all"}
    assert lab.run() == {"report/all"}  # A true cohort.tsv has replaced the stand-in's.
    shutil.copytree(lab.directory, lab.directory.with_suffix(".finished"))
    return lab


@pytest.fixture
def lab(finished):
    shutil.rmtree(finished.directory)
    shutil.copytree(finished.directory.with_suffix(".finished"), finished.directory)
    finished.clone = finished.directory / "clone"
    return finished


def test_a_second_run_does_nothing_but_point_to_the_results(lab):
    assert lab.run("--cores", "1") == set()
    assert f"Report: {lab.output_directory / 'report.html'}" in lab.printed


def test_a_setting_changed_under_one_target_is_followed_up_by_the_next(lab):
    assert lab.run("fc", bold={"drop_volumes": 5}) == jobs("fc")
    assert "Report:" not in lab.printed and "out of date" in lab.printed
    assert lab.run(bold={"drop_volumes": 5}) == jobs("page") | STUDY


def test_a_result_of_other_settings_is_pending_until_it_is_made_again(lab):
    assert lab.run("sc", bold={"drop_volumes": 5}) == set()
    assert lab.statuses() == dict.fromkeys(SUBJECT_COUNT, "pending")
    assert lab.run("sc", "--rerun-triggers", "mtime", bold={"drop_volumes": 5}) == set()
    assert lab.statuses() == dict.fromkeys(SUBJECT_COUNT, "included")


def test_edited_library_code_reruns_only_the_jobs_that_import_it(lab):
    lab.edit("imaging/bold/connectivity.py")
    assert lab.run() == jobs("fc page") | STUDY
    for module in ("models/baselines/hgnn.py", "imaging/settings.py", "study/registry.py"):
        lab.edit(module)
    assert lab.run() == HGNN | SCORES


def test_adding_a_subject_and_replacing_a_scan_process_only_those(lab):
    write(lab.bids, scans("sub-07"))
    os.utime(lab.bids / "sub-02/dwi/sub-02_dwi.nii.gz", (0, 0))
    own = jobs("anat fc sc topology page", ["sub-07"]) | jobs("sc topology page", ["sub-02"])
    assert lab.run() == own | STUDY


def annex(lab, subject):
    """Replace a subject's images by git-annex links, and return the content directory."""
    (store := lab.bids / ".git/annex/objects" / subject).mkdir(parents=True)
    for image in (lab.bids / subject).rglob("*.nii.gz"):
        image.symlink_to(image.rename(store / image.name))
    return store


def test_dropped_scans_keep_their_results_and_fetched_ones_get_theirs(lab):
    write(lab.bids, scans("sub-07"))
    first, second = annex(lab, "sub-01"), annex(lab, "sub-07")
    second.rename(away := lab.directory / "away")
    lab.run("connectomes")
    shutil.rmtree(first)
    away.rename(second)
    assert lab.run("connectomes") == jobs("anat fc sc topology", ["sub-07"]) | {"cohort/all"}
    assert "results are kept: sub-01_T1w.nii.gz" in lab.printed and "datalad" not in lab.printed
    assert lab.statuses()["sub-01"] == "included"


@pytest.mark.parametrize("annexed", [True, False])
def test_a_result_is_never_remade_from_a_scan_that_is_gone(lab, annexed):
    store = annex(lab, "sub-01")
    lab.run("fc")
    shutil.rmtree(store)
    if not annexed:  # A link to a disk that is not mounted.
        (bold := lab.bids / "sub-01/func/sub-01_task-rest_bold.nii.gz").unlink()
        bold.symlink_to(lab.directory / "unmounted")
    for arguments, settings in ((["--forcerun", "fc"], {}), ([], {"bold": {"drop_volumes": 5}})):
        assert lab.run("fc", *arguments, succeeds=False, **settings) == set()
        assert "cannot be read now: " in lab.printed and "`datalad get`" in lab.printed
        assert (lab.output_directory / "sub-01/func/sub-01_desc-fc_product.tsv").exists()
    assert "fc/sub-01" in lab.run("fc", overrule={"sub-01": "exclude"})


def test_dropping_one_of_a_sessions_scans_changes_no_choice_and_loses_no_run(lab):
    second = ("anat/{}_run-2_T1w.nii.gz", "func/{}_task-rest_run-2_bold.nii.gz")
    write(lab.bids, scans("sub-01", *second))
    store = annex(lab, "sub-01")
    lab.run("fc")
    for content in store.glob("*run-2*"):
        content.unlink()
    assert lab.run("fc") == set()
    assert lab.run("fc", succeeds=False, bold={"drop_volumes": 5}) == set()
    assert "func/sub-01_task-rest_run-2_bold.nii.gz. Bring them back" in lab.printed


def test_a_mistyped_selection_deletes_nothing_unless_forced(lab):
    for typo in ({"bold": {"task": "rst"}}, {"filters": {"dwi": {"acq": "x"}}}):
        assert lab.run(succeeds=False, **typo) == set()
        assert "would delete the results" in lab.printed
    assert lab.run() == set()
    assert lab.run("fc", "--forcerun", "fc", bold={"task": "rst"}) == jobs("fc")


def test_a_trial_on_one_subject_leaves_the_trained_models_alone(lab):
    write(lab.output_directory, {"tasks/ad_vs_nc/models/linear/model.json": {}})
    about = {"positive": ["AD"], "negative": ["NC"], "column": "diagnosis", "modalities": ["fc"]}
    subjects = tsv("participant_id session_id label included", "sub-02 n/a 0 True")
    task = lab.output_directory / "tasks/ad_vs_nc"
    made = (task / "task.json").stat()
    write(task, {"task.json": about | {"skipped": None}, "labelled.tsv": subjects})
    os.utime(task / "task.json", ns=(made.st_atime_ns, made.st_mtime_ns))
    assert lab.run(participants=["sub-01"]) == {"cohort/all", "report/all"}
    assert "ad_vs_nc is left as it was" in lab.printed
    assert lab.run() == {"cohort/all", "report/all"}


def test_a_removed_subject_leaves_the_cohort_table_even_with_nothing_to_do(lab):
    shutil.rmtree(lab.bids / "sub-06")
    assert lab.run("fc") == set()
    assert list(lab.statuses()) == SUBJECT_COUNT[:5]


def test_a_deleted_product_is_rebuilt(lab):
    (lab.output_directory / "sub-04/func/sub-04_desc-fc_product.tsv").unlink()
    assert lab.run("connectomes") == {"fc/sub-04", "cohort/all"}


def test_reruns_stay_exact_from_a_moved_clone_without_snakemakes_records(lab):
    shutil.rmtree(lab.clone / ".snakemake")
    lab.clone = lab.clone.rename(lab.directory / "moved")
    assert lab.run("connectomes", topology={"density": 0.2}) == jobs("topology") | {"cohort/all"}


def test_forcerun_and_until_take_the_stage_names(lab):
    assert lab.run("--forcerun", "sc", "--until", "sc") == jobs("sc")


def test_a_dry_run_lists_the_jobs_and_writes_nothing(lab):
    before = (lab.output_directory / "config.json").read_text()
    assert lab.run("--dry-run", dwi={"denoise": False}) == set()
    assert "SC of sub-01" in lab.printed and "FC of sub-01" not in lab.printed
    assert lab.printed.count("Study: 6 subjects") == 1
    assert (lab.output_directory / "config.json").read_text() == before


@pytest.mark.parametrize(("target", "threads"), [("fc", 4), ("connectomes", 2)])
def test_a_lone_job_shares_the_cores_only_with_jobs_that_will_run(lab, target, threads):
    write(lab.bids, scans("sub-07"))
    lab.run(target, "--dry-run", "--printshellcmds")
    (command,) = (line for line in lab.printed.splitlines() if "cdhgc.jobs.fc" in line)
    assert f"' {threads} <<<" in command


def test_a_failed_job_is_shown_and_left_pending_while_the_others_finish(lab):
    ran = lab.run("fc", fail="fc/sub-03", succeeds=False, bold={"drop_volumes": 5})
    assert ran == jobs("fc") - {"fc/sub-03"}
    assert "The disk is full." in lab.printed and "fingerprint" not in lab.printed
    assert lab.statuses() == dict.fromkeys(SUBJECT_COUNT, "included") | {"sub-03": "pending"}


def test_a_killed_run_goes_on_with_or_without_unlocking(lab):
    """What a kill leaves: the lock's record, a partial file, an output marked incomplete."""
    status = str(lab.output_directory / "sub-03/func/sub-03_desc-fc_status.json")
    marker = f"incomplete/{urlsafe_b64encode(status.encode()).decode()}"
    write(lab.clone / ".snakemake", {marker: "{}"})
    write(
        lab.output_directory, {".cdhgc.run": f"0 {gethostname()}", "sub-03/func/.partial-0.tsv": ""}
    )
    lab.run("--unlock")
    assert lab.run("fc") == {"fc/sub-03"}
    assert "stopped early" in lab.printed and not list(lab.output_directory.rglob(".partial*"))


def test_unclear_labels_stop_training_before_any_job_but_not_imaging(lab):
    labelled_bids(lab.bids, ["1", "2"] * 3)
    assert lab.run(succeeds=False) == set()
    assert "positive: 1" in lab.printed
    assert lab.run("anat") == jobs("anat")


def test_the_demo_never_mixes_with_a_real_study(lab):
    assert lab.run(succeeds=False, bids="demo") == set()
    assert "holds a real study's results" in lab.printed

    output_directory = write(lab.directory / "shared", {"notes.txt": "mine"})
    lab.run("connectomes", bids="demo", output=str(output_directory), demo={"people": 2})
    assert json.loads((output_directory / "config.json").read_text())["simulated"]
    assert "regions/all" in lab.run("connectomes", output=str(output_directory))
    assert not list(output_directory.rglob("*sim0*")) and (output_directory / "notes.txt").exists()
    assert not json.loads((output_directory / "config.json").read_text())["simulated"]


def test_the_workflow_passes_snakemakes_linter(lab):
    lab.run("--lint", bids="demo")
    assert "in a good condition" in lab.printed


def test_the_workflow_runs_as_a_module_as_the_catalogue_deploys_it(lab):
    deployed = """
module cdhgc:
    snakefile: "../workflow/Snakefile"
    config: config

use rule * from cdhgc

rule own:
    input: rules.sc.input
    output: touch("own.txt")

onsuccess:
    print("The parent's handler ran.")
"""
    write(lab.clone, {"deployed/Snakefile": deployed})
    settings = {"output": str(lab.directory / "new")}
    assert lab.run("own", "-s", "deployed/Snakefile", **settings) == jobs("anat sc")
    assert "The parent's handler ran." in lab.printed
    assert lab.run("sc", "-s", "deployed/Snakefile", **settings) == set()
    assert "SC: 6 included" in lab.printed
