"""Time `snakemake`, `cdhgc run` and `cdhgc predict` on simulated cohorts of matrices.

    python benchmarks/interfaces.py [SUBJECTS]

Subjects sizes the largest cohort: 5,000 take about four minutes and 4 GB in the temporary
directory.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Measured, measure, print_hardware, print_table

from cdhgc import BUNDLE
from cdhgc.simulate.matrices import simulate_cohort

CDHGC = Path(sys.executable).with_name("cdhgc")
MODELS = ("cdhgc", "cdhgc-plus", "linear")
PREDICT_TARGET_SECONDS = 3
LINEAR = {"models": ["linear"], "evaluation": {"folds": 2}}
JOBS = {"import": "import", "cohort table": "cohort", "assemble": "tasks/*/assemble"}
JOBS |= {"pictures": "pages", "report and pages": "report"}
Rows = Iterator[list[object]]


class Cohort:
    """A table of simulated subjects with FC and SC as .npy files, and its output directory."""

    def __init__(self, scratch: Path, subject_count: int, regions: int, seed: int = 0) -> None:
        self.name, self.subjects = f"{subject_count:,} x {regions}", subject_count
        directory = scratch / f"{subject_count}x{regions}-{seed}"
        self.table, self.output_directory = (
            directory / "in" / "participants.tsv",
            directory / "results",
        )
        self.table.parent.mkdir(parents=True)
        cohort = simulate_cohort(subject_count, regions, "both", sites=5, seed=seed)
        table = cohort.subjects.assign(diagnosis=np.where(cohort.labels, "AD", "NC"))
        for modality in cohort.modalities:
            table[modality] = table["participant_id"] + f"_{modality}.npy"
            for name, matrix in zip(table[modality], cohort.matrices[modality], strict=True):
                np.save(self.table.with_name(name), matrix)
        cohort.regions.to_csv(self.table.with_name("regions.tsv"), sep="\t", index=False)
        self.table.with_name("dataset_description.json").write_text('{"Simulated": true}')
        table.drop(columns=["label", "session_id"]).to_csv(self.table, sep="\t", index=False)

    def config(self, **settings: object) -> list[object]:
        (path := self.output_directory.with_name("config.json")).write_text(
            json.dumps(LINEAR | settings)
        )
        return ["--configfile", path]

    def run(self, *targets: str, **settings: object) -> Measured:
        return measure(
            CDHGC, "run", self.table, self.output_directory, *targets, *self.config(**settings)
        )

    def snakemake(self) -> Measured:
        config = self.config(matrices=str(self.table), output="by-snakemake")
        workflow = ["--snakefile", BUNDLE / "workflow" / "Snakefile", "--cores", "all"]
        return measure(
            sys.executable, "-m", "snakemake", *workflow, *config, cwd=self.output_directory.parent
        )

    def diagnose(self, new: Cohort, model: str) -> Measured:
        directory = self.output_directory / "tasks" / "ad_vs_nc" / "models" / model
        return measure(
            CDHGC, "predict", directory, new.table, new.output_directory.with_name(model)
        )


def time_small_study(small: Cohort) -> Rows:
    plain = small.snakemake()
    for name, found in (("`snakemake`", plain), ("`cdhgc run`", small.run())):
        yield [name, small.name, *format_cells(found), f"{found.seconds / plain.seconds:.2f}"]


def time_one_subject(small: Cohort, new: Cohort) -> Rows:
    # How well a model has learnt does not change how long it takes to predict.
    small.run("train", models=MODELS, training={"epochs": 1})
    commands = {"`import torch` alone": lambda: measure(sys.executable, "-c", "import torch")}
    commands |= {f"`{name}`": lambda name=name: small.diagnose(new, name) for name in MODELS}
    for name, command in commands.items():
        median = sorted((command() for _ in range(3)), key=lambda found: found.seconds)[1]
        yield [name, *format_cells(median), f"{median.seconds / PREDICT_TARGET_SECONDS:.2f}"]


def time_large_study(cohort: Cohort, trained: Cohort) -> dict[str, tuple[float, float]]:
    """Seconds and peak megabytes of each command, and of the jobs that handle every matrix."""
    commands = {"`check`": cohort.run("check"), "`cdhgc run report`": cohort.run("report")}
    commands["The same, with nothing to do"] = cohort.run("report")
    if trained is cohort:
        cohort.run("train")
    commands["`cdhgc predict`, everyone"] = trained.diagnose(cohort, "linear")
    found = {name: (each.seconds, each.peak_mb) for name, each in commands.items()}
    for name, log in JOBS.items():
        job = pd.read_csv(next(cohort.output_directory.glob(f"logs/{log}.benchmark.tsv")), sep="\t")
        found[f"Job: {name}"] = job["s"][0], job["max_rss"][0]
    return found


def tabulate_sizes(found: list[dict[str, tuple[float, float]]]) -> Rows:
    for name in found[0]:
        costs = ("{:.1f} s, {:,.0f} MB".format(*each[name]) for each in found)
        yield [name, *costs, f"{found[1][name][0] / found[0][name][0]:.1f} x"]


def time_report(cohort: Cohort) -> Rows:
    for pattern in ("report.html", "report/**/*.*"):
        size = sum(path.stat().st_size for path in cohort.output_directory.glob(pattern))
        yield [f"Size of `{pattern}`", f"{size / 1e6:.1f} MB"]
    if shutil.which("chromium"):
        (empty := cohort.output_directory.with_name("empty.html")).touch()
        floor, page = time_page_load(empty), time_page_load(cohort.output_directory / "report.html")
        yield ["Chromium shows `report.html`", f"{page:.1f} s, {page / floor:.1f} x an empty page"]


def count_redrawn(cohort: Cohort) -> int:
    started, path = time.time(), next(cohort.table.parent.glob("*_sc.npy"))
    np.save(path, np.load(path) + 1)
    cohort.run("report")
    pictures = cohort.output_directory.glob("report/images/*/*")
    return len({path.parent for path in pictures if path.stat().st_mtime > started})


def time_page_load(page: Path) -> float:
    """Chromium's seconds from its start to a screenshot of the page."""
    with tempfile.TemporaryDirectory() as profile:
        flags = ["headless", "disable-gpu", "no-first-run", "disable-background-networking"]
        flags += ["disable-component-update", "disable-sync", f"user-data-dir={profile}"]
        flags += [f"screenshot={profile}/page.png"] + ["no-sandbox"] * (os.geteuid() == 0)
        return measure("chromium", *(f"--{flag}" for flag in flags), page.as_uri()).seconds


def format_cells(found: Measured) -> list[str]:
    return [f"{found.seconds:.1f}", f"{found.cpu_seconds:.1f}", f"{found.peak_mb:.0f}"]


def main(scratch: Path, subject_count: int) -> None:
    print_hardware()
    print("All cohorts are simulated, and named subjects x regions. Studies train `linear`, in two")
    print("folds. A command's memory is summed over its processes. A job's is sampled by")
    print("Snakemake, which can miss a brief peak.\n")
    costs, small = ["Seconds", "CPU seconds", "Peak MB"], Cohort(scratch, 60, 90)
    print_table(["Whole study", "Cohort", *costs, "Ratio"], time_small_study(small))
    rows = time_one_subject(small, Cohort(scratch, 1, 90, seed=1))
    print_table(["`cdhgc predict`, one subject", *costs, "Share of the 3 s target"], rows)

    sizes = (subject_count // 10, 90), (subject_count, 90), (max(subject_count // 50, 12), 400)
    tenth, many, wide = cohorts = [Cohort(scratch, *size) for size in sizes]
    found = list(map(time_large_study, cohorts, (small, small, wide), strict=True))
    header = ["Large studies", *(each.name for each in cohorts), "Time for ten times the subjects"]
    print_table(header, tabulate_sizes(found))
    changed = [
        f"Subjects of {tenth.subjects} drawn again when one changes",
        count_redrawn(tenth),
    ]
    print_table(
        [f"The report of {many.subjects:,} subjects", "Measured"], [*time_report(many), changed]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), int(sys.argv[1]) if sys.argv[1:] else 5000)
