"""Find the scans whose class a global change of scale would change."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cdhgc.study.cohort import Cohort
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.reference_distribution import SCALE_SLACK, measure_peaks

_FULL_PEAK = 0.95


def check_scale(model: CalibratedModel, cohort: Cohort, scores: pd.DataFrame) -> pd.DataFrame:
    """For each scan: `scale_sensitive`, the modalities whose rescaling by 25% changes its class.

    For FC, also `peak_ratio`, its strongest correlation over the least that is usual at its site,
    and `needs_full_scale`: whether scaling it up changes the class.
    """
    positive = scores["log_odds"].to_numpy() >= 0
    offset = scores["offset"].to_numpy()

    def changes_class(modality: str, factors: np.ndarray | float) -> np.ndarray:
        stack = cohort.matrices[modality] * np.reshape(factors, (-1, 1, 1)).astype(np.float32)
        if modality == "fc":
            stack = np.where(np.eye(len(cohort.regions), dtype=bool), cohort.fc, stack.clip(-1, 1))
        scaled = replace(cohort, **{modality: stack})
        return (model.compute_log_odds(scaled)[0] >= offset) != positive

    table = pd.DataFrame({"peak_ratio": 1.0, "needs_full_scale": False}, index=scores.index)
    sensitive = {}
    for modality in model.modalities:
        factors = np.full(len(cohort), SCALE_SLACK)
        if modality == "fc":
            peaks = measure_peaks(cohort)
            usual = np.minimum(model.references["fc"].usual_peak, scores["least_peak"])
            table["peak_ratio"] = peaks / np.maximum(usual, 1e-6)
            factors = np.where(peaks < usual, np.maximum(factors, _FULL_PEAK / peaks), factors)
        when_larger = changes_class(modality, factors)
        table["needs_full_scale"] |= when_larger & (modality == "fc")
        sensitive[modality.upper()] = when_larger | changes_class(modality, 1 / SCALE_SLACK)
    names = [" or ".join(m for m in sensitive if sensitive[m][row]) for row in range(len(cohort))]
    return table.assign(scale_sensitive=names)
