import hashlib
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from cdhgc import BUNDLE
from cdhgc.dataset.atlas import SHIPPED, load_atlas
from cdhgc.dataset.bids.validation import check_atlas
from cdhgc.dataset.derivatives import get_status_path
from cdhgc.errors import InputError
from cdhgc.planning.check import check_study
from tests.studies import T1W, labelled_bids, plan_of, scans, study_of, tsv, write

AFFINE = np.diag([4.0, 4.0, 4.0, 1.0])


def custom_atlas(directory, rows, shift=0):
    description = {"Name": "Halves", "Labels": "labels.nii", "Template": "brain.nii"}
    write(directory, {"atlas.json": description, "regions.tsv": tsv("index name", *rows)})
    labels = np.zeros((16, 16, 16), np.int16)
    labels[2:8, 2:14, 2:14], labels[8:14, 2:14, 2:14] = 2001, 2002
    nib.save(nib.Nifti1Image(labels, AFFINE), directory / "labels.nii")
    nib.save(nib.Nifti1Image(np.roll(labels, shift, 0), AFFINE), directory / "brain.nii")
    return load_atlas(directory)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_atlases_pass_the_check_of_custom_ones(name):
    check_atlas(atlas := load_atlas(name))
    assert len(atlas.names) == int(name.removeprefix("aal"))


def test_shipped_images_have_the_checksums_that_their_readme_states():
    stated = (BUNDLE / "atlases" / "README.md").read_text()
    sums = [hashlib.sha256(p.read_bytes()).hexdigest() for p in BUNDLE.glob("atlases/*/*.nii.gz")]
    assert sums and all(checksum in stated for checksum in sums)


def test_a_custom_atlas_may_use_any_codes_in_any_order(tmp_path):
    check_atlas(atlas := custom_atlas(tmp_path, ["0 Background", "2002 R", "2001 L"]))
    assert atlas.regions.to_dict("list") == {"index": [2002, 2001], "name": ["R", "L"]}


def test_an_atlas_must_agree_with_its_table_and_its_template(tmp_path):
    with pytest.raises(InputError, match=r"Only in the image: 2002\. Only in the table: 3\."):
        check_atlas(custom_atlas(tmp_path, ["2001 L", "3 R"]))
    with pytest.raises(InputError, match="lies on the brain"):
        check_atlas(custom_atlas(tmp_path, ["2001 L", "2002 R"], shift=6))


def test_a_template_with_its_skull_is_refused():
    atlas = load_atlas("aal90")
    with pytest.raises(InputError, match="ml above zero"):
        check_atlas(replace(atlas, template=atlas.template.with_name("head.nii.gz")))


def test_all_problems_are_listed_together(tmp_path):
    study = study_of(labelled_bids(tmp_path, ["1", "2"]), atlas="aal91", participants=[1, 2, 3])
    with pytest.raises(InputError) as error:
        check_study(study, with_labels=True)
    for problem in ("aal91", "has no 3", "positive:", "sub-02_T1w.nii.gz is empty"):
        assert problem in str(error.value)


def test_unusable_scans_and_unclear_labels_do_not_stop_imaging(tmp_path):
    text = check_study(study_of(labelled_bids(tmp_path, ["1", "2"])), with_labels=False)
    assert "To be excluded" in text and "positive:" in text


def only_t1w(root, subject, extension=".nii.gz", kept=1.0):
    (name,) = scans(subject, T1W.replace(".nii.gz", extension))
    (path := root / name).parent.mkdir(parents=True)
    voxels = np.random.default_rng(0).integers(0, 999, (40, 40, 40), np.int16)
    nib.save(nib.Nifti1Image(voxels, AFFINE), path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])


@pytest.mark.parametrize("extension", [".nii", ".nii.gz"])
def test_a_truncated_file_is_listed_before_any_job(tmp_path, extension):
    only_t1w(tmp_path, "sub-01", extension)
    only_t1w(tmp_path, "sub-02", extension, kept=0.7)
    text = check_study(study_of(tmp_path), with_labels=False)
    assert f"sub-02_T1w{extension} is truncated" in text and "sub-01_T1w" not in text


def test_a_lone_t1w_is_processed_only_if_it_is_damaged_or_already_shown(tmp_path):
    bids, output_directory = tmp_path / "bids", tmp_path / "out"
    for subject, kept in (("sub-01", 1), ("sub-02", 0.7), ("sub-03", 0), ("sub-04", 1)):
        only_t1w(bids, subject, kept=kept)
    write(
        output_directory,
        {get_status_path(output_directory, "sub-04", "anat"): {"status": "excluded"}},
    )
    dependencies = plan_of(bids, output=str(output_directory)).cohort.dependencies
    assert [s.job.stem for s in dependencies if s.kind == "anat"] == ["sub-02", "sub-03", "sub-04"]


def test_a_tasks_size_counts_only_the_sessions_that_it_would_use(tmp_path):
    rows = ("01 m0 NC", "01 m12 AD", "02 m0 AD", "03 m0 AD")
    files = scans("sub-01_ses-m0") | scans("sub-01_ses-m12") | scans("sub-02_ses-m0")
    files |= scans("sub-03_ses-m0", T1W)
    write(tmp_path, files | {"sessions.tsv": tsv("participant_id session_id diagnosis", *rows)})
    assert "AD (n = 1) against NC (n = 1)" in check_study(study_of(tmp_path), with_labels=True)
