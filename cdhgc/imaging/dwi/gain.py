"""Estimate steps and drift in the receiver gain within one DWI file."""

import numpy as np

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.imaging.volume import Volume

# Standard deviations of a volume's log intensity: noise, and dependence on the gradient direction.
B0_SD, WEIGHTED_SD, DIRECTION_SD = 0.004, 0.008, 0.03
TISSUE_DIFFUSIVITY = 6e-4  # mm²/s
MIN_Z = 5.0
MIN_CHANGE = 0.03
# A single volume that is darker by more than this has lost its signal, and no gain restores that.
MAX_VOLUME_RATIO = 2.0
BLANK_RATIO = 100.0  # A volume this much darker than the brightest of its shell holds no image.


def correct_gain(
    series: Volume, gradients: Gradients, slice_axis: int, name: str, notes: list[str]
) -> None:
    """Divide each volume by its estimated gain, in place."""
    log_gain = estimate_log_gain(_measure_levels(series, gradients, slice_axis), gradients)
    if log_gain.any():
        gain = np.exp(log_gain - log_gain[0])
        series.data[...] /= gain
        notes.append(
            f"{name}: the intensity steps or drifts between volumes, from {gain.min():.2f} to "
            f"{gain.max():.2f} times the first volume's; rescaled them to match their b0s."
        )


def estimate_log_gain(levels: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Fit the log `levels` of all volumes by forward selection of drift, steps and single volumes.

    Each shell has its own offset. The b0s weigh most, since they have no direction; the weighted
    volumes locate a step between two b0s.
    """
    count, time = len(levels), np.linspace(-0.5, 0.5, len(levels))
    groups = [np.flatnonzero(~gradients.weighted), *gradients.shells]
    offsets = np.column_stack([np.isin(np.arange(count), group) for group in groups])
    # Of two steps that fit equally well, the first is chosen; a new series starts with a b0.
    # A step after the first volume is that volume's own term.
    starts = sorted(range(2, count), key=lambda index: bool(gradients.weighted[index]))
    steps = np.arange(count)[:, None] >= starts
    candidates = np.column_stack([steps, np.eye(count), time, 4 * time**2])

    cosines = gradients.bvecs @ gradients.bvecs.T
    covariance = DIRECTION_SD**2 * cosines**2 * (offsets @ offsets.T)
    covariance += np.diag(np.where(gradients.weighted, WEIGHTED_SD, B0_SD) ** 2)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    target, pool, design = (whiten @ each for each in (levels, candidates, offsets))

    def score_terms(others: list[int]) -> np.ndarray:
        """Return the z score of each candidate beside `others`, or 0 if it is not significant."""
        current = np.hstack([design, pool[:, others]])
        projection = np.eye(count) - current @ np.linalg.pinv(current)
        residual, rest = projection @ target, projection @ pool
        lengths = np.maximum(np.linalg.norm(rest, axis=0), 1e-3)
        sizes = residual @ rest / lengths**2
        # The scatter that a term would leave guards against an understated noise level.
        scatter = np.maximum(1.4826 * np.median(abs(residual[:, None] - rest * sizes), axis=0), 1)
        z = abs(sizes) * lengths
        return np.round(z * (z > MIN_Z * scatter) * (abs(sizes) > MIN_CHANGE), 6)

    # Drift stays in while steps are sought, or a staircase would imitate it.
    chosen = [candidates.shape[1] - 2]
    while len(chosen) < count // 2 and (scores := score_terms(chosen)).any():
        chosen.append(int(scores.argmax()))
    for term in list(chosen):  # Later terms may have made an earlier one misplaced or needless.
        chosen.remove(term)
        if (scores := score_terms(chosen)).any():
            chosen.append(int(scores.argmax()))
    weights = np.linalg.lstsq(np.hstack([pool[:, chosen], design]), target)[0][: len(chosen)]
    is_single_volume = candidates[:, chosen].sum(axis=0) == 1
    weights[is_single_volume & (weights < -np.log(MAX_VOLUME_RATIO))] = 0
    return candidates[:, chosen] @ weights


def _measure_levels(series: Volume, gradients: Gradients, slice_axis: int) -> np.ndarray:
    """Return each volume's log intensity: a median over slices, which a dropout does not move."""
    sample = np.moveaxis(series.data, slice_axis, 0)[:, ::2, ::2]
    mean = sample[..., gradients.darkening_csf].mean(axis=3)
    head = mean > mean.mean()
    areas = head.sum(axis=(1, 2))
    sums = [
        sample[index][head[index]].sum(axis=0) for index in np.flatnonzero(areas > areas.max() / 3)
    ]
    logs = np.log(np.maximum(sums or np.ones((1, len(gradients.bvals))), 1e-12))
    levels = np.empty(logs.shape[1])
    for group in (np.flatnonzero(~gradients.weighted), *gradients.shells):
        ratios = logs[:, group] - np.median(logs[:, group], axis=1, keepdims=True)
        found = np.median(ratios, axis=0)
        is_blank = found < found.max() - np.log(BLANK_RATIO)
        levels[group] = np.where(is_blank, np.median(found[~is_blank]), found)
        # Differences of b within a shell change the signal as diffusion in tissue does.
        levels[group] += TISSUE_DIFFUSIVITY * (
            gradients.bvals[group] - gradients.bvals[group].mean()
        )
    return levels
