"""Methods text with citations, from the settings and routes that were really used."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from cdhgc.dataset.derivatives import Status, find_product, get_sidecar_path
from cdhgc.imaging.dwi.counting import SEARCH_MM
from cdhgc.report.html import render_template
from cdhgc.report.images.session import STAGES
from cdhgc.report.results import Study, Task
from cdhgc.study.model_settings import ModelSettings, resolve_settings


@dataclass(frozen=True)
class Methods:
    sections: dict[str, str]
    references: list[str]

    def as_text(self) -> str:
        parts = [f"{heading}\n\n{body}" for heading, body in self.sections.items()]
        return "\n\n".join([*parts, "References", *self.references]) + "\n"


@dataclass(frozen=True)
class Scans:
    """What happened to the scans of one stage that went into the results."""

    study: Study
    stage: str

    def __len__(self) -> int:
        return len(self._count_outcome("included"))

    @property
    def excluded(self) -> int:
        return len(self._count_outcome("excluded"))

    def values(self, measure: str) -> list[Any]:
        kept = (status.measures for status in self._count_outcome("included"))
        return [measures[measure] for measures in kept if measure in measures]

    def routes(self, measure: str) -> Counter[str]:
        """A scan whose runs took different routes counts towards each."""
        return Counter(route for value in self.values(measure) for route in value.split("+"))

    def noted(self, words: str) -> int:
        kept = (status.notes for status in self._count_outcome("included"))
        return sum(any(words in note for note in notes) for notes in kept)

    def _count_outcome(self, outcome: str) -> list[Status]:
        statuses = (session.statuses[self.stage] for session in self.study.sessions)
        return [status for status in statuses if status.status == outcome]


def describe_methods(study: Study) -> Methods:
    known = json.loads((files("cdhgc.report") / "templates" / "references.json").read_bytes())
    cited = {}

    def cite(*keys: str) -> str:
        cited.update({key: known[key] for key in keys})
        return "; ".join(keys)

    tasks = [task for task in study.tasks if task.evaluated]
    draft = render_template(
        "methods/all.txt",
        study=study,
        config=study.config,
        tasks=tasks,
        models={model: about for task in tasks for model, about in task.models.items()},
        training=partial(_read_training_settings, study),
        scans={stage: Scans(study, stage) for stage in STAGES},
        versions=_read_versions(study),
        search_mm=SEARCH_MM,
        cite=cite,
    )
    sections = {}
    for section in re.split(r"^## ", draft, flags=re.MULTILINE)[1:]:
        heading, _, body = section.partition("\n")
        # The template breaks lines around its conditions, so spaces are put right here.
        sections[heading] = re.sub(r" (?=[,.;](?: |$))", "", " ".join(body.split()))
    return Methods(sections, sorted(cited.values(), key=str.casefold))


def _read_training_settings(study: Study, task: Task) -> ModelSettings:
    return resolve_settings(task.name, ModelSettings(**study.config["training"]))


def _read_versions(study: Study) -> dict[str, str]:
    """The imaging libraries' come from a sidecar, so they are those that made the connectomes."""
    versions = study.config["versions"] | {"torch": version("torch")}
    for stage in STAGES:
        product = "t1w" if stage == "anat" else stage
        paths = (
            find_product(study.root, session.stem, stage, product) for session in study.sessions
        )
        if path := next(filter(None, paths), None):
            versions |= json.loads(get_sidecar_path(path).read_bytes())["Versions"]
    return versions
