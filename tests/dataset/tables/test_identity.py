"""Which rows are one subject, and which subjects must share a fold."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.dataset.tables.identifiers import Matcher
from tests.studies import facts, scans, study_of, tsv, write, write_matrix_table


def list_groups(study):
    """The sets of two or more subjects that share a fold."""
    groups = {}
    for entry in study.index.entries:
        groups.setdefault(entry.facts.get("fold_group"), set()).add(entry.participant_id[4:])
    return sorted(sorted(members) for key, members in groups.items() if key)


def list_stems(study):
    assert not study.issues.errors
    return [entry.stem for entry in study.index.entries]


@given(st.lists(st.tuples(*[st.integers(0, 12)] * 2), min_size=2, max_size=2, unique=True))
def test_matcher_never_joins_different_numbers(pairs):
    (site, number), other = pairs
    match = Matcher([f"sub-{site}_{number}"])
    assert match(f"{site:03}-{number:04}") == f"sub-{site}_{number}"
    assert match("{}_{}".format(*other)) is None
    assert match(f"{site}{number}") is None


@pytest.mark.parametrize(
    ("own", "listed", "is_same"),
    [
        ("11_1", "1_11", False),
        ("11_1", "111", False),
        ("111", "1_11", False),
        ("1.11", "11.1", False),
        ("A1", "\N{CYRILLIC CAPITAL LETTER BE}A1", False),
        ("11_1", "sub-111", True),
        ("002_S_0295", "2s295", True),
    ],
)
def test_labels_join_only_the_same_subject(tmp_path, own, listed, is_same):
    table = write_matrix_table(tmp_path / "t.tsv", "id", own, "2_0")
    write(tmp_path, {"labels.tsv": tsv("id diagnosis", f"{listed} AD", "2_0 NC")})
    study = study_of(table, labels=str(tmp_path / "labels.tsv"))
    assert list(facts(study, "diagnosis").values()) == ["AD" if is_same else None, "NC"]


@pytest.mark.parametrize(
    ("listed", "expected"), [(["11_1"], "AD"), (["11_1", "1_11"], None), (["1_11", "7", "8"], None)]
)
def test_bids_label_takes_punctuated_id_only_if_unambiguous(tmp_path, listed, expected):
    table = tsv("participant_id diagnosis", *(f"{each} AD" for each in listed))
    study = study_of(write(tmp_path, scans("sub-111") | {"participants.tsv": table}))
    assert facts(study, "diagnosis") == {"sub-111": expected}


def test_ids_with_one_bids_label_stay_apart(tmp_path):
    study = study_of(write_matrix_table(tmp_path / "t.tsv", "id", "11_1", "1_11"))
    assert list_stems(study) == ["sub-11+1", "sub-1+11"] and not list_groups(study)


def test_leading_zero_variants_are_reported_and_share_fold(tmp_path):
    study = study_of(write_matrix_table(tmp_path / "t.tsv", "id", "007", "7", "8"))
    assert "007 and 7" in study.issues.notes[0]
    assert list_groups(study) == [["007", "7"]]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["sub-01_ses-1", "sub-01_ses-2"], ["sub-01_ses-1", "sub-01_ses-2"]),
        (["ann_ses-pre", "ann_ses-post"], ["sub-ann_ses-pre", "sub-ann_ses-post"]),
        (["S1-Visit1", "S1-Visit2"], ["sub-S1_ses-Visit1", "sub-S1_ses-Visit2"]),
        (["OAS2_01_MR1", "OAS2_01_MR2"], ["sub-OAS201_ses-MR1", "sub-OAS201_ses-MR2"]),
        (["01_ses-1_run-1", "01_ses-1_run-2"], ["sub-01_ses-1run1", "sub-01_ses-1run2"]),
        (["control_MR1", "control_MR2"], ["sub-controlMR1", "sub-controlMR2"]),
    ],
)
def test_session_suffix_of_id_becomes_session(tmp_path, ids, expected):
    table = write_matrix_table(tmp_path / "t.tsv", "id", *ids)
    write(tmp_path, {"labels.tsv": tsv("id diagnosis", f"{ids[0]} NC", f"{ids[1]} AD")})
    study = study_of(table, labels=str(tmp_path / "labels.tsv"))
    assert facts(study, "diagnosis") == dict(zip(expected, ["NC", "AD"], strict=True))


@pytest.mark.parametrize(
    ("first", "second", "stems", "shares_fold"),
    [
        ("id site session|01 A 1", "id Centre session|1 a 2", "01_ses-1 01_ses-2", False),
        ("id site|01 A", "id site|01 A", "01_ses-one 01_ses-two", False),
        ("id session|01 1", "id session|01 2", "01_ses-1 01_ses-2", False),
        ("id|01", "id|01", "one+01 two+01", True),
        ("id sex|01 F", "id sex|01 M", "one+01 two+01", False),
        ("id site session|01 A 1", "id site session|01 B 2", "one+01_ses-1 two+01_ses-2", False),
    ],
)
def test_id_in_two_tables(tmp_path, first, second, stems, shares_fold):
    contents = {"one": first, "two": second}
    tables = [write_matrix_table(tmp_path / f"{n}.tsv", *t.split("|")) for n, t in contents.items()]
    study = study_of(tables)
    assert list_stems(study) == [f"sub-{stem}" for stem in stems.split()]
    assert bool(list_groups(study)) == shares_fold
    assert not list_groups(study_of(tables, evaluation={"split": "site"}))


def test_id_in_two_bids_roots_of_one_site_shares_fold(tmp_path):
    files = scans("sub-01") | {"participants.tsv": tsv("participant_id site", "sub-01 Oslo")}
    roots = [write(tmp_path / name, files) for name in ("one", "two")]
    assert list_groups(study_of(roots)) == [["one+01", "two+01"]]


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("Mother_ID Father_ID", ["7 8", "7 9", "5 9", "6 n/a"], [["1", "2", "3"]]),
        ("mother_id", ["n/a", "1", "n/a", "n/a"], [["1", "2"]]),
        ("twin_id", ["2", "1", "n/a", "n/a"], [["1", "2"]]),
        ("twin_id", ["1", "1", "3", "3"], [["1", "2"], ["3", "4"]]),
        ("family_id", ["NA", "NA", "-1", "-1"], []),
        ("family", ["yes", "yes", "no", "no"], []),
        ("family_id twin", [f"{n // 2 + 1} {n % 2 + 1}" for n in range(14)], 7),
        ("family_id", ["0"] * 8 + ["5"] * 2, [["10", "9"]]),
    ],
)
def test_kinship_columns_link_relatives_only(tmp_path, header, values, expected):
    rows = (f"{number} {value}" for number, value in enumerate(values, 1))
    groups = list_groups(study_of(write_matrix_table(tmp_path / "t.tsv", f"id {header}", *rows)))
    assert (len(groups) if isinstance(expected, int) else groups) == expected


def test_configured_group_column_is_read_from_bids_and_must_exist(tmp_path):
    table = tsv("participant_id Litter", "01 a", "02 A", "03 b")
    write(tmp_path, scans("sub-01") | scans("sub-02") | scans("sub-03"))
    write(tmp_path, {"participants.tsv": table})
    assert list_groups(study_of(tmp_path, columns={"group": "litter"})) == [["01", "02"]]
    assert "columns.group" in study_of(tmp_path, columns={"group": "x"}).issues.label_errors[0]
