"""What holds for every model."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from cdhgc.errors import InputError
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build

TINY = ModelSettings(epochs=2, width=8)


def with_gaps(cohort):
    """Region 0 is uncovered in everyone, and region 1 in the first two subjects."""
    for stack in cohort.matrices.values():
        stack[:, 0], stack[:, :, 0], stack[:2, 1], stack[:2, :, 1] = (np.nan,) * 4
    return cohort


TRAIN = with_gaps(simulate_cohort(14, 12, "both"))
TEST = with_gaps(simulate_cohort(5, 12, "both", seed=1))


def unfitted(name, seed=0, device="cpu"):
    return build(name, TINY, seed=seed, device=device)


def assert_same_state(one, other):
    assert one.keys() == other.keys()
    for key in one:
        np.testing.assert_array_equal(one[key], other[key], err_msg=key)


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return unfitted(name).fit(TRAIN)


def test_a_fit_depends_on_the_training_subjects_and_the_seed_alone(name, model):
    torch.manual_seed(123)
    before = torch.get_rng_state()
    used = unfitted(name).fit(simulate_cohort(8, 12, seed=2))
    used.log_odds(TEST)
    assert_same_state(used.fit(TRAIN).state(), model.state())
    assert torch.equal(torch.get_rng_state(), before)


def test_scoring_subjects_changes_nothing_fitted_nor_their_matrices(model):
    fitted = {key: value.copy() for key, value in model.state().items()}
    subjects = TEST.take(np.arange(len(TEST)))
    model.log_odds(subjects)
    model.region_evidence(subjects)
    assert_same_state(model.state(), fitted)
    assert_same_state(subjects.matrices, TEST.matrices)


def test_a_score_needs_no_label_and_nobody_else(model):
    scores, evidence = model.log_odds(TEST), model.region_evidence(TEST)
    assert np.isfinite(scores).all()
    assert evidence.shape == (5, 12)
    for row in (0, 4):
        alone = TEST.take(np.array([row]))
        alone = replace(alone, subjects=alone.subjects.drop(columns="label"))
        np.testing.assert_allclose(model.log_odds(alone), scores[[row]], atol=1e-4)
        np.testing.assert_allclose(model.region_evidence(alone), evidence[[row]], atol=1e-4)


def test_a_saved_state_restores_the_model(name, model):
    restored = unfitted(name, seed=1).restore(load(save(model.state())))
    np.testing.assert_array_equal(restored.log_odds(TEST), model.log_odds(TEST))
    np.testing.assert_array_equal(restored.region_evidence(TEST), model.region_evidence(TEST))
    assert_same_state(restored.state(), model.state())


def test_another_atlas_is_refused(model):
    with pytest.raises(InputError, match="trained on 12 regions"):
        model.log_odds(simulate_cohort(2, 10))


def test_one_class_is_refused(name):
    with pytest.raises(InputError, match="all of one class"):
        unfitted(name).fit(TRAIN.take(np.flatnonzero(TRAIN.labels)))


@pytest.mark.parametrize("modality", ["fc", "sc"])
def test_a_model_needs_the_modalities_that_it_declares(name, modality):
    train = TRAIN.only([modality])
    if set(MODELS[name].modalities) <= {modality}:
        assert np.isfinite(unfitted(name).fit(train).log_odds(TEST.only([modality]))).all()
    else:
        with pytest.raises(InputError, match=r"needs .* matrices"):
            unfitted(name).fit(train)


def test_an_unknown_name_lists_the_models():
    with pytest.raises(InputError, match="cdhgc-plus"):
        unfitted("cdhgc+")


def test_models_and_study_import_with_the_training_stack_alone():
    script = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["nibabel", "nilearn", "dipy", "snakemake", "pydantic"]))
import cdhgc.study.registry
assert not {"torch", "sklearn"} & sys.modules.keys()
for package in map(importlib.import_module, ["cdhgc.models", "cdhgc.study"]):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert "cdhgc.study.classifiers.plus.hypergraph" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
