import numpy as np
import pytest
import torch

from cdhgc.errors import InputError
from cdhgc.models.network import Network, Recipe
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.classifiers.network import NetworkClassifier
from cdhgc.study.training import loop
from cdhgc.study.training.devices import choose_device
from cdhgc.study.training.fitting import DivergedError
from cdhgc.study.training.stack import Member


class Constant(Network):
    """Gives everyone the same logits, and notes whom it is shown."""

    recipe = Recipe(learning_rate=0.05, batch_size=16)

    def __init__(self, regions=0):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor([0.0, 1.0]))
        self.seen = []

    def forward(self, batch):
        self.seen.append(batch["fc"])
        return self.logits.expand(len(batch["fc"]), 2)


def train(network, subjects=17, epochs=2, among=None):
    rows = torch.arange(subjects)
    among = rows if among is None else among
    data = {"fc": rows}, rows % 2, torch.ones(subjects)
    member = Member(network, *data, among, epochs, torch.Generator(), "Constant")
    loop.train_members([member], threads=None)
    return member.history


def test_an_epoch_shows_everyone_once_and_leaves_nobody_alone():
    network = Constant()
    assert len(train(network, epochs=1)) == 1
    assert [len(batch) for batch in network.seen] == [9, 8]
    assert sorted(torch.cat(network.seen).tolist()) == list(range(17))
    assert not network.training


def test_only_the_chosen_rows_are_trained_on():
    network = Constant()
    train(network, among=torch.tensor([2, 3, 5]))
    assert set(torch.cat(network.seen).tolist()) == {2, 3, 5}


def test_the_schedule_and_the_penalty_apply():
    class Pushed(Constant):
        recipe = Recipe(learning_rate=0.1, decay=0.5, decay_every=2)

        def logits_and_penalty(self, batch, labels, weights, epoch):
            return self(batch).detach(), self.logits[0]

    network = Pushed()
    train(network, subjects=4, epochs=5)
    # Under a constant gradient, each of Adam's steps is as long as the learning rate.
    assert network.logits[0].item() == pytest.approx(-(0.1 + 0.1 + 0.05 + 0.05 + 0.025))


def test_an_unbalanced_cohort_leaves_even_odds():
    cohort = simulate_cohort(16, 4, positive_share=0.25)
    model = NetworkClassifier(Constant, ("fc",), 150, seed=0, device="cpu").fit(cohort)
    np.testing.assert_allclose(model.log_odds(cohort), 0, atol=0.01)
    assert model.history[-1] == pytest.approx(np.log(2), abs=1e-4)


def test_a_nan_loss_is_an_error():
    network = Constant()
    network.logits.data[0] = torch.nan
    with pytest.raises(DivergedError, match="its loss became nan in epoch 1 of 2"):
        train(network)


def test_only_long_training_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_REPORTS", np.inf)
    train(Constant())
    assert not capsys.readouterr().err
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_REPORTS", -1)
    train(Constant())
    assert "Constant: epoch 1 of 2, loss" in capsys.readouterr().err


def test_auto_takes_a_gpu_and_cuda_demands_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = [str(choose_device(name)) for name in ("auto", "cpu", "cuda", "cuda:1")]
    assert chosen == ["cuda:0", "cpu", "cuda:0", "cuda:1"]
    with pytest.raises(InputError, match=r"is cuda:3, but PyTorch .* finds only cuda:0, cuda:1"):
        choose_device("cuda:3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="finds no GPU"):
        choose_device("cuda")


def test_region_evidence_is_the_change_from_the_training_mean():
    class OneEdge(Constant):
        def forward(self, batch):
            return 0 * self.logits + batch["fc"][:, 1, 3, None] * torch.tensor([0, 2])

    train, test = simulate_cohort(6, 5), simulate_cohort(3, 5, seed=1)
    model = NetworkClassifier(OneEdge, ("fc",), 1, seed=0, device="cpu").fit(train)
    moved = 2 * (test.fc[:, 1, 3] - train.fc[:, 1, 3].mean())
    expected = np.outer(moved, [0, 1, 0, 1, 0])
    np.testing.assert_allclose(model.region_evidence(test), expected, atol=1e-6)
