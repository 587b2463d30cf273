"""How often `cdhgc predict` would refuse real subjects, and spoilt copies of them.

    python benchmarks/study_outliers.py results/tasks/TASK/cohort

Each site is judged against the others; a cohort with under three sites is split into five folds.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cdhgc.study.cohort import get_sites, open_cohort
from cdhgc.study.inference.reference_distribution import Reference, detect_training_scans
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import make_folds


def corrupt_stack(stack: np.ndarray, order: np.ndarray) -> dict[str, np.ndarray]:
    lost = order < len(order) / 5
    return {
        "as it is": stack,
        "regions shuffled": stack[:, order][:, :, order],
        "a fifth of the regions missing": np.where(lost | lost[:, None], np.nan, stack),
        "times 0.6": stack * 0.6,
        "times 2": stack * 2,
    }


def main(directory: Path) -> None:
    cohort, rng = open_cohort(directory), np.random.default_rng(0)
    by_site = len(set(get_sites(cohort.subjects))) > 2
    folds = make_folds(cohort.subjects, Protocol(split="site" if by_site else "stratified"), 1)
    counts = []
    for held_out in np.unique(folds)[:, None] == folds:
        train, test = (cohort.take(np.flatnonzero(rows)) for rows in (~held_out, held_out))
        references = {name: Reference.fit(train, name) for name in cohort.modalities}
        order = rng.permutation(len(cohort.regions))
        count = {}
        for name, reference in references.items():
            for case, stack in corrupt_stack(test.matrices[name], order).items():
                reasons = reference.objections(replace(test, **{name: stack}), name)
                count[f"{name} refused, {case}"] = sum(map(bool, reasons))
        ids = train.subjects["participant_id"].to_numpy()
        namesakes = test.subjects.assign(participant_id=rng.choice(ids, len(test)))
        mistaken = detect_training_scans(references, ids, replace(test, subjects=namesakes)).sum()
        counts.append(count | {"taken for the training subject whose id they were given": mistaken})
    print(f"Of {len(cohort)} subjects:\n{pd.DataFrame(counts).sum().to_string()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
