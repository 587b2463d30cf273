"""Check a gradient table against the brain: with the right one, fibres point at one another.

After Schilling et al. 2019. Flipping or swapping the table's axes does the same to every tensor,
so one fit serves all 24 candidates.
"""

from itertools import permutations

import numpy as np

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.dwi.tensor import (
    Tensors,
    compute_direction_products,
    fit_tensors,
    select_tensor_volumes,
)
from cdhgc.imaging.volume import Volume

FLIPS = [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1)]
CANDIDATES = np.array(
    [np.eye(3)[list(order)] * flip for order in permutations(range(3)) for flip in FLIPS]
)
DECISIVE_Z = 4.0
MIN_ORDER_FIT = 0.7
FEWEST_TO_TELL_ORDER = 10
BLOCK_MM = 15


def check_gradients(
    series: Volume, mask: np.ndarray, gradients: Gradients
) -> tuple[Gradients, str | None]:
    """The table to use, and the repair that made it if the one given was decisively wrong."""
    volumes = select_tensor_volumes(gradients)
    inner = ~series.within(4, ~mask)
    signals, table = series.data[inner].take(volumes, axis=1), gradients.take(volumes)
    if _order_fit(signals, table) < MIN_ORDER_FIT:
        raise UnusableScanError(
            "the b-vectors do not belong to these volumes: the signal does not vary with "
            "direction as they say. Export the .bvec file again"
        )
    scores = _compute_coherence(series, inner, fit_tensors(signals, table))
    best, second = np.argsort(-scores.sum(axis=1))[:2]

    def beats(rival: int) -> bool:
        lead = scores[best] - scores[rival]
        return bool(lead.mean() > DECISIVE_Z * lead.std() / np.sqrt(len(lead)))

    if not beats(0):
        return gradients, None
    if not beats(second):
        raise UnusableScanError(
            "the b-vectors make the fibres incoherent, and no one flip or swap of their axes "
            "clearly repairs that. Export the .bvec file again"
        )
    repaired = Gradients(gradients.bvals, gradients.bvecs @ CANDIDATES[best].T)
    return repaired, f"(x, y, z) became {_describe_candidate(CANDIDATES[best])} along the RAS axes"


def _order_fit(signals: np.ndarray, gradients: Gradients) -> float:
    """How much of the main contrast between volumes a tensor explains: 1 for all, 0 for chance.

    No flip or swap changes this, but vectors that belong to other volumes do.
    """
    shell = max(gradients.shells, key=len)
    if len(shell) < FEWEST_TO_TELL_ORDER:
        return 1.0
    contrast = signals[:, shell] / signals[:, shell].mean(axis=0, dtype=float)
    contrast -= contrast.mean(axis=1, keepdims=True)
    strengths, patterns = (x[..., -3:] for x in np.linalg.eigh(contrast.T @ contrast))
    quadratic = compute_direction_products(gradients.bvecs[shell])
    explained = np.sum((quadratic @ np.linalg.pinv(quadratic) @ patterns) ** 2, axis=0)
    chance = 5 / (len(shell) - 1)
    return (np.average(explained, weights=strengths) - chance) / (1 - chance)


def _compute_coherence(series: Volume, inner: np.ndarray, tensors: Tensors) -> np.ndarray:
    """Candidates x blocks of brain. Blocks are large enough to be near-independent evidence."""
    fibres = np.zeros((*inner.shape, 3))
    fibres[inner] = tensors.direction * np.minimum(tensors.fa, 0.7)[:, None]

    strongest = np.argsort(-tensors.fa, kind="stable")[: len(tensors.fa) // 4]
    strongest = strongest[:: len(strongest) // 20_000 + 1]
    voxels, directions = np.argwhere(inner)[strongest], tensors.direction[strongest]
    _, block = np.unique(voxels * series.spacing // BLOCK_MM, axis=0, return_inverse=True)
    step = max(6.0, 1.5 * series.spacing.max()) / series.spacing

    def score(candidate: np.ndarray) -> np.ndarray:
        agreement = np.zeros(len(voxels))
        for way in (1, -1):
            ahead = np.rint(voxels + way * step * (directions @ candidate.T)).astype(int)
            there = fibres[tuple(np.clip(ahead, 0, np.array(inner.shape) - 1).T)]
            agreement += np.einsum("ni,ni->n", there, directions) ** 2
        return np.bincount(block, agreement)

    return np.array([score(candidate) for candidate in CANDIDATES])


def _describe_candidate(candidate: np.ndarray) -> str:
    axes = ("-" * bool(row.sum() < 0) + "xyz"[np.argmax(abs(row))] for row in candidate)
    return f"({', '.join(axes)})"
