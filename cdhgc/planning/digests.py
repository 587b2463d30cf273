"""Digests of what a job's result depends on but Snakemake cannot see: library code and files."""

import ast
import hashlib
import os
import zlib
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path

from cdhgc import PACKAGE
from cdhgc.dataset.bids.annex import get_content_key
from cdhgc.dataset.reading import describe_unreadable

# Their values reach a job in its JSON or its model's entry, so only their functions are its code.
_DECLARATIVE = ("settings", "model_settings", "registry")
_MAX_FULLY_READ_BYTES = 2**20
_SAMPLED_BLOCKS = 8
_BLOCK_BYTES = 2**16


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def stamp_file(path: Path, processed: Container[str] = ()) -> tuple[str | None, int] | str | None:
    """Content and time, so that a file replaced by an older one counts as changed too."""
    if (key := get_content_key(path)) and (key in processed or path.exists()):
        return key
    try:
        status = path.stat()
    except OSError:
        return None
    return compute_checksum(path), status.st_mtime_ns


def compute_checksum(path: Path) -> str | None:
    """The size and a CRC of a file, or None if it cannot be read.

    A large file is sampled. The last block of a gzip file holds the CRC of its whole content.
    """
    if describe_unreadable(path):
        return None
    with path.open("rb", buffering=0) as file:
        size, checksum = os.fstat(file.fileno()).st_size, 0
        if size <= _MAX_FULLY_READ_BYTES:
            return f"{size}:{zlib.crc32(file.readall())}"
        block_count = 1 if path.suffix == ".gz" else _SAMPLED_BLOCKS
        for block in range(1, block_count + 1):
            file.seek(size * block // block_count - _BLOCK_BYTES)
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
    return f"{size}:{checksum}"


@cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def compute_code_digest(*modules: str) -> str:
    """Covers `modules` and all of the library that they import, inside functions too."""
    return compute_digest(
        *((name, _describe_code(name)) for name in sorted(find_import_closure(modules)))
    )


def find_import_closure(modules: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        # The package's own __init__ holds only the version, and a release alone reruns nothing.
        if (
            (name := waiting.pop()) not in found
            and name.startswith("cdhgc.")
            and _find_source(name)
        ):
            found.add(name)
            waiting += [name.rpartition(".")[0], *list_module_imports(name)]
    return found


@cache
def _find_source(module: str) -> Path | None:
    stem = PACKAGE.joinpath(*module.split(".")[1:])
    return next((p for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.is_file()), None)


@cache
def _parse_module(module: str) -> ast.Module:
    source = _find_source(module)
    return ast.parse(source.read_bytes() if source else "")


@cache
def list_module_imports(module: str) -> list[str]:
    names = []
    for node in ast.walk(_parse_module(module)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # The linter forbids relative imports.
            names += [node.module or "", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


def _describe_code(module: str) -> list[str]:
    if (source := _find_source(module)) is None:
        return []
    if source.stem in _DECLARATIVE:
        return [
            ast.unparse(n)
            for n in ast.walk(_parse_module(module))
            if isinstance(n, ast.FunctionDef)
        ]
    if source.stem == "__init__":  # A package stands for its templates and other data.
        data = (path for path in source.parent.rglob("[!.]*") if path.suffix not in (".py", ".pyc"))
        return [hash_file(path) for path in sorted([source, *data]) if path.is_file()]
    return [hash_file(source)]
