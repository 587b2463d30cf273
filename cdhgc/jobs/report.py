"""Write report.html, its figures and tables, and every session's page."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    root: Path

    def run(self) -> None:
        from cdhgc.report.overview import write_report

        write_report(self.root)
