import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

from cdhgc.errors import InputError
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.registry import MODELS, build
from cdhgc.study.settings import Protocol
from cdhgc.study.training.crossvalidation import cross_validate
from cdhgc.study.training.devices import choose_device
from cdhgc.study.training.pipeline import Learner
from cdhgc.study.training.stack import Stack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("width", [1, 3])
def test_a_captured_stack_equals_separate_runs_on_the_cpu(members, trained, kind, width, capsys):
    alone = [trained([member])[0] for member in members(kind, dropout=0.5)[:width]]
    captured = trained(members(kind, "cuda", dropout=0.5)[:width], capture=True)
    assert_close(captured, alone, rtol=1e-4, atol=1e-5)
    assert "without a CUDA graph" not in capsys.readouterr().err


def test_epoch_never_synchronizes_with_the_device(members, kind):
    stack = Stack(members(kind, "cuda", torch.float32, dropout=0.5))
    stack.capture()
    assert stack.graph is not None
    torch.cuda.set_sync_debug_mode("error")
    try:
        stack.run_epoch()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert stack.read_losses().shape == (len(stack.members), 1)


@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if spec.has_network])
def test_a_model_trained_on_a_gpu_loads_on_a_cpu(name):
    train, test = simulate_cohort(14, 12, "both"), simulate_cohort(5, 12, "both", seed=1)
    settings = ModelSettings(epochs=2, width=8)
    model = build(name, settings, seed=0, device="cuda").fit(train)
    restored = build(name, settings, seed=0, device="cpu").restore(model.state())
    np.testing.assert_allclose(restored.log_odds(test), model.log_odds(test), atol=1e-2)
    assert np.isfinite(model.region_evidence(test)).all()


@pytest.mark.parametrize(
    ("name", "search"), [("cdhgc", False), ("cdhgc", True), ("cdhgc-plus", False)]
)
def test_repeats_of_cross_validation_find_a_planted_difference(name, search):
    cohort = simulate_cohort(81, 40, "fc", planted=10)
    training = resolve_settings("", ModelSettings(search=search, search_budget=3))
    for run in cross_validate(cohort, Learner(name, Protocol(), training, "cuda"), (1, 2)):
        assert roc_auc_score(cohort.labels, run.scores["log_odds"]) > 0.8


def test_choose_device_rejects_missing_cuda_index():
    with pytest.raises(InputError, match="finds only cuda:0"):
        choose_device(f"cuda:{torch.cuda.device_count()}")
