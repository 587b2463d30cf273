"""An output directory takes one study, which may move and change."""

import shutil

import numpy as np
import pytest

from cdhgc.cli import main
from cdhgc.errors import InputError
from cdhgc.planning import ownership
from cdhgc.planning.output import claim_output
from tests.studies import connectomes, labelled_bids, matrix_cohort, study_of, write
from tests.whole_runs.runner import digests

DIAGNOSES = ["AD", "NC"] * 3


def occupy(output, source):
    study = study_of(source)
    claim_output(output, study.config.origin, simulated=False)
    ownership.record_study(output, study)
    return write(output, {"sub-01/result.tsv": ""})


def replace_matrices(directory):
    for number, path in enumerate(sorted(directory.glob("*.npy"))):
        np.save(path, connectomes(seed=100 + number)[path.name.startswith("sc")])


@pytest.fixture
def table(tmp_path):
    return matrix_cohort(tmp_path / "first", DIAGNOSES)


@pytest.fixture
def output(tmp_path, table):
    return occupy(tmp_path / "out", table)


@pytest.mark.parametrize("change", ["files", "labels", "files, first deleted"])
def test_second_study_is_refused_before_any_write(tmp_path, table, output, change):
    second = matrix_cohort(
        tmp_path / "second", ["SCZ", "HC"] * 3 if change == "labels" else DIAGNOSES
    )
    if "files" in change:
        replace_matrices(second.parent)
    if "deleted" in change:
        shutil.rmtree(table.parent)
    before = digests(output)
    with pytest.raises(SystemExit, match="holds the results of another study"):
        main(["run", str(second), str(output)])
    assert digests(output) == before


def test_second_study_at_same_path_is_refused(table, output):
    matrix_cohort(table.parent, ["SCZ", "HC"] * 3)
    ownership.require_same_study(output, study_of(table))
    replace_matrices(table.parent)
    with pytest.raises(InputError, match="now has other files"):
        ownership.require_same_study(output, study_of(table))


@pytest.mark.parametrize("change", ["reprocessed", "extended", "moved", "copied", "second site"])
def test_same_study_may_change(tmp_path, table, output, change):
    sources = [table]
    if change == "reprocessed":
        replace_matrices(table.parent)
    elif change == "extended":
        matrix_cohort(table.parent, DIAGNOSES * 3)
    elif change == "second site":
        sources.append(matrix_cohort(tmp_path / "site", DIAGNOSES))
    else:
        transfer = shutil.move if change == "moved" else shutil.copytree
        transfer(table.parent, tmp_path / "elsewhere")
        sources = [tmp_path / "elsewhere" / table.name]
    study = study_of(sources)
    ownership.require_same_study(output, study)
    assert not study.issues.errors


def test_second_bids_study_with_same_ids_is_refused(tmp_path):
    first, second = (labelled_bids(tmp_path / name, DIAGNOSES) for name in ("first", "second"))
    output = occupy(tmp_path / "out", first)
    for path in second.rglob("*.nii.gz"):
        path.write_text("other voxels")
    with pytest.raises(InputError, match="another study"):
        ownership.require_same_study(output, study_of(second))


def test_directory_without_record_is_protected_by_its_config(tmp_path, table, output):
    shutil.rmtree(output / ".cdhgc")
    write(output, {"config.json": {"matrices": [str(table)]}})
    ownership.require_same_study(output, study_of(table))
    with pytest.raises(InputError, match="another study"):
        ownership.require_same_source(output, [matrix_cohort(tmp_path / "second", DIAGNOSES)])


def test_predict_reuses_its_cache_but_no_study(tmp_path, output):
    ownership.release_directory(output)
    ownership.require_same_source(output, [tmp_path / "anything"])
    with pytest.raises(InputError, match="holds a study's results"):
        ownership.release_directory(write(output, {"tasks/t/task.json": {}}))
