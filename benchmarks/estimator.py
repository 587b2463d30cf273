"""Time the scikit-learn estimator on small and large simulated studies.

    python benchmarks/estimator.py

`fit` is five calibration folds and the final model. The large studies train for 5 epochs, and the
time at the default 100 is scaled from their share of it.
"""

import sys
import time

import numpy as np
from measure import measure, print_hardware, print_table

# Model, subjects, regions, epochs.
CASES = [
    ("cdhgc-plus", 100, 90, 100),
    ("linear", 100, 90, 100),
    ("linear", 5000, 30, 100),
    ("linear", 40, 400, 100),
    ("cdhgc-plus", 5000, 30, 5),
    ("cdhgc-plus", 40, 400, 5),
]
NEW_SUBJECTS = 50


def time_estimator(model: str, subject_count: int, regions: int, epochs: int) -> None:
    from sklearn.metrics import roc_auc_score

    from cdhgc.simulate.matrices import simulate_cohort
    from cdhgc.study.estimator import ConnectomeClassifier
    from cdhgc.study.model_settings import ModelSettings
    from cdhgc.study.training import loop

    planted = max(5, regions // 10)
    cohort = simulate_cohort(
        subject_count + NEW_SUBJECTS, regions, "both", effect=0.5, planted=planted
    )
    matrices, labels = np.stack([cohort.fc, cohort.sc], axis=1), cohort.labels
    del cohort
    train, in_epochs = loop.train_members, []

    def timed(*arguments: object) -> None:
        started = time.perf_counter()
        train(*arguments)
        in_epochs.append(time.perf_counter() - started)

    loop.train_members = timed
    estimator = ConnectomeClassifier(model, training=ModelSettings(epochs=epochs), device="cpu")
    started = time.perf_counter()
    estimator.fit(matrices[:subject_count], labels[:subject_count])
    fitted = time.perf_counter()
    probability = estimator.predict_proba(matrices[subject_count:])[:, 1]
    each = (time.perf_counter() - fitted) / NEW_SUBJECTS
    in_full = fitted - started + sum(in_epochs) * (100 / epochs - 1)
    print(fitted - started, in_full, each, roc_auc_score(labels[subject_count:], probability))


def measure_row(model: str, subject_count: int, regions: int, epochs: int) -> list[str]:
    process = measure(sys.executable, __file__, model, subject_count, regions, epochs)
    fit, in_full, each, auc = map(float, process.output.splitlines()[-1].split())
    scaled = f" for {epochs} epochs; {in_full:.0f} scaled to 100" if epochs < 100 else ""
    size = f"{subject_count:,} x {regions}"
    figures = f"{fit:.1f}{scaled}", f"{1000 * each:.1f}", f"{process.peak_mb:.0f}", f"{auc:.2f}"
    return [f"`{model}`", size, *figures]


if __name__ == "__main__":
    if arguments := sys.argv[1:]:
        time_estimator(arguments[0], *map(int, arguments[1:]))
    else:
        print_hardware()
        header = ["Model", "Subjects x regions", "`fit`, s", "`predict_proba`, ms a subject"]
        print_table([*header, "Peak MB", "Simulated AUC"], (measure_row(*case) for case in CASES))
