"""The figures' common look, and their files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from matplotlib import style
from matplotlib.figure import Figure

from cdhgc.dataset.files import write_atomically
from cdhgc.report.html import make_data_uri
from cdhgc.report.images.palette import INK, MUTED, SIMULATED

_STYLE: Any = {
    "font.size": 8,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # a $ in a label is a $
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.3,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "cdhgc",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Drawing:
    """`uri` holds the SVG itself; `address` lacks only a suffix to reach its files."""

    uri: str
    address: str
    size: tuple[int, int]


@dataclass(frozen=True)
class Gallery:
    directory: Path
    simulated: bool

    def draw(self, name: str, plot: Callable[..., Figure | None], *given: Any) -> Drawing | None:
        """Save `plot(*given)` as NAME.svg and NAME.pdf, unless it has nothing to show."""
        with style.context(["default", _STYLE]):
            figure = plot(*given)
            if figure is None:
                return None
            if self.simulated:
                figure.suptitle(
                    "SIMULATED DATA", x=0.99, ha="right", size=6.5, weight="bold", color=SIMULATED
                )
            for suffix, undated in (("svg", "Date"), ("pdf", "CreationDate")):
                with write_atomically(self.directory / f"{name}.{suffix}") as scratch:
                    figure.savefig(scratch, metadata={undated: None})
                figure.set_layout_engine("none")
        uri = make_data_uri((self.directory / f"{name}.svg").read_bytes(), "image/svg+xml")
        width, height = figure.get_size_inches() * 100
        return Drawing(uri, f"report/figures/{quote(name)}", (round(width), round(height)))
