"""Any model as a scikit-learn classifier of connectomes."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from cdhgc.study.arrays import build_cohort
from cdhgc.study.cohort import Cohort
from cdhgc.study.duplicates import merge_duplicates
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.site_effects import TRAINING_SITE
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import Protocol
from cdhgc.study.training.crossvalidation import score_out_of_fold
from cdhgc.study.training.pipeline import Learner


class ConnectomeClassifier(ClassifierMixin, BaseEstimator):
    """Train and calibrate any of cdhgc's models, as the workflow does its final ones.

    `X` has shape (n_scans, 2, n_regions, n_regions), FC then SC, or (n_scans, n_regions, n_regions)
    for one `modality`. FC is Pearson's r, and SC any non-negative weight. The matrices must be
    symmetric, with NaN for a region that a scan does not cover. All scans count as from one site.

    Parameters
    ----------
    model : str, default="cdhgc-plus"
        Any name that `models` in the config takes.
    training : ModelSettings, optional
        The config's `training` section; by default, its defaults.
    modality : {"fc", "sc"}, default="fc"
        What a three-dimensional `X` holds.
    folds : int, default=5
        Inner folds, whose held-out scores calibrate the probabilities.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the training.
    device : str, default="auto"
        `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels. The second is the positive class.
    """

    def __init__(
        self,
        model: str = "cdhgc-plus",
        *,
        training: ModelSettings | None = None,
        modality: str = "fc",
        folds: int = 5,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
    ) -> None:
        self.model = model
        self.training = training
        self.modality = modality
        self.folds = folds
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:  # noqa: N803
        """Train `folds` + 1 times: on each inner fold for calibration, then on all scans.

        Parameters
        ----------
        X : array-like of shape (n_scans, [2,] n_regions, n_regions)
        y : array-like of shape (n_scans,)
            Labels with two distinct values.
        groups : array-like of shape (n_scans,), optional
            Equal for scans that must share an inner fold, as those of one subject or family.

        Returns
        -------
        self
        """
        check_consistent_length(X, y, groups)
        self.classes_, labels = np.unique(column_or_1d(y), return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(f"y must have two classes, and has {self.classes_.tolist()}.")
        cohort = self._build_cohort(X)
        cohort.subjects["label"] = labels
        if groups is not None:
            cohort.subjects["participant_id"] = np.asarray(groups).astype(str)
        cohort = merge_duplicates(cohort)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        protocol = Protocol(folds=self.folds, seed=int(seed))
        training = resolve_settings("", self.training or ModelSettings())
        learner = Learner(self.model, protocol, training, self.device)
        self.calibrated_model_ = CalibratedModel.fit(
            cohort, learner, score_out_of_fold(cohort, learner)
        )
        self.shape_ = np.shape(X)[1:]
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return probabilities of shape (n_scans, 2) for `classes_`, given even prior odds."""
        cohort = self._validate_input(X)
        probability = self.calibrated_model_.score(cohort)["probability"].to_numpy()
        return np.column_stack([1 - probability, probability])

    def predict(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return labels of shape (n_scans,), thresholded at a probability of 0.5."""
        positive = self.predict_proba(X)[:, 1] >= 0.5
        return self.classes_[positive.astype(int)]

    def region_evidence(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return each region's contribution to the log-odds, of shape (n_scans, n_regions)."""
        cohort = self._validate_input(X)
        return self.calibrated_model_.region_evidence(cohort)

    def objections(self, X: ArrayLike) -> list[str | None]:  # noqa: N803
        """For each scan, why `cdhgc predict` would give it no prediction, or None."""
        cohort = self._validate_input(X)
        return self.calibrated_model_.objections(cohort)

    def _validate_input(self, matrices: ArrayLike) -> Cohort:
        check_is_fitted(self)
        if (shape := np.shape(matrices)[1:]) != self.shape_:
            raise ValueError(f"Each scan in X has shape {shape}; in training it was {self.shape_}.")
        return self._build_cohort(matrices)

    def _build_cohort(self, matrices: ArrayLike) -> Cohort:
        cohort = build_cohort(matrices, self.modality)
        cohort.subjects["site"] = TRAINING_SITE
        return cohort
