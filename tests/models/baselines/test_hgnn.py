import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from cdhgc.models.baselines.hgnn import HGNN


def test_layers_follow_the_papers_equations(matrices):
    profiles = matrices["fc"][0]
    h = np.zeros((13, 13))
    for centre, distance in enumerate(cdist(profiles, profiles)):
        members = distance.argsort()[:10]
        h[members, centre] = np.exp(-(distance[members] ** 2) / distance.mean() ** 2)
    nodes, edges = np.diag(h.sum(axis=1) ** -0.5), np.diag(1 / h.sum(axis=0))
    g = torch.tensor(nodes @ h @ edges @ h.T @ nodes).float()

    network = HGNN(13).eval()
    network.head = torch.nn.Identity()
    weight, bias = network.first.weight[:, :-1], network.first.weight[:, -1]
    hidden = (g @ (profiles @ weight.T + bias)).relu()
    expected = g @ (hidden @ network.second.weight.T + network.second.bias)
    assert_close(network(network.prepare(matrices))[0], expected)
