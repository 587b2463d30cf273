import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.report import text
from cdhgc.report.tables import Cell, Table, escape_latex, export_table, format_estimate


def test_exports_keep_text_as_text_and_numbers_as_numbers(tmp_path):
    names = ["=1+1", "<b>=1+1", " @SUM(A1)", "-2+3", "a\t=1", "50% of_$x"]
    rows = [[Cell(name), format_estimate(-0.25, -0.5, 0.1)] for name in names]
    table = Table(["Name", "t"], rows, "A caption.", pd.DataFrame({"name": names, "t": -0.25}))
    export_table(table, tmp_path / "v1.2", {"positive": "+1+1"}, "A & B")
    read = pd.read_csv(tmp_path / "v1.2.tsv", sep="\t", dtype={"positive": str})
    assert read["name"].tolist() == ["'=1+1", "<b>=1+1", "' @SUM(A1)", "'-2+3", *names[4:]]
    assert (read["t"] == -0.25).all()
    assert (read["positive"] == "'+1+1").all()
    latex = (tmp_path / "v1.2.tex").read_text()
    assert r"\caption{A \& B. A caption.}" in latex
    assert r"50\% of\_\$x & $-$0.25 ($-$0.50 to 0.10) \\" in latex


@given(st.text("ab \\{}$&#^_%~<>|[]*\n"))
def test_no_character_keeps_a_meaning_in_latex(label):
    plain = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "?", escape_latex(label))
    assert re.fullmatch("[ab ?]*", plain)
    assert len(plain) == len(label)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (text.format_number(-0.001), "0.00"),
        (text.format_number(np.nan), "n/a"),
        (text.format_number(0.3, "+.2f"), "+0.30"),
        (text.format_probability(0.9999), ">0.99"),
        (text.format_p_equals(1e-9, "q"), "q < 0.001"),
        (text.format_p_value(0.0496), "0.050"),
        (text.format_value(123456.0), "123,456"),
        (text.format_value("007"), "007"),
        (text.format_list("abc"), "a, b and c"),
    ],
)
def test_numbers_read_well(shown, expected):
    assert shown == expected
