"""Whether each compared method learns a simulated difference in FC, or what its training costs.

OMP_NUM_THREADS=1 python benchmarks/baselines.py auc|cost [MODEL ...]
"""

import sys
import time

from measure import print_table
from sklearn.metrics import roc_auc_score

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build
from cdhgc.study.training.stack import Stack


def measure_held_out_auc(name: str) -> str:
    train = simulate_cohort(64, 30, "fc", planted=10, seed=0)
    test = simulate_cohort(200, 30, "fc", planted=10, seed=1)
    model = build(name, ModelSettings(), seed=0, device="cpu").fit(train)
    return f"{roc_auc_score(test.labels, model.log_odds(test)):.2f}"


def measure_epoch_milliseconds(name: str) -> str:
    """Training steps only, after a first epoch that warms the caches."""
    train, epochs = simulate_cohort(64, 116), 3
    stack = Stack(next(build(name, ModelSettings(), seed=0, device="cpu").start_fit(train)))
    stack.run_epoch()
    start = time.process_time()
    for _ in range(epochs):
        stack.run_epoch()
    return f"{1000 * (time.process_time() - start) / epochs / len(train):.1f}"


if __name__ == "__main__":
    heading, measure = {
        "auc": ("Simulated AUC", measure_held_out_auc),
        "cost": ("CPU ms a subject and epoch, 116 regions", measure_epoch_milliseconds),
    }[sys.argv[1]]
    names = sys.argv[2:] or [name for name in MODELS if MODELS[name].kind == "compared"]
    print_table(["Method", heading], ([MODELS[name].title, measure(name)] for name in names))
