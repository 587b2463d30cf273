"""Record which study an output directory belongs to, and refuse a run of another study."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cdhgc.dataset.bids.annex import get_content_key
from cdhgc.dataset.files import write_json
from cdhgc.dataset.matrices.reader import split_variable
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.tables.reader import normalize_value
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError
from cdhgc.planning.digests import compute_checksum
from cdhgc.planning.output import read_origin
from cdhgc.planning.steps import STATE
from cdhgc.planning.study import Study

_RECORD = STATE / "study.json"
_SAMPLED_FILES = 16
_MIN_AGREEMENT = 0.75


def record_study(output: Path, study: Study) -> None:
    """Write the study's sources, checksums of some of their files, and its subjects' labels."""
    files = _list_input_files(study)
    sources = [_describe_source(source, files) for source in study.sources]
    write_json(output / _RECORD, {"sources": sources, "labels": _list_labels(study)})


def release_directory(output: Path) -> None:
    """Let any dataset use `output`, which holds connectomes that are only a cache."""
    if (output / "tasks").exists():
        raise InputError(f"{output} holds a study's results. Choose another output directory.")
    for name in (_RECORD, "config.json"):
        (output / name).unlink(missing_ok=True)


def require_same_source(output: Path, sources: Sequence[Path]) -> None:
    """One of `sources` must be an earlier run's, or a moved or copied one."""
    earlier = _read_record(output).get("sources", [])
    if earlier and not any(_is_same_source(old, new) for old in earlier for new in sources):
        raise InputError(
            f"{output} holds the results of another study, "
            f"{format_items(old['path'] for old in earlier)}. A run on {format_items(sources)} "
            "would replace them. Choose another output directory, or delete this one first. "
            "Nothing was changed."
        )


def require_same_study(output: Path, study: Study) -> None:
    """A study may change its files or its subjects and labels. With both changed it is another."""
    require_same_source(output, study.sources)
    record = _read_record(output)
    earlier, current = record.get("labels", {}), _list_labels(study)
    agreeing = sum(
        all(current[stem].get(column, label) == label for column, label in earlier[stem].items())
        for stem in earlier.keys() & current.keys()
    )
    if agreeing >= _MIN_AGREEMENT * min(len(earlier), len(current)):
        return
    if not any(_has_same_files(old, new) for old in record["sources"] for new in study.sources):
        raise InputError(
            f"{output} holds the results of another study: {format_items(study.sources)} now has "
            f"other files, and only {agreeing} of its {len(current)} sessions have an earlier id "
            "and label. Choose another output directory, or delete this one first. Nothing was "
            "changed."
        )


def _read_record(output: Path) -> dict[str, Any]:
    """Empty if there is no result to lose. Without a record, config.json names the sources."""
    if read_origin(output) in ("scans", "matrices") and any(output.glob("sub-*")):
        with collect_errors([]):
            return read_json(output / _RECORD)
        with collect_errors([]):
            config = read_json(output / "config.json")
            paths = config.get("matrices") or config.get("bids", [])
            return {"sources": [{"path": path, "table": None, "files": {}} for path in paths]}
    return {}


def _is_same_source(recorded: dict[str, Any], source: Path) -> bool:
    earlier = Path(recorded["path"])
    if earlier == source:
        return True
    # While the original exists, another table over the same files is another study.
    is_copy = bool(recorded["files"]) and _identify_table(source) == recorded["table"]
    return (is_copy or not earlier.exists()) and _has_same_files(recorded, source)


def _has_same_files(recorded: dict[str, Any], source: Path) -> bool:
    files, directory = recorded["files"], _get_directory(source)
    same = sum(_identify_file(directory / name) == checksum for name, checksum in files.items())
    return same >= _MIN_AGREEMENT * len(files)


def _describe_source(source: Path, files: Iterable[tuple[Path, Path]]) -> dict[str, Any]:
    directory = _get_directory(source)
    own = sorted({path for origin, path in files if origin.is_relative_to(source)})
    sample = own[:: max(len(own) // _SAMPLED_FILES, 1)]
    checksums = {
        str(path.relative_to(directory) if path.is_relative_to(directory) else path): checksum
        for path in sample
        if (checksum := _identify_file(path))
    }
    return {"path": source, "table": _identify_table(source), "files": checksums}


def _list_input_files(study: Study) -> list[tuple[Path, Path]]:
    """Each matrix file with its table, and each scan with its own path."""
    sources = (source for each in study.index.sources.values() for source in each.values())
    scans = (
        scan.path
        for session in study.index.sessions.values()
        for scan in filter(None, [session.t1w, *(run.scan for run in session.bold + session.dwi)])
    )
    matrices = [(s.table, split_variable(s.path)[0]) for s in sources if s.table]
    return matrices + [(path, path) for path in scans]


def _list_labels(study: Study) -> dict[str, dict[str, str]]:
    return {
        entry.stem: {
            k: normalize_value(str(x)) for k, x in entry.facts.items() if k in study.label_files
        }
        for entry in study.index.entries
    }


def _get_directory(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def _identify_table(source: Path) -> str | None:
    return _identify_file(source / "participants.tsv" if source.is_dir() else source)


def _identify_file(path: Path) -> str | None:
    return get_content_key(path) or compute_checksum(path)
