"""Write cohort.tsv from the status files, and config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdhgc.dataset.files import format_table, write_text
from cdhgc.dataset.subject_table import Entry, Outdated, build_cohort_table


@dataclass(frozen=True)
class Job:
    root: Path
    entries: tuple[Entry, ...]
    settings: dict[str, Any]

    def run(self, outdated: Outdated = ()) -> None:
        """Also runs after every target, so it touches no file that is already right."""
        settings = self.settings | {
            "notes": self.settings["notes"] + self.read_import_notes(self.root)
        }
        texts = {
            "cohort.tsv": format_table(build_cohort_table(self.root, self.entries, outdated)),
            "config.json": json.dumps(settings, indent=2, ensure_ascii=False) + "\n",
        }
        for name, text in texts.items():
            path = self.root / name
            if not path.exists() or path.read_bytes() != text.encode():
                write_text(path, text)

    def read_import_notes(self, root: Path) -> list[str]:
        """What only reading the matrices could show."""
        path = root / "regions.json"
        imported = self.settings["matrices"] and path.exists()
        return json.loads(path.read_bytes())["Notes"] if imported else []
