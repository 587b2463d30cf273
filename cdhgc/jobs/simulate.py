"""Simulate one demo subject's raw scans."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.simulate.settings import DemoSettings


@dataclass(frozen=True)
class Job:
    root: Path
    subject_number: int
    settings: DemoSettings

    def run(self) -> None:
        from cdhgc.simulate.subject import simulate_subject

        simulate_subject(self.root, self.subject_number, self.settings.seed)
