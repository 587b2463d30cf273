import json
import shutil
import subprocess
import sys
from contextlib import chdir, closing, suppress
from dataclasses import asdict
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.dataset.files import (
    PARTIAL,
    read_table,
    write_json,
    write_matrix,
    write_table,
    write_text,
)
from cdhgc.errors import InputError
from cdhgc.imaging.settings import TopologySettings
from cdhgc.jobs.__main__ import run_job
from cdhgc.jobs.lease import Lease
from cdhgc.predict import predict, summarise_predictions
from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.inference.final import write_final_model
from cdhgc.study.persistence.model_directory import read_model
from tests.studies import FORMAT_1, JSON, plan_of, write

REGIONS = 30


def subjects(count, seed=1, regions=REGIONS, **more):
    return simulate_cohort(count, regions, "both", seed=seed, **more)


def as_table(directory, cohort, named=False):
    """Write a cohort in the `matrices` form."""
    directory.mkdir(exist_ok=True)
    table = cohort.subjects.drop(columns=["label", "session_id"])
    for name in cohort.modalities:
        table[name] = [f"{name}{row}.{'tsv' if named else 'npy'}" for row in table.index]
        for file, matrix in zip(table[name], cohort.matrices[name], strict=True):
            if named:
                write_matrix(directory / file, matrix, cohort.regions["name"])
            else:
                np.save(directory / file, matrix)
    write_table(directory / "people.tsv", table)
    return directory / "people.tsv"


@pytest.fixture(scope="module")
def models(run_task, tmp_path_factory):
    """Model directories, moved away from results that are then deleted."""
    root = tmp_path_factory.mktemp("predict")
    trained_with = {"atlas": "aal90", "topology": asdict(TopologySettings())}
    task = run_task(root / "task", subjects(60, seed=0), ("linear", "cdhgc"), trained_with)
    shutil.move(task / "models", root)
    shutil.rmtree(task)
    return root / "models"


@pytest.fixture
def diagnose(models, tmp_path):
    def run(cohort, named=False):
        return predict(
            models / "linear", as_table(tmp_path / "in", cohort, named), tmp_path / "out"
        )

    return run


def test_sixty_new_subjects_from_unseen_sites_are_diagnosed(diagnose, tmp_path):
    new = subjects(60, sites=3)
    table = diagnose(new)
    assert (
        " ".join(table.columns[:6])
        == "participant_id session_id probability prediction status reason"
    )
    named = table["prediction"].notna()
    assert named.mean() >= 0.75
    assert np.mean((table["prediction"] == np.where(new.labels, "ill", "well"))[named]) >= 0.95
    assert np.mean((table["probability"] >= 0.5) == new.labels) >= 0.85
    judged = table[table["status"] == "included"]
    assert len(judged) >= 57
    assert judged.eval("probability_low <= probability <= probability_high").all()
    assert not judged["in_training"].any()
    drivers = read_table(tmp_path / "out" / "regions.tsv").groupby("index")["evidence"].std()
    assert np.isin(drivers.nlargest(10).index - 1, get_planted_regions(REGIONS)).sum() >= 4
    assert summarise_predictions(table).endswith(
        "not a medical device: do not use it for clinical decisions."
    )
    assert (tmp_path / "out" / "report" / "diagnoses" / "sub-sim1x0000.html").exists()


def test_each_subject_without_a_prediction_is_told_why(models, tmp_path):
    new = subjects(5)
    new.fc[0] = np.corrcoef(np.random.default_rng(0).normal(size=(REGIONS, 100)))
    new.sc[1] *= -1
    source = as_table(tmp_path / "in", new)
    source.write_text(source.read_text().replace("sc2.npy", "n/a"))
    table = predict(models / "linear", source, tmp_path / "out")
    assert table["status"].tolist() == ["excluded", "excluded", "missing", "included", "included"]
    assert table[["probability", "prediction"]][:3].isna().all(axis=None)
    for reason, words in zip(table["reason"], ["far outside", "negative", "no sc"], strict=False):
        assert words in reason


def test_a_lone_noise_connectome_gets_a_row_and_no_prediction(diagnose):
    new = subjects(1)
    new.fc[0] = np.corrcoef(np.random.default_rng(0).normal(size=(REGIONS, 100)))
    assert "no prediction. FC is far outside" in summarise_predictions(diagnose(new))


@pytest.mark.parametrize(("scaled", "doubted"), [(2, False), (4, True)])
def test_many_refusals_cast_doubt_on_the_rest_and_change_no_probability(diagnose, scaled, doubted):
    new = subjects(10)
    expected = diagnose(new)["probability"][scaled:]
    new.sc[:scaled] *= 10
    rest = diagnose(new)[scaled:]
    np.testing.assert_allclose(rest["probability"], expected, atol=1e-6)
    assert [f"{scaled} of the 10 scans" in str(note) for note in rest["note"]] == [doubted] * len(
        rest
    )


def test_a_model_that_was_no_better_than_chance_names_no_class(run_task, tmp_path):
    cohort = subjects(30, seed=0)
    scores = (task := run_task(tmp_path / "task", cohort)) / "folds/linear/repeat-1/scores.tsv"
    write_table(scores, read_table(scores).eval("standardised = -standardised"))
    write_final_model(task, read_model(task / "models/linear")[0].learner)
    table = predict(
        task / "models/linear", as_table(tmp_path / "in", subjects(2)), tmp_path / "out"
    )
    np.testing.assert_allclose(table["probability"], 0.5)
    assert table["prediction"].isna().all()
    assert (
        summarise_predictions(table).count("no prediction. The model did no better than chance")
        == 2
    )
    assert "None given" in (tmp_path / "out/report/diagnoses/sub-sim1x0000.html").read_text()


def test_a_lone_file_of_z_is_read_as_the_training_files_were(tmp_path):
    cohort, apart = subjects(20, seed=0), ~np.eye(REGIONS, dtype=bool)
    cohort.fc[:] = np.arctanh(cohort.fc * apart)
    cohort.fc[:, 0, 1] = cohort.fc[:, 1, 0] = 1.1
    cohort.fc[0] = cohort.fc[0].clip(max=0.99)
    cohort.subjects["diagnosis"] = np.where(cohort.labels, "AD", "NC")
    everyone = as_table(tmp_path / "all", cohort)
    plan = plan_of(everyone)
    with chdir(write(tmp_path / "study", {"notes.txt": ""})):
        for kind in ("import", "assemble", "train", "final"):
            run_job(plan.steps(kind)[0].parameters)
    model, lone = tmp_path / "study/tasks/ad_vs_nc/models/linear", cohort.take(np.arange(1))
    among_all = predict(model, everyone, tmp_path / "out").iloc[0]
    alone = predict(model, as_table(tmp_path / "one", lone), tmp_path / "out").iloc[0]
    assert alone["probability"] == pytest.approx(among_all["probability"])
    assert "read as Fisher's z" in alone["note"]


def test_training_subjects_are_marked_and_their_namesakes_are_not(diagnose):
    cohort = subjects(60, seed=0).take(np.arange(2))
    cohort.fc[1], cohort.sc[1] = subjects(1).fc[0], subjects(1).sc[0]
    table = diagnose(cohort)
    assert table["in_training"].tolist() == [True, False]
    assert "but not this connectome" in table["note"][1]


@pytest.mark.parametrize("beside", [False, True])
def test_regions_are_matched_by_name(diagnose, tmp_path, beside):
    new, parameters = subjects(2), np.random.default_rng(0).permutation(REGIONS)
    expected = diagnose(new)["probability"]
    for stack in new.matrices.values():
        stack[:] = stack[:, parameters][:, :, parameters]
    new.regions["name"] = new.regions["name"].to_numpy()[parameters]
    if beside:
        write_table(tmp_path / "in" / "regions.tsv", new.regions)
    np.testing.assert_allclose(diagnose(new, named=not beside)["probability"], expected, atol=1e-5)


def test_another_atlas_is_refused(diagnose, tmp_path):
    renamed = subjects(2)
    renamed.regions["name"] = "Other" + renamed.regions["name"]
    for cohort, named in ((subjects(2, regions=20), False), (renamed, True)):
        with pytest.raises(InputError, match="another atlas"):
            diagnose(cohort, named)
    assert not (tmp_path / "out").exists()


def test_input_that_the_model_cannot_use_gets_a_message(models, diagnose, tmp_path):
    with pytest.raises(InputError, match="needs files in a column `sc`"):
        diagnose(subjects(2).only(["fc"]))
    with pytest.raises(InputError, match="trained on imported matrices"):
        predict(models / "linear", tmp_path / "in", tmp_path / "out")


def test_neither_the_data_nor_the_model_is_written_into(models, tmp_path):
    source = as_table(tmp_path / "in", subjects(1))
    for output_directory in (source.parent, models / "linear"):
        with pytest.raises(InputError, match=r"Give a (new )?directory"):
            predict(models / "linear", source, output_directory)


def test_a_class_named_like_a_formula_stays_text(models, tmp_path):
    model = shutil.copytree(models / "linear", tmp_path / "model")
    about = json.loads((model / "model.json").read_text())
    about["task"] |= {"positive": ["=1+1"], "negative": ["=2+2"]}
    write_json(model / "model.json", about)
    predict(model, as_table(tmp_path / "in", subjects(1)), tmp_path / "out")
    assert "\t'=" in (tmp_path / "out" / "predictions.tsv").read_text()
    assert "&#39;=" not in (tmp_path / "out" / "predictions.html").read_text()


def test_the_models_warnings_reach_the_table_and_once_the_terminal(models, tmp_path):
    model, warning = shutil.copytree(models / "linear", tmp_path / "model"), "Site is a confound."
    about = json.loads((model / "model.json").read_text())
    write_json(model / "model.json", about | {"warnings": [warning]})
    table = predict(model, as_table(tmp_path / "in", subjects(2)), tmp_path / "out")
    assert read_table(tmp_path / "out" / "predictions.tsv")["note"].str.endswith(warning).all()
    assert summarise_predictions(table).count(warning) == 1
    assert (tmp_path / "out" / "predictions.html").read_text().count(warning) == 1


def test_a_missing_region_is_noted_and_many_are_refused(diagnose):
    new = subjects(3)
    for scan, count in ((0, 1), (1, 6)):
        new.fc[scan, :count] = new.fc[scan, :, :count] = np.nan
    one, many, none = diagnose(new).to_dict("records")
    assert f"missing regions: {new.regions['name'][0]}." in one["note"]
    assert "covers only 80%" in many["reason"]
    assert "missing" not in str(none["note"])


def test_the_training_columns_are_replayed_and_may_be_absent(run_task, tmp_path):
    trained_with = {"atlas": "aal90", "max_gap_days": None, "columns": {"age": "years"}}
    train, new = subjects(12, seed=0), subjects(12, seed=0).take(np.arange(1))
    model = run_task(tmp_path / "task", train, preprocessing=trained_with, regress=("age",))
    for column, flagged in (("years", False), ("other", True)):
        source = as_table(tmp_path / column, new)
        source.write_text(source.read_text().replace("age", column, 1))
        table = predict(model / "models" / "linear", source, tmp_path / "out")
        assert ("Not fully adjusted" in table["note"][0]) == flagged


def test_the_reported_rates_are_those_of_the_prediction(run_task, tmp_path):
    train = subjects(120, 0, 20, effect=0.4, positive_share=0.2)
    model, about = read_model(run_task(tmp_path, train) / "models" / "linear")
    new = subjects(400, 1, 20, effect=0.4)
    right = (model.score(new)["probability"] >= 0.5) == new.labels
    reported = {row["metric"]: row["mean"] for row in about["performance"]}
    assert right[new.labels == 1].mean() == pytest.approx(reported["sen"], abs=0.15)
    assert right[new.labels == 0].mean() == pytest.approx(reported["spe"], abs=0.15)


def test_the_command_in_a_new_process_gives_the_same_probabilities(models, tmp_path):
    new = subjects(3)
    arguments = ["predict", models / "cdhgc", as_table(tmp_path / "in", new), "out"]
    command = [sys.executable, "-c", "from cdhgc.cli import main; main()", *arguments]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    table = pd.read_csv(tmp_path / "out" / "predictions.tsv", sep="\t")
    expected = read_model(models / "cdhgc")[0].score(new)["probability"]
    np.testing.assert_allclose(table["probability"], expected, atol=1e-5)


def test_a_constant_region_is_noted_and_an_empty_sc_is_refused(diagnose):
    new = subjects(3)
    signals = np.random.default_rng(0).multivariate_normal(np.zeros(REGIONS), new.fc[0], 2000)
    signals[:, 4] = 7
    with np.errstate(invalid="ignore"):
        new.fc[0] = np.corrcoef(signals.T)
    new.sc[1] = 0
    constant, empty, _ = diagnose(new).to_dict("records")
    assert f"missing regions: {new.regions['name'][4]}." in constant["note"]
    assert empty["status"] == "excluded"
    assert empty["reason"].startswith("SC: sc1.npy holds no connection")
    with pytest.raises(InputError, match="holds no connection"):
        diagnose(new.take(np.array([1])))


def test_batches_change_nothing_and_a_subject_under_two_ids_is_noted(diagnose, monkeypatch):
    new = subjects(5)
    new.fc[4], new.sc[4] = new.fc[0], new.sc[0]
    new.sc[2] = np.roll(new.sc[2], (7, 7), (0, 1))
    whole = diagnose(new)
    monkeypatch.setattr("cdhgc.study.training.fitting._VALUES_AT_ONCE", 2 * REGIONS**2)
    pd.testing.assert_frame_equal(diagnose(new), whole)
    assert whole["probability"][0] == pytest.approx(whole["probability"][4])
    noted = whole["note"].fillna("").str.contains("0000, sub-sim1x0004 have the very same FC")
    assert noted.tolist() == [True, False, False, False, True]


def contents(directory):
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in files}


def test_a_second_run_leaves_what_a_first_would_even_after_a_failure(
    models, diagnose, tmp_path, monkeypatch
):
    diagnose(subjects(3))
    write_text(mine := tmp_path / "out" / "report" / "diagnoses" / "notes.txt", "mine")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("cdhgc.predict.command.write_table", Mock(side_effect=MemoryError))
        diagnose(subjects(2, seed=2))
    assert {path.name for path in contents(tmp_path / "out")} == {"model.json", "notes.txt"}
    write_text(killed := mine.with_name(f"{PARTIAL}1.html"), "half a page")
    diagnose(subjects(2, seed=2))
    assert not killed.exists()
    mine.unlink()
    predict(models / "linear", tmp_path / "in" / "people.tsv", tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    "names",
    [
        ["predictions.html"],
        ["report/diagnoses/sub-01.html"],
        ["predictions.tsv", "regions.tsv", "model.json"],
    ],
)
def test_someone_elses_files_are_never_overwritten(diagnose, tmp_path, names):
    before = contents(write(tmp_path / "out", dict.fromkeys(names, "theirs")))
    with pytest.raises(InputError, match=f"holds {names[0]}, which"):
        diagnose(subjects(1))
    assert contents(tmp_path / "out") == before


def test_a_directory_that_another_run_holds_is_left_alone(diagnose, tmp_path):
    diagnose(subjects(2))
    before = contents(tmp_path / "out")
    with closing(Lease(tmp_path / "out")), pytest.raises(InputError, match="Another run"):
        diagnose(subjects(1))
    assert contents(tmp_path / "out") == before


def list_key_paths(content, key_path=()):
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content[:1])):
            yield (*key_path, key)
            yield from list_key_paths(content[key], (*key_path, key))


@given(st.sampled_from(["cdhgc", "cdhgc-plus"]), st.data())
def test_any_damage_to_a_models_description_is_named_or_harmless(tmp_path_factory, name, data):
    directory = tmp_path_factory.mktemp("damaged")
    model = shutil.copytree(FORMAT_1 / "models" / name, directory / "model")
    holder = about = json.loads((model / "model.json").read_text())
    *way, key = data.draw(st.sampled_from(list(list_key_paths(about))))
    for step in way:
        holder = holder[step]
    holder[key] = data.draw(JSON)
    if data.draw(st.integers(0, 4)) == 4:
        del holder[key]
    write_json(model / "model.json", about)
    with suppress(InputError):
        table = predict(
            model, as_table(directory / "in", subjects(1, regions=12)), directory / "out"
        )
        assert table["status"].tolist() == ["included"]


def test_the_workflows_connectomes_get_the_prediction_of_their_matrices(tmp_path, monkeypatch):
    model = FORMAT_1 / "models" / "linear-from-scans"
    table = as_table(tmp_path / "in", subjects(3, regions=90).only(["fc"]))

    def import_instead(source, output_directory, settings, snakemake_args):
        plan = plan_of(table)
        output_directory.mkdir()
        with chdir(output_directory):
            plan.steps("import")[0].job.run()
            plan.cohort.job.run()

    monkeypatch.setattr("cdhgc.predict.input_subjects.build_connectomes", import_instead)
    by_scans = predict(model, tmp_path / "in", tmp_path / "scans")["probability"]
    by_table = predict(model, table, tmp_path / "table")["probability"]
    assert by_table.nunique() == 3
    np.testing.assert_allclose(by_scans, by_table, atol=1e-5)
