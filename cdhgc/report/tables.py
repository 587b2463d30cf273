"""A table as the page shows it, and as TSV and LaTeX for a manuscript."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cdhgc.dataset.files import write_table, write_text
from cdhgc.report import text

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\N{MINUS SIGN}": "$-$",
        "\N{EN DASH}": "--",
        "†": r"\dag{}",
    }
)


@dataclass(frozen=True, slots=True)
class Cell:
    """A cell with a `key` is a number, and sorts by it. `bar` is (low, value, high) from 0 to 1."""

    text: str
    key: float | None = None
    detail: str = ""
    link: str = ""
    style: str = ""
    bar: tuple[float, float, float] | None = None

    @property
    def sort_key(self) -> str:
        return "" if pd.isna(self.key) else f"{self.key:.7g}"


@dataclass(frozen=True)
class Table:
    """`data` holds the same rows unrounded, if the table is to be exported."""

    headings: Sequence[str]
    rows: list[list[Cell]]
    caption: str = ""
    data: pd.DataFrame | None = None


def format_number_cell(value: float, spec: str = ".2f", style: str = "") -> Cell:
    return Cell(text.format_number(value, spec), float(value), style=style)


def format_estimate(value: float, low: float, high: float) -> Cell:
    return Cell(text.format_number(value), float(value), text.format_interval(low, high))


def format_significance(value: float) -> Cell:
    return Cell(text.format_p_value(value), float(value), style="strong" if value < 0.05 else "")


def export_table(table: Table, stem: Path, about: dict[str, Any], title: str) -> None:
    """Write STEM.tsv, with `about` as further columns, and STEM.tex."""
    assert table.data is not None
    write_table(Path(f"{stem}.tsv"), table.data.assign(**about))
    write_text(Path(f"{stem}.tex"), _format_latex_table(table, f"{title}. {table.caption}"))


def escape_latex(value: str) -> str:
    return value.translate(_LATEX)


def _get_latex_column(cell: Cell) -> str:
    return "p{5cm}" if cell.style == "wrap" else "l" if cell.key is None else "r"


def _format_latex_table(table: Table, caption: str) -> str:
    shown = [column for column, cell in enumerate(table.rows[0]) if cell.bar is None]
    align = "".join(_get_latex_column(table.rows[0][column]) for column in shown)

    def line(texts: Sequence[str]) -> str:
        return " & ".join(escape_latex(texts[column]) for column in shown) + r" \\"

    body = [
        line([f"{cell.text} ({cell.detail})" if cell.detail else cell.text for cell in row])
        for row in table.rows
    ]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{align}}}",
        r"\toprule",
        line(table.headings),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
