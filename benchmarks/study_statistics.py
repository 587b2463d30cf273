"""Measure the study's statistics on simulated cohorts whose truth is known.

    python benchmarks/study_statistics.py MODEL [--runs 100] [--subjects 60] [--difference none]

Each run draws new subjects, shuffles their labels if there is no difference to find, and
retrains. Networks are tiny: 8 features a region, 10 epochs.
"""

import argparse

import numpy as np
import pandas as pd

from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.evaluation.metrics import Performance
from cdhgc.study.explanation.ranking import TOP, explain_hyperedges, explain_regions
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import Protocol
from cdhgc.study.training.crossvalidation import cross_validate
from cdhgc.study.training.pipeline import Learner


def measure_run(args: argparse.Namespace, seed: int) -> dict[str, float]:
    planted = args.difference != "none"
    cohort = simulate_cohort(
        args.subjects,
        args.regions,
        args.difference if planted else "both",
        effect=args.effect,
        positive_share=args.positive_share,
        seed=seed,
    )
    if not planted:
        cohort.subjects["label"] = np.random.default_rng([seed, 1]).permutation(cohort.labels)
    training = resolve_settings("", ModelSettings(epochs=args.epochs, width=args.width))
    [run] = cross_validate(cohort, Learner(args.model, Protocol(seed=seed), training, "cpu"))
    regions = explain_regions(cohort, [run])
    auc = Performance.of(cohort.subjects, [run.scores]).table().set_index("metric").loc["auc"]
    if planted:
        found = np.isin(regions["index"][:TOP] - 1, get_planted_regions(args.regions)).sum()
        discoveries = regions.loc[regions["q"] < 0.05, "index"] - 1
        true_count = np.isin(discoveries, get_planted_regions(args.regions)).sum()
        rates = Performance.of(cohort.subjects, [run.scores], 0).values
        return {
            "AUC": auc["mean"],
            "sensitivity": rates["sen"].mean(),
            "specificity": rates["spe"].mean(),
            "planted in the top ten": found,
            "planted at q < 0.05": true_count,
            "false discovery rate": (len(discoveries) - true_count) / max(len(discoveries), 1),
        }
    return {
        "AUC": auc["mean"],
        "any region at q < 0.05": (regions["q"] < 0.05).any(),
        "regions at p < 0.05": (regions["p"] < 0.05).mean(),
        "any hyperedge at q < 0.05": (explain_hyperedges(cohort, [run])[0]["q"] < 0.05).any(),
        "AUC interval holds 0.5": auc["ci_low"] <= 0.5 <= auc["ci_high"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--difference", default="none")
    parser.add_argument("--effect", type=float, default=1.0)
    parser.add_argument("--positive-share", type=float, default=0.5)
    sizes = {"runs": 100, "subjects": 60, "regions": 30, "epochs": 10, "width": 8}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    runs = pd.DataFrame([measure_run(args, args.first_seed + run) for run in range(args.runs)])
    print(f"Simulated, mean of {args.runs} runs:\n{runs.mean().round(3).to_string()}")


if __name__ == "__main__":
    main()
