"""The public names of `cdhgc`, and the example in docs/api.md."""

import re
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cdhgc
from cdhgc.dataset.files import read_table, write_table
from cdhgc.errors import InputError
from cdhgc.predict import predict
from cdhgc.simulate.matrices import simulate_cohort
from tests.studies import FORMAT_1
from tests.study.inference.test_predict import as_table

SIMULATED = simulate_cohort(24, 12, "both", effect=2.5)


def write_study(directory, **columns):
    path = as_table(directory, SIMULATED)
    write_table(path, read_table(path).assign(**columns))
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    diagnosis = np.where(SIMULATED.labels, "AD", "NC")
    return write_study(tmp_path_factory.mktemp("input"), diagnosis=diagnosis)


@pytest.fixture(scope="module")
def results(table, tmp_path_factory):
    output = tmp_path_factory.mktemp("study") / "results"
    command = [sys.executable, "-c", "from cdhgc.cli import main; main()", "run", table, output]
    settings = ["--config", "models=linear", "evaluation={folds: 3}"]
    subprocess.run([*command, "train", "--cores", "1", *settings], check=True, capture_output=True)
    return output


@pytest.fixture(scope="module")
def model(results):
    return cdhgc.load_model(results / "tasks/ad_vs_nc/models/linear")


def test_import_loads_no_dependency():
    script = "import sys, cdhgc; assert not {'numpy', 'pandas', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(cdhgc, "load_nothing") and set(cdhgc.__all__) <= set(dir(cdhgc))


def test_documented_example_runs(results):
    [source] = re.findall(r"```python\n(.*?)```", (cdhgc.BUNDLE / "docs/api.md").read_text(), re.S)
    with chdir(results.parent):
        exec(source, namespace := {})
    assert namespace["aucs"].mean() > 0.8 and namespace["table"]["in_training"].all()


def test_table_output_and_task_directory_give_the_same_cohort(table, results):
    for path in (table, results, results / "tasks/ad_vs_nc"):
        cohort = cdhgc.load_cohort(str(path))
        np.testing.assert_array_equal(cohort.labels, SIMULATED.labels)
        np.testing.assert_allclose(cohort.to_array(), SIMULATED.to_array(), atol=1e-5)


def test_load_cohort_keeps_relatives_in_one_group(tmp_path):
    families = [f"F{row // 2}" for row in range(24)]
    cohort = cdhgc.load_cohort(write_study(tmp_path, family_id=families))
    assert "label" not in cohort.subjects
    np.testing.assert_array_equal(pd.factorize(cohort.groups)[0], np.arange(24) // 2)


def test_load_cohort_requires_task_when_there_are_several(tmp_path):
    path = write_study(tmp_path, diagnosis=["NC", "MCI", "AD"] * 8)
    with pytest.raises(InputError, match=r"`task` is None.*ad_vs_mci.*mci_vs_nc"):
        cdhgc.load_cohort(path)
    assert cdhgc.load_cohort(path, "mci_vs_nc").labels.tolist() == [0, 1] * 8


def test_load_cohort_rejects_other_directories_and_missing_files(tmp_path):
    with pytest.raises(InputError, match=r"neither cohort\.tsv nor task\.json"):
        cdhgc.load_cohort(tmp_path)
    with pytest.raises(InputError, match=r"absent\.tsv"):
        cdhgc.load_cohort(tmp_path / "absent.tsv")


@pytest.mark.parametrize("name", ["cdhgc", "cdhgc-plus"])
def test_load_model_agrees_with_predict_command(tmp_path, name):
    model = cdhgc.load_model(FORMAT_1 / "models" / name)
    cohort = simulate_cohort(12, len(model.regions), "both", seed=5)
    expected = predict(
        FORMAT_1 / "models" / name, as_table(tmp_path / "in", cohort), tmp_path / "o"
    )
    assert expected["probability"].notna().sum() > 6
    probabilities = model.predict_proba(cohort)
    np.testing.assert_allclose(probabilities[:, 1], expected["probability"], atol=1e-5)


def test_predictions_keep_input_order_and_refuse_outliers(model):
    cohort = simulate_cohort(12, 12, "both", effect=2.5, seed=1)
    scans = cohort.to_array()
    scans[3, 1] *= 100
    predicted = model.predict(scans, site="training")
    assert predicted[3] is None and np.isnan(model.predict_proba(scans)[3]).all()
    assert np.mean(predicted == model.classes_[cohort.labels]) >= 0.75
    assert model.predict(scans[::-1], site="training").tolist() == predicted[::-1].tolist()


def test_unknown_site_widens_the_interval(model):
    scans = simulate_cohort(4, 12, "both", effect=2.5, seed=1)
    known, unknown = (model.predict_table(scans.to_array(), site) for site in ("training", "new"))
    assert (unknown["probability_low"] < known["probability_low"]).all()


def test_predict_rejects_missing_modality_other_atlas_and_repeated_ids(model):
    with pytest.raises(InputError, match=r"needs \['fc', 'sc'\]; found \['fc'\]"):
        model.predict(SIMULATED.fc)
    with pytest.raises(InputError, match="another atlas"):
        model.predict(simulate_cohort(4, 20).to_array())
    with pytest.raises(InputError, match="same participant_id"):
        model.predict(replace(SIMULATED, subjects=SIMULATED.subjects.assign(participant_id="a")))
