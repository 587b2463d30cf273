"""A saved model at another site, on another scale, or beyond its covariates' range. Simulated."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cdhgc.cli import main
from cdhgc.dataset.files import write_json
from cdhgc.errors import InputError
from cdhgc.predict import calibrate, predict, summarise_predictions
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.persistence.model_directory import read_model
from cdhgc.study.training.crossvalidation import score_out_of_fold
from tests.studies import FORMAT_1
from tests.study.inference.test_predict import as_table, contents

REGIONS = 20


def simulate(count, seed, **columns):
    """FC with a moderate effect, no outlier, and a peak that varies little, as real FC has."""
    cohort = simulate_cohort(2 * count, REGIONS, effect=0.6, seed=seed).only(["fc"])
    strength = np.abs(cohort.fc).mean(axis=(1, 2))
    cohort = cohort.take(np.flatnonzero(strength < np.quantile(strength, 0.9))[:count])
    cohort.fc[:, 0, 1] = cohort.fc[:, 1, 0] = np.random.default_rng(seed).uniform(0.85, 0.95, count)
    return replace(cohort, subjects=cohort.subjects.assign(**columns))


@pytest.fixture(scope="module")
def train():
    return simulate(120, 0, site=["A", "B", "C"] * 40)


@pytest.fixture(scope="module")
def model(train, run_task, tmp_path_factory):
    trained_with = {"atlas": "auto", "bold": {"max_mean_fd": 0.5}}
    task = run_task(tmp_path_factory.mktemp("task"), train, ("linear",), trained_with, folds=3)
    return task / "models" / "linear"


@pytest.fixture(scope="module")
def clinic(train):
    """Its scanner moves everyone towards the patients, by half the distance between the classes."""
    cohort = simulate(80, 1, site="clinic")
    difference = train.fc[train.labels == 1].mean(axis=0) - train.fc[train.labels == 0].mean(axis=0)
    return replace(cohort, fc=(cohort.fc + 0.5 * difference).clip(-1, 1))


@pytest.fixture
def run_predict(tmp_path, monkeypatch):
    monkeypatch.setattr("cdhgc.predict.command.write_pages", lambda *_, **__: None)
    return lambda model, cohort: predict(model, as_table(tmp_path / "in", cohort), tmp_path / "out")


def take_controls(cohort, count):
    return cohort.take(np.flatnonzero(cohort.labels == 0)[:count])


def with_site(cohort, site):
    return replace(cohort, subjects=cohort.subjects.assign(site=site))


def get_log_odds_width(table):
    low, high = table["probability_low"], table["probability_high"]
    return np.log(high / (1 - high) * (1 - low) / low)


@pytest.mark.parametrize(
    ("site", "cause"), [("clinic", "not seen the site clinic"), (None, "No site")]
)
def test_unknown_site_widens_interval_and_withholds_class(model, clinic, run_predict, site, cause):
    known, unknown = (run_predict(model, with_site(clinic, name)) for name in ("a", site))
    is_control = clinic.labels == 0
    assert (known["prediction"][is_control] == "ill").mean() > 0.5
    assert (unknown["prediction"][is_control] == "ill").mean() < 0.25
    assert (get_log_odds_width(unknown) > get_log_odds_width(known)).all()
    assert ((unknown["probability"] - 0.5).abs() < (known["probability"] - 0.5).abs()).all()
    is_undecided = unknown.eval("probability_low <= 0.5 <= probability_high")
    assert unknown["prediction"].isna().equals(is_undecided)
    assert unknown["reason"][is_undecided].str.contains(f"{cause}.*cdhgc calibrate").all()
    assert summarise_predictions(unknown).count("The probability is") == is_undecided.sum()


@pytest.mark.parametrize("site", ["B", "training"])
def test_training_site_keeps_its_predictions(model, run_predict, site):
    cohort = simulate(20, 2, site=site)
    table, log_odds = run_predict(model, cohort), read_model(model)[0].compute_log_odds(cohort)[0]
    np.testing.assert_allclose(table["probability"], 1 / (1 + np.exp(-log_odds)), atol=1e-5)
    assert table["prediction"].tolist() == np.where(log_odds >= 0, "ill", "well").tolist()


def test_between_site_spread_follows_the_training_sites(train, model, learner):
    noise = np.random.default_rng(0).normal(0, 0.05, (3, REGIONS, REGIONS))
    scanners = (noise + noise.mT) * (1 - np.eye(REGIONS))
    varied = replace(train, fc=train.fc + 3 * scanners[np.arange(120) % 3])
    wide = CalibratedModel.fit(
        varied, learner(), score_out_of_fold(varied, learner(folds=3))
    ).site_effects
    narrow = read_model(model)[0].site_effects
    assert narrow.sites == ("A", "B", "C")
    assert 0.7 < narrow.between_sd / narrow.within_sd < 0.8 < wide.between_sd / wide.within_sd


def test_calibration_restores_specificity(model, clinic, run_predict, tmp_path, capsys):
    before, widths = contents(model), []
    for count in (3, 10):
        controls = as_table(tmp_path / f"controls{count}", take_controls(clinic, count))
        main(["calibrate", str(model), str(controls), str(tmp_path / f"model{count}")])
        assert f"Site clinic: by {count} independent controls" in capsys.readouterr().out
        table = run_predict(tmp_path / f"model{count}", clinic)
        assert table["prediction"].isna().any() == (count == 3)
        widths.append(get_log_odds_width(table))
    assert (widths[0] > widths[1]).all()
    is_right = table["prediction"] == np.where(clinic.labels, "ill", "well")
    assert is_right[clinic.labels == 0][10:].mean() > 0.65 < is_right[clinic.labels == 1].mean()
    unnamed = run_predict(tmp_path / "model10", with_site(clinic, None))
    np.testing.assert_allclose(unnamed["probability"], table["probability"])
    elsewhere = run_predict(tmp_path / "model10", with_site(clinic, "other"))
    assert elsewhere["reason"].str.contains("not seen the site other").any()
    assert contents(model) == before


def test_calibration_leaves_out_patients_and_training_scans(model, train, clinic, tmp_path):
    mixed = clinic.take(np.arange(12))
    mixed.subjects["diagnosis"] = np.where(mixed.labels, "ill", "well")
    text = calibrate(model, as_table(tmp_path / "mixed", mixed), tmp_path / "new")
    assert text.count("diagnosis is ill") == mixed.labels.sum()
    assert read_model(tmp_path / "new")[0].site_effects.offsets[0].controls == sum(1 - mixed.labels)
    with pytest.raises(InputError, match=r"(?s)no usable control.*in the training set"):
        calibrate(model, as_table(tmp_path / "seen", take_controls(train, 5)), tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_calibration_overwrites_nothing(model, clinic, tmp_path):
    controls = as_table(tmp_path / "controls", take_controls(clinic, 2))
    for target in (model, controls.parent, controls):
        with pytest.raises(InputError, match="Give a"):
            calibrate(model, controls, target)


def test_format_1_model_keeps_probability_and_can_be_calibrated(run_predict, tmp_path):
    old = FORMAT_1 / "models" / "cdhgc-plus"
    cohort = simulate_cohort(12, 12, "both", seed=5)
    same, other = (run_predict(old, with_site(cohort, name)) for name in ("training", "clinic"))
    np.testing.assert_array_equal(other["probability"], same["probability"])
    assert (get_log_odds_width(other) > get_log_odds_width(same)).all()
    controls = as_table(tmp_path / "controls", with_site(take_controls(cohort, 6), "clinic"))
    calibrate(old, controls, tmp_path / "new")
    assert run_predict(tmp_path / "new", with_site(cohort, "clinic"))["prediction"].notna().all()


@pytest.mark.parametrize(("factor", "may_name_class"), [(0.8, False), (0.9, False), (1.04, True)])
def test_change_of_scale_never_flips_class_silently(model, run_predict, factor, may_name_class):
    cohort = simulate(150, 3, site="A")
    before = run_predict(model, cohort)
    after = run_predict(model, replace(cohort, fc=np.where(np.eye(REGIONS), 1, factor * cohort.fc)))
    flipped = after[(after["probability"] - 0.5) * (before["probability"] - 0.5) < 0]
    assert len(flipped) and before["prediction"].notna().all()
    if may_name_class:
        assert flipped["note"].str.contains("scale of FC").all()
    else:
        assert flipped["prediction"].isna().all()
        assert flipped["reason"].str.contains("smaller scale").all()


@pytest.mark.parametrize("has_limits", [True, False])
def test_covariate_outside_training_range_withholds_class(
    run_task, run_predict, tmp_path, has_limits
):
    task = run_task(tmp_path / "task", simulate(60, 0), folds=2, regress=("age",))
    model = shutil.move(task / "models" / "linear", tmp_path)
    if not has_limits:
        about = json.loads((path := Path(model, "model.json")).read_text())
        del about["covariates"][0]["limits"]
        write_json(path, about)
    table = run_predict(model, simulate(3, 1, age=[22, 79, 600]))
    assert table["prediction"].notna().tolist() == [True, True, False]
    assert table["reason"][2].startswith("age is 600, outside the range")


def test_training_motion_limit_applies_to_new_matrices(model, run_predict):
    table = run_predict(model, simulate(2, 1, site="A", mean_fd=[0.2, 0.9]))
    assert table["status"].tolist() == ["included", "excluded"]
    assert "0.90 mm" in table["reason"][1]
