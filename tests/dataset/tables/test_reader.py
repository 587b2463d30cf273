import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.dataset.tables.join import read_subject_rows
from cdhgc.errors import InputError

CLEAN = [
    {"participant_id": "sub-01", "diagnosis": "AD", "age_at_scan": "71"},
    {"participant_id": "sub-02", "diagnosis": None, "age_at_scan": "68"},
]


def read(tmp_path, content):
    path = tmp_path / "participants.tsv"
    path.write_bytes(content)
    return [row.cells for row in read_subject_rows(path)]


@pytest.mark.parametrize(
    "content",
    [
        b"participant_id\tdiagnosis\tage_at_scan\nsub-01\tAD\t71\nsub-02\tn/a\t68\n",
        b"\xef\xbb\xbfparticipant_id;diagnosis;age_at_scan\r\nsub-01;AD;71\r\nsub-02;;68\r\n",
        b"participant_id,diagnosis,age_at_scan\rsub-01,AD,71\rsub-02,NA,68",
        b'"participant_id", "diagnosis", "age_at_scan"\n"sub-01", "AD", 71\n"sub-02", "", 68\n',
        b"Participant ID\t DIAGNOSIS\tage_at_scan \n sub-01 \tAD \t71\nsub-02\t-\t68\n",
        b"Clinic export, M\xfcller\n\nparticipant_id;diagnosis;age_at_scan;\n;;;\n"
        b"sub-01;AD;71;\n\nsub-02;N/A;68;\n;;;\n",
        b"participant_id  diagnosis  age_at_scan\nsub-01          AD         71\nsub-02  n/a  68\n",
        b"subject\tdiagnosis\tage_at_scan\nsub-01\tAD\t71\n"
        b"subject\tdiagnosis\tage_at_scan\nsub-02\t\t68\n",
    ],
    ids=["clean", "bom", "cr", "quoted", "padded", "title", "aligned", "concatenated"],
)
def test_a_table_as_subjects_save_it_reads_as_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


def test_a_latin1_name_does_not_disturb_its_row(tmp_path):
    (row,) = read(tmp_path, b"participant_id\tname\tdiagnosis\nsub-01\tJos\xe9\tAD\n")
    assert row["diagnosis"] == "AD"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sub-01\tAD\nsub-02\tNC\n", "line 1: found 'sub-01.*expected a header"),
        (b"participant_id,age\nsub-01,71,5\n", "line 2: found 3 cells under 2"),
        (b"participant_id\tdx\tDX\n", "repeats dx"),
        (b'participant_id\tdx\nsub-01\t"AD\nsub-02\tNC\n', "line 2.*quotation"),
        (b"participant_id\tdx\nsub-01\tAD\n\tNC\n", "line 3 has values but no participant_id"),
        (bytes(range(256)), "expected (text|a header)"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@given(st.text('ab1\t;, "\r\n\0é', max_size=60))
def test_any_text_gives_rows_or_a_named_error(tmp_path_factory, body):
    try:
        rows = read(tmp_path_factory.mktemp("table"), f"participant_id\tdx\n{body}".encode())
    except InputError as error:
        assert "participants.tsv" in str(error)
    else:
        assert all(row["participant_id"] for row in rows)


@pytest.mark.parametrize("row_count", [2, 20, 300])
@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (("Mölndal", "Målndal"), "latin-1"),
        (("São Paulo", "Genève"), "latin-1"),
        (("Москва", "Казань"), "cp1251"),
        (("здоров", "болен"), "cp1251"),
        (("Mölndal", "Москва"), "utf-16"),
        (("Mölndal", "Målndal"), "utf-16-le"),
        (("м", "ж"), "utf-8"),
    ],
)
def test_encodings_give_utf8_result(tmp_path, names, encoding, row_count):
    expected = [names[2 * number // row_count] for number in range(row_count)]
    lines = (f"sub-{number}\tAD\t{name}\t{number}.npy" for number, name in enumerate(expected))
    text = "\r\n".join(["participant_id\tdiagnosis\tsite\tfc", *lines])
    assert [row["site"] for row in read(tmp_path, text.encode(encoding))] == expected


def test_workbook_gives_text_table_result(tmp_path):
    table = pd.DataFrame(CLEAN).astype({"age_at_scan": int})
    with pd.ExcelWriter(path := tmp_path / "labels.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Exported by the clinic"]}).to_excel(workbook, sheet_name="about")
        table[:1].to_excel(workbook, sheet_name="site 1", index=False, startrow=2)
        table[1:].to_excel(workbook, sheet_name="site 2", index=False)
    assert [row.cells for row in read_subject_rows(path)] == CLEAN
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"labels\.xlsx cannot be read"):
        read_subject_rows(path)


@pytest.mark.parametrize(
    "footer", ["Total\t2\t139", "TOTAL:\t\t139", "\tTotal\t139", "Mean\t\t69.5\nSD\t\t2.1"]
)
def test_summary_rows_are_skipped(tmp_path, footer):
    text = f"participant_id\tdiagnosis\tage_at_scan\nsub-01\tAD\t71\nsub-02\t\t68\n{footer}\n"
    assert read(tmp_path, text.encode()) == CLEAN


def test_subject_named_like_statistic_is_kept(tmp_path):
    rows = read(tmp_path, b"participant_id\tfc\nSD\tn/a\nMean\tmean.npy\n")
    assert [row["participant_id"] for row in rows] == ["SD", "Mean"]
