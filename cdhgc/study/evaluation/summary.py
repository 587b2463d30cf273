"""A task's results as text for the terminal: the warnings first, then the scores."""

from textwrap import fill
from typing import Any

import pandas as pd

from cdhgc.dataset.tables.columns import describe_columns
from cdhgc.study.evaluation.headline import (
    list_decisive_confounds,
    list_unchecked,
    select_headline,
    sort_models,
)

_SHOWN = ("acc", "sen", "spe", "auc")


def summarise_task(
    task: dict[str, Any], sizes: tuple[int, int], tables: dict[str, pd.DataFrame]
) -> str:
    """`task` is the content of task.json; `sizes` counts the negative and positive subjects."""
    simulated = " (SIMULATED data)" if task.get("simulated") else ""
    positive, negative = get_class_names(task)
    classes = f"{positive} (n = {sizes[1]}) against {negative} (n = {sizes[0]})"
    lines = [f"{task['name']}{simulated}: {classes}"]
    lines += _format_messages(tables["warnings"], "warning", "WARNING: ")
    lines += [
        "",
        *(fill(line, 100, subsequent_indent="  ") for line in _format_conclusion(task, tables)),
    ]
    lines += ["", "Cross-validated, with 95% intervals:", *_format_scores(tables["metrics"])]
    if len(tables["external_metrics"]):
        lines += ["", "External cohort:", *_format_scores(tables["external_metrics"])]
    if tables["metrics"]["approximate"].any():
        lines.append("* An approximation, rebuilt from a summary of the method.")
    for row in tables["permutation"].to_dict("records"):
        lines.append(f"{row['model']}: p = {row['p']:.3g} against {row['permutations']} shuffles")
    lines += _format_messages(tables["warnings"], "note", "Note: ")
    return "\n".join(lines) + "\n"


def get_class_names(task: dict[str, Any]) -> tuple[str, str]:
    """The positive and the negative class, each of which may pool several values."""
    positive, negative = (
        "/".join(map(str, values)) if isinstance(values, list | tuple) else str(values)
        for values in (task["positive"], task["negative"])
    )
    return positive, negative


def _format_conclusion(task: dict[str, Any], tables: dict[str, pd.DataFrame]) -> list[str]:
    """The headline, the columns that the checks used, and the checks that could not be made."""
    headline, columns_used = select_headline(tables), task.get("columns_used", {})
    lead = sort_models(tables["metrics"])["model"].iloc[0]
    result = (
        f"{lead} has AUC {headline.auc:.2f} ({headline.low:.2f}-{headline.high:.2f}) "
        f"{headline.setting}{'' if headline.low > 0.5 else ', and is not shown to beat chance'}"
    )
    if confounds := list_decisive_confounds(tables["confounds"]):
        result = f"confounded by {', '.join(confounds)}; no score below is about the diagnosis"
    lines = [f"Result: {result}.", describe_columns(columns_used)]
    if unchecked := list_unchecked(tables["confounds"], columns_used):
        lines.append(f"Not checked, since no column gives them: {', '.join(unchecked)}.")
    return lines


def _format_messages(warnings: pd.DataFrame, level: str, prefix: str) -> list[str]:
    messages = warnings.loc[warnings["level"] == level, "message"]
    return [fill(prefix + text, 100, subsequent_indent="  ") for text in messages]


def _format_scores(metrics: pd.DataFrame) -> list[str]:
    rows = [["model", *map(str.upper, _SHOWN)]]
    for model, table in metrics.groupby("model", sort=False):
        values = table.set_index("metric").loc[list(_SHOWN), ["mean", "ci_low", "ci_high"]]
        cells = [
            "n/a" if pd.isna(mean) else f"{mean:.2f} ({low:.2f}-{high:.2f})"
            for mean, low, high in values.to_numpy()
        ]
        rows.append([f"{model}{'*' * int(table['approximate'].any())}", *cells])
    width = max(len(row[0]) for row in rows)
    return [
        "  ".join([row[0].ljust(width), *(cell.ljust(16) for cell in row[1:])]).rstrip()
        for row in rows
    ]
