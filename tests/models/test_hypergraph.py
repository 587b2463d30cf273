import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from cdhgc.models.hypergraph import (
    build_incidence,
    build_propagation,
    compute_distances,
    count_hops,
    find_hubs,
    find_nearest,
    scale_sc,
)

seeds = st.integers(0, 2**16)


@given(seeds, st.floats(0, 0.5))
def test_hop_counts_are_shortest_paths(seed, density):
    upper = np.triu(np.random.default_rng(seed).random((3, 12, 12)) < density, 1)
    graphs = (upper | upper.mT).astype(np.float32)
    expected = np.nan_to_num([shortest_path(g, unweighted=True) for g in graphs], posinf=-1)
    np.testing.assert_array_equal(count_hops(torch.tensor(graphs)), expected)


def test_hubs_of_equal_degree_come_in_region_order():
    path = torch.diag(torch.ones(4), 1)
    assert find_hubs((path + path.T)[None], 4).tolist() == [[1, 2, 3, 0]]


@given(seeds, st.integers(1, 10))
def test_nearest_is_a_stable_sort_of_the_allowed_regions(seed, k):
    rng = np.random.default_rng(seed)
    distance = rng.integers(3, size=(8, 8)).astype(float)
    barred = rng.random((8, 8)) < 0.4
    found = find_nearest(torch.tensor(distance)[None], k, barred=torch.tensor(barred)[None])[0]
    for centre, members in enumerate(found.tolist()):
        order = np.argsort(distance[centre], kind="stable")
        allowed = [j for j in order if j != centre and not barred[centre, j]]
        assert members == ([centre, *allowed] + [-1] * k)[:k]


@given(seeds)
def test_equal_rows_stay_tied(seed):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(2, 7, 64, generator=generator).repeat(1, 5, 1) + 3
    found = compute_distances(rows)
    assert torch.equal(found, found[..., :7].repeat(1, 1, 5))
    torch.testing.assert_close(found, (rows[:, None] - rows[:, :, None]).square().sum(dim=3))


def test_propagation_averages_over_members_and_then_hyperedges():
    weights = build_incidence(torch.tensor([[[0, 1], [2, 1], [2, -1]]]), 3)
    assert weights[0].tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    assert build_propagation(weights)[0].tolist() == [
        [0.5, 0.5, 0],
        [0.25, 0.5, 0.25],
        [0, 0.25, 0.75],
    ]


def test_sc_is_scaled_subject_by_subject_even_when_empty():
    sc = torch.tensor([[[0.0, 3], [15, 0]], [[0, 0], [0, 0]]])
    assert scale_sc(sc).flatten().tolist() == pytest.approx([0, 0.5, 1, 0, 0, 0, 0, 0])
