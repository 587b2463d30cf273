import numpy as np

from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.classifiers.paper import CdhgcClassifier
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.registry import build
from cdhgc.study.training.search import GRID, list_grid_points

SETTINGS = ModelSettings(epochs=2, width=8, search=True, search_budget=4)


def test_the_grid_starts_at_the_tasks_settings_and_keeps_to_the_budget():
    points = list_grid_points(resolve_settings("mci_vs_nc", ModelSettings()), seed=0)
    assert points[0] == [3, 8, 4, 7, 2]
    assert len(set(map(tuple, points))) == 12


def test_the_best_inner_point_is_refitted_and_saved(capsys):
    train, test = simulate_cohort(18, 12, seed=2), simulate_cohort(6, 12, seed=1)
    model = build("cdhgc", SETTINGS, seed=0, device="cpu").fit(train)
    first, *points = capsys.readouterr().err.splitlines()
    assert "4 points on 3 inner folds" in first
    assert len(points) == 4

    winner = model.trials[:, -1].argmax()
    assert winner > 0
    best = dict(zip(GRID, model.trials[winner, :-1].astype(int).tolist(), strict=True))
    plain = build("cdhgc", ModelSettings(epochs=2, width=8, **best), seed=0, device="cpu")
    restored = build("cdhgc", SETTINGS, seed=1, device="cpu").restore(model.state())
    for other in (plain.fit(train), restored):
        np.testing.assert_array_equal(other.log_odds(test), model.log_odds(test))


def test_each_point_is_scored_on_subjects_that_it_was_not_fitted_to(monkeypatch):
    fit, log_odds, overlaps = CdhgcClassifier.start_fit, CdhgcClassifier.log_odds, []

    def noting_fit(self, train):
        self.seen = set(train.groups)
        return fit(self, train)

    def noting_log_odds(self, cohort):
        overlaps.append(self.seen & set(cohort.groups))
        return log_odds(self, cohort)

    monkeypatch.setattr(CdhgcClassifier, "start_fit", noting_fit)
    monkeypatch.setattr(CdhgcClassifier, "log_odds", noting_log_odds)
    two_sessions_each = simulate_cohort(8, 8).take(np.arange(16) // 2)
    build("cdhgc", SETTINGS, seed=0, device="cpu").fit(two_sessions_each)
    assert overlaps == [set()] * 12
