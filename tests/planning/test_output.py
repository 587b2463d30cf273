import pytest

from cdhgc.cli import main
from cdhgc.errors import InputError
from cdhgc.planning.output import claim_output, require_apart, require_usable
from tests.studies import labelled_bids, write


@pytest.mark.parametrize("output", [".", "results", "sub-01", "derivatives"])
def test_results_never_go_into_the_dataset(tmp_path, output):
    before = sorted(labelled_bids(tmp_path, ["AD"]).rglob("*"))
    with pytest.raises(SystemExit, match="would mix with the dataset"):
        main(["run", str(tmp_path), str(tmp_path / output)])
    assert sorted(tmp_path.rglob("*")) == before


def test_results_may_go_under_derivatives_or_around_the_dataset(tmp_path):
    bids = labelled_bids(tmp_path / "sourcedata" / "raw", ["AD"])
    for output in (bids / "derivatives" / "cdhgc", tmp_path):
        claim_output(output, "scans", simulated=False)
        require_usable(output, [bids], "scans")


def test_the_demos_scans_are_not_cleared_away_by_a_study_of_them(tmp_path):
    claim_output(tmp_path, "demo", simulated=True)
    with pytest.raises(InputError, match="would mix"):
        require_usable(tmp_path, [tmp_path / "sourcedata" / "demo"], "scans")


@pytest.mark.parametrize("name", ["report.html", "sub-01/x.nii", "dataset_description.json"])
def test_someone_elses_files_are_never_overwritten(tmp_path, name):
    with pytest.raises(InputError, match="which cdhgc did not write"):
        require_usable(write(tmp_path, {name: "{}"}), [], "demo")


def test_imported_matrices_never_replace_processed_scans(tmp_path):
    claim_output(tmp_path, "scans", simulated=False)
    with pytest.raises(InputError, match="made from scans"):
        require_usable(tmp_path, [], "matrices")


def test_an_edited_cohort_table_is_not_overwritten_by_a_run_that_it_labels(tmp_path):
    require_apart(tmp_path, tmp_path / "labels.tsv")
    with pytest.raises(InputError, match="would overwrite"):
        require_apart(tmp_path, tmp_path / "cohort.tsv")
