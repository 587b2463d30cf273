"""Whole runs of the installed command, and what they leave behind."""

import hashlib
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from cdhgc.dataset.files import PARTIAL

BIN = Path(sys.executable).parent
_NO_RESULTS = ("logs", ".snakemake", ".cdhgc")


@dataclass
class Runner:
    """Runs `source` into `directory`/out, with `directory`/tmp as the temporary directory."""

    source: Path | str
    directory: Path
    settings: dict

    @property
    def output_directory(self):
        return self.directory / "out"

    def start(self, *arguments, prefix=(), **settings):
        (self.directory / "tmp").mkdir(parents=True, exist_ok=True)
        (config := self.directory / "study.yaml").write_text(
            yaml.safe_dump(self.settings | settings)
        )
        command = [
            BIN / "cdhgc",
            "run",
            self.source,
            self.output_directory,
            *arguments,
            "--configfile",
            config,
        ]
        with (self.directory / "printed").open("a") as printed:
            self._seen = printed.tell()
            return subprocess.Popen(
                [*prefix, *command],
                env=os.environ | {"TMPDIR": str(self.directory / "tmp")},
                stdout=printed,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A test run in the background inherits deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def run(self, *arguments, **settings):
        assert self.start(*arguments, **settings).wait() == 0, self.printed
        return self.printed

    @property
    def printed(self):
        """Since the last start."""
        return (self.directory / "printed").read_bytes()[self._seen :].decode(errors="replace")

    def results(self):
        return {
            name: digest
            for name, digest in digests(self.output_directory).items()
            if not name.parts[0].startswith(_NO_RESULTS)
        }

    def scratch(self):
        return [
            *self.output_directory.rglob(f"{PARTIAL}*"),
            *(self.directory / "tmp").glob("cdhgc-*"),
        ]


def digests(directory):
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory): hashlib.sha256(path.read_bytes()).digest() for path in files
    }


def differing(results, expected):
    names = results.keys() | expected.keys()
    return sorted(str(name) for name in names if results.get(name) != expected.get(name))
