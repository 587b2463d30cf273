"""Binarise structural connectivity into the topology graph."""

import numpy as np

from cdhgc.dataset.edges import extract_edges
from cdhgc.imaging.settings import TopologySettings


def binarise_counts(sc: np.ndarray, settings: TopologySettings) -> np.ndarray:
    """1 where two regions are connected, 0 where they are not, NaN where SC is.

    Edges that tie at the density cutoff are all kept, so region order cannot matter.
    """
    connected = (sc > 0) & (sc >= settings.min_count)
    if settings.density is not None:
        weights = extract_edges(sc)
        ranked = np.sort(weights[~np.isnan(weights)])[::-1]
        expected = round(settings.density * len(ranked))
        connected &= sc >= (ranked[expected - 1] if expected else np.inf)
    np.fill_diagonal(connected, False)
    return np.where(np.isnan(sc), np.nan, connected)


def binarise_stack(stack: np.ndarray, settings: TopologySettings) -> np.ndarray:
    """Binarise each matrix of a scans x regions x regions array."""
    graphs = np.empty_like(stack)
    for graph, sc in zip(graphs, stack, strict=True):
        graph[:] = binarise_counts(sc, settings)
    return graphs
