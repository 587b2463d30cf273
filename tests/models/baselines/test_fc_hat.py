import torch
from sklearn.cluster import KMeans
from torch.testing import assert_close

from cdhgc.models.baselines.fc_hat import HypergraphAttention, run_kmeans


def test_clusters_are_scikit_learns_from_the_same_start():
    nodes = torch.randn(1, 40, 3)
    theirs = KMeans(5, init=nodes[0, ::8].numpy(), max_iter=5, tol=0).fit(nodes[0].numpy())
    assert run_kmeans(nodes, 5)[1][0].tolist() == theirs.labels_.tolist()


def test_clusters_are_cut_or_padded_to_four():
    nodes = torch.tensor([0.0, 1, 2.5, 100, 101.5, 110, 3, 9])[None, :, None]
    members, cluster = run_kmeans(nodes, 2)
    assert cluster[0].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]
    assert members[0].tolist() == [[6, 2, 1, 0], [4, 3, 5, 7]]


def literal_hyperedge(layer, members):
    scores = layer.transform.weight @ members.flatten() + layer.transform.bias
    return layer.kernel @ scores.view(4, 4).softmax(dim=1) @ members + layer.bias


def test_a_node_attends_to_its_neighbours_and_its_cluster():
    layer, nodes = HypergraphAttention(), torch.randn(1, 12, 32)
    torch.nn.init.normal_(layer.neighbours.kernel)
    members, cluster = run_kmeans(nodes, 3)
    rows = nodes[0]
    for node, updated in enumerate(layer(nodes)[0]):
        neighbours = (rows - rows[node]).norm(dim=1).argsort()[:4]
        near = literal_hyperedge(layer.neighbours, rows[neighbours])
        far = literal_hyperedge(layer.cluster, rows[members[0, cluster[0, node]]])
        both = torch.stack([near, far])
        assert_close(updated, layer.score(both)[:, 0].softmax(dim=0) @ both)
