"""ROC, calibration, confusion and training curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import setp
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator

from cdhgc.report.images.palette import INK, MISSING, RULE, SEQUENTIAL
from cdhgc.report.results import Task
from cdhgc.study.cohort import get_subject_keys
from cdhgc.study.evaluation.metrics import compute_fold_weights

_COLOURS = ("#12707f", "#d9822b", "#6b5ca5", "#b0476b")
_SIZE = (3.5, 2.7)


def plot_roc(task: Task) -> Figure:
    figure, axes = _make_unit_axes("False positive rate", "True positive rate")
    for rows, look in _iterate_models(task, "predictions"):
        axes.plot(*compute_mean_roc(rows), clip_on=False, **look)
    _add_legend(axes, "lower right")
    return figure


def compute_mean_roc(predictions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The folds' curves averaged vertically, so that its area is the table's mean AUC."""
    grid, curves, fold_weights = np.linspace(0, 1, 501), [], []
    for _, repeat in _add_weights(predictions).groupby("repeat"):
        by_fold = compute_fold_weights(repeat, repeat["fold"].to_numpy())["auc"]
        for (_, fold), fold_weight in zip(repeat.groupby("fold"), by_fold, strict=True):
            sums = fold.pivot_table("weight", "log_odds", "label", "sum", fill_value=0).to_numpy()
            if sums.shape[1] == 2:
                rates = np.vstack([[0, 0], sums[::-1].cumsum(axis=0) / sums.sum(axis=0)])
                curves.append(np.interp(grid, *rates.T))
                fold_weights.append(fold_weight)
    mean = np.average(curves, 0, fold_weights) if curves else np.full_like(grid, np.nan)
    return np.append(0, grid), np.append(0, mean)


def plot_calibration(task: Task) -> Figure:
    figure, axes = _make_unit_axes("Predicted probability", f"Observed share: {task.positive}")
    for rows, look in _iterate_models(task, "calibration"):
        if look["color"] != MISSING:
            sizes = 6 + 260 * rows["people"] / rows["people"].sum()
            look |= {"ec": "white", "lw": 0.5, "alpha": 0.85, "clip_on": False}
            axes.scatter(rows["probability"], rows["observed"], sizes, **look)
    for dot in filter(None, _add_legend(axes, "best").legend_handles):
        setp(dot, sizes=[25])
    return figure


def count_confusion(predictions: pd.DataFrame) -> np.ndarray:
    """Subjects by true and predicted class, positive first, averaged over repeats."""
    rows = _add_weights(predictions)
    counts = np.zeros((2, 2))
    np.add.at(counts, (1 - rows["label"], (rows["probability"] < 0.5).astype(int)), rows["weight"])
    return counts / rows["repeat"].nunique()


def plot_confusion(task: Task) -> Figure:
    counts = count_confusion(task.table("predictions", model=task.lead))
    shares = counts / counts.sum(axis=1, keepdims=True)
    figure = Figure(_SIZE)
    axes = figure.subplots()
    colours = LinearSegmentedColormap.from_list("", [SEQUENTIAL[0], "#8fc4c9", _COLOURS[0]])
    axes.pcolormesh(shares, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    for (row, column), share in np.ndenumerate(shares):
        look: Any = {"ha": "center", "va": "center", "color": "white" if share > 0.7 else INK}
        axes.text(column + 0.5, row + 0.44, f"{counts.round(1)[row, column]:g}", size=15, **look)
        axes.text(column + 0.5, row + 0.66, f"{share:.0%}", **look)
    classes = [task.positive, task.negative]
    axes.set_xticks([0.5, 1.5], classes)
    axes.set_yticks([0.5, 1.5], classes, rotation=90, va="center")
    title = task.models[task.lead]["title"]
    axes.set(xlabel=f"Predicted by {title}", ylabel="True class", ylim=(2, 0), aspect=1)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    return figure


def plot_training(task: Task) -> Figure | None:
    if task.table("history").empty:
        return None
    figure = Figure(_SIZE)
    axes = figure.subplots()
    for rows, look in _iterate_models(task, "history"):
        loss = rows.groupby("epoch")["loss"].agg(["mean", "min", "max"])
        axes.plot(loss["mean"], marker="o" if len(loss) == 1 else "", **look)
        if look["color"] != MISSING:
            band = {"color": look["color"], "alpha": 0.15, "lw": 0}
            axes.fill_between(loss.index, loss["min"], loss["max"], **band)
    axes.set(xlabel="Epoch", ylabel="Training loss")
    axes.update_datalim([(1, 0)])
    axes.autoscale_view()
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _add_legend(axes, "best")
    return figure


def _add_weights(predictions: pd.DataFrame) -> pd.DataFrame:
    sessions = predictions.groupby(["repeat", get_subject_keys(predictions)])["label"].transform(
        "size"
    )
    return predictions.assign(weight=1 / sessions)


def _iterate_models(task: Task, table: str) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """The first four models keep their colours from figure to figure; the others are grey."""
    for position, (model, about) in enumerate(task.models.items()):
        if len(rows := task.table(table, model=model)):
            look = {"color": MISSING, "lw": 0.6, "label": "Other models", "zorder": 2}
            if position < len(_COLOURS):
                label = about["title"] + " †" * bool(about["approximate"])
                width = 1.2 if position else 1.9
                look = {
                    "color": _COLOURS[position],
                    "lw": width,
                    "label": label,
                    "zorder": 9 - position,
                }
            yield rows, look


def _make_unit_axes(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=RULE, lw=0.9, ls=(0, (4, 3)), zorder=1)
    axes.set(xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1))
    axes.spines[["left", "bottom"]].set_position(("outward", 4))
    return figure, axes


def _add_legend(axes: Axes, position: Any) -> Legend:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    return axes.legend(once.values(), once.keys(), loc=position)
