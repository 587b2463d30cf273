import pytest

from cdhgc.dataset.files import write_json, write_table
from cdhgc.jobs import evaluate, explain, final, permute, train
from cdhgc.study.cohort import save_cohort
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import EvaluationSettings
from cdhgc.study.training.pipeline import Learner

TINY = resolve_settings("", ModelSettings(epochs=2, width=8))


@pytest.fixture(scope="session")
def learner():
    def make(model="linear", **settings):
        return Learner(model, EvaluationSettings(**settings).protocol, TINY, "cpu")

    return make


@pytest.fixture(scope="session")
def run_task():
    """Run the study's jobs on a cohort, in the order of the workflow."""

    def run(directory, cohort, models=("linear",), preprocessing=None, **settings):
        settings = EvaluationSettings(**settings)
        save_cohort(cohort, directory / "cohort")
        write_table(directory / "labelled.tsv", cohort.subjects.assign(included=True))
        task = {"name": "ill_vs_well", "positive": ["ill"], "negative": ["well"], "simulated": True}
        write_json(directory / "task.json", task | {"preprocessing": preprocessing})
        how = (settings.protocol, TINY, "cpu")
        for model in models:
            train.Job(directory, model, tuple(range(1, settings.repeats + 1)), *how).run()
            final.Job(directory, model, *how).run()
            if settings.permutations:
                permute.Job(directory, model, settings.permutations, *how).run()
        evaluate.Job(directory, models, settings).run()
        explain.Job(directory, models, settings.repeats, settings.protocol).run()
        return directory

    return run
