"""The whole configuration: composed from each stage's settings, and closed to unknown keys."""

import dataclasses
import difflib
import re
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cdhgc.dataset.atlas import DEFAULT_ATLAS, SHIPPED, UNNAMED_ATLAS
from cdhgc.dataset.bids.layout import ENTITIES
from cdhgc.dataset.settings import Columns, Filters, Override, Overrule, Selection, Task
from cdhgc.errors import InputError
from cdhgc.imaging.settings import AnatSettings, BoldSettings, DwiSettings, TopologySettings
from cdhgc.options import declare_option
from cdhgc.simulate.settings import DemoSettings
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS
from cdhgc.study.settings import EvaluationSettings

Modality = Literal["fc", "sc"]
Origin = Literal["demo", "scans", "matrices"]


@dataclass(frozen=True)
class Config:
    """Where a key takes a list, one value alone will do."""

    __pydantic_config__ = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    bids: tuple[str, ...] = declare_option(
        ("demo",),
        "BIDS roots, one a site, or fMRIPrep and QSIPrep directories. `demo` simulates a cohort.",
    )
    matrices: tuple[str, ...] | None = declare_option(
        None, "Instead of scans: tables of participants whose `fc` and `sc` columns name files."
    )
    output: str = declare_option("results", "The directory that takes all results.")
    participants: tuple[str, ...] | None = declare_option(None, "Process only these subjects.")
    atlas: str = declare_option(
        UNNAMED_ATLAS,
        "`aal90`, `aal116`, or a directory laid out like those in atlases/. `auto` is `aal90` for "
        "scans, and gives no anatomical names to matrices that have none.",
    )
    labels: str | None = declare_option(
        None, "A table of labels, if they are not in participants.tsv or sessions.tsv."
    )
    sessions: Literal["first", "all"] = declare_option(
        "first",
        "Each subject's earliest labelled session that passes QC, or all, with subjects weighted "
        "equally.",
    )
    max_gap_days: int | None = declare_option(
        180, "A session may take a scan that it lacks from one this near; `null` for any.", ge=0
    )
    metadata: tuple[Override, ...] = declare_option(
        (), "Sidecar fields to supply or replace: `[{where: {site: A}, set: {RepetitionTime: 2}}]`."
    )
    overrule: dict[str, Overrule | dict[Modality, Overrule]] = declare_option(
        {},
        "Overrule QC for a subject or session: `{sub-01: include, sub-02_ses-1: {sc: exclude}}`.",
    )
    tasks: dict[str, Task] | None = declare_option(
        None,
        "`{NAME: {column: diagnosis, positive: AD, negative: [NC, CN]}}`. By default, derived from "
        "`diagnosis`; `{}` for none.",
    )
    models: tuple[str, ...] = declare_option(
        ("cdhgc", "cdhgc-plus", "linear"), "The models to compare, or `all`."
    )
    modalities: tuple[Modality, ...] | None = declare_option(
        None, "What everyone in a task must have. By default both, if most subjects have both."
    )
    device: str = declare_option("auto", "Where networks train: `auto`, `cpu`, `cuda` or `cuda:N`.")
    columns: Columns = field(default_factory=Columns)
    filters: Filters = field(default_factory=Filters)
    anat: AnatSettings = field(default_factory=AnatSettings)
    bold: BoldSettings = field(default_factory=BoldSettings)
    dwi: DwiSettings = field(default_factory=DwiSettings)
    topology: TopologySettings = field(default_factory=TopologySettings)
    training: ModelSettings = field(default_factory=ModelSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    demo: DemoSettings = field(default_factory=DemoSettings)

    @property
    def origin(self) -> Origin:
        return "matrices" if self.matrices else "demo" if self.bids == ("demo",) else "scans"

    @property
    def is_demo(self) -> bool:
        return self.origin == "demo"


@cache
def get_config_adapter() -> TypeAdapter[Config]:
    return TypeAdapter(Config)


def load_config(given: Mapping[str, Any], base: Path = Path()) -> Config:
    """Validate `given`, fill in the defaults, and make its paths absolute, starting at `base`."""
    problems: list[str] = []
    try:
        config = get_config_adapter().validate_python(_normalize_value(Config, given, "", problems))
        problems += _find_inconsistencies(config)
    except ValidationError as error:
        # A union reports once for each of its members; the first says enough.
        by_value = {
            repr(detail["input"]) + str(detail["loc"][:2]): detail
            for detail in error.errors()[::-1]
        }
        problems += [_describe_validation_error(detail) for detail in reversed(by_value.values())]
    if problems:
        raise InputError("\n".join(["The config has problems:", *(f"- {p}" for p in problems)]))

    def absolute(key: str, path: str) -> str:
        try:
            # Only the directory is resolved: in a git-annex dataset, a table is itself a link.
            full = base / Path(path).expanduser()
            return str(full.parent.resolve() / full.name if full.is_file() else full.resolve())
        except (OSError, RuntimeError, ValueError) as error:  # Such as ~ of an unknown user.
            raise InputError(f"{key}: {path!r} cannot be used as a path: {error}") from None

    def all_absolute(key: str, paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(absolute(key, path) for path in paths)

    atlas = config.atlas
    if atlas == UNNAMED_ATLAS:
        atlas = UNNAMED_ATLAS if config.matrices else DEFAULT_ATLAS
    else:
        atlas = atlas.lower() if atlas.lower() in SHIPPED else absolute("atlas", atlas)
    return replace(
        config,
        bids=config.bids if config.bids == ("demo",) else all_absolute("bids", config.bids),
        matrices=all_absolute("matrices", config.matrices) if config.matrices else None,
        output=absolute("output", config.output),
        atlas=atlas,
        labels=config.labels and absolute("labels", config.labels),
        models=tuple(MODELS if config.models == ("all",) else dict.fromkeys(config.models)),
    )


def select_known_settings(stored: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings that an earlier release stored, and apart those that no longer exist."""
    unknown: list[str] = []
    return _normalize_value(Config, stored, "", unknown), [
        problem.split()[0] for problem in unknown
    ]


def _normalize_value(kind: Any, value: Any, key_path: str, problems: list[str]) -> Any:
    """Wrap single values that stand for lists, and take out and report the unknown keys."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return {} if dataclasses.is_dataclass(kind) or origin is dict else None
    if origin in (types.UnionType, typing.Union) and type(None) in inner:
        if value == "null":  # --config passes everything nested as text.
            return None
        lists = [k for k in inner if typing.get_origin(k) is list and isinstance(value, list)]
        return _normalize_value((lists or inner)[0], value, key_path, problems)
    if origin in (tuple, list):
        items = value if isinstance(value, list | tuple) else [value]
        return [_normalize_value(inner[0], item, key_path, problems) for item in items]
    if kind is str and isinstance(value, bool):
        return str(value)
    if not isinstance(value, Mapping):
        return value
    if origin is dict:
        return {
            k: _normalize_value(inner[1], v, f"{key_path}{k}.", problems) for k, v in value.items()
        }
    if not dataclasses.is_dataclass(kind):
        return value
    known = {field.name: field.type for field in dataclasses.fields(kind)}
    for key in value:
        if key not in known:
            problems.append(
                f"{key_path}{key} is not a setting.{_suggest_key(str(key), key_path, known)}"
            )
    return {
        k: _normalize_value(known[k], v, f"{key_path}{k}.", problems)
        for k, v in value.items()
        if k in known
    }


def iterate_settings(
    kind: Any = Config, key_path: str = ""
) -> Iterator[tuple[str, dataclasses.Field]]:
    """Every setting, under its dotted key."""
    for setting in dataclasses.fields(kind):
        if dataclasses.is_dataclass(setting.type):
            yield from iterate_settings(setting.type, f"{key_path}{setting.name}.")
        else:
            yield key_path + setting.name, setting


def _suggest_key(key: str, key_path: str, known: Mapping[str, Any]) -> str:
    if elsewhere := [name for name, setting in iterate_settings() if setting.name == key]:
        return f" Did you mean {' or '.join(elsewhere)}?"
    return _suggest_choice(key, list(known), key_path)


def _suggest_choice(word: str, choices: list[str], prefix: str = "") -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f" Did you mean {prefix}{close[0]}?" if close else f" Choose from {', '.join(choices)}."


def _describe_validation_error(detail: Any) -> str:
    key = ".".join(p for p in detail["loc"] if isinstance(p, str) and "[" not in p and p != "str")
    found = "" if detail["type"] == "missing" else f", found {detail['input']!r}"
    return f"{key}: {detail['msg']}{found}."


def _find_inconsistencies(config: Config) -> Iterator[str]:
    for name in config.models:
        if name not in MODELS and config.models != ("all",):
            yield f"models: there is no {name}.{_suggest_choice(name, list(MODELS))}"
    for key in ("bids", "models", "participants", "modalities"):
        if getattr(config, key) == ():
            yield f"{key} is an empty list. Fill it, or leave the key out."
    for name in config.tasks or {}:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            yield f"tasks: {name!r} names a directory, so use letters, digits, _ and - only."
    selections: list[tuple[str, Selection, list[str]]]
    selections = [(f"filters.{name}", chosen, []) for name, chosen in vars(config.filters).items()]
    selections += [("metadata.where", item.where, ["site", "suffix"]) for item in config.metadata]
    for key_path, selection, extra in selections:
        for entity in selection.keys() - ENTITIES - set(extra):
            hint = _suggest_choice(entity, [*sorted(ENTITIES), *extra])
            yield f"{key_path}: {entity} is not a BIDS entity.{hint}"
    if config.bold.high_pass >= config.bold.low_pass:
        yield "bold.high_pass must be below bold.low_pass."
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", config.device):
        yield f"device: found {config.device!r}, expected auto, cpu, cuda or cuda:N."
