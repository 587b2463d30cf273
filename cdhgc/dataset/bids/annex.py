"""Files that git-annex manages, whose content comes with `datalad get` and goes with `drop`.

A link names its content by a key. Once a job has been given that content, the file counts as
present even after it is dropped, so that the job's result stays up to date.
"""

from collections.abc import Container, Iterable
from pathlib import Path

from cdhgc.dataset.files import write_text

OBJECTS = "/annex/objects/"


def get_content_key(path: Path) -> str | None:
    try:
        target = path.readlink()
    except OSError:
        return None
    return target.name if OBJECTS in target.as_posix() else None


def is_dropped(path: Path, processed: Container[str]) -> bool:
    key = get_content_key(path)
    return key is not None and key in processed and not path.exists()


def read_keys(record: Path) -> frozenset[str]:
    return frozenset(record.read_text("utf-8").splitlines() if record.is_file() else ())


def record_keys(record: Path, files: Iterable[Path]) -> None:
    if keys := {key for path in files if (key := get_content_key(path)) and path.exists()}:
        write_text(record, "\n".join(sorted(keys | read_keys(record))))
