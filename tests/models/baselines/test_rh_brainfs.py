import torch
from torch.testing import assert_close

from cdhgc.models.baselines.rh_brainfs import (
    RHBrainFS,
    SubgraphGIN,
    TransformerLayer,
    sample_subgraphs,
)


def star_with_a_triangle():
    """Node 0 touches 1 to 7, 6 touches 7, and 8 is isolated. Higher indices have priority."""
    graph = torch.zeros(1, 9, 9)
    graph[0, 0, 1:8] = graph[0, 6, 7] = 1
    return graph + graph.mT, torch.arange(1.0, 10).expand(9, 9)


def test_a_subgraph_is_its_root_and_at_most_five_neighbours():
    members = sample_subgraphs(*star_with_a_triangle())[0][0]
    assert members[0].tolist() == [0, 7, 6, 5, 4, 3]
    assert members[6].tolist() == [6, 7, 0, -1, -1, -1]
    assert members[8].tolist() == [8, -1, -1, -1, -1, -1]


def test_a_root_becomes_the_mean_of_a_gin_inside_its_subgraph():
    graph, priority = star_with_a_triangle()
    members, links = sample_subgraphs(graph, priority)
    layer, nodes = SubgraphGIN().eval(), torch.randn(1, 9, 256)
    torch.nn.init.constant_(layer.epsilon, 0.3)
    for root, result in enumerate(layer(nodes, members, links)[0]):
        inside = members[0, root][members[0, root] >= 0]
        summed = graph[:, inside][:, :, inside] @ nodes[:, inside] + 1.3 * nodes[:, inside]
        hidden = layer.second((layer.first(summed) + layer.bias).relu())
        assert_close(result, layer.norm(hidden).relu()[0].mean(dim=0))


def test_transformer_layer_is_torchs_for_any_rows():
    ours = TransformerLayer().eval()
    theirs = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).eval()
    theirs.self_attn.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.self_attn.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.output, ours.widen, ours.narrow
    sequence = torch.randn(2, 9, 256)
    assert_close(ours(sequence[:, -4:], sequence), theirs(sequence)[:, -4:])


def test_modalities_meet_only_in_the_tokens(matrices):
    network = RHBrainFS(13).eval()
    batch, tokens = network.prepare(matrices), network.tokens.expand(6, -1, -1)
    fc, sc, other_sc = torch.randn(3, 6, 13, 256)
    nodes, fused = network.first(batch, [fc, sc], tokens, update_nodes=True)
    other_nodes, other_fused = network.first(batch, [fc, other_sc], tokens, update_nodes=True)
    assert torch.equal(nodes[0], other_nodes[0])
    assert not torch.allclose(fused, other_fused, atol=1e-3)
