"""Format 1 files of simulated subjects. Every release must read them: never regenerate them."""

import json
import shutil
import tarfile

import pytest

from cdhgc.dataset.files import read_table, write_json, write_text
from cdhgc.jobs.assemble import read_cohort
from cdhgc.predict import predict
from cdhgc.study.cohort import open_cohort
from cdhgc.study.persistence.model_directory import read_model
from tests.studies import FORMAT_1

MODEL_NAMES = [
    *("cdhgc", "cdhgc-no-tdhg", "cdhgc-tknn-only", "cdhgc-tcs-only", "cdhgc-no-chgconv"),
    *("cdhgc-plus", "cdhgc-plus-no-hypergraph", "linear", "tangent"),
    *("braingnn", "brainib", "hgnn", "fc-hat", "brainnn", "mme-gcn", "rh-brainfs", "cross-gnn"),
    *("sgcn", "ms-inter-gcn"),
]


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    """One model of each kind, five simulated subjects, and their probabilities from f95d86d.

    No subject has a hyperedge tie that f95d86d broke by rounding. RH-BrainFS's large tensors
    repeat their first 251 values, so that they compress.
    """
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(FORMAT_1 / "every-model.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_format_1_model_reproduces_probabilities(archive_directory, name):
    expected = read_table(archive_directory / "probabilities.tsv")[name]
    model, _ = read_model(archive_directory / "models" / name)
    actual = model.score(open_cohort(archive_directory / "cohort"))["probability"]
    assert expected.std() > 0.01
    assert actual.tolist() == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "expected", "tolerance"),
    [
        ("cdhgc", [0.3313, 0.5752], 0.02),  # Rounding can reorder its tied hyperedge members.
        ("cdhgc-plus", [0.9502, 0.0381], 1e-3),
    ],
)
def test_old_models_score_old_derivatives_as_before(name, expected, tolerance):
    model, about = read_model(FORMAT_1 / "models" / name)
    cohort, _ = read_cohort(FORMAT_1 / "derivatives", about["modalities"], 180)
    assert model.score(cohort)["probability"].tolist() == pytest.approx(expected, abs=tolerance)
    assert model.objections(cohort) == [None, None]
    assert not model.is_in_training(cohort).any()


def test_an_old_model_of_scans_replays_its_imaging_settings(tmp_path):
    """Its settings are those of a study of scans; a setting that is gone is added here."""
    model = shutil.copytree(FORMAT_1 / "models" / "linear-from-scans", tmp_path / "model")
    about = json.loads((model / "model.json").read_text())
    trained_with = about["task"]["preprocessing"]
    for section in (trained_with["dwi"], about["training"], about["protocol"]):
        section["withdrawn"] = 1
    write_json(model / "model.json", about)
    write_text(tmp_path / "bids/sub-01/func/sub-01_task-movie_bold.nii.gz", "not an image")

    table = predict(model, tmp_path / "bids", tmp_path / "out", ["-c1"])
    (row,) = table.to_dict("records")
    assert row["status"] == "excluded" and "task-movie_bold" in row["reason"]
    used = json.loads((tmp_path / "out" / "connectomes" / "config.json").read_text())
    assert (used["bold"]["drop_volumes"], used["topology"]["density"]) == (3, 0.2)
    for section in ("anat", "bold", "dwi", "topology"):
        for key, value in trained_with[section].items():
            if key in used[section]:
                assert used[section][key] == value
            else:
                assert f"{section}.{key}" in table.attrs["warnings"][-1]
