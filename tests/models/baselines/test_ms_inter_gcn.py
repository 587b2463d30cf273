import torch
from torch.testing import assert_close

from cdhgc.models.baselines.ms_inter_gcn import MSInterGCN, build_joint_graph


def test_coupling_links_each_region_to_itself_in_the_other_modality():
    pair = 1 - torch.eye(2)[None]
    graph = build_joint_graph(pair, 2 * pair, torch.tensor([[5.0, 7]]))
    assert graph[0].tolist() == [[0, 1, 5, 0], [1, 0, 0, 7], [5, 0, 0, 2], [0, 7, 2, 0]]


def test_the_label_trains_the_coupling(matrices):
    network = MSInterGCN(13)
    network(network.prepare(matrices))[0, 0].backward()
    assert network.interaction[0].weight.grad.any()


def test_a_silent_decoder_costs_the_mean_square_of_the_scaled_profiles(matrices, labels):
    network = MSInterGCN(13)
    for parameter in network.decoder.parameters():
        torch.nn.init.zeros_(parameter)
    penalty = network.logits_and_penalty(network.prepare(matrices), labels, None, 0)[1]
    profiles = torch.cat([matrices["fc"], matrices["sc"]]) * (1 - torch.eye(13))
    assert_close(penalty, torch.stack([p / p.abs().max() for p in profiles]).square().mean())
