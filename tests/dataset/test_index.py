"""Which scans are found, with which metadata, in the layouts that real datasets have."""

import pytest

from tests.studies import BOLD, DWI, T1W, scans, study_of, tsv, write

FUNC = "sub-01/func/sub-01_task-rest"


def get_session(root, stem="sub-01", **settings):
    return study_of(root, **settings).index.sessions[stem]


def names(scans):
    return [scan.path.name.removesuffix(".nii.gz") for scan in scans]


def test_sidecars_merge_from_the_root_down_and_only_the_lowest_gradients_count(tmp_path):
    files = {
        "bold.json": {"RepetitionTime": 3, "EchoTime": 0.03},
        "task-other_bold.json": {"EchoTime": 9},
        "sub-01/sub-01_task-rest_bold.json": {"RepetitionTime": 2},
        "dwi.bval": "",
        "dwi.bvec": "",
        "sub-01/sub-01_dwi.bvec": "",
        "sub-01/dwi/sub-01_dwi.nii.gz": "",
    }
    found = get_session(write(tmp_path, scans("sub-01", BOLD) | files))
    assert found.bold[0].scan.metadata == {"RepetitionTime": 2, "EchoTime": 0.03}
    assert found.dwi[0].scan.companions == {
        "bval": tmp_path / "dwi.bval",
        "bvec": tmp_path / "sub-01/sub-01_dwi.bvec",
    }


def test_sidecars_that_disagree_at_one_level_are_both_named_until_overridden(tmp_path):
    rivals = {"bold.json": {"RepetitionTime": 2}, "task-rest_bold.json": {"RepetitionTime": 3}}
    write(tmp_path, scans("sub-01", BOLD) | rivals)
    assert "bold.json and task-rest_bold.json" in get_session(tmp_path).bold[0].scan.problem
    settled = get_session(tmp_path, metadata={"set": {"RepetitionTime": 3}}).bold[0].scan
    assert (settled.problem, settled.metadata) == (None, {"RepetitionTime": 3})


def test_a_neighbours_own_sidecar_and_gradients_are_not_inherited(tmp_path):
    files = scans("sub-01", DWI, "dwi/{}_acq-b_dwi.nii.gz")
    sidecars = {
        "sub-01/dwi/sub-01_dwi.json": {"A": 1},
        "sub-01/dwi/sub-01_acq-b_dwi.json": {"A": 2},
    }
    second, first = (run.scan for run in get_session(write(tmp_path, files | sidecars)).dwi)
    assert (first.metadata, second.metadata) == ({"A": 1}, {"A": 2})
    assert second.companions["bval"].name == "sub-01_acq-b_dwi.bval"


def test_echoes_group_by_run_in_order_of_echo_time_without_the_phase(tmp_path):
    files = {}
    for run in (1, 2):
        for echo, time in ((1, 0.04), (2, 0.015)):
            for part in ("mag", "phase"):
                files[f"{FUNC}_run-{run}_echo-{echo}_part-{part}_bold.nii.gz"] = ""
            files[f"echo-{echo}_bold.json"] = {"EchoTime": time}
    runs = get_session(write(tmp_path, files)).bold
    assert [[(e.entities["run"], e.entities["echo"]) for e in run.echoes] for run in runs] == [
        [("1", "2"), ("1", "1")],
        [("2", "2"), ("2", "1")],
    ]


def test_a_second_reconstruction_is_not_a_second_run_and_the_last_t1w_is_used(tmp_path):
    extra = ("func/{}_task-rest_rec-moco_bold.nii.gz", "func/{}_task-rest_bold.nii")
    repeats = (f"anat/{{}}_run-{run}_T1w.nii.gz" for run in (2, 10))
    study = study_of(write(tmp_path, scans("sub-01", BOLD, *extra, *repeats)))
    found = study.index.sessions["sub-01"]
    assert len(found.bold) == 1 and found.t1w.entities["run"] == "10"
    assert "rec-moco" in "".join(study.issues.notes)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, ["acq-b_dir-PA", "dir-AP_run-01"]),
        ({"acquisition": "b"}, ["acq-b_dir-PA"]),
        ({"acq": None}, ["dir-AP_run-01"]),
        ({"run": 1}, ["dir-AP_run-01"]),
        ({"dir": ["AP", "PA"], "run": [2, None]}, ["acq-b_dir-PA"]),
    ],
)
def test_filters_select_by_any_entity(tmp_path, selection, expected):
    runs = ("dwi/{}_dir-AP_run-01_dwi.nii.gz", "dwi/{}_acq-b_dir-PA_dwi.nii.gz")
    found = get_session(write(tmp_path, scans("sub-01", *runs)), filters={"dwi": selection})
    assert names(run.scan for run in found.dwi) == [f"sub-01_{name}_dwi" for name in expected]


def test_a_dataset_without_the_task_says_which_tasks_it_has(tmp_path):
    study = study_of(write(tmp_path, scans("sub-01", "func/{}_task-nback_bold.nii.gz")))
    assert "set `bold: {task: nback}`" in study.issues.notes[0]


def test_subjects_whom_the_filters_leave_without_a_scan_are_named(tmp_path):
    other = "func/{}_task-restingstate_bold.nii.gz"
    write(tmp_path, scans("sub-01", BOLD, other) | scans("sub-02", other))
    assert "No bold file of sub-02 matches {task: rest}" in study_of(tmp_path).issues.notes[0]


def test_a_scan_filed_under_another_subject_or_session_is_not_used(tmp_path):
    directory = "sub-01/ses-01"
    names = ("anat/sub-02_ses-01_T1w.nii", "func/sub-01_ses-02_task-rest_bold.nii")
    files = scans("sub-01_ses-01", "dwi/sub-01_ses-1_dwi.nii.gz")
    found = get_session(
        write(tmp_path, files | {f"{directory}/{n}": "" for n in names}), "sub-01_ses-01"
    )
    assert "Whose is it" in found.t1w.problem and "Which session" in found.bold[0].scan.problem
    assert found.dwi[0].scan.problem is None


def test_overrides_reach_only_the_matching_site_and_suffix(tmp_path):
    table = {"participants.tsv": tsv("participant_id site", "sub-01 A", "sub-02 B")}
    write(tmp_path, scans("sub-01") | scans("sub-02") | table)
    override = {"where": {"site": "B", "suffix": "bold"}, "set": {"RepetitionTime": 3}}
    first, second = study_of(tmp_path, metadata=[override]).index.sessions.values()
    assert second.bold[0].scan.metadata == {"RepetitionTime": 3}
    assert first.bold[0].scan.metadata == second.dwi[0].scan.metadata == {}


@pytest.mark.parametrize(
    ("fieldmap", "bold"),
    [
        ({"IntendedFor": "func/sub-01_task-rest_bold.nii.gz"}, {}),
        ({"IntendedFor": [f"bids::{FUNC}_bold.nii.gz"]}, {}),
        ({"B0FieldIdentifier": "b0"}, {"B0FieldSource": ["b0"]}),
    ],
)
def test_a_field_map_comes_with_its_magnitude_and_only_to_its_run(tmp_path, fieldmap, bold):
    maps = (f"fmap/{{}}_{name}.nii.gz" for name in ("phasediff", "magnitude1", "acq-x_phasediff"))
    sidecars = {
        "sub-01/fmap/sub-01_phasediff.json": fieldmap,
        "sub-01/fmap/sub-01_acq-x_phasediff.json": {},
        f"{FUNC}_bold.json": bold,
    }
    found = get_session(write(tmp_path, scans("sub-01", BOLD, DWI, *maps) | sidecars))
    assert {suffix: names(linked) for suffix, linked in found.bold[0].fieldmaps.items()} == {
        "magnitude1": ["sub-01_magnitude1"],
        "phasediff": ["sub-01_phasediff"],
    }
    assert found.dwi[0].fieldmaps == {}


def test_opposed_bold_runs_with_one_identifier_correct_each_other(tmp_path):
    files = {"bold.json": {"B0FieldIdentifier": "pair", "B0FieldSource": "pair"}}
    for label, direction in (("AP", "j-"), ("PA", "j")):
        files[f"{FUNC}_dir-{label}_bold.nii.gz"] = ""
        files[f"{FUNC}_dir-{label}_bold.json"] = {"PhaseEncodingDirection": direction}
    ap, pa = get_session(write(tmp_path, files)).bold
    assert (ap.fieldmaps, pa.fieldmaps) == ({"epi": (pa.scan,)}, {"epi": (ap.scan,)})


def test_absent_annex_content_and_broken_sidecars_rule_out_only_those_scans(tmp_path):
    root = tmp_path / "étude à 3T"
    damage = {
        f"{FUNC}_bold.json": '{"RepetitionTime": 2,}',
        "sub-02/dwi/sub-02_dwi.nii.gz": "/annex/objects/SHA256E-s1--0.nii.gz",
        "sub-02/anat/._sub-02_T1w.nii.gz": "",
        "sourcedata/sub-03/anat/sub-03_T1w.nii.gz": "",
    }
    write(root, scans("sub-01") | scans("sub-02") | damage)
    (link := root / "sub-01/anat/sub-01_T1w.nii.gz").unlink()
    link.symlink_to("../../.git/annex/objects/absent")
    first, second = study_of(root).index.sessions.values()
    assert "datalad get" in first.t1w.problem and "datalad get" in second.dwi[0].scan.problem
    assert "line 1: not valid JSON" in first.bold[0].scan.problem
    assert first.dwi[0].scan.problem is second.t1w.problem is None


@pytest.mark.parametrize(
    ("sessions", "dates", "settings", "donor"),
    [
        (("M000", "M003", "M012"), None, {}, "M000"),
        (("M000", "M009", "M012"), None, {}, "M012"),
        (("M000", "M012", "M024"), None, {}, None),
        (("M000", "M012", "M036"), None, {"max_gap_days": 400}, "M000"),
        (("a", "b", "c"), ("2020-01-01", "2021-06-01T10:00:00", "2021-07-01"), {}, "c"),
        (("a", "b", "c"), None, {}, None),
        (("w1", "w2", "w3"), None, {}, None),
        (("a", "b", "c"), None, {"max_gap_days": None}, "a"),
    ],
)
def test_a_t1w_is_borrowed_only_within_a_known_gap(tmp_path, sessions, dates, settings, donor):
    for session, pattern in zip(sessions, (T1W, BOLD, T1W), strict=True):
        write(tmp_path, scans(f"sub-01_ses-{session}", pattern))
    if dates:
        rows = (f"ses-{session} {date}" for session, date in zip(sessions, dates, strict=True))
        write(tmp_path, {"sub-01/sub-01_sessions.tsv": tsv("session_id acq_time", *rows)})
    t1w = get_session(tmp_path, f"sub-01_ses-{sessions[1]}", **settings).t1w
    assert (t1w and t1w.entities["ses"]) == donor


def test_a_t1w_that_has_no_content_is_not_borrowed(tmp_path):
    for session, pattern in (("m0", T1W), ("m1", BOLD), ("m4", T1W)):
        write(tmp_path, scans(f"sub-01_ses-{session}", pattern))
    write(tmp_path, {"sub-01/ses-m0/anat/sub-01_ses-m0_T1w.nii.gz": "/annex/objects/absent"})
    assert get_session(tmp_path, "sub-01_ses-m1").t1w.entities["ses"] == "m4"


def test_roots_with_clashing_ids_keep_their_subjects_apart(tmp_path):
    roots = [
        write(tmp_path / "GU_1" / "bids", scans("sub-01") | scans("sub-02")),
        write(tmp_path / "Zürich" / "bids", scans("sub-01")),
    ]
    index = study_of(roots).index
    assert {entry.participant_id: entry.facts["site"] for entry in index.entries} == {
        "sub-GU1+01": "GU_1",
        "sub-02": "GU_1",
        "sub-Zurich+01": "Zürich",
    }
    assert index.sessions["sub-Zurich+01"].t1w.path.is_relative_to(roots[1])


def test_a_directory_of_roots_is_answered_with_the_roots(tmp_path):
    write(tmp_path / "NYU", scans("sub-01"))
    assert f"`bids` in the config: {tmp_path / 'NYU'}" in study_of(tmp_path).issues.errors[0]


def derivatives(root, pipeline, files):
    described = {"dataset_description.json": {"GeneratedBy": [{"Name": pipeline}]}}
    return write(root / "derivatives" / pipeline, described | files)


def fmriprep(root, *spaces):
    patterns = ["func/{}_task-rest_desc-confounds_timeseries.tsv"]
    for space in spaces:
        kinds = ("preproc_bold", "brain_mask")
        patterns += [f"func/{{}}_task-rest_space-{space}_desc-{kind}.nii.gz" for kind in kinds]
    anatomy = ("anat/{}_desc-preproc_T1w.nii.gz", "anat/{}_space-MNI152Lin_desc-preproc_T1w.nii.gz")
    return derivatives(
        root, "fMRIPrep", scans("sub-01_ses-1", *patterns) | scans("sub-01", *anatomy)
    )


def test_fmriprep_and_qsiprep_join_into_one_labelled_session(tmp_path):
    write(tmp_path, {"participants.tsv": tsv("participant_id diagnosis", "sub-01 AD")})
    diffusion = (
        "dwi/{}_space-ACPC_desc-preproc_dwi.nii.gz",
        "dwi/{}_space-ACPC_desc-brain_mask.nii",
    )
    roots = [
        fmriprep(tmp_path, "MNI152NLin2009cAsym", "T1w"),
        derivatives(tmp_path, "qsiprep", scans("sub-01_ses-1", *diffusion)),
    ]
    index = study_of(roots).index
    ((entry,), (found,)) = index.entries, index.sessions.values()
    ((bold,), (dwi,)) = found.bold, found.dwi
    assert (entry.stem, entry.facts) == ("sub-01_ses-1", {"diagnosis": "AD"})
    assert names([found.t1w]) == ["sub-01_desc-preproc_T1w"]
    assert (bold.scan.preprocessed_by, dwi.scan.preprocessed_by) == ("fMRIPrep", "QSIPrep")
    assert "space-T1w" in bold.scan.path.name
    assert set(bold.scan.companions) == {"confounds"}
    assert set(dwi.scan.companions) == {"bval", "bvec"}


def test_a_template_space_bold_is_used_when_there_is_no_other(tmp_path):
    (run,) = get_session(
        fmriprep(tmp_path, "MNIPediatricAsym", "MNI152NLin6Asym"), "sub-01_ses-1"
    ).bold
    assert run.scan.entities["space"] == "MNI152NLin6Asym"


def test_another_datasets_derivatives_are_other_subjects(tmp_path):
    here, there = (write(tmp_path / site, scans("sub-01_ses-1")) for site in "AB")
    index = study_of([here, fmriprep(there, "T1w")]).index
    assert list(index.sessions) == ["sub-A+01_ses-1", "sub-B+01_ses-1"]


def test_each_sites_derivatives_join_its_own_raw_scans(tmp_path):
    roots = [write(tmp_path / site / "rawdata", scans("sub-01_ses-1")) for site in "AB"]
    index = study_of([*roots, *(fmriprep(root.parent, "T1w") for root in roots)]).index
    assert list(index.sessions) == ["sub-A+01_ses-1", "sub-B+01_ses-1"]
    for site, found in zip("AB", index.sessions.values(), strict=True):
        assert found.bold[0].scan.path.is_relative_to(tmp_path / site / "derivatives")
        assert found.dwi[0].scan.path.is_relative_to(tmp_path / site / "rawdata")
