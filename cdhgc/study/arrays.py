"""Validate an array of connectomes, and convert it to a cohort."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdhgc.imaging.settings import TopologySettings
from cdhgc.imaging.topology import binarise_stack
from cdhgc.study.cohort import Cohort


def build_cohort(matrices: ArrayLike, modality: str) -> Cohort:
    """Return a cohort of numbered scans and regions. `modality` applies to a 3-D array."""
    array = np.asarray(matrices, dtype=np.float32)
    if array.shape[1:-2] not in ((), (2,)) or array.ndim < 3 or len({*array.shape[-2:]}) > 1:
        raise ValueError(
            f"X has shape {array.shape}. Expected (scans, 2, regions, regions) for FC and SC, "
            "or (scans, regions, regions) for one modality."
        )
    if any(np.isinf(scan).any() for scan in array):
        raise ValueError("X has infinite values. Give FC as r, and NaN for a missing region.")
    if not all(np.allclose(scan, scan.mT, 1e-3, 1e-6, equal_nan=True) for scan in array):
        raise ValueError("X has a matrix that is not symmetric. Fill in both triangles.")
    if modality not in ("fc", "sc"):
        raise ValueError(f"modality is {modality!r}. Expected 'fc' or 'sc'.")
    stacks = {modality: array} if array.ndim == 3 else {"fc": array[:, 0], "sc": array[:, 1]}
    if "sc" in stacks:
        if np.any(stacks["sc"] < 0):
            raise ValueError("SC has negative weights. In X, FC comes first and SC second.")
        stacks["topology"] = binarise_stack(stacks["sc"], TopologySettings())
    subjects = pd.DataFrame({"participant_id": np.arange(len(array)).astype(str)})
    regions = pd.DataFrame({"name": np.arange(1, array.shape[-1] + 1).astype(str)})
    return Cohort(subjects, regions, **stacks)
