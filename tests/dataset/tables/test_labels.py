"""Labels reach the right subject and session, and tasks follow from them without a guess."""

import pytest
import yaml

from cdhgc.dataset.settings import Task
from cdhgc.dataset.tasks import derive_tasks
from cdhgc.errors import InputError
from tests.studies import facts, labelled_bids, scans, study_of, tsv, write


def with_table(root, subjects, *rows):
    files = {name: "" for subject in subjects for name in scans(subject)}
    return write(root, files | {"participants.tsv": tsv(*rows)})


def test_rows_join_by_id_whatever_their_order_prefix_or_lost_zeros(tmp_path):
    rows = ("participant_id diagnosis", "3 MCI", "002 NC", "SUB-001 AD")
    study = study_of(with_table(tmp_path, ["sub-001", "sub-002", "sub-003"], *rows))
    assert facts(study, "diagnosis") == {"sub-001": "AD", "sub-002": "NC", "sub-003": "MCI"}
    assert "read 3 as sub-003" in study.issues.notes[0]


def test_an_id_that_could_mean_two_subjects_labels_neither(tmp_path):
    rows = ("participant_id diagnosis", "1 AD", "sub-02 NC")
    study = study_of(with_table(tmp_path, ["sub-01", "sub-001", "sub-02"], *rows))
    assert facts(study, "diagnosis") == {"sub-001": None, "sub-01": None, "sub-02": "NC"}
    assert "1 (line 2)" in study.issues.notes[0]


def test_contradictory_rows_stop_training_but_not_imaging(tmp_path):
    rows = ("participant_id diagnosis", "sub-01 AD", "01 NC")
    issues = study_of(with_table(tmp_path, ["sub-01"], *rows)).issues
    assert "lines 2, 3" in issues.label_errors[0] and not issues.errors


def test_each_session_has_its_own_label_and_a_blank_is_never_filled(tmp_path):
    stems = [f"sub-01_ses-{name}" for name in ("M000", "M006", "M012", "M024")]
    with_table(tmp_path, stems, "participant_id diagnosis sex", "sub-01 CN female")
    rows = ("session_id diagnosis age", "ses-M000 MCI 70,5", "ses-M006 n/a 71", "M012 AD 89+")
    study = study_of(write(tmp_path, {"sub-01/sub-01_sessions.tsv": tsv(*rows)}), tasks={})
    assert list(facts(study, "diagnosis").values()) == ["MCI", None, "AD", None]
    assert list(facts(study, "age").values()) == [70.5, 71, 89, None]
    assert set(facts(study, "sex").values()) == {"F"}
    assert study.label_files["diagnosis"] == {"sessions.tsv"}


@pytest.mark.parametrize(
    "order", [("2", "10"), ("bl", "m06", "m12"), ("pre", "post"), ("d0099", "wk20")]
)
def test_sessions_are_in_order_of_time(tmp_path, order):
    write(tmp_path, {name: "" for label in order for name in scans(f"sub-01_ses-{label}")})
    assert [e.session_id for e in study_of(tmp_path).index.entries] == [f"ses-{s}" for s in order]


def test_spellings_of_one_site_are_one_site(tmp_path):
    rows = ("participant_id site", "01 Zürich", "02 ZU\N{COMBINING DIAERESIS}RICH.")
    study = study_of(with_table(tmp_path, ["sub-01", "sub-02"], *rows))
    assert set(facts(study, "site").values()) == {"Zürich"}


def test_a_labels_table_replaces_the_datasets_labels(tmp_path):
    root = labelled_bids(tmp_path / "bids", ["AD", "NC", "NC"])
    write(tmp_path, {"labels.csv": "Subject;Diagnosis\n01;CN\n02;AD\n"})
    study = study_of(root, labels=str(tmp_path / "labels.csv"))
    assert list(facts(study, "diagnosis").values()) == ["CN", "AD", None]


def test_adnis_session_codes_find_clinicas_sessions(tmp_path):
    stems = [f"sub-01_ses-{name}" for name in ("M000", "M006", "M012")]
    root = with_table(tmp_path / "bids", stems, "participant_id diagnosis_sc", "sub-01 CN")
    write(tmp_path, {"dx.tsv": tsv("subject session diagnosis", "01 m06 AD", "01 bl MCI")})
    study = study_of(root, labels=str(tmp_path / "dx.tsv"), tasks={})
    assert list(facts(study, "diagnosis").values()) == ["MCI", "AD", None]


def test_a_labels_table_needs_the_site_to_tell_clashing_ids_apart(tmp_path):
    roots = [write(tmp_path / site, scans("sub-01")) for site in "AB"]
    labels = str(tmp_path / "labels.tsv")
    write(tmp_path, {"labels.tsv": tsv("participant_id diagnosis", "sub-01 AD")})
    assert "sub-A+01, sub-B+01" in study_of(roots, labels=labels).issues.label_errors[0]
    write(tmp_path, {"labels.tsv": tsv("participant_id site diagnosis", "01 B AD", "01 A NC")})
    assert facts(study_of(roots, labels=labels), "diagnosis") == {
        "sub-A+01": "NC",
        "sub-B+01": "AD",
    }


def test_abide2_needs_its_positive_class_named(tmp_path):
    table = b"participant_id\tdx_group\tage_at_scan \tnote\n29006\t1\t8.5\t\xb0\n29007\t2.0\t9\t\n"
    roots = [write(tmp_path / "GU_1", scans("sub-29006") | scans("sub-29007"))]
    roots.append(write(tmp_path / "no_table", scans("sub-28000")))
    (roots[0] / "participants.tsv").write_bytes(table)
    assert "dx_group" in study_of(roots).issues.notes[0] and not study_of(roots).tasks
    tasks = {"asd_vs_nc": {"column": "DX_GROUP", "positive": 1, "negative": 2}}
    study = study_of(roots, tasks=tasks, columns={"age": "age_at_scan"})
    assert not study.issues.label_errors
    assert list(facts(study, "age").values()) == [8.5, 9, None]


def test_tasks_are_each_group_against_controls_and_ad_against_mci():
    assert derive_tasks(["AD", "CN", "MCI", "CN", "cn"]) == {
        "ad_vs_cn": Task(("AD",), ("CN",)),
        "mci_vs_cn": Task(("MCI",), ("CN",)),
        "ad_vs_mci": Task(("AD",), ("MCI",)),
    }


@pytest.mark.parametrize("values", [["1", "2"], ["0", "1"], ["AD", "NC", "CN"], ["AD", "MCI"]])
def test_the_positive_class_is_never_guessed(values):
    with pytest.raises(InputError, match=r"(?s)tasks:.*positive:") as error:
        derive_tasks(values)
    assert all(f"{value} (1" in str(error.value) for value in values)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"positive": "MCI", "negative": "NC"}, "nobody has diagnosis = MCI. The column holds AD"),
        ({"positive": "AD", "negative": "NC", "column": "dx"}, "The tables have: diagnosis"),
        ({"positive": "AD", "negative": ["NC", "ad"]}, "both positive and negative"),
    ],
)
def test_a_task_that_the_labels_cannot_meet_is_explained(tmp_path, task, message):
    study = study_of(labelled_bids(tmp_path, ["AD", "NC"]), tasks={"t": task})
    assert message in study.issues.label_errors[0]


def test_participants_and_overrule_must_name_subjects_who_exist(tmp_path):
    root = labelled_bids(tmp_path, ["AD", "NC", "NC"])
    overrule = {"01": "include", "sub-03": {"sc": "exclude"}}
    study = study_of(root, participants=[1, "sub-03", "sub-04"], overrule=overrule)
    assert list(study.index.sessions) == ["sub-01", "sub-03"]
    assert study.overruled == {
        ("sub-01", "fc"): "include",
        ("sub-01", "sc"): "include",
        ("sub-03", "sc"): "exclude",
    }
    assert study.issues.errors == [
        "participants: the study has no sub-04. It has sub-01, sub-02, sub-03."
    ]


def test_an_id_that_yaml_took_for_octal_selects_nobody_else(tmp_path):
    write(tmp_path, scans("sub-008") | scans("sub-010"))
    study = study_of(tmp_path, **yaml.safe_load("participants: [010]"))
    assert "8 could mean sub-010" in study.issues.errors[0]
