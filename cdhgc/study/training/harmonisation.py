"""Covariate regression and ComBat (Johnson et al. 2007) on scans x features, NaN for missing.

Nothing here is given a label.
"""

import numpy as np

# A site's mean and variance from fewer scans are mostly those subjects, not the scanner.
MIN_SITE_SCANS = 5
_TINY = 1e-12


def fit_slopes(values: np.ndarray, covariates: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Covariates x features: least squares, with an intercept for each batch.

    A feature that too few scans have gets no slope.
    """
    design = np.column_stack([covariates, batch[:, None] == np.unique(batch)])
    size, seen = design.shape[1], ~np.isnan(values)
    gram = seen.T @ (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    moments = np.nan_to_num(values).T @ design
    fitted = np.linalg.solve(gram.reshape(-1, size, size) + 1e-8 * np.eye(size), moments[..., None])
    enough = seen.sum(axis=0) >= size + MIN_SITE_SCANS
    return fitted[:, : covariates.shape[1], 0].T * enough


def fit_combat(values: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Batches x features `scale` and `shift`: `values * scale + shift` is harmonised.

    `batch` numbers the sites from 0. Parametric empirical Bayes, as in neuroCombat.
    """
    batches = [values[batch == index] for index in range(batch.max() + 1)]
    counts, means, squares = map(np.array, zip(*map(_compute_moments, batches), strict=True))
    total, grand, _ = _compute_moments(values)
    sd = np.sqrt(squares.sum(axis=0) / np.maximum(total, 1))
    scale, shift = np.ones_like(means), np.zeros_like(means)
    for index, count in enumerate(counts):
        usable = (count >= 2) & (squares[index] > _TINY)
        if usable.sum() < 2:
            continue
        centre, unit = grand[usable], sd[usable]
        offset, variance = _shrink_site_effects(
            count[usable], (means[index, usable] - centre) / unit, squares[index, usable] / unit**2
        )
        scale[index, usable] = 1 / np.sqrt(variance)
        shift[index, usable] = centre - (centre + offset * unit) / np.sqrt(variance)
    return scale, shift


def _compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = (~np.isnan(values)).sum(axis=0)
    mean = np.nansum(values, axis=0) / np.maximum(count, 1)
    return count, mean, np.nansum((values - mean) ** 2, axis=0)


def _shrink_site_effects(
    count: np.ndarray, mean: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One site's offsets and variances, each pulled towards those of its other features."""
    variance = squares / (count - 1)
    prior_mean, prior_variance = mean.mean(), mean.var(ddof=1)
    shape = 2 + variance.mean() ** 2 / max(variance.var(ddof=1), _TINY)
    rate = variance.mean() * (shape - 1)
    for _ in range(100):
        trust = prior_variance * count
        offset = (trust * mean + variance * prior_mean) / (trust + variance)
        previous = variance
        variance = ((squares + count * (mean - offset) ** 2) / 2 + rate) / (count / 2 + shape - 1)
        if np.allclose(variance, previous, rtol=1e-6):
            break
    return offset, variance
