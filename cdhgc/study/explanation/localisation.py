"""Test whether a region's own connections differ between the classes.

An edge has two ends, so every region has some edge to an affected one. The regions are therefore
tested in turn, the strongest first, each without its edges to those already found.
"""

import numpy as np
import pandas as pd

from cdhgc.study.classifiers.features import FcEdges, ScEdges
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.evaluation.shuffling import draw_shuffled_labels

PERMUTATIONS = 999
ALPHA = 0.05
# A region's signal spreads to its neighbours. The null hypothesis allows each edge this share of
# the variance that the label explains in the edges of the strongest region.
SPILLOVER = 0.2


def localise_differences(cohort: Cohort) -> pd.DataFrame:
    """Each region's permutation `p`, and `p_fwe` by the step-down maximum of Westfall and Young.

    The statistic sums the squared correlations of the label with the region's edges, within sites.
    """
    region_count = len(cohort.regions)
    contrasts = _draw_contrasts(cohort)
    views = {"fc": FcEdges(), "sc": ScEdges()}
    features = [views[modality].fit_transform(cohort) for modality in cohort.modalities]
    edge_index = np.zeros((region_count, region_count), int)
    edge_index[np.triu_indices(region_count, 1)] = np.arange(features[0].shape[1])
    edge_index += edge_index.T

    def compute_terms(region: int, partners: np.ndarray) -> np.ndarray:
        """Draws x partners: the terms of the edges from `region`."""
        columns = edge_index[region, partners]
        return np.sum([np.square(contrasts @ each[:, columns]) for each in features], axis=0)

    sums, remaining = np.zeros((len(contrasts), region_count)), np.arange(region_count)
    for region in range(region_count - 1):
        terms = compute_terms(region, remaining[region + 1 :])
        sums[:, region] += terms.sum(axis=1)
        sums[:, region + 1 :] += terms

    p, p_fwe = np.ones((2, region_count))
    floor = allowance = 0.0
    while len(remaining):
        current = sums[:, remaining]
        current[0] -= allowance * (len(remaining) - 1)
        # The cube root makes sums of squares about normal, so that regions can be compared.
        scores = np.cbrt(current.clip(min=0))
        scores = (scores - scores[1:].mean(axis=0)) / np.maximum(scores[1:].std(axis=0), 1e-3)
        p[remaining] = np.mean(scores >= scores[0] - 1e-3, axis=0)
        exceeded = np.mean(scores.max(axis=1, keepdims=True) >= scores[0] - 1e-3, axis=0)
        p_fwe[remaining] = np.maximum(exceeded, floor)
        # The greatest effect, and not the least p-value, shows which end of an edge is the source.
        excess = sums[0, remaining] - sums[1:, remaining].mean(axis=0)
        strongest = remaining[np.where(p_fwe[remaining] < ALPHA, excess, -np.inf).argmax()]
        if (floor := p_fwe[strongest]) >= ALPHA:
            break
        allowance = allowance or SPILLOVER * excess.max() / (region_count - 1)
        remaining = remaining[remaining != strongest]
        sums[:, remaining] -= compute_terms(strongest, remaining)
    return pd.DataFrame({"p": p, "p_fwe": p_fwe})


def _draw_contrasts(cohort: Cohort) -> np.ndarray:
    """Draws x scans of unit length: the labels and then their shuffles, centred in each site."""
    shuffled = draw_shuffled_labels(cohort.subjects, np.random.default_rng(0), PERMUTATIONS)
    contrasts, weights = np.vstack([cohort.labels, shuffled]).astype(float), cohort.weights
    site = get_sites(cohort.subjects)
    for rows in np.unique(site)[:, None] == site:
        contrasts[:, rows] -= np.average(contrasts[:, rows], 1, weights[rows], keepdims=True)
    contrasts *= weights
    lengths = np.linalg.norm(contrasts, axis=1, keepdims=True)
    return (contrasts / np.maximum(lengths, 1e-3)).astype(np.float32)
