"""Which jobs a study gets, and whose fingerprints each kind of change alters."""

import os

import pytest

from cdhgc.config import load_config
from cdhgc.planning.digests import find_import_closure
from cdhgc.planning.plan import KINDS
from cdhgc.planning.study import read_study
from tests.studies import (
    BOLD,
    T1W,
    labelled_bids,
    matrix_cohort,
    plan_of,
    scans,
    study_of,
    tsv,
    write,
)

SIX = ["AD", "NC"] * 3
SUBJECT_COUNT = [f"sub-0{number}" for number in range(1, 7)]
EVERY_KIND = {kind for kinds in KINDS.values() for kind in kinds} | {"assemble", "cohort"}
SUMMARY = {"cohort", "report"}
SCORES = {"evaluate ad_vs_nc", "explain ad_vs_nc"}
TRAINING = {"assemble ad_vs_nc", "train ad_vs_nc linear 1", "final ad_vs_nc linear"} | SCORES


def fingerprints(source, **settings):
    return {
        " ".join([step.kind, *(v for k, v in step.wildcards.items() if k != "directory")]): (
            step.parameters.fingerprint
        )
        for step in plan_of(source, **settings).steps(*EVERY_KIND)
    }


def changed(before, after):
    return {name for name, fingerprint in after.items() if before.get(name) != fingerprint}


def jobs(kinds, subjects=SUBJECT_COUNT):
    return {f"{kind} {subject}" for kind in kinds.split() for subject in subjects}


@pytest.fixture
def bids(tmp_path):
    return labelled_bids(tmp_path / "bids", SIX)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"bold": {"drop_volumes": 5}}, jobs("fc page") | TRAINING),
        (
            {"dwi": {"denoise": False, "save_streamlines": True}},
            jobs("sc topology page") | TRAINING,
        ),
        ({"topology": {"density": 0.2}}, jobs("topology page") | TRAINING),
        ({"atlas": "aal116"}, jobs("anat fc sc topology page") | TRAINING),
        ({"overrule": {"02": {"fc": "include"}}}, jobs("fc page", ["sub-02"]) | TRAINING),
        ({"training": {"epochs": 3}}, TRAINING - {"assemble ad_vs_nc"}),
        ({"device": "cpu"}, TRAINING - {"assemble ad_vs_nc"}),
        ({"evaluation": {"repeats": 2}}, {"train ad_vs_nc linear 2"} | SCORES),
        ({"models": ["linear", "hgnn"]}, {"train ad_vs_nc hgnn 1", "final ad_vs_nc hgnn"} | SCORES),
    ],
)
def test_a_setting_changes_its_stage_and_what_follows(bids, settings, expected):
    assert changed(fingerprints(bids), fingerprints(bids, **settings)) == expected | SUMMARY


def test_a_gpu_takes_all_repeats_in_one_job(bids):
    [step] = plan_of(bids, device="cuda", evaluation={"repeats": 3}).steps("train")
    assert step.job.repeats == (1, 2, 3)
    assert [path.name for path in step.parameters.outputs] == ["repeat-1", "repeat-2", "repeat-3"]


def test_two_settings_that_exchange_values_are_a_change(bids):
    first, second = ({"denoise": flag, "save_streamlines": not flag} for flag in (True, False))
    assert "sc sub-01" in changed(fingerprints(bids, dwi=first), fingerprints(bids, dwi=second))


def test_another_output_directory_changes_nothing(bids):
    assert fingerprints(bids) == fingerprints(bids, output="elsewhere")


@pytest.mark.parametrize(
    ("file", "text", "stages"),
    [
        ("anat/sub-03_T1w.nii.gz", "", "anat fc sc topology page"),
        ("func/sub-03_task-rest_bold.nii.gz", "", "fc page"),
        ("func/sub-03_task-rest_bold.json", '{"RepetitionTime": 2}', "fc page"),
        ("dwi/sub-03_dwi.bvec", "", "sc topology page"),
    ],
)
def test_a_replaced_file_counts_even_if_it_is_older(bids, file, text, stages):
    before = fingerprints(bids)
    write(bids / "sub-03", {file: text})
    os.utime(bids / "sub-03" / file, (0, 0))
    assert changed(before, fingerprints(bids)) == jobs(stages, ["sub-03"]) | TRAINING | SUMMARY


def test_a_new_label_reruns_no_scan_and_a_subject_outside_the_task_no_training(bids):
    before = fingerprints(bids)
    write(bids, scans("sub-07"))
    added = jobs("anat fc sc topology page", ["sub-07"]) | SUMMARY
    assert changed(before, unlabelled := fingerprints(bids)) == added
    with (bids / "participants.tsv").open("a") as table:
        table.write("sub-07\tAD\n")
    assert changed(unlabelled, fingerprints(bids)) == TRAINING | SUMMARY


def test_a_changed_matrix_is_imported_again(tmp_path):
    before = fingerprints(table := matrix_cohort(tmp_path, SIX))
    os.utime(tmp_path / "sc2.npy", (0, 0))
    assert changed(before, fingerprints(table)) == {"import", "pages"} | TRAINING | SUMMARY


def test_jobs_depend_only_on_the_code_that_they_import():
    fc, sc, train = (find_import_closure([f"cdhgc.jobs.{name}"]) for name in ("fc", "sc", "train"))
    assert "cdhgc.imaging.bold.connectivity" in fc - sc  # Imported inside a function.
    assert not any(
        name.startswith(("cdhgc.study", "cdhgc.planning", "cdhgc.report")) for name in fc
    )
    assert not any(name.startswith(("cdhgc.imaging", "cdhgc.models.baselines")) for name in train)


def test_a_study_too_small_to_train_says_so_and_still_gets_its_report(tmp_path):
    plan = plan_of(labelled_bids(tmp_path, ["AD", "NC", "NC"]))
    assert "1 positive and 2 negative" in plan.steps("assemble")[0].job.skipped
    assert plan.steps("report") and not plan.steps("train")


@pytest.mark.parametrize(
    ("with_dwi", "settings", "modalities", "models"),
    [
        (12, {}, ("fc", "sc"), {"cdhgc", "linear"}),
        (0, {}, ("fc",), {"linear"}),
        (6, {}, ("fc",), {"linear"}),
        (6, {"modalities": ["sc", "fc"]}, ("fc", "sc"), {"cdhgc", "linear"}),
        (12, {"models": "tangent"}, ("fc",), {"tangent"}),
    ],
)
def test_models_run_on_the_modalities_that_most_have(
    tmp_path, with_dwi, settings, modalities, models
):
    for number in range(14):
        write(tmp_path, scans(f"sub-{number}", *(() if number < with_dwi else (T1W, BOLD))))
    rows = (f"{number} {SIX[number % 2]}" for number in range(14))
    write(tmp_path, {"participants.tsv": tsv("participant_id diagnosis", *rows)})
    plan = plan_of(tmp_path, **{"models": ["cdhgc", "linear"]} | settings)
    assert plan.steps("assemble")[0].job.modalities == modalities
    assert {step.job.model for step in plan.steps("train")} == models


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ({"positive": "AD", "negative": ["NC", "CN"]}, "patient_vs_control"),
        ({"positive": 1, "negative": 2, "column": "dx_group"}, "patient_vs_control"),
        ({"positive": "control", "negative": "patient"}, "mine"),
    ],
)
def test_the_demo_runs_under_a_config_that_was_written_for_a_real_study(task, expected):
    study = read_study(load_config({"bids": "demo", "tasks": {"mine": task}}))
    assert list(study.tasks) == [expected] and not study.issues.label_errors
    assert bool(study.issues.notes) == (expected != "mine")


def test_an_external_site_must_exist_but_need_not_be_in_every_task(tmp_path):
    table = matrix_cohort(tmp_path, ["AD", "MCI", "NC"] * 3 + ["AD"])
    header, *rows, last = table.read_text().splitlines()
    lines = [f"{header}\tsite", *(f"{row}\thome" for row in rows), f"{last}\taway"]
    table.write_text("\n".join(lines))
    assert len(plan_of(table, evaluation={"external_sites": ["away"]}).steps("train")) == 3
    (problem,) = study_of(table, evaluation={"external_sites": ["Away"]}).issues.label_errors
    assert "The sites are: away, home" in problem


@pytest.mark.parametrize(
    ("suffix", "size"), [(".nii.gz", 100), (".nii.gz", 2**21), (".nii", 2**21)]
)
def test_swapped_files_of_equal_size_and_time_are_changes(bids, suffix, size):
    paths = [bids / f"sub-0{n}/func/sub-0{n}_task-rest_bold{suffix}" for n in (1, 2)]

    def write_contents(*contents):
        for path, content in zip(paths, contents, strict=True):
            path.with_name(path.name.removesuffix(suffix) + ".nii.gz").unlink(missing_ok=True)
            path.write_bytes(content * size)
            os.utime(path, (1, 1))
        return fingerprints(bids)

    before, after = write_contents(b"a", b"b"), write_contents(b"b", b"a")
    assert changed(before, after) == jobs("fc page", SUBJECT_COUNT[:2]) | TRAINING | SUMMARY
    assert write_contents(b"a", b"b") == before


def test_swapped_matrices_are_imported_again(tmp_path):
    table = matrix_cohort(tmp_path, SIX)
    one, other = tmp_path / "fc1.npy", tmp_path / "fc2.npy"
    for path in (one, other):
        os.utime(path, (1, 1))
    before = fingerprints(table)
    parked = one.rename(tmp_path / "parked")
    other.rename(one)
    parked.rename(other)
    assert "import" in changed(before, fingerprints(table))
