"""Write the regions and hyperedges that separate a task's groups."""

from dataclasses import dataclass, field
from pathlib import Path

from cdhgc.study.settings import Protocol


@dataclass(frozen=True)
class Job:
    task: Path
    models: tuple[str, ...]
    repeats: int
    protocol: Protocol = field(default_factory=Protocol)

    def run(self) -> None:
        from cdhgc.study.persistence.task_directory import write_explanations

        write_explanations(self.task, self.models, self.repeats, self.protocol)
