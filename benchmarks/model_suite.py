"""Score models on a varied suite of simulated cohorts, and on half of ABIDE's sites.

    python benchmarks/model_suite.py cdhgc-plus linear [--abide DIRECTORY] [--only NAME ...]

Each figure is the mean over `--seeds` training sets of the AUC (and the log loss) on new subjects.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from cdhgc.simulate.matrices import get_planted_regions, simulate_cohort
from cdhgc.study.classifiers.linear import compute_log_loss
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build
from cdhgc.study.training.fitting import compute_balanced_weights

REGIONS = 60
TEST_SUBJECTS = 200
ABIDE_SITES = 10  # the first, in alphabetical order

Scenario = Callable[[int, int], Cohort]


def make_scenario(difference: str, effect: float, **options: float) -> Scenario:
    return lambda subjects, seed: simulate_cohort(
        subjects, REGIONS, difference, effect=effect, seed=seed, **options
    )


def convert_storage(scenario: Scenario, form: str, subjects: int, seed: int) -> Cohort:
    """The same subjects as other pipelines store them."""
    cohort = scenario(subjects, seed)
    if form == "density":  # with FC as |r|
        density = cohort.sc / cohort.sc.sum(axis=(1, 2), keepdims=True)
        return replace(cohort, fc=np.abs(cohort.fc), sc=density)
    if form == "fa":
        fa = 0.3 + 0.3 * np.tanh(np.log1p(cohort.sc) / 5)
        return replace(cohort, sc=fa * cohort.topology)
    return replace(cohort, sc=None, topology=None)


def simulate_subtypes(subjects: int, seed: int) -> Cohort:
    """Half of the patients differ from controls in one direction, and half in the other."""
    halves = [make_scenario("both", sign)(subjects // 2, 2 * seed + (sign > 0)) for sign in (-1, 1)]
    stacks = {
        name: np.concatenate([h.matrices[name] for h in halves]) for name in halves[0].matrices
    }
    table = pd.concat([half.subjects for half in halves], ignore_index=True)
    return Cohort(table, halves[0].regions, **stacks)


def simulate_scattered_sc(subjects: int, seed: int) -> Cohort:
    """In patients a tenth of the edges, anywhere, gain or lose fibres."""
    cohort = make_scenario("none", 0)(subjects, seed)
    signs = np.triu(np.random.default_rng(0).choice([-1, 1] + [0] * 18, (REGIONS, REGIONS)), 1)
    sc = np.floor(cohort.sc * np.exp(0.6 * cohort.labels[:, None, None] * (signs + signs.T)) + 0.5)
    return replace(cohort, sc=sc.astype("f4"))


def simulate_swapped_sc(subjects: int, seed: int) -> Cohort:
    """Each patient has the SC of another patient."""
    cohort = make_scenario("none", 0)(subjects, seed)
    rows, patients = np.arange(subjects), np.flatnonzero(cohort.labels)
    rows[patients] = np.roll(patients, 1)
    return replace(cohort, sc=cohort.sc[rows], topology=cohort.topology[rows])


def simulate_compensation(subjects: int, seed: int) -> Cohort:
    """One trait scales some regions' fibres and other regions' FC: in patients, oppositely."""
    cohort = make_scenario("none", 0)(subjects, seed)
    trait = np.random.default_rng([seed, 1]).normal(size=(subjects, 1, 1))
    marked = [
        np.isin(np.arange(REGIONS), half) for half in np.split(get_planted_regions(REGIONS, 20), 2)
    ]
    wired, active = (one[:, None] ^ one for one in marked)
    shift = 0.15 * trait * (1 - 2 * cohort.labels[:, None, None]) * active
    fc = np.where(active, np.tanh(np.arctanh(cohort.fc * active) + shift), cohort.fc)
    sc = np.floor(cohort.sc * np.exp(trait * wired) + 0.5)
    return replace(cohort, fc=fc.astype("f4"), sc=sc.astype("f4"), topology=(sc > 0).astype("f4"))


SUITE: dict[str, Scenario] = {
    "no difference": make_scenario("none", 0),
    "FC, 5 regions": make_scenario("fc", 1),
    "FC, 5 regions, weak": make_scenario("fc", 0.5),
    "FC, diffuse": make_scenario("fc", 0.2, planted=40),
    "FC, scattered edges": make_scenario("fc-edges", 0.6),
    "FC, cohort without SC": partial(convert_storage, make_scenario("fc", 0.5), "fc"),
    "SC, 5 regions": make_scenario("sc", 1),
    "SC, 5 regions, weak": make_scenario("sc", 0.5),
    "SC, scattered edges": simulate_scattered_sc,
    "SC as FA": partial(convert_storage, make_scenario("sc", 0.5), "fa"),
    "both, weak": make_scenario("both", 0.4),
    "both, |r| and density": partial(convert_storage, make_scenario("both", 0.4), "density"),
    "both, 4 sites, 1 in 4 ill": make_scenario("both", 0.4, sites=4, positive_share=0.25),
    "opposite subtypes": simulate_subtypes,
    "coupling, all edges": make_scenario("coupling", 1),
    "coupling, all edges, weak": make_scenario("coupling", 0.25),
    "coupling, 5 regions": make_scenario("local-coupling", 1),
    "coupling, strengths": make_scenario("strength-coupling", 1),
    "coupling, swapped SC": simulate_swapped_sc,
    "coupling, compensation": simulate_compensation,
}


def load_abide_half(directory: Path) -> Cohort:
    subjects = pd.read_csv(directory / "participants.tsv", sep="\t")
    subjects = subjects[subjects["site"].isin(sorted(set(subjects["site"]))[:ABIDE_SITES])]
    subjects = subjects.assign(label=(subjects["diagnosis"] == "ASD").astype(int))
    fc = np.stack([np.load(directory / path) for path in subjects["fc"]]).astype(np.float32)
    return Cohort(
        subjects.reset_index(drop=True), pd.read_csv(directory / "regions.tsv", sep="\t"), fc
    )


def draw_split(source: Scenario | Cohort, subjects: int, seed: int) -> tuple[Cohort, Cohort]:
    if isinstance(source, Cohort):
        rows = np.random.default_rng(seed).permutation(len(source))
        return source.take(rows[:subjects]), source.take(rows[subjects:])
    return source(subjects, 2 * seed), source(TEST_SUBJECTS, 2 * seed + 1)


def score_model(name: str, train: Cohort, test: Cohort, seed: int) -> dict[str, object]:
    started = time.process_time()
    model = build(name, ModelSettings(), seed=seed, device="cpu").fit(train)
    seconds = time.process_time() - started
    log_odds = model.log_odds(test)
    loss = np.average(
        compute_log_loss(log_odds, test.labels), weights=compute_balanced_weights(test)
    )
    auc = roc_auc_score(test.labels, log_odds)
    return {"model": name, "AUC": auc, "log loss": loss, "seconds to fit": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--subjects", nargs="+", type=int, default=[100])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--abide", type=Path, help="a directory of matrices with participants.tsv")
    parser.add_argument("--only", nargs="+", default=[""], help="how the scenarios' names start")
    arguments = parser.parse_args()
    sources = SUITE | ({"ABIDE": load_abide_half(arguments.abide)} if arguments.abide else {})
    rows = []
    for title in (title for title in sources if title.startswith(tuple(arguments.only))):
        for subjects in arguments.subjects:
            for seed in arguments.seeds:
                train, test = draw_split(sources[title], subjects, seed)
                rows += [
                    {"scenario": title, "subjects": subjects} | score_model(name, train, test, seed)
                    for name in arguments.models
                    if train.matrices.keys() >= set(MODELS[name].modalities)
                ]
    for measure in ("AUC", "log loss", "seconds to fit"):
        table = pd.DataFrame(rows).pivot_table(
            measure, "scenario", ["subjects", "model"], sort=False
        )
        table.loc["mean"] = table.mean()
        print(f"\n{measure}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
