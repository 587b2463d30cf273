import shutil
from pathlib import Path

import pytest

from cdhgc.dataset.derivatives import get_status_path
from cdhgc.jobs.parameters import write_completion_record
from cdhgc.planning import stale_outputs
from tests.studies import labelled_bids, plan_of, scans, tsv, write

DIAGNOSES = ["AD", "NC"] * 3
ABOUT = {"column": "diagnosis", "positive": ["AD"], "negative": ["NC"], "modalities": ["fc"]}


@pytest.fixture
def removes_task(tmp_path):
    """Whether a run on the study as it then stands removes a task that is not in its config."""
    labelled_bids(tmp_path / "bids", DIAGNOSES)
    rows = (f"sub-0{n} n/a {n % 2} {n != 6}" for n in range(1, 7))
    subjects = tsv("participant_id session_id label included", *rows)
    task = write(tmp_path / "tasks/old", {"task.json": ABOUT, "labelled.tsv": subjects})
    write(tmp_path, {".cdhgc/assemble/old.json": {}})
    shutil.copytree(task, copy := task.with_name("my_copy"))

    def run(**settings):
        plan = plan_of(tmp_path / "bids", tasks={}, **settings)
        assert bool(list(stale_outputs.remove_outdated_tasks(tmp_path, plan))) != task.exists()
        assert copy.exists()
        return not task.exists()

    return run


def test_an_old_task_outlives_a_subset_a_input_subject_and_other_labels(removes_task, tmp_path):
    assert not removes_task(participants=["sub-01"])
    assert not removes_task(filters={"bold": {"acq": "other"}})
    write(tmp_path / "bids", scans("sub-07"))
    labelled_bids(tmp_path / "bids", [*DIAGNOSES[:5], "AD"])  # The last one was never used.
    assert not removes_task()
    labelled_bids(tmp_path / "bids", DIAGNOSES[:1])  # Half saved.
    assert not removes_task()
    (tmp_path / "bids/participants.tsv").unlink()
    assert not removes_task()


@pytest.mark.parametrize("change", ["removed", "relabelled", "unlabelled", "excluded"])
def test_an_old_task_goes_with_any_of_its_subjects(removes_task, tmp_path, change):
    bids = tmp_path / "bids"
    if change == "removed":
        (bids / "sub-01").rename(tmp_path / "withdrawn")
    elif change == "excluded":
        write(tmp_path, {get_status_path(Path(), "sub-01", "fc"): {"status": "excluded"}})
    else:
        labelled_bids(bids, ["NC" if change == "relabelled" else "n/a", *DIAGNOSES[1:]])
    assert removes_task()


def test_an_old_task_outlives_sessions_that_each_gave_one_scan(removes_task, tmp_path):
    shutil.rmtree(tmp_path / "bids/sub-01")
    write(tmp_path / "bids", scans("sub-01_ses-1") | scans("sub-01_ses-2"))
    sessions = tsv(
        "participant_id session_id label included", "sub-01 ses-1 1 True", "sub-01 ses-2 1 True"
    )
    write(
        tmp_path / "tasks/old",
        {"labelled.tsv": sessions, "task.json": ABOUT | {"modalities": ["fc", "sc"]}},
    )
    for stem, passed, failed in (("sub-01_ses-1", "fc", "sc"), ("sub-01_ses-2", "sc", "fc")):
        write(tmp_path, {get_status_path(Path(), stem, passed): {"status": "included"}})
        write(tmp_path, {get_status_path(Path(), stem, failed): {"status": "excluded"}})
    assert not removes_task()
    write(tmp_path, {get_status_path(Path(), "sub-01_ses-2", "sc"): {"status": "excluded"}})
    assert removes_task()


def test_partial_files_go_but_not_from_a_dataset_in_the_directory(tmp_path):
    ours = [".partial-1.tsv", "sub-01/func/.partial-2.nii.gz", "tasks/.partial-old/task.json"]
    write(tmp_path, dict.fromkeys([*ours, "sourcedata/raw/.partial-3"], ""))
    stale_outputs.remove_partial_files(tmp_path)
    assert [path.name for path in tmp_path.rglob(".partial-*")] == [".partial-3"]


def test_a_step_outside_the_plan_loses_its_record_only_if_its_files_are_rewritten(tmp_path):
    plan = plan_of(labelled_bids(tmp_path / "bids", DIAGNOSES))
    (running,) = plan.steps("train")
    write(tmp_path, {running.outputs[0] / "scores.tsv": ""})
    write_completion_record(tmp_path, running.parameters)
    record = tmp_path / running.parameters.record
    other = {"fingerprint": "", "files": ["tasks/ad_vs_nc/folds/linear/repeat-3/scores.tsv"]}
    write(record.parent, {"2.json": record.read_text(), "3.json": other})
    stale_outputs.invalidate_replaced_steps(tmp_path, plan, [running])
    assert sorted(path.name for path in record.parent.iterdir()) == ["1.json", "3.json"]
