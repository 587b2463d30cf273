"""All the steps of a run, and which of them each target asks for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from cdhgc import __version__
from cdhgc.config import get_config_adapter
from cdhgc.dataset.atlas import Atlas
from cdhgc.jobs import cohort, report
from cdhgc.planning.connectomes import ROOT, plan_connectomes
from cdhgc.planning.learning import plan_task
from cdhgc.planning.steps import Step
from cdhgc.planning.study import Study

# The kinds of step that each target stands for, and that `--forcerun TARGET` runs again.
KINDS = {
    "anat": ("anat",),
    "fc": ("fc", "import"),
    "sc": ("sc", "import"),
    "topology": ("topology", "import"),
    "connectomes": ("anat", "fc", "sc", "topology", "import"),
    "train": ("train", "final"),
    "evaluate": ("evaluate",),
    "explain": ("explain",),
    "report": ("page", "pages", "report"),
}
NEED_LABELS = ("check", "train", "evaluate", "explain", "report")


class Plan:
    def __init__(self, study: Study, atlas: Atlas) -> None:
        self.study = study
        self.connectomes = connectomes = plan_connectomes(study, atlas)
        tasks = {} if study.issues.label_errors else study.tasks
        learning = [step for name in tasks for step in plan_task(study, name, connectomes)]
        tasks = {step.wildcards["task"]: tasks[step.wildcards["task"]] for step in learning}

        used = get_config_adapter().dump_python(replace(study.config, tasks=tasks), mode="json")
        del used["output"]  # So that the directory can move.
        used |= {"simulated": study.simulated, "notes": list(dict.fromkeys(study.issues.notes))}
        used["versions"] = {"cdhgc": __version__, "snakemake": version("snakemake")}
        self.cohort = Step(
            "cohort",
            {},
            cohort.Job(ROOT, tuple(study.index.entries), used),
            [Path("cohort.tsv"), Path("config.json")],
            [connectomes.regions, *connectomes.shown],
        )
        shown = [step for step in learning if step.kind in ("assemble", "evaluate", "explain")]
        page = Step(
            "report",
            {},
            report.Job(ROOT),
            [Path("report.html")],
            [self.cohort, *connectomes.pictures, *shown],
            [Path("report", name) for name in ("people", "figures", "tables", "methods.txt")],
        )
        self._steps: dict[tuple[str, frozenset], Step] = {}
        self._add([*connectomes.by_session.values(), *learning, page])

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps.values())

    def find(self, kind: str, wildcards: Mapping[str, str]) -> Step:
        return self._steps[kind, frozenset(wildcards.items())]

    def steps(self, *kinds: str) -> list[Step]:
        return [step for step in self if step.kind in kinds]

    def list_goals(self, target: str) -> list[Step]:
        """The last steps of a target; each brings along those that it needs."""
        if target == "connectomes":
            return [self.cohort]
        if target == "report":
            return self.steps("report")
        # A task that is too small ends with its first step, which says why.
        return self.steps(*KINDS.get(target, ()), *(["assemble"] * (target in NEED_LABELS[1:])))

    def _add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if (key := (step.kind, frozenset(step.wildcards.items()))) not in self._steps:
                self._steps[key] = step
                self._add(step.dependencies)
