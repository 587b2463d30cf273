"""Apply a saved model to connectomes in memory, by the rules of `cdhgc predict`."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from cdhgc.errors import InputError
from cdhgc.predict.input_subjects import IDS
from cdhgc.predict.inputs import SavedModel
from cdhgc.predict.predictions import predict_subjects
from cdhgc.study.arrays import build_cohort
from cdhgc.study.cohort import Cohort
from cdhgc.study.evaluation.summary import get_class_names


class TrainedModel:
    """A calibrated model from a model directory. `load_model` creates it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The names of the negative and the positive class.
    modalities : tuple of str
        The connectomes that it needs: `fc`, `sc` or both.
    regions : DataFrame
        Its regions, in matrix order.
    metadata : dict
        The content of model.json, including `performance` and `warnings`.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.classes_ = np.array(get_class_names(saved.about["task"])[::-1], dtype=object)
        self.modalities = saved.calibrated_model.modalities
        self.regions = saved.calibrated_model.regions
        self.metadata = saved.about

    def predict_table(self, scans: Cohort | ArrayLike, site: str | None = None) -> pd.DataFrame:
        """Return the columns of predictions.tsv, with one row per scan in the order given.

        Parameters
        ----------
        scans : Cohort or array-like
            An array has shape (n_scans, 2, n_regions, n_regions) for FC and SC, or
            (n_scans, n_regions, n_regions) for a model of one modality, in the order of `regions`.
            FC is Pearson's r. A cohort's regions are matched by name. Only a cohort carries the
            covariates that `evaluation.regress` needs.
        site : str, optional
            The site of all scans: a training site, `"training"` for any of them, or a new one. By
            default a cohort's `site` column. The interval is wider for an unknown site.

        Returns
        -------
        DataFrame
            `probability` is NaN for a scan that is far outside the training cohort. `prediction` is
            missing whenever `reason` gives a cause.
        """
        cohort = scans if isinstance(scans, Cohort) else build_cohort(scans, self.modalities[0])
        ids = cohort.subjects.reindex(columns=IDS).astype(object)
        if ids.duplicated().any():
            raise InputError("Two scans have the same participant_id and session_id.")
        with threadpool_limits(1):
            subjects = self._saved.adopt_cohort(cohort, site)
            table, _ = predict_subjects(self._saved.calibrated_model, self.metadata, subjects)
        return ids.merge(table.astype(dict.fromkeys(IDS, object)), "left", IDS)

    def predict_proba(self, scans: Cohort | ArrayLike, site: str | None = None) -> np.ndarray:
        """Return class probabilities, given even prior odds.

        Parameters
        ----------
        scans, site
            As for `predict_table`.

        Returns
        -------
        ndarray of shape (n_scans, 2)
            In the order of `classes_`. NaN for a scan that is far outside the training cohort.
        """
        probability = self.predict_table(scans, site)["probability"].to_numpy(dtype=float)
        return np.column_stack([1 - probability, probability])

    def predict(self, scans: Cohort | ArrayLike, site: str | None = None) -> np.ndarray:
        """Return class names.

        Parameters
        ----------
        scans, site
            As for `predict_table`.

        Returns
        -------
        ndarray of shape (n_scans,)
            One of `classes_`, or None where the model names no class.
        """
        names = self.predict_table(scans, site)["prediction"]
        return np.array([name if pd.notna(name) else None for name in names], dtype=object)


def load_model(path: str | PathLike[str]) -> TrainedModel:
    """Load a saved model onto the CPU. No pickle is read, so no code is run.

    Parameters
    ----------
    path : path-like
        A `tasks/TASK/models/MODEL` directory, or one that `cdhgc calibrate` wrote.

    Returns
    -------
    TrainedModel

    Raises
    ------
    cdhgc.errors.InputError
        If the directory is incomplete or damaged, or has a newer format.
    """
    return TrainedModel(SavedModel.load(Path(path)))
