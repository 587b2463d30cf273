"""Mean connectomes: of each class with their difference, or of everyone."""

from collections import defaultdict
from itertools import compress, product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from cdhgc.dataset.derivatives import find_product
from cdhgc.dataset.edges import compute_nan_mean
from cdhgc.dataset.files import read_own_matrix
from cdhgc.dataset.subject_table import MODALITIES
from cdhgc.report.images import palette
from cdhgc.report.images.raster import find_positive_range
from cdhgc.report.results import Study, Task
from cdhgc.study.cohort import open_cohort

_UNITS = {"fc": "FC (Pearson r)", "sc": "SC (weight)"}


def plot_class_means(task: Task) -> Figure:
    cohort = open_cohort(task.directory / "cohort")  # Unlike task.cohort, it is let go afterwards.
    figure = Figure((7.2, 0.15 + 2.15 * len(cohort.modalities)))
    grid = figure.subplots(len(cohort.modalities), 3, squeeze=False)
    for modality, (first, second, third) in zip(cohort.modalities, grid, strict=True):
        stack = cohort.matrices[modality]
        positive, negative = (
            compute_nan_mean(compress(stack, cohort.labels == label)) for label in (1, 0)
        )
        scale = _make_norm(modality, np.stack([positive, negative]))
        _draw_matrix(first, positive, scale, task.positive)
        _add_colour_bar(_draw_matrix(second, negative, scale, task.negative), _UNITS[modality])
        difference, meaning = positive - negative, "Difference in r"
        if modality == "sc":
            # Adding a typical weight keeps the ratios of all but absent edges from dominating.
            typical = np.sqrt(np.prod(find_positive_range(np.stack([positive, negative]))))
            difference = np.log2((positive + typical) / (negative + typical))
            meaning = "Damped log2 ratio"
        limit = np.quantile(np.abs(np.nan_to_num(difference)), 0.999) or 1
        title = f"{task.positive} \N{MINUS SIGN} {task.negative}"
        _add_colour_bar(_draw_matrix(third, difference, Normalize(-limit, limit), title), meaning)
        first.set_ylabel("Region")
    return figure


def plot_cohort_means(study: Study) -> Figure | None:
    files: dict[str, list[Path]] = defaultdict(list)
    for stage, session in product(MODALITIES, study.sessions):
        if path := find_product(study.root, session.stem, stage, stage):
            files[stage].append(path)
    if not files:
        return None
    figure = Figure((7.2, 2.8))
    for column, (modality, paths) in enumerate(files.items(), 1):
        axes = figure.add_subplot(1, len(files), column)
        mean = compute_nan_mean(map(read_own_matrix, paths))
        title = f"Mean {modality.upper()} (n = {len(paths):,})"
        _add_colour_bar(
            _draw_matrix(axes, mean, _make_norm(modality, mean), title), _UNITS[modality]
        )
    return figure


def _make_norm(modality: str, means: np.ndarray) -> Normalize:
    if modality == "sc":
        return LogNorm(*find_positive_range(means), clip=True)
    edges = np.nan_to_num(np.triu(means, 1))
    limit = np.ceil(10 * np.abs(edges).max()) / 10 or 1
    return Normalize(-limit, limit)


def _draw_matrix(axes: Axes, matrix: np.ndarray, scale: Normalize, title: str) -> AxesImage:
    colours: tuple[str, ...] = palette.DIVERGING
    if isinstance(scale, LogNorm):
        colours, matrix = palette.SEQUENTIAL, np.clip(matrix, scale.vmin, None)
    colour_map = LinearSegmentedColormap.from_list("", colours).with_extremes(bad=palette.MISSING)
    last = len(matrix)
    extent = (0.5, last + 0.5, last + 0.5, 0.5)
    image = axes.imshow(matrix, colour_map, scale, interpolation="none", extent=extent)
    axes.set(title=title, xticks=[1, last], yticks=[1, last])
    axes.tick_params(length=0, labelsize=7)
    axes.spines[:].set(visible=True, color=palette.RULE)
    return image


def _add_colour_bar(image: AxesImage, label: str) -> None:
    axes = image.axes
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.04, 1)), label=label)
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=7)
    if isinstance(image.norm, LogNorm):
        low, high = image.get_clim()
        bar.locator = LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,))
        bar.formatter = FuncFormatter(lambda value, _: f"{value:g}")
        bar.minorlocator = NullLocator()
