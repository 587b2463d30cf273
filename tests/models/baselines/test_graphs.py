import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cdhgc.models.baselines.graphs import (
    normalise_adjacency,
    select_strongest_edges,
    select_strongest_in_rows,
)

WEIGHTS = torch.tensor([[[1, -0.9, 0.5, 0], [-0.9, 1, 0.2, 0], [0.5, 0.2, 1, 0], [0, 0, 0, 1]]])


def edges(graph):
    return graph[0].triu().nonzero().tolist()


def test_strongest_edges_go_by_magnitude_and_are_never_zeros_or_loops():
    assert edges(select_strongest_edges(WEIGHTS, 1 / 6)) == [[0, 1]]
    assert edges(select_strongest_edges(WEIGHTS, 1)) == [[0, 1], [0, 2], [1, 2]]


def test_either_end_may_keep_an_edge():
    graph = select_strongest_in_rows(WEIGHTS, 1)
    assert edges(graph) == [[0, 1], [0, 2]]
    assert torch.equal(graph, graph.mT)


@given(st.permutations(range(8)), st.integers(0, 99), st.sampled_from([1e-20, 1.0, 1e20]))
def test_tied_counts_give_one_graph_in_any_order_and_unit(order, seed, unit):
    counts = torch.randint(3, (1, 8, 8), generator=torch.Generator().manual_seed(seed)).float()
    counts = counts + counts.mT
    moved = select_strongest_edges(unit * counts[:, order][:, :, order], 0.2)
    assert torch.equal(moved, select_strongest_edges(counts, 0.2)[:, order][:, :, order])


def test_normalised_graph_keeps_an_isolated_node():
    graph = torch.tensor([[[0.0, 3, 0], [3, 0, 0], [0, 0, 0]]])
    assert_close(
        normalise_adjacency(graph)[0], torch.tensor([[0.25, 0.75, 0], [0.75, 0.25, 0], [0, 0, 1]])
    )
