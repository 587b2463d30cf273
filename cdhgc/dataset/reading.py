"""Open a user's file: within limits, and telling its own faults from the machine's."""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cdhgc.errors import InputError

# docs/input.md lists these.
MAX_REGIONS = 2000
MAX_SESSIONS = 100_000
MAX_COLUMNS = 20_000
MAX_CELLS = 5_000_000
MAX_LINES = 2_000_000  # A spreadsheet may save all of its million empty rows.
MAX_LINE_LENGTH = 1_000_000
MAX_TEXT_MB = 128
MAX_MATLAB_MB = 500
MAX_JSON_MB = 20
MAX_GRADIENTS_MB = 1

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251"]
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def describe_unreadable(path: Path, max_mb: int | None = None) -> str | None:
    """What the user could repair. A failing disk or network raises its `OSError` instead."""
    forbidden = f"{path}: you have no permission to read it."
    try:
        status = path.stat()
    except PermissionError:
        return forbidden
    except (OSError, ValueError) as error:  # A null character in the name is a ValueError.
        if isinstance(error, OSError) and error.errno not in _ABSENT:
            raise
        if os.path.islink(path):  # noqa: PTH114 (pathlib's raises for a name that is too long)
            return (
                f"{path} is a link without content. Fetch it with `datalad get` or `git annex get`."
            )
        return f"{path}: there is no such file."
    if not stat.S_ISREG(status.st_mode):
        return f"{path} is not a file."
    if max_mb is not None and status.st_size > max_mb * 10**6:
        size = f"{status.st_size / 10**6:,.1f}"
        return f"{path}: found {size} MB, expected at most {max_mb:,} MB. Is it the right file?"
    return None if os.access(path, os.R_OK) else forbidden


def require_readable(path: Path, max_mb: int | None = None) -> None:
    if reason := describe_unreadable(path, max_mb):
        raise InputError(reason)


def read_text(path: Path, max_mb: int) -> str:
    require_readable(path, max_mb)
    return path.read_text(encoding="utf-8-sig", errors="replace")


@contextmanager
def translate_reader_errors(path: Path) -> Iterator[None]:
    """Turn the failure of a library's reader into an `InputError`, unless it is the machine's."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # These readers raise a dozen types for a damaged file.
        # A damaged offset gives EINVAL. Any other error number is the machine's.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"{path} cannot be read: {error}. Export it again.") from None


def read_lines(path: Path) -> list[str]:
    from charset_normalizer import from_bytes

    require_readable(path, MAX_TEXT_MB)
    # The library scores prose: it penalises a table's short cells, even in valid UTF-8.
    matches = from_bytes(
        path.read_bytes(), 20, threshold=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{path}: found binary data, expected text. Save it as UTF-8 or .xlsx.")
    text = str(min(matches, key=lambda match: match.encoding != "utf_8"))
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", MAX_LINES)
    if len(lines) > MAX_LINES or max(map(len, lines)) > MAX_LINE_LENGTH:
        raise InputError(
            f"{path}: expected at most {MAX_LINES:,} lines of at most {MAX_LINE_LENGTH:,} "
            "characters. Is it the right file?"
        )
    return lines


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, MAX_JSON_MB).strip() or "{}")
        json.dumps(content, ensure_ascii=False).encode()  # An escape may name no character.
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: a number, an escape or the nesting is out of range.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: found a JSON {type(content).__name__}, expected an object.")
    return content
