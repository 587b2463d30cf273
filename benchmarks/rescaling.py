"""Count the held-out classes that a global change of FC's scale flips, and what becomes of them.

python benchmarks/rescaling.py results/tasks/TASK/cohort [MODEL]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cdhgc.predict.abstention import list_abstention_reasons
from cdhgc.study.cohort import Cohort, open_cohort
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.scale import check_scale
from cdhgc.study.inference.site_effects import TRAINING_SITE
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import Protocol
from cdhgc.study.splits import make_folds
from cdhgc.study.training.crossvalidation import score_out_of_fold
from cdhgc.study.training.pipeline import Learner

FACTORS = (1, 0.8, 0.9, 1.1)


def count_outcomes(model: CalibratedModel, test: Cohort, factor: float) -> dict[str, int]:
    diagonal = np.eye(len(test.regions), dtype=bool)
    scaled = replace(test, fc=np.where(diagonal, test.fc, (test.fc * factor).clip(-1, 1)))
    scores = model.score(scaled)
    scores = scores.join(check_scale(model, scaled, scores)).assign(out_of_range="")
    no_class = pd.notna(list_abstention_reasons(scores)) | pd.notna(model.objections(scaled))
    flipped = scores["log_odds"] * model.score(test)["log_odds"] < 0
    noted = ~no_class & scores["scale_sensitive"].str.contains("FC")
    return {
        "no class": no_class.sum(),
        "noted": noted.sum(),
        "flipped": flipped.sum(),
        "flipped, no class": (flipped & no_class).sum(),
        "flipped, noted": (flipped & noted).sum(),
    }


def main(directory: Path, name: str = "linear") -> None:
    cohort = open_cohort(directory)
    cohort.subjects["site"] = TRAINING_SITE
    learner = Learner(name, Protocol(), resolve_settings("", ModelSettings()), "cpu")
    folds, counts = make_folds(cohort.subjects, learner.protocol, 1), []
    for held_out in np.unique(folds)[:, None] == folds:
        train, test = (cohort.take(np.flatnonzero(rows)) for rows in (~held_out, held_out))
        model = CalibratedModel.fit(train, learner, score_out_of_fold(train, learner))
        counts += [{"factor": f} | count_outcomes(model, test, f) for f in FACTORS]
    print(f"Of {len(cohort)} subjects:\n{pd.DataFrame(counts).groupby('factor').sum().to_string()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
