"""A small study of matrices for the quick tests, and one of raw scans for the slow ones."""

from dataclasses import dataclass, replace

import pytest

from cdhgc.dataset.files import PARTIAL
from cdhgc.jobs import simulate
from cdhgc.simulate.demo import write_description
from cdhgc.simulate.settings import DemoSettings
from tests.studies import matrix_cohort
from tests.whole_runs.runner import Runner, differing, digests


@dataclass
class Trial:
    """`runner` starts in an empty directory; `undisturbed` has run to its end in another."""

    runner: Runner
    undisturbed: Runner

    def assert_nothing_is_partial(self):
        """Each file in sight is the undisturbed run's, but for the table that says `pending`."""
        expected = self.undisturbed.results()
        for name, digest in self.runner.results().items():
            if not name.name.startswith(PARTIAL) and name.name != "cohort.tsv":
                assert digest == expected.get(name), name

    def assert_next_run_recovers(self):
        assert "Traceback" not in self.runner.run()
        assert not differing(self.runner.results(), self.undisturbed.results())
        assert not self.runner.scratch()


def finished_study(source, dataset, directory, settings):
    before = digests(dataset)
    runner = Runner(source, directory, settings)
    runner.run()
    yield runner
    assert not differing(digests(dataset), before)


@pytest.fixture(scope="session")
def matrices(tmp_path_factory):
    directory = tmp_path_factory.mktemp("matrices")
    table = matrix_cohort(directory / "data", ["AD", "NC"] * 5, regions=12)
    settings = {"models": ["linear"], "evaluation": {"folds": 2}}
    yield from finished_study(table, table.parent, directory, settings)


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    directory, demo = tmp_path_factory.mktemp("scans"), DemoSettings(people=6)
    write_description(bids := directory / "bids", demo)
    for subject in range(1, demo.people + 1):
        simulate.Job(bids, subject, demo).run()
    settings = {"evaluation": {"folds": 3}, "training": {"epochs": 3}}
    yield from finished_study(bids, bids, directory, settings)


@pytest.fixture(params=["matrices", pytest.param("scans", marks=pytest.mark.slow)])
def trial(request, tmp_path):
    undisturbed = request.getfixturevalue(request.param)
    return Trial(replace(undisturbed, directory=tmp_path), undisturbed)
