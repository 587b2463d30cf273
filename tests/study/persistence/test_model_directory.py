import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.files import write_json, write_table
from cdhgc.errors import InputError
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.persistence.model_directory import pack_atlas, read_model, save_model, unpack_atlas
from cdhgc.study.training.crossvalidation import score_out_of_fold


@pytest.fixture(scope="module")
def saved(learner, tmp_path_factory):
    train = simulate_cohort(30, 12, "both", sites=2)
    learner = learner("tangent", folds=2, harmonise=True, regress=("age", "sex"))
    model = CalibratedModel.fit(train, learner, score_out_of_fold(train, learner))
    save_model(model, directory := tmp_path_factory.mktemp("model"), {})
    return model, directory


def test_a_reloaded_model_is_the_same(saved):
    model, loaded = saved[0], read_model(saved[1])[0]
    new = simulate_cohort(9, 12, "both", sites=3, seed=1)
    pd.testing.assert_frame_equal(loaded.score(new), model.score(new))
    np.testing.assert_array_equal(loaded.region_evidence(new), model.region_evidence(new))
    assert loaded.score(new)["adjusted"].tolist() == (new.subjects["site"] != "site3").tolist()
    assert loaded.modalities == ("fc",) and loaded.learner.protocol == model.learner.protocol


@pytest.mark.parametrize("file", ["model.json", "weights.safetensors", "training.tsv"])
@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_damaged_directory_gets_a_message(saved, tmp_path, file, spoil):
    spoil(shutil.copytree(saved[1], tmp_path / "model") / file)
    with pytest.raises(InputError, match="not a whole model directory"):
        read_model(tmp_path / "model")


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    path = shutil.copytree(saved[1], tmp_path / "model") / "model.json"
    write_json(path, json.loads(path.read_text()) | {"format_version": 2})
    with pytest.raises(InputError, match="Upgrade"):
        read_model(path.parent)


def test_a_custom_atlas_travels_with_the_model(tmp_path):
    source, shipped = tmp_path / "source", load_atlas("aal90")
    description = {"Name": "Mine", "Labels": "a.nii.gz", "Template": "../a.nii.gz"}
    write_json(source / "atlas" / "atlas.json", description)
    write_table(source / "atlas" / "regions.tsv", shipped.regions)
    shutil.copy(shipped.labels, source / "atlas" / "a.nii.gz")
    shutil.copy(shipped.template, source / "a.nii.gz")
    name = pack_atlas(str(source / "atlas"), tmp_path / "model")
    shutil.rmtree(source)

    atlas = load_atlas(unpack_atlas(name, (tmp_path / "model").rename(tmp_path / "moved")))
    assert (atlas.name, atlas.names) == ("Mine", shipped.names)
    assert atlas.labels.read_bytes() == shipped.labels.read_bytes()
    assert atlas.template.read_bytes() == shipped.template.read_bytes()
    assert pack_atlas("aal90", tmp_path / "other") == "aal90"
