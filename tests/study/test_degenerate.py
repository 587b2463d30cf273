"""Studies that barely are any: each ends in a sensible result or in a message."""

import numpy as np
import pytest

from cdhgc import faults
from cdhgc.dataset.files import read_table
from cdhgc.errors import InputError
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.registry import MODELS
from cdhgc.study.training.crossvalidation import score_out_of_fold
from cdhgc.study.training.fitting import DivergedError
from cdhgc.study.training.stack import Stack

DEFAULTS = ("cdhgc", "cdhgc-plus", "linear")


def assert_whole(task):
    predictions = read_table(task / "predictions.tsv")
    assert predictions["probability"].between(0, 1).all()
    assert set(predictions["model"]) == set(read_table(task / "regions.tsv")["model"])
    assert read_table(task / "metrics.tsv")["mean"].notna().all()
    return read_table(task / "metrics.tsv").set_index(["metric", "model"])["mean"]["auc"]


@pytest.mark.parametrize("patients", [0, 2])
def test_a_class_that_is_missing_or_too_small_gets_the_counts(run_task, tmp_path, patients):
    cohort = simulate_cohort(12, 8, positive_share=patients / 12)
    with pytest.raises(InputError, match=f"{patients} positive and {12 - patients} negative"):
        run_task(tmp_path, cohort, DEFAULTS)


def test_a_class_with_fewer_subjects_than_folds_gets_fewer_folds(run_task, tmp_path):
    run_task(tmp_path, simulate_cohort(12, 8, positive_share=0.25), DEFAULTS)
    assert_whole(tmp_path)
    assert "3 folds in place of 5" in (tmp_path / "summary.txt").read_text()


@pytest.mark.parametrize("whose", [slice(0, 2), slice(None)], ids=["two subjects'", "everyone's"])
def test_an_empty_sc_and_a_constant_region_leave_the_rest_to_learn_from(run_task, tmp_path, whose):
    cohort = simulate_cohort(20, 12, "fc", effect=2)
    cohort.sc[whose] = cohort.topology[whose] = 0
    # Tools write a constant signal's correlations as 0 or as NaN.
    for region, value in ((0, 0), (1, np.nan)):
        cohort.fc[whose, region] = cohort.fc[whose, :, region] = value
    run_task(tmp_path, cohort, DEFAULTS, folds=2)
    assert assert_whole(tmp_path)[["cdhgc-plus", "linear"]].min() > 0.9
    assert "same connectome" not in (tmp_path / "summary.txt").read_text()


def test_subjects_who_are_all_alike_give_chance(run_task, tmp_path):
    cohort = simulate_cohort(12, 8)
    for stack in cohort.matrices.values():
        stack[:] = stack[0]
    run_task(tmp_path, cohort, DEFAULTS, folds=2)
    assert assert_whole(tmp_path).tolist() == [0.5] * 3
    assert not (read_table(tmp_path / "regions.tsv")["q"] < 0.05).any()


def test_a_loss_that_turns_nan_ends_the_job_with_its_fold_and_a_way_on(run_task, tmp_path):
    cohort = simulate_cohort(12, 8)
    cohort.fc[0] *= 1e38
    message = r"cdhgc, repeat 1, fold \d diverged: its loss became nan .* out of `models`"
    with pytest.raises(SystemExit, match=message), faults.report_errors():
        run_task(tmp_path, cohort, ["cdhgc"])
    assert not (tmp_path / "folds").exists()


@pytest.mark.parametrize("model", [name for name, spec in MODELS.items() if spec.has_network])
def test_every_network_names_its_divergence(learner, model, monkeypatch):
    step = Stack.step

    def overflowing(stack, picks):
        step(stack, picks)
        for parameter in stack.parameters.values():
            parameter.data.fill_(np.nan)

    monkeypatch.setattr(Stack, "step", overflowing)
    with pytest.raises(DivergedError, match=f"{model}, repeat 1, fold 1 diverged"):
        score_out_of_fold(simulate_cohort(8, 8), learner(model, folds=2))


def test_a_full_disk_leaves_no_part_of_the_evidence(run_task, tmp_path, monkeypatch):
    def fill(path, **arrays):
        path.write_bytes(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez_compressed", fill)
    with pytest.raises(OSError, match="No space"):
        run_task(tmp_path, simulate_cohort(8, 8))
    assert [path.name for path in (tmp_path / "folds").rglob("*.*")] == ["history.tsv"]
