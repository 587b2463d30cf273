import math

import pytest
import torch
from scipy.special import rel_entr
from torch.testing import assert_close

from cdhgc.models.baselines.cross_gnn import (
    CrossGNN,
    compute_correspondence,
    compute_distillation_loss,
)


def test_correspondence_is_a_softmax_down_the_columns_of_symmetric_agreement():
    fc = torch.eye(2)[None]
    sc = torch.tensor([[[0, 2 * math.log(3)], [0, math.log(12)]]])
    assert_close(compute_correspondence(fc, sc)[0], torch.tensor([[0.25, 0.2], [0.75, 0.8]]))


def test_distillation_is_scipys_divergences():
    logits = torch.randn(3, 5, 2)
    fused, fc, sc = logits.softmax(dim=2).numpy()
    expected = (rel_entr(fused, fc) + rel_entr(fused, sc) + rel_entr(fc, sc)).mean()
    assert compute_distillation_loss(*logits).item() == pytest.approx(expected, rel=1e-5)


def test_distillation_rises_for_fifty_epochs_and_then_holds(matrices, labels):
    network = CrossGNN(13).eval()
    batch = network.prepare(matrices)
    penalties = torch.stack(
        [network.logits_and_penalty(batch, labels, None, epoch)[1] for epoch in (0, 25, 50, 400)]
    )
    assert (penalties / penalties[2]).tolist() == pytest.approx([0, 0.5, 1, 1])


def test_the_gru_runs_along_regions_and_not_along_subjects(matrices):
    network = CrossGNN(13).eval()
    before = network.encode(matrices)[0]
    matrices["fc"][0, 11] += 1
    changed = (network.encode(matrices)[0] != before).any(dim=2)
    assert changed.nonzero().tolist() == [[0, 11], [0, 12]]
