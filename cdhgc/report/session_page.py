"""A page for each session: its images, its measures beside the cohort's, and every repair."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from cdhgc.report import measures, text
from cdhgc.report.html import remove_others, write_page
from cdhgc.report.images.session import CARPET_SD, read_drawing
from cdhgc.report.results import STAGE_TITLES, Session, Study, list_stems

_FEWEST_TO_COMPARE = 5
_AXES = ("x", "y", "z")


@dataclass(frozen=True)
class Trace:
    """Lines in a box of volumes x 100, and a `limit` on the same scale, if it has one."""

    title: str
    span: str
    lines: dict[str, str]
    limit: float | None = None


def write_pages(study: Study) -> None:
    directory = study.root / "report" / "people"
    numbers = study.cohort[study.measures].select_dtypes("number")
    varied = numbers.loc[:, (numbers.count() >= _FEWEST_TO_COMPARE) & (numbers.nunique() > 1)]
    medians, positions = (
        varied.median().to_dict(),
        _compute_relative_positions(varied).to_dict("records"),
    )
    held_out, names = _describe_held_out(study), study.regions["name"].tolist()
    limits = {name: measures.get_limits(name, study.config) for name in study.measures}
    neighbours = [None, *study.sessions, None]
    for row, session in enumerate(study.sessions):
        drawing = read_drawing(study.root, session.stem)
        write_page(
            directory / f"{session.stem}.html",
            "session.html",
            simulated=study.simulated,
            study=study,
            session=session,
            earlier=neighbours[row],
            later=neighbours[row + 2],
            stage_titles=STAGE_TITLES,
            split_measure=measures.split_column,
            measures=_collect_measures(study, session),
            limits=limits,
            medians=medians,
            positions=positions[row] if positions else {},
            held_out=held_out.get(session.stem, []),
            names=names,
            drawing=drawing,
            images=f"../images/{quote(session.stem)}",
            traces=_build_traces(drawing.get("motion"), study.config["bold"]["max_mean_fd"]),
            carpet_sd=CARPET_SD,
        )
    remove_others(directory, {f"{session.stem}.html" for session in study.sessions})
    remove_others(directory.with_name("images"), {session.stem for session in study.sessions})


def _compute_relative_positions(numbers: pd.DataFrame) -> pd.DataFrame:
    """Where each value lies between the cohort's least and greatest, from 0 to 1."""
    return (numbers - numbers.min()) / (numbers.max() - numbers.min())


def _collect_measures(study: Study, session: Session) -> dict[str, dict[str, Any]]:
    """By stage; `other` has those that came with the user's table."""
    known = {name: session.row[name] for name in study.measures if not pd.isna(session.row[name])}
    by_stage = {
        stage: {name: known.pop(name) for name in [*known] if name in status.measures}
        for stage, status in session.statuses.items()
    }
    return by_stage | {"other": known}


def _describe_held_out(study: Study) -> dict[str, list[str]]:
    """What each task made of each session, in a sentence."""
    sentences: dict[str, list[str]] = {}
    for task in study.tasks:
        said = {
            stem: f"Left out of {task.title}: {reason}"
            for stem, reason in task.description.get("left_out", {}).items()
        }
        for source in ("predictions", "external_predictions") if task.evaluated else ():
            if len(rows := task.table(source, model=task.lead)):
                for stem, probability in (
                    rows["probability"].groupby(list_stems(rows)).mean().items()
                ):
                    said[stem] = (
                        f"{task.title}: held out from training, {task.models[task.lead]['title']} "
                        f"gave {task.positive} a probability of "
                        f"{text.format_probability(probability)}."
                    )
        for stem, sentence in said.items():
            sentences.setdefault(stem, []).append(sentence)
    return sentences


def _build_traces(motion: dict[str, list[float]] | None, max_mean_fd: float) -> list[Trace]:
    if motion is None:
        return []
    shifts = {axis: np.array(motion[f"trans_{axis}"]) for axis in _AXES}
    turns = {axis: np.degrees(motion[f"rot_{axis}"]) for axis in _AXES}
    displacement = np.array(motion["framewise_displacement"])
    top = 1.1 * max(displacement.max(), max_mean_fd)
    traces = [
        _build_centred_trace("Translation", shifts, " mm"),
        _build_centred_trace("Rotation", turns, "°"),
        Trace(
            "Framewise displacement",
            f"0 to {top:.2g} mm",
            {"fd": _format_points(displacement / top)},
            100 * (1 - max_mean_fd / top),
        ),
    ]
    if "dvars" in motion:
        top = max(1.1 * max(motion["dvars"]), 0.1)
        lines = {"fd": _format_points(np.array(motion["dvars"]) / top)}
        traces.append(Trace("DVARS", f"0 to {top:.2g}% of the signal", lines))
    return traces


def _build_centred_trace(title: str, series: dict[str, np.ndarray], unit: str) -> Trace:
    # A floor on the scale keeps a still head looking still.
    reach = 1.1 * max(0.45, *(np.abs(values).max() for values in series.values()))
    lines = {axis: _format_points((values / reach + 1) / 2) for axis, values in series.items()}
    return Trace(title, f"±{reach:.2g}{unit}", lines)


def _format_points(heights: np.ndarray) -> str:
    return " ".join(f"{at + 0.5},{100 * (1 - height):.1f}" for at, height in enumerate(heights))
