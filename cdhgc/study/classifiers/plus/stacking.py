"""Weigh several scores by how well they predict held-out subjects."""

import numpy as np
from scipy.special import softmax

# A useful path's weight, in log-odds per standard deviation of its score, is log-normal.
TYPICAL_WEIGHT = 0.4
LOG_SPREAD = 1.1
SWEEPS = 30
# Few subjects understate how far new scores will spread. With this many, the weights are halved.
FEW_SUBJECTS = 8


def fit_stacking_weights(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    """The weight of each row of `scores` in a logistic model: its posterior mean, by mean field.

    `weights` sum to the number of subjects. A row is useful with probability `priors`, and
    otherwise has no weight. With few subjects the result is a cautious average; with many it is the
    best non-negative fit. Picking the best row would follow the noise of a small cross-validation.
    """
    spread = np.sqrt(np.average(scores**2, axis=1, weights=weights))
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    margins = scores * gain[:, None] * (2 * labels - 1)

    useful = np.geomspace(0.02, 20, 50)
    density = softmax(-0.5 * (np.log(useful / TYPICAL_WEIGHT) / LOG_SPREAD) ** 2)
    grid = np.append(0, useful)
    log_priors = np.log(np.column_stack([1 - priors, np.outer(priors, density)]))

    stacked = np.zeros(len(scores))
    for _ in range(SWEEPS):
        for row, margin in enumerate(margins):
            tried = stacked @ margins + np.outer(grid - stacked[row], margin)
            posterior = softmax(log_priors[row] - np.logaddexp(0, -tried) @ weights)
            # Half steps keep the first row from claiming what it shares with later ones.
            stacked[row] = (stacked[row] + posterior @ grid) / 2
    return stacked * gain * weights.sum() / (weights.sum() + FEW_SUBJECTS)
