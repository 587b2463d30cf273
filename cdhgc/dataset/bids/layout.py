"""BIDS file names, and the inheritance of sidecars and gradient files. No image is opened."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdhgc.dataset.bids.annex import OBJECTS, is_dropped
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.reading import describe_unreadable, read_json, require_readable
from cdhgc.dataset.settings import Override, Selection
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError

IMAGES = (".nii.gz", ".nii")
NO_GRADIENTS = "file beside it or in a directory above"
_DATATYPES = ("anat", "func", "dwi", "fmap")
# Best first. ABIDE II gives vectors in the image's axes, as BIDS does, and in the scanner's.
_GRADIENTS = {
    "bval": (".bval", ".bvals"),
    "bvec": (".bvec", ".bvecs", ".bvec_image", ".bvecs_image"),
}
_NAME = re.compile(r"(?P<entities>(?:[a-z]+-[^_]+_)*)(?P<suffix>[A-Za-z0-9]+)(?P<extension>\..+)")
_LONG_NAMES = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    "description": "desc",
}
ENTITIES = {*_LONG_NAMES, *_LONG_NAMES.values()} | {
    *("task", "run", "echo", "flip", "inv", "mt", "part", "chunk", "mod", "space", "cohort")
}


@dataclass(frozen=True)
class File:
    path: Path
    entities: dict[str, str]
    suffix: str
    extension: str

    @property
    def stem(self) -> str:
        return self.path.name.removesuffix(self.extension)

    def without(self, *names: str) -> tuple[tuple[str, str], ...]:
        """The other entities, as a key to group files by."""
        return tuple(sorted(item for item in self.entities.items() if item[0] not in names))


def matches_selection(entities: Mapping[str, str | None], selection: Selection) -> bool:
    """Whether each entity that `selection` names has one of its values; run 1 is run 01."""

    def plain(name: str, value: str | None) -> str | None:
        return value and re.sub(r"^0+(?=\d+$)", "", value.removeprefix(f"{name}-")).casefold()

    for name, expected in selection.items():
        name = _LONG_NAMES.get(name, name)
        values = expected if isinstance(expected, list) else [expected]
        if plain(name, entities.get(name)) not in [plain(name, value) for value in values]:
            return False
    return True


class Tree:
    """One BIDS root. Only `sub-*` is searched, and each directory is listed once.

    `processed` are the git-annex keys of images that count as present.
    """

    def __init__(self, root: Path, processed: Container[str] = ()) -> None:
        self.root, self._processed = root, processed
        self.misnamed: list[Path] = []
        self._files: dict[Path, list[File]] = {}
        self._sidecars: dict[Path, dict[str, Any]] = {}

    def subjects(self) -> list[str]:
        return _list_directories(self.root, "sub-")

    def images(self, subject: str) -> Iterator[tuple[str | None, File]]:
        """A subject's images, each with its session."""
        for session in [None, *_list_directories(self.root / subject, "ses-")]:
            for datatype in _DATATYPES:
                for file in self.files(self.root / subject / (session or "") / datatype):
                    if file.extension in IMAGES:
                        yield session, file

    def files(self, directory: Path) -> list[File]:
        if directory not in self._files:
            self._files[directory] = []
            for path in sorted(directory.iterdir()) if directory.is_dir() else ():
                if name := _NAME.fullmatch(path.name):
                    pairs = (pair.split("-", 1) for pair in name["entities"].split("_")[:-1])
                    file = File(path, dict(pairs), name["suffix"], name["extension"])
                    self._files[directory].append(file)
                elif path.name.endswith(IMAGES) and not path.name.startswith("."):
                    self.misnamed.append(path)
        return self._files[directory]

    def scan(self, file: File, overrides: Sequence[Override], site: str | None) -> Scan:
        """`file` with its metadata and gradient files, and the first reason not to use it."""
        problem = describe_missing_content(file.path)
        problems = [problem] if problem and not is_dropped(file.path, self._processed) else []
        subject, session, *_ = file.path.relative_to(self.root).parts
        if f"sub-{file.entities.get('sub')}" != subject:
            problems.append(f"{file.path} lies in {subject} but is not named so. Whose is it?")
        named = file.entities.get("ses")
        if (
            named
            and session.startswith("ses-")
            and not matches_selection({"ses": named}, {"ses": session})
        ):
            problems.append(
                f"{file.path} lies in {session} but is not named so. Which session is it?"
            )
        given = {
            key: value
            for override in overrides
            if matches_selection(
                file.entities | {"suffix": file.suffix, "site": site}, override.where
            )
            for key, value in override.set.items()
        }
        metadata, companions = given, {}
        with collect_errors(problems):
            metadata = self._metadata(file, given)
        if file.suffix == "dwi":
            with collect_errors(problems):
                companions = {kind: self._gradients(file, kind) for kind in ("bval", "bvec")}
        problem = problems[0].replace(f"{self.root}/", "") if problems else None
        return Scan(file.path, file.entities, metadata, companions, problem=problem)

    def _find_applicable(self, file: File, extension: str) -> Iterator[list[Path]]:
        """The files that `file` inherits from, level by level from the root down."""
        for directory in reversed(file.path.relative_to(self.root).parents):
            beside = [f for f in self.files(self.root / directory) if f.suffix == file.suffix]
            found = [
                other
                for other in beside
                if other.extension == extension and other.entities.items() <= file.entities.items()
            ]
            if len(found) > 1:  # A neighbouring image's own sidecar is no rival.
                taken = {f.stem for f in beside if f.extension in IMAGES} - {file.stem}
                found = [other for other in found if other.stem not in taken]
            yield [other.path for other in found]

    def _metadata(self, file: File, given: dict[str, Any]) -> dict[str, Any]:
        candidates: dict[str, list[tuple[Path, Any]]] = {}
        for paths in self._find_applicable(file, ".json"):
            level: dict[str, list[tuple[Path, Any]]] = {}
            for path in paths:
                if path not in self._sidecars:
                    self._sidecars[path] = read_json(path)
                for key, value in self._sidecars[path].items():
                    level.setdefault(key, []).append((path, value))
            candidates |= level
        for key, ((first, value), *others) in candidates.items():
            for second, other in others:
                if other != value and key not in given:
                    raise InputError(
                        f"{first} and {second.name} both apply to {file.path.name} and disagree "
                        f"on {key}. Keep one, or set {key} under `metadata` in the config."
                    )
        return {key: values[0][1] for key, values in candidates.items()} | given

    def _gradients(self, file: File, kind: str) -> Path:
        for extension in _GRADIENTS[kind]:
            if levels := list(filter(None, self._find_applicable(file, extension))):
                break
        else:
            raise InputError(f"{file.path} has no .{kind} {NO_GRADIENTS}.")
        if len(levels[-1]) > 1:
            raise InputError(f"{format_items(levels[-1])} all apply to {file.path.name}. Keep one.")
        require_readable(levels[-1][0])
        return levels[-1][0]


def _list_directories(parent: Path, prefix: str) -> list[str]:
    return sorted(path.name for path in parent.glob(f"{prefix}*") if path.is_dir())


def describe_missing_content(image: Path) -> str | None:
    if reason := describe_unreadable(image):
        return reason
    if image.stat().st_size < 1024 and image.read_bytes().startswith(OBJECTS.encode()):
        return f"{image} is a git-annex pointer without content. Fetch it with `datalad get`."
    return None
