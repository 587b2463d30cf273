"""Print a task's results as the Markdown table of docs/results.md.

python benchmarks/study_tables.py results/COHORT/tasks/TASK [SITE ...]

Subjects from the sites named still train the models, and are left out of the scores.
"""

import sys
from pathlib import Path

import numpy as np

from cdhgc.dataset.files import read_table
from cdhgc.study.cohort import get_sites
from cdhgc.study.evaluation.comparison import compare_models
from cdhgc.study.evaluation.metrics import Performance
from cdhgc.study.evaluation.tables import concat_by_model
from cdhgc.study.registry import MODELS

METRICS = ("acc", "sen", "spe", "auc", "auc_within_site")
RECOMMENDED = "cdhgc-plus"


def main(task: Path, unscored: list[str]) -> None:
    subjects = read_table(task / "cohort" / "people.tsv")
    scored = ~np.isin(get_sites(subjects), unscored)
    performances = {
        str(model): Performance.of(
            subjects[scored], [run[scored] for _, run in own.groupby("repeat")]
        )
        for model, own in read_table(task / "predictions.tsv").groupby("model")
    }
    if RECOMMENDED not in performances:
        sys.exit(f"The table compares each model with {RECOMMENDED}: add it to `models`.")
    metrics = concat_by_model({model: each.table() for model, each in performances.items()})
    metrics = metrics[metrics["metric"].isin(METRICS)]
    repeats = performances[RECOMMENDED].values["ece"].shape[1]
    pairs = compare_models(performances, repeats).query("model == @RECOMMENDED and metric == 'auc'")
    gains = {
        row[
            "reference"
        ]: f"{row['difference']:+.2f} ({row['ci_low']:+.2f} to {row['ci_high']:+.2f})"
        for row in pairs.to_dict("records")
    }
    headings = [name.upper().replace("_WITHIN_SITE", " within site") for name in METRICS]
    headings = ["Model", *headings[: metrics["metric"].nunique()], f"`{RECOMMENDED}` minus it, AUC"]
    rows = [headings, ["---"] * len(headings)]
    for model in metrics.query("metric == 'auc'").sort_values("mean", ascending=False)["model"]:
        own = metrics[metrics["model"] == model]
        cells = [
            f"{mean:.2f} ({low:.2f}-{high:.2f})"
            for mean, low, high in own[["mean", "ci_low", "ci_high"]].to_numpy()
        ]
        mark = " †" if MODELS[model].approximate else ""
        rows.append([f"`{model}`{mark}", *cells, gains.get(model, "")])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
