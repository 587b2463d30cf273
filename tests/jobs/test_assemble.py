"""Who ends up in a task, with real imports of small matrices."""

import contextlib
import json

import numpy as np
import pytest

from cdhgc.jobs.__main__ import run_job
from cdhgc.jobs.assemble import read_cohort
from cdhgc.study.cohort import open_cohort
from tests.studies import connectomes, matrix_cohort, plan_of, tsv

STEADY = [f"{n} m0 {'AD' if n % 2 else 'NC'} fc{n}.npy sc{n}.npy" for n in range(1, 7)]


def assembled(tmp_path, *rows, kinds=("import", "cohort", "assemble"), **settings):
    table = matrix_cohort(tmp_path / "in", ["NC"] * 9)
    (table.parent / "bad.npy").write_text("damaged")
    table.write_text(tsv("participant_id session_id diagnosis fc sc", *STEADY, *rows))
    tasks = {"t": {"positive": "AD", "negative": "NC"}}
    plan = plan_of(table, tasks=tasks, **settings)
    (output_directory := tmp_path / "out").mkdir(exist_ok=True)
    with contextlib.chdir(output_directory):
        for kind in kinds:
            run_job(plan.steps(kind)[0].parameters)
    return output_directory / "tasks" / "t"


def sessions_of_x(task):
    subjects = open_cohort(task / "cohort").subjects
    return (
        subjects[subjects["participant_id"] == "sub-x"][["session_id", "label"]].to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["m12 AD fc7.npy sc7.npy", "m6 NC fc8.npy sc8.npy"], [["ses-m6", 0]]),
        (["m0 n/a fc7.npy sc7.npy", "m6 AD fc8.npy sc8.npy"], [["ses-m6", 1]]),
        (["m0 NC bad.npy sc7.npy", "m12 AD fc8.npy sc8.npy"], [["ses-m12", 1]]),
        (["m0 MCI fc7.npy sc7.npy", "m12 AD fc8.npy sc8.npy"], []),
        (["m0 AD fc7.npy n/a", "m3 AD n/a sc8.npy"], [["ses-m0", 1]]),
        (["m0 AD fc7.npy n/a", "m12 AD n/a sc8.npy"], []),
        (["m0 NC fc7.npy n/a", "m3 AD n/a sc8.npy"], []),
        (["m0 AD fc7.npy n/a", "m3 n/a n/a sc8.npy"], []),
    ],
    ids=["first", "blank", "failed", "other group", "paired", "far", "relabelled", "unlabelled"],
)
def test_the_earliest_labelled_session_that_passes_is_used(tmp_path, rows, expected):
    assert sessions_of_x(assembled(tmp_path, *(f"x {row}" for row in rows))) == expected


def test_all_sessions_use_no_scan_twice_and_keep_each_matrix_with_its_subject(tmp_path):
    rows = ("x m0 AD fc7.npy n/a", "x m1 AD fc8.npy n/a", "x m2 AD n/a sc9.npy")
    task = assembled(tmp_path, *rows, "x m24 NC fc8.npy sc8.npy", sessions="all")
    assert sessions_of_x(task) == [["ses-m0", 1], ["ses-m24", 0]]
    cohort = open_cohort(task / "cohort")
    np.testing.assert_allclose(cohort.fc[6], connectomes(seed=7)[0], atol=1e-6)
    np.testing.assert_array_equal(cohort.sc[6], connectomes(seed=9)[1])
    assert "diagnosis" not in cohort.subjects
    assert list(json.loads((task / "task.json").read_text())["left_out"]) == ["sub-x_ses-m1"]


def test_a_task_that_exclusions_make_too_small_is_skipped_and_leaves_nothing_stale(tmp_path):
    stale = assembled(tmp_path) / "models" / "linear"
    stale.mkdir(parents=True)
    (copy := stale.with_name("linear_paper")).mkdir()
    kinds = ("import", "assemble", "train", "evaluate")
    task = assembled(tmp_path, kinds=kinds, overrule={"1": {"sc": "exclude"}})
    description = json.loads((task / "task.json").read_text())
    assert "2 positive and 3 negative" in description["skipped"]
    assert "overrule" in description["left_out"]["sub-1_ses-m0"]
    assert copy.exists() and not stale.exists() and (task / "metrics.tsv").read_text() == ""


def test_an_output_directory_reads_back_without_labels(tmp_path):
    cohort, table = read_cohort(
        assembled(tmp_path, "x m0 n/a fc7.npy bad.npy").parents[1], ["fc"], 180
    )
    assert len(cohort) == 7 and cohort.sc is None and "label" not in cohort.subjects
    assert table["sc_status"].tolist() == ["included"] * 6 + ["excluded"]
    assert "SC: bad.npy cannot be read" in table["reason"].iloc[-1]
