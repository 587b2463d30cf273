"""Copy the atlas's table of regions into the output directory."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.files import write_table


@dataclass(frozen=True)
class Job:
    root: Path
    atlas: str

    def run(self) -> None:
        write_table(self.root / "regions.tsv", load_atlas(self.atlas).regions)
