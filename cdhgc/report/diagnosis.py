"""The pages of `cdhgc predict`: one for each diagnosed subject, and a list of them all."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from itertools import compress
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from cdhgc.dataset.files import read_table
from cdhgc.report import brain, text
from cdhgc.report.html import make_data_uri, write_page
from cdhgc.report.results import Row, list_stems
from cdhgc.report.tables import Cell, Table
from cdhgc.study.evaluation.summary import get_class_names

TOP = 10


@dataclass(frozen=True)
class Panel:
    """One view of the brain, in SVG's units: millimetres rightwards and downwards."""

    title: str
    uri: str
    box: tuple[float, float, float, float]
    nodes: list[Row]


def write_pages(output_directory: Path, *, simulated: bool = False) -> None:
    """Write predictions.html and report/diagnoses/ from the files that `cdhgc predict` left."""
    model = json.loads((output_directory / "model.json").read_bytes())
    table = read_table(output_directory / "predictions.tsv", ("prediction", "reason", "note"))
    positive, negative = get_class_names(model["task"])
    rows = table.replace({np.nan: None}).to_dict("records")
    subjects = dict(zip(list_stems(table), rows, strict=True))
    for subject in subjects.values():
        subject["note"] = strip_model_warnings(subject["note"], model["warnings"])
    evidence = read_table(output_directory / "regions.tsv")
    drivers, located = _select_top_evidence(evidence), brain.get_coordinates(evidence) is not None
    simulated |= bool(model["task"]["simulated"])
    scores = {row["metric"]: row for row in model["performance"]}
    common = {"model": model, "positive": positive, "negative": negative, "scores": scores}
    directory = output_directory / "report" / "diagnoses"
    for stem, subject in subjects.items():
        write_page(
            directory / f"{stem}.html",
            "diagnosis.html",
            simulated=simulated,
            stem=stem,
            subject=subject,
            regions=drivers[stem],
            panels=_build_panels(drivers[stem]) if located and drivers[stem] else [],
            **common,
        )
    write_page(
        output_directory / "predictions.html",
        "predictions.html",
        simulated=simulated,
        table=_build_index_table(subjects, positive),
        counts=table["prediction"].value_counts().to_dict(),
        **common,
    )


def strip_model_warnings(note: object, warnings: list[str]) -> str:
    """A subject's note without the model's warnings that end it, for where those are shown once."""
    return note.removesuffix(" ".join(warnings)).strip() if isinstance(note, str) else ""


def _select_top_evidence(evidence: pd.DataFrame) -> dict[str, list[Row]]:
    """Each session's regions with the most evidence, either way."""
    ranked = evidence.sort_values("evidence", key=np.abs, ascending=False, kind="stable")
    ranked["rank"] = ranked.groupby(["participant_id", "session_id"], dropna=False).cumcount() + 1
    top = ranked[(ranked["rank"] <= TOP) & (ranked["evidence"].abs() > 0)]
    drivers = defaultdict(list)
    for stem, row in zip(list_stems(top), top.to_dict("records"), strict=True):
        drivers[stem].append(row)
    return drivers


def _build_index_table(subjects: dict[str, Row], positive: str) -> Table:
    rows = []
    for stem, row in subjects.items():
        value, low, high = (
            np.nan if row[f"probability{end}"] is None else row[f"probability{end}"]
            for end in ("", "_low", "_high")
        )
        remarks = filter(None, (row["reason"], row["note"]))
        rows.append(
            [
                Cell(stem, link=f"report/diagnoses/{quote(stem)}.html"),
                Cell(row["prediction"] or "none", style="" if row["prediction"] else "absent"),
                Cell(text.format_probability(value), value, text.format_interval(low, high)),
                Cell("", value, bar=(low, value, high)),
                Cell(
                    text.format_value(row["in_training"]),
                    style="" if row["in_training"] else "absent",
                ),
                Cell(" ".join(remarks), style="wrap"),
            ]
        )
    headings = ["Subject", "Prediction", f"Probability of {positive}", "0 to 1", "In training"]
    return Table([*headings, "Remarks"], rows)


def _build_panels(regions: list[Row]) -> list[Panel]:
    points, panels = np.array([[row[axis] for axis in "xyz"] for row in regions], float), []
    for view in brain.VIEWS:
        left, right, bottom, top = brain.render_backdrop(view)[1]
        seen = view.is_visible(points)
        positions = zip(
            compress(regions, seen), view.lay_out(points[seen], 12).tolist(), strict=True
        )
        nodes = [row | {"across": across, "down": -up} for row, (across, up) in positions]
        box = (left, -top, right - left, top - bottom)
        panels.append(Panel(view.title, _make_backdrop_uri(view), box, nodes[::-1]))
    return panels


@cache
def _make_backdrop_uri(view: brain.View) -> str:
    brain.render_backdrop(view)[0].save(content := BytesIO(), "jpeg", quality=85)
    return make_data_uri(content.getvalue(), "image/jpeg")
