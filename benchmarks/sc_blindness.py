"""Why CDHGC misses a difference that lies in SC alone, on simulated subjects.

python benchmarks/sc_blindness.py
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from cdhgc.models.hypergraph import count_hops, scale_sc
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.classifiers.protocol import Classifier
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import build

REGIONS = 60
SEEDS = (100, 101, 102)


def fit_model(name: str, train: Cohort, seed: int) -> Classifier:
    return build(name, ModelSettings(), seed=seed, device="cpu").fit(train)


def substitute_sc(cohort: Cohort) -> Cohort:
    """SC in FC's place, so that the same network carries it in the attention's values."""
    return replace(cohort, fc=scale_sc(torch.tensor(cohort.sc)).numpy())


def measure_seed(seed: int) -> dict[str, float]:
    train = simulate_cohort(100, REGIONS, "sc", seed=2 * seed)
    test = simulate_cohort(200, REGIONS, "sc", seed=2 * seed + 1)
    model = fit_model("cdhgc", train, seed)
    scores = model.log_odds(test)

    def moved(*names: str) -> float:
        swapped = replace(test, **{name: np.roll(test.matrices[name], 1, 0) for name in names})
        return np.abs(model.log_odds(swapped) - scores).mean()

    hops = count_hops(torch.tensor(test.topology)).numpy()
    in_values = fit_model("cdhgc", substitute_sc(train), seed).log_odds(substitute_sc(test))
    return {
        "AUC, cdhgc": roc_auc_score(test.labels, scores),
        "AUC, cdhgc with SC as its values": roc_auc_score(test.labels, in_values),
        "AUC, linear": roc_auc_score(test.labels, fit_model("linear", train, seed).log_odds(test)),
        "log-odds moved by another's FC": moved("fc"),
        "log-odds moved by another's fibre counts": moved("sc"),
        "log-odds moved by another's topology": moved("topology"),
        "share of pairs that are reachable": np.mean(hops >= 0),
        "share of pairs within three hops": np.mean((hops >= 0) & (hops <= 3)),
    }


if __name__ == "__main__":
    print(pd.DataFrame(map(measure_seed, SEEDS)).agg(["mean", "min", "max"]).T.round(3).to_string())
