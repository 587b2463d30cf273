"""Write a task's result tables from every model's held-out scores."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.study.settings import EvaluationSettings


@dataclass(frozen=True)
class Job:
    task: Path
    models: tuple[str, ...]
    settings: EvaluationSettings

    def run(self) -> None:
        from cdhgc.study.persistence.task_directory import write_results

        write_results(self.task, self.models, self.settings)
