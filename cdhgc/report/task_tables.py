"""The tables of one task."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdhgc.report import measures, text
from cdhgc.report.results import Row, Task
from cdhgc.report.tables import (
    Cell,
    Table,
    format_estimate,
    format_number_cell,
    format_significance,
)

_SCORES = {"acc": "ACC", "sen": "SEN", "spe": "SPE", "bacc": "Balanced ACC", "auc": "AUC"}
_AUC_SCALE = "AUC, 0 to 1"
# By heading: the table, its column or metric, and how to read it.
_CHECKS = {
    "Beyond confounds, p": ("added_value", "p", "scores against labels, with confounds removed"),
    "Within-site AUC": ("metrics", "auc_within_site", "only subjects of one site are compared"),
    "Permutation p": ("permutation", "p", "against models trained on shuffled labels"),
    "Use of SC": ("sc_use", "auc_drop", "the AUC lost when each subject is given another's SC"),
    "Brier score": ("metrics", "brier", "0 is perfect, and 0.25 is always answering a half"),
    "Calibration error": ("metrics", "ece", "the mean gap between probability and outcome"),
}
TOP = 10


def tabulate_task(task: Task) -> dict[str, Table]:
    """Those that apply to this task, by name."""
    kinds = {model: row["kind"] for model, row in task.models.items()}
    ablations = [model for model in kinds if kinds[model] == "ablation"]
    parents = [model for model in kinds if kinds[model] == "ours"]
    folds = "Mean over held-out folds, with 95% intervals."
    tables = {
        "comparison": _tabulate_scores(
            task, "metrics", [m for m in kinds if m not in ablations], folds
        ),
        "ablation": _tabulate_scores(
            task, "metrics", parents + ablations if ablations else [], folds
        ),
        "external": _tabulate_scores(
            task,
            "external_metrics",
            [*kinds],
            "Final models on external sites, with 95% intervals.",
        ),
        "differences": _tabulate_differences(task),
        "checks": _tabulate_checks(task),
        "confounds": _tabulate_confounds(task),
        "exclusions": _tabulate_exclusions(task),
    }
    return {name: table for name, table in tables.items() if table.rows}


def tabulate_regions(task: Task, model: str) -> Table:
    data = task.table("regions", model=model).dropna(subset="p").head(TOP)
    rows = [
        [format_number_cell(row["rank"], ".0f"), Cell(row["region"]), *_format_test(row)]
        for row in data.to_dict("records")
    ]
    caption = (
        f"The regions on which {task.models[model]['title']} separates held-out subjects best."
    )
    return Table(["Rank", "Region", "t", "p", "q", "Stability"], rows, caption, data)


def tabulate_hyperedges(task: Task, model: str) -> Table:
    data = task.table("hyperedges", model=model).dropna(subset="p").head(TOP)
    rows = [
        [
            format_number_cell(row["rank"], ".0f"),
            Cell(row["centre"]),
            Cell(row["family"]),
            *_format_test(row),
        ]
        + [Cell("" if pd.isna(row[c]) else str(row[c]), style="wrap") for c in ("gained", "lost")]
        for row in data.to_dict("records")
    ]
    headings = ["Rank", "Centre", "Family", "t", "p", "q", "Stability", "Gained", "Lost"]
    caption = (
        f"The most discriminative hyperedges of {task.models[model]['title']}, with the members "
        f"that are gained and lost in {task.positive}."
    )
    return Table(headings, rows, caption, data)


def _format_test(row: Row) -> list[Cell]:
    return [
        format_number_cell(row["t"]),
        *_format_p_and_q(row),
        format_number_cell(row["stability"], ".0%"),
    ]


def _format_p_and_q(row: Row) -> list[Cell]:
    return [Cell(text.format_p_value(row["p"]), row["p"]), format_significance(row["q"])]


def _format_model(task: Task, model: str) -> Cell:
    about = task.models[model]
    style = "strong" if model == task.lead else ""
    return Cell(about["title"] + " †" * bool(about["approximate"]), style=style)


def _format_footnote(task: Task, models: Sequence[str]) -> str:
    approximate = any(task.models[model]["approximate"] for model in models)
    return " † An approximation, rebuilt from a summary of the method." * approximate


def _format_bar(low: float, value: float, high: float) -> Cell:
    return Cell("", float(value), bar=tuple(np.nan_to_num([low, value, high], nan=value)))


def _tabulate_scores(task: Task, source: str, models: Sequence[str], caption: str) -> Table:
    rows, records = [], []
    for model in models:
        if (found := task.table(source, model=model)).empty:
            continue
        scores = found.set_index("metric")[["mean", "ci_low", "ci_high", "sd"]].T
        cells = [format_estimate(*scores[metric].iloc[:3]) for metric in _SCORES]
        auc = scores["auc"]
        rows.append(
            [
                _format_model(task, model),
                *cells,
                _format_bar(auc["ci_low"], auc["mean"], auc["ci_high"]),
            ]
        )
        about = {key: task.models[model][key] for key in ("model", "title", "approximate")}
        records.append(
            about
            | {
                f"{metric}_{part}".removesuffix("_mean"): value
                for metric, values in scores.to_dict().items()
                for part, value in values.items()
            }
        )
    headings = ["Model", *_SCORES.values(), _AUC_SCALE]
    return Table(headings, rows, caption + _format_footnote(task, models), pd.DataFrame(records))


def _tabulate_differences(task: Task) -> Table:
    """The lead against each other model; comparisons.tsv has every pair, in one direction."""
    pairs = task.table("comparisons", metric="auc")
    if pairs.empty:
        return Table([], [])
    turned = pairs.assign(
        model=pairs["reference"],
        reference=pairs["model"],
        difference=-pairs["difference"],
        ci_low=-pairs["ci_high"],
        ci_high=-pairs["ci_low"],
    )
    data = pd.concat([pairs, turned]).query("model == @task.lead")
    data = data.sort_values("reference", key=lambda names: names.map([*task.models].index))
    rows = [
        [
            _format_model(task, row["reference"]),
            format_estimate(row["difference"], row["ci_low"], row["ci_high"]),
            *_format_p_and_q(row),
        ]
        for row in data.to_dict("records")
    ]
    caption = (
        f"The AUC of {task.models[task.lead]['title']} minus each other model's on the same folds, "
        "with 95% intervals. The tests allow for overlapping folds."
    )
    headings = ["Against", "AUC difference", "p", "q"]
    return Table(headings, rows, caption + _format_footnote(task, [*task.models]), data)


def _tabulate_checks(task: Task) -> Table:
    data, notes, cells = pd.DataFrame(index=[*task.models]), [], []
    for heading, (source, column, meaning) in _CHECKS.items():
        found = task.table(source)
        if source == "metrics":
            found = task.table(source, metric=column).rename(columns={"mean": column})
        if len(found) and (source != "added_value" or task.tested_confounds):
            data[heading] = found.set_index("model")[column]
            notes.append(f"{heading}: {meaning}.")
            cells.append(format_significance if column == "p" else format_number_cell)
    rows = [
        [
            _format_model(task, model),
            *(cell(value) for cell, value in zip(cells, values, strict=True)),
        ]
        for model, values in zip(task.models, data.to_numpy(dtype=float), strict=True)
    ]
    caption = " ".join(notes) + _format_footnote(task, [*task.models])
    return Table(["Model", *data.columns], rows, caption, data.reset_index(names="model"))


def _tabulate_confounds(task: Task) -> Table:
    data = task.table("confounds")
    constant = data["p"].isna() & (data["auc"] == 0.5) & (data["group"] != "all")
    rows = [
        [
            Cell(measures.get_title(row["confound"]))
            if row["group"] != "all"
            else Cell("All together", style="strong"),
            format_number_cell(row["n"], ".0f"),
            format_number_cell(row["auc"]),
            *_format_p_and_q(row),
            _format_bar(0.5, row["auc"], row["auc"]),
        ]
        for row in data[~constant].to_dict("records")
    ]
    caption = "How well each variable predicts the label with no connectome. 0.5 is chance."
    if constant.any():
        names = data.loc[constant, "confound"].map(measures.get_title)
        caption += f" The same for everyone: {', '.join(names)}."
    headings = ["Variable", "Subjects", "AUC", "p", "q", _AUC_SCALE]
    return Table(headings, rows if len(rows) > 1 else [], caption, data)


def _tabulate_exclusions(task: Task) -> Table:
    data, rows = task.table("exclusions"), []
    for site, counts in data.groupby("site", sort=False, dropna=False) if len(data) else ():
        row = [
            Cell("All sites", style="strong") if site == "all" else Cell(text.format_value(site))
        ]
        for label in (1, 0):
            subject_count, lost = counts.loc[counts["label"] == label, ["people", "excluded"]].sum()
            share = f"{lost / subject_count:.0%}" if lost else ""
            row += [format_number_cell(subject_count, ".0f"), Cell(str(lost), lost, share)]
        rows.append(row)
    headings = ["Site", task.positive, "left out", task.negative, "left out"]
    return Table(headings, rows, "Labelled subjects, and those left with no usable session.", data)
