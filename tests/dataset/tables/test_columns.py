"""Covariates and dates are read under the names and in the forms that real cohorts use."""

import pytest

from cdhgc.planning.check import check_study
from tests.studies import facts, plan_of, scans, study_of, tsv, write, write_matrix_table


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("SITE_ID AGE_AT_SCAN SEX", "NYU 9.5 1", {"site": "NYU", "age": 9.5, "sex": "1"}),
        ("SITEID AGE PTGENDER", "011 71 Male", {"site": "011", "age": 71, "sex": "M"}),
        ("Scanner ageAtEntry M/F", "3.0T 71 F", {"scanner": "3.0T", "age": 71, "sex": "F"}),
        ("Gender Age", "F 22-25", {"age": 23.5, "sex": "F"}),
        ("Age Age_in_Yrs", "22-25 22", {"age": 22}),
        ("interview_age site_id_l", "126 site02", {"age": 10.5, "site": "site02"}),
        ("54-2.0 21003-2.0 31-0.0", "11025 64 0", {"site": "11025", "age": 64, "sex": "0"}),
        ("p54_i2 p21003_i2 p31", "11025 64 Female", {"site": "11025", "age": 64, "sex": "F"}),
        ("Centre Manufacturer", "Oslo GE", {"site": "Oslo", "manufacturer": "GE"}),
        ("imaging_center", "Oslo", {"site": "Oslo"}),
        ("site age sex", "NA -9999 -9999", {"site": "NA"}),
        ("site age sex", "n/a 999 NA", {}),
        ("site age", "-9999 -4", {}),
    ],
)
@pytest.mark.parametrize("is_bids", [False, True])
def test_covariates_are_found_under_usual_names(tmp_path, header, values, expected, is_bids):
    rows = f"participant_id {header}", f"sub-01 {values}"
    if is_bids:
        source = write(tmp_path, scans("sub-01") | {"participants.tsv": tsv(*rows)})
    else:
        source = write_matrix_table(tmp_path / "table.tsv", *rows)
    study = study_of(source)
    assert not study.issues.label_errors
    assert study.index.entries[0].facts == expected


def test_configured_column_outranks_usual_name(tmp_path):
    table = write_matrix_table(tmp_path / "t.tsv", "id site Place Gender", "01 A B F")
    study = study_of(table, columns={"site": "place"})
    assert facts(study, "site") == {"sub-01": "B"}
    assert "Columns used: site from `Place`, sex from `Gender`." in check_study(
        study, with_labels=True
    )


def test_label_column_is_not_audited_under_its_role(tmp_path):
    table = write_matrix_table(tmp_path / "t.tsv", "id Gender", "01 F", "02 M")
    plan = plan_of(table, tasks={"t": {"column": "Gender", "positive": "F", "negative": "M"}})
    assert [entry.facts for entry, _ in plan.steps("assemble")[0].job.sessions] == [{}, {}]


def read_days(directory, dates, column="acq_time"):
    """Three subjects' sessions `a` and `b`, each subject with a sessions.tsv of their own."""
    for number, (first, second) in enumerate(zip(dates[::2], dates[1::2], strict=True)):
        table = f"session_id\t{column}\nses-a\t{first}\nses-b\t{second}\n"
        files = scans(f"sub-{number}_ses-a") | scans(f"sub-{number}_ses-b")
        write(directory, files | {f"sub-{number}/sub-{number}_sessions.tsv": table})
    study = study_of(directory)
    return [(entry.session_id, entry.day) for entry in study.index.entries[:2]], study.issues


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-03-02T10:00:00", "2024-02-03"],
        ["02/03/2024", "03/02/2024", "25/01/2024", "26/01/2024"],
        ["03/02/2024", "02/03/2024", "01/25/2024", "01/26/2024"],
        ["2/3/24 10:00", "3/2/24 09:30", "25/1/24", "26/1/24"],
        ["02.03.2024", "03.02.2024"],
        ["2 Mar 2024", "February 3, 2024"],
        ["45353", "45325"],
    ],
)
@pytest.mark.parametrize("column", ["acq_time", "EXAMDATE"])
def test_dates_order_sessions_in_any_form(tmp_path, dates, column):
    days, issues = read_days(tmp_path, dates, column)
    assert days == [("ses-b", 0), ("ses-a", 28)] and not issues.errors


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["02/03/2024", "03/02/2024"], "line 2: '02/03/2024' is ambiguous"),
        (["02/03/2024", "03/02/2024", "25/01/2024", "01/26/2024"], "2024-02-03 or 2024-03-02"),
        (["2024-02-30", "2024-03-01"], "is not a valid date"),
    ],
)
def test_unclear_dates_are_refused(tmp_path, dates, message):
    assert message in read_days(tmp_path, dates)[1].errors[0]


def test_date_of_subject_does_not_date_its_sessions(tmp_path):
    table = {"participants.tsv": tsv("participant_id scan_date", "sub-01 2024-01-31")}
    write(tmp_path, scans("sub-01_ses-M000") | scans("sub-01_ses-M024") | table)
    assert [entry.day for entry in study_of(tmp_path).index.entries] == [0, 730]


def test_whole_numbers_with_decimal_point_are_ids(tmp_path):
    table = write_matrix_table(tmp_path / "t.tsv", "id session_id", "7.0 2.0")
    assert study_of(table).index.entries[0].stem == "sub-7_ses-2"


def test_day_first_session_labels_are_dates(tmp_path):
    rows = "id session_id", "01 01/03/2024", "01 20/02/2024"
    entries = study_of(write_matrix_table(tmp_path / "t.tsv", *rows)).index.entries
    assert [(e.session_id, e.day) for e in entries] == [("ses-20022024", 0), ("ses-01032024", 10)]
