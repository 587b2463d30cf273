"""Draw the images of some sessions' pages."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    root: Path
    stems: tuple[str, ...]
    simulated: bool

    def run(self) -> None:
        from cdhgc.report.images.session import draw_session

        for stem in self.stems:
            draw_session(self.root, stem, simulated=self.simulated)
