"""Convert the sheets of an .xlsx workbook to tab-separated lines."""

import re
import zipfile
from pathlib import Path

import pandas as pd

from cdhgc.dataset.reading import MAX_TEXT_MB, read_lines, require_readable, translate_reader_errors
from cdhgc.errors import InputError


def read_sheets(path: Path) -> list[list[str]]:
    """The lines of each sheet of a workbook. A text file has one sheet."""
    if path.suffix.lower() != ".xlsx":
        return [read_lines(path)]
    require_readable(path, MAX_TEXT_MB)
    with translate_reader_errors(path):
        with zipfile.ZipFile(path) as archive:
            unpacked_mb = sum(member.file_size for member in archive.infolist()) / 10**6
        if unpacked_mb > MAX_TEXT_MB:
            raise InputError(
                f"{path}: found {unpacked_mb:,.0f} MB when unpacked, expected at most "
                f"{MAX_TEXT_MB} MB. Save the table as .tsv."
            )
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    return [_format_lines(sheet) for sheet in sheets.values() if sheet.size] or [[""]]


def _format_lines(sheet: pd.DataFrame) -> list[str]:
    return ["\t".join(map(_format_cell, row)) for row in sheet.to_numpy()]


def _format_cell(value: object) -> str:
    text = re.sub(r"[\t\r\n]", " ", str(value))
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
