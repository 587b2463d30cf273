"""The most discriminative regions and hyperedges: Figures 3 and 4 of the CDHGC paper."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdhgc.report import brain, text
from cdhgc.report.images.palette import INK, MISSING, MUTED, NEGATIVE, POSITIVE, RULE
from cdhgc.report.results import Row, Task
from cdhgc.report.task_tables import TOP

HYPEREDGES = 3
MEMBERS = 8
_CHANGES = {"gained": POSITIVE, "lost": NEGATIVE, "kept": MUTED}
_LONGEST_NAME = 52
_MEMBER_COLUMNS = ["member", "member_index", "share_positive", "share_negative", "change"]


def plot_top_regions(task: Task, model: str) -> Figure:
    """On the brain if the regions have coordinates, and otherwise among all regions in order."""
    tested = task.table("regions", model=model).dropna(subset="p")
    top = tested.head(TOP)
    figure = Figure((7.2, 3.0))
    filled = (top["q"] < 0.05).to_numpy()
    ranks, colours = top["rank"].astype(int).to_numpy(), np.full(len(top), POSITIVE)
    if (points := brain.get_coordinates(task.cohort.regions)) is None:
        panels = figure.subplot_mosaic([["all", "list"]], width_ratios=[1.4, 1])
        axes = panels["all"]
        axes.vlines(tested["index"], 0, tested["t"], color=RULE, lw=0.8)
        axes.scatter(tested["index"], tested["t"], 6, MISSING, zorder=2)
        _draw_nodes(axes, top[["index", "t"]].to_numpy(), ranks, colours, filled)
        axes.set(xlabel="Region, in atlas order", ylabel="t")
        axes.margins(0.04, 0.08)
    else:
        layout = [["Left", "From above", "list"], ["Right", "From above", "list"]]
        panels = figure.subplot_mosaic(layout, width_ratios=[0.9, 1.1, 1.45])  # type: ignore[arg-type]
        points = points[top["index"] - 1]
        for view in brain.VIEWS:
            _draw_backdrop(axes := panels[view.title], view)
            seen = view.is_visible(points)
            gap, size = (12, 90) if view is brain.TOP else (16, 62)
            positions = view.lay_out(points[seen], gap)
            _draw_nodes(axes, positions, ranks[seen], colours[seen], filled[seen], size)
    axes, rows = panels["list"], np.arange(len(top))
    axes.barh(rows, top["t"].clip(lower=0), 0.8, color=np.where(filled, "#f6d3c2", "#e9ecef"))
    _name_rows(axes, top["region"], offset=0)
    _draw_nodes(axes, np.column_stack([0 * rows - 0.06, rows]), ranks, colours, filled, beside=True)
    axes.set(xlabel="t on held-out subjects", ylim=(TOP - 0.4, -0.6))
    axes.set_xlim(left=0)
    keys = {"q < 0.05": POSITIVE, "not significant": "white"}
    dots = [Line2D([], [], ls="", marker="o", mec=POSITIVE, mfc=fill) for fill in keys.values()]
    figure.legend(dots, keys, loc="outside lower left" if points is None else "lower left", ncols=2)
    return figure


def plot_top_hyperedges(task: Task, model: str) -> Figure:
    """A row a hyperedge: its members in either class, and how often each belongs."""
    edges = task.table("hyperedges", model=model).head(HYPEREDGES).to_dict("records")
    points = brain.get_coordinates(task.cohort.regions)
    figure = Figure((7.2, 0.35 + 2.15 * len(edges)))
    ratios = [1, 1, 1.6] if points is None else [1, 1, 1.25, 1.9]
    grid = figure.subplots(len(edges), len(ratios), squeeze=False, width_ratios=ratios)
    for edge, row in zip(edges, grid, strict=True):
        members = task.table("members", model=model, rank=edge["rank"]).head(MEMBERS)
        members = members.reindex(columns=_MEMBER_COLUMNS)
        positions = None
        if points is not None:
            positions = points[np.append(edge["index"], members["member_index"]).astype(int) - 1]
            either = members[["share_positive", "share_negative"]].max(axis=1)
            _draw_hyperedge(row[2], members, either, positions, brain.LEFT, "Both, from the left")
        for axes, label in zip(row, ("negative", "positive"), strict=False):
            title = f"{getattr(task, label)} (n = {edge[f'n_{label}']:.0f})"
            _draw_hyperedge(axes, members, members[f"share_{label}"], positions, brain.TOP, title)
        _draw_shares(row[-1], members)
        row[0].annotate(
            _format_heading(edge),
            (0, 1),
            (0, 17),
            xycoords="axes fraction",
            textcoords="offset points",
            weight="bold",
        ).set_in_layout(False)
        row[-1].set_title(" \n ")  # room for the heading
    keys = {f"{change} in {task.positive}": colour for change, colour in _CHANGES.items()}
    handles = [Line2D([], [], color=colour, lw=2) for colour in keys.values()]
    handles += [Line2D([], [], ls="", marker="o", ms=4.5, mec=INK, mfc=c) for c in ("white", INK)]
    labels = [*keys, task.negative, task.positive]
    figure.legend(handles, labels, loc="outside lower center", ncols=5)
    return figure


def _format_heading(edge: Row) -> str:
    outcome = "" if edge["q"] < 0.05 else ", not significant"
    return (
        f"{edge['rank']:.0f}.  {_shorten_name(edge['centre'])}  ({edge['family'].upper()}; "
        f"t = {text.format_number(edge['t'])}, {text.format_p_equals(edge['q'], 'q')}{outcome})"
    )


def _draw_hyperedge(
    axes: Axes,
    members: pd.DataFrame,
    shares: pd.Series,
    points: np.ndarray | None,
    view: brain.View,
    title: str,
) -> None:
    """`points` has the centre first. Without them the members stand in a ring around it."""
    if points is None:
        angles = np.linspace(0, 2 * np.pi, len(members), endpoint=False)
        positions = np.vstack([[0, 0], np.column_stack([np.sin(angles), np.cos(angles)])])
        axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect=1)
        axes.set_axis_off()
    else:
        _draw_backdrop(axes, view, caption=False)
        positions = view.lay_out(points, 15, fixed=1)
    axes.set_anchor("N")
    axes.set_title(title, size=7.5, color=MUTED, pad=2)
    colours = members["change"].map(_CHANGES).to_numpy()
    for lay_out, share, colour in zip(positions[1:], shares, colours, strict=True):
        ends = np.array([positions[0], lay_out])
        axes.plot(*ends.T, color=colour, lw=4.5 * share, alpha=0.75, solid_capstyle="round")
    _draw_nodes(
        axes, positions[1:], _assign_letters(members), colours, (shares > 0).to_numpy(), size=48
    )
    axes.plot(*positions[0], "D", ms=6.5, mfc=INK, mec="white", mew=0.7, zorder=30)


def _draw_shares(axes: Axes, members: pd.DataFrame) -> None:
    rows, colours = np.arange(len(members)), members["change"].map(_CHANGES).tolist()
    negative, positive = members["share_negative"], members["share_positive"]
    axes.hlines(rows, 0, 1, color=RULE, lw=0.4)
    axes.hlines(rows, negative, positive, color=colours, lw=1.6)
    axes.scatter(negative, rows, 14, "white", ec=colours, lw=0.9, zorder=3, clip_on=False)
    axes.scatter(positive, rows, 14, colours, zorder=3, clip_on=False)
    _name_rows(axes, members["member"], offset=-0.44, size=6.5)
    positions, filled = np.column_stack([0 * rows - 0.07, rows - 0.25]), np.full(len(rows), True)
    _draw_nodes(axes, positions, _assign_letters(members), colours, filled, size=48, beside=True)
    axes.set(xlim=(0, 1), ylim=(MEMBERS - 0.6, -0.8))
    axes.set_xticks([0, 0.5, 1], ["0", "member in 50%", "100%"], size=7)


def _draw_backdrop(axes: Axes, view: brain.View, caption: bool = True) -> None:
    picture, extent = brain.render_backdrop(view)
    axes.imshow(picture, "gray", vmin=0, vmax=255, extent=extent, interpolation="none")
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.set_axis_off()
    look: Any = {"color": MUTED, "size": 7, "va": "top", "transform": axes.transAxes}
    if view is brain.TOP:
        axes.text(0.04, 0.97, "L", **look)
        axes.text(0.96, 0.97, "R", ha="right", **look)
    elif caption:
        axes.text(0, 1, view.title, **look)


def _draw_nodes(
    axes: Axes,
    positions: np.ndarray,
    marks: Any,
    colours: Any,
    filled: np.ndarray,
    size: float = 105,
    beside: bool = False,
) -> None:
    """Marked discs, the first on top. `beside` measures x in widths of the axes."""
    transform = axes.get_yaxis_transform() if beside else axes.transData
    for row, (lay_out, mark, colour) in enumerate(zip(positions, marks, colours, strict=True)):
        look: Any = {"zorder": 20 - row, "transform": transform, "clip_on": False}
        face, edge = (colour, "white") if filled[row] else ("white", colour)
        axes.plot(*lay_out, "o", ms=size**0.5 + 1, mfc=face, mec=edge, mew=0.7, **look)
        look |= {"ha": "center", "va": "center_baseline", "weight": "bold"}
        axes.text(lay_out[0], lay_out[1], str(mark), color=edge, size=0.64 * size**0.5, **look)


def _name_rows(axes: Axes, names: pd.Series, offset: float, size: float = 7.5) -> None:
    """Names go inside the axes, where a long one cannot squeeze the brains."""
    for row, name in enumerate(names):
        look: Any = {"va": "center_baseline", "transform": axes.get_yaxis_transform()}
        axes.text(0.015, row + offset, _shorten_name(name), size=size, **look).set_in_layout(False)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _assign_letters(members: pd.DataFrame) -> list[str]:
    return [chr(ord("a") + row) for row in range(len(members))]


def _shorten_name(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
