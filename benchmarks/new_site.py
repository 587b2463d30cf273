"""Train on three sites, and diagnose each other site before and after `cdhgc calibrate`.

    python benchmarks/new_site.py COHORT/participants.tsv [--model cdhgc-plus]

A site needs 25 controls. Each of `--draws` calibrations takes ten of them at random, and is scored
on the site's other subjects. Shares are of the subjects who get a probability.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measure import print_table

from cdhgc.predict import calibrate, predict

MIN_CONTROLS, CALIBRATION_CONTROLS = 25, 10


def write_subset(table: pd.DataFrame, path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, sep="\t", index=False)
    return path


def score_site(
    model: Path, subjects: pd.DataFrame, control: str, scratch: Path
) -> dict[str, float]:
    table = predict(model, write_subset(subjects, scratch / "in/new.tsv"), scratch / "out")
    table = table.dropna(subset="probability").merge(subjects, on="participant_id")
    is_control, named = table["diagnosis"] == control, table["prediction"].notna()
    is_right = table["prediction"] == table["diagnosis"]
    return {
        "controls called patients": (named & ~is_right)[is_control].mean(),
        "specificity": is_right[is_control].mean(),
        "sensitivity": is_right[~is_control].mean(),
        "no class": 1 - named.mean(),
    }


def main(args: argparse.Namespace, scratch: Path) -> None:
    table = pd.read_csv(args.table, sep="\t")
    table["fc"] = [args.table.absolute().parent / name for name in table["fc"]]
    training = write_subset(table[table["site"].isin(args.sites)], scratch / "in/training.tsv")
    command = [Path(sys.executable).with_name("cdhgc"), "run", training, scratch / "study", "train"]
    command += ["--cores", "1", "--config", f"models={args.model}"]
    subprocess.run(command, check=True, capture_output=True)
    (model,) = scratch.glob("study/tasks/*/models/*")
    results = {}
    for site, subjects in table[~table["site"].isin(args.sites)].groupby("site"):
        if len(controls := subjects[subjects["diagnosis"] == args.control]) < MIN_CONTROLS:
            continue
        draws = []
        for seed in range(args.draws):
            local = controls.sample(CALIBRATION_CONTROLS, random_state=seed)
            adapted = scratch / f"{site}-{seed}"
            calibrate(model, write_subset(local, scratch / "in/controls.tsv"), adapted)
            draws.append(score_site(adapted, subjects.drop(local.index), args.control, scratch))
        before = pd.Series(score_site(model, subjects, args.control, scratch)).drop("specificity")
        after = pd.DataFrame(draws).mean().drop("controls called patients")
        results[site] = pd.concat([before.add_prefix("Before: "), after.add_prefix("After: ")])
    by_site = pd.DataFrame(results).T
    by_site.loc["Mean"] = by_site.mean()
    rows = ([site, *(f"{x:.2f}" for x in row)] for site, row in by_site.iterrows())
    print_table(["Site", *by_site.columns], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--model", default="cdhgc-plus")
    parser.add_argument("--sites", nargs="+", default=["NYU", "PITT", "USM"])
    parser.add_argument("--control", default="TD")
    parser.add_argument("--draws", type=int, default=10)
    with tempfile.TemporaryDirectory() as directory:
        main(parser.parse_args(), Path(directory))
