"""The parameters that a rule passes to a job, and the completion record that the job writes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdhgc.dataset.files import write_json

DONE = "Done."  # The last line in the log of a job that succeeded.


@dataclass(frozen=True)
class JobParameters:
    """Paths are relative to the output directory, so that it can move.

    `job` holds the fields of `module`'s `Job`, and `fingerprint` covers all that its result
    depends on. `unless_skipped` is the task.json that says whether there is anyone to train on.
    """

    module: str
    job: dict[str, Any]
    fingerprint: str
    outputs: tuple[Path, ...]
    record: Path
    unless_skipped: Path | None = None


@dataclass(frozen=True)
class CompletionRecord:
    fingerprint: str
    files: list[str]


def write_completion_record(root: Path, parameters: JobParameters) -> None:
    files = [
        file.relative_to(root)
        for path in parameters.outputs
        for file in _iterate_files(root / path)
    ]
    write_json(root / parameters.record, {"fingerprint": parameters.fingerprint, "files": files})


def read_completion_record(path: Path) -> CompletionRecord | None:
    return CompletionRecord(**json.loads(path.read_bytes())) if path.exists() else None


def create_empty_outputs(outputs: Iterable[Path]) -> None:
    for path in outputs:
        (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
        path.touch()


def _iterate_files(output: Path) -> Iterator[Path]:
    """The files that an output stands for: a directory's contents, or a status file's products."""
    if output.is_dir():
        yield from (path for path in output.rglob("[!.]*") if path.is_file())
    elif output.exists():
        yield output
        if output.name.endswith("_status.json"):
            yield from map(output.with_name, json.loads(output.read_bytes())["products"].values())
