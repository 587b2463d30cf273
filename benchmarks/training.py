"""Cross-validate CDHGC beside a plain batched PyTorch loop that takes fold after fold.

    python benchmarks/training.py [--device cuda] [--epochs 100] [--repeats 1]

The subjects are simulated. Each side runs in a process of its own with all threads, and is timed
from matrices in memory to held-out scores. It needs the training stack alone.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch
from plain_cdhgc import PlainCDHGC, train_plainly

from cdhgc import faults
from cdhgc.models.cdhgc import Architecture
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.classifiers.network import convert_to_log_odds, to_array, to_tensors
from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.metrics import compute_mean_auc
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import make_folds
from cdhgc.study.training.crossvalidation import Fold, map_folds
from cdhgc.study.training.devices import choose_device
from cdhgc.study.training.pipeline import Learner

SUBJECT_COUNT, REGIONS = 294, 90
EFFECT = 0.5  # Weak enough that a worse fit would show in the AUC.


def train_plain(cohort: Cohort, learner: Learner, repeats: range) -> list[pd.DataFrame]:
    device, runs = choose_device(learner.device), []
    torch.manual_seed(0)
    inputs = PlainCDHGC(REGIONS, Architecture()).prepare(to_tensors(cohort.matrices, device))
    labels = torch.tensor(cohort.labels, device=device)
    for repeat in repeats:
        folds, log_odds = (
            make_folds(cohort.subjects, learner.protocol, repeat),
            np.empty(SUBJECT_COUNT),
        )
        for test in np.unique(folds)[:, None] == folds:
            network = PlainCDHGC(REGIONS, Architecture()).to(device)
            train = {name: rows[~test] for name, rows in inputs.items()}
            train_plainly(network, train, labels[~test], learner.training.epochs)
            with torch.no_grad():
                logits = network({name: rows[test] for name, rows in inputs.items()})
            log_odds[test] = to_array(convert_to_log_odds(logits))
        runs.append(pd.DataFrame({"fold": folds, "log_odds": log_odds}))
    return runs


def train_library(cohort: Cohort, learner: Learner, repeats: range) -> list[pd.DataFrame]:
    def score(fold: Fold) -> pd.DataFrame:
        log_odds = fold.pipeline.log_odds(fold.test)
        return pd.DataFrame({"fold": fold.number, "log_odds": log_odds}, index=fold.rows)

    runs = map_folds([(cohort, repeat) for repeat in repeats], learner, score)
    return [pd.concat(folds).sort_index() for folds in runs]


def measure(side: str, args: argparse.Namespace) -> tuple[float, float, float]:
    """Seconds, peak megabytes of the device that trains, and the held-out AUC."""
    cohort = simulate_cohort(SUBJECT_COUNT, REGIONS, "fc", effect=EFFECT)
    device, run = choose_device(args.device), {"plain": train_plain, "library": train_library}[side]

    def learner(epochs: int) -> Learner:
        training = resolve_settings("", ModelSettings(epochs=epochs))
        return Learner("cdhgc", Protocol(), training, args.device)

    run(cohort, learner(1), range(1, 2))  # Imports and a GPU's kernels load on first use.
    started = time.perf_counter()
    runs = run(cohort, learner(args.epochs), range(1, args.repeats + 1))
    seconds = time.perf_counter() - started
    if device.type == "cuda":
        peak = torch.cuda.max_memory_reserved(device)
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return seconds, peak / 1e6, compute_mean_auc(cohort.subjects, *runs)


@faults.report_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    device = choose_device(args.device)
    on_cpu = device.type == "cpu"
    where = (
        f"{torch.get_num_threads()} CPU threads" if on_cpu else torch.cuda.get_device_name(device)
    )
    print(
        f"CDHGC on {SUBJECT_COUNT} simulated subjects, {REGIONS} regions, {args.repeats} x 5 "
        f"folds, {args.epochs} epochs; {where}, PyTorch {torch.__version__}.\n\n| Training | "
        f"Seconds | Speed-up | Peak {'' if on_cpu else 'GPU '}MB | Held-out AUC "
        "|\n|---|---|---|---|---|",
        flush=True,
    )
    times = []
    for side, title in (("plain", "Plain batched loop"), ("library", "cdhgc")):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, peak, auc = process.submit(measure, side, args).result()
        times.append(seconds)
        ratio = times[0] / seconds
        print(f"| {title} | {seconds:.1f} | {ratio:.1f}x | {peak:.0f} | {auc:.2f} |", flush=True)


if __name__ == "__main__":
    main()
