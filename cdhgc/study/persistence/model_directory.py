"""The model directory: JSON, tables and numeric arrays, so that opening one runs no code."""

import math
import shutil
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cdhgc import __version__
from cdhgc.dataset.atlas import SHIPPED, UNNAMED_ATLAS, load_atlas
from cdhgc.dataset.files import read_table, write_atomically, write_json, write_table
from cdhgc.dataset.reading import MAX_JSON_MB, read_json, require_readable
from cdhgc.errors import InputError
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.calibration import Calibration
from cdhgc.study.inference.reference_distribution import Reference
from cdhgc.study.inference.site_effects import SiteEffects, SiteOffset
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.registry import MODELS, build
from cdhgc.study.settings import Protocol
from cdhgc.study.training.adjustment import Adjustment, Term
from cdhgc.study.training.fitting import nest_state, unnest_state
from cdhgc.study.training.pipeline import Learner, Pipeline

FORMAT = 1
NOTICE = "This is a research tool, not a medical device: do not use it for clinical decisions."
_LISTS = ("regress", "external_sites")
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch")
_MAX_MB = {"weights.safetensors": 4000, "regions.tsv": MAX_JSON_MB, "training.tsv": MAX_JSON_MB}
_ANY_SMALL_NETWORK = 2**24
# What a missing key, or a value or array of the wrong kind, raises. torch's is a RuntimeError.
_DAMAGE = (LookupError, ValueError, TypeError, AttributeError, RuntimeError, SafetensorError)


def save_model(model: CalibratedModel, directory: Path, about: dict[str, Any]) -> None:
    """`about` joins model.json: the task, its preprocessing and the model's performance."""
    learner, adjustment = model.learner, model.pipeline.adjustment
    arrays = model.pipeline.state() | nest_state("calibration", asdict(model.calibration))
    for modality, reference in model.references.items():
        arrays |= nest_state(f"reference.{modality}", reference.state())
    with write_atomically(directory / "weights.safetensors") as scratch:
        scratch.write_bytes(save({key: np.array(each, order="C") for key, each in arrays.items()}))
    write_table(directory / "regions.tsv", model.regions)
    write_table(directory / "training.tsv", pd.DataFrame({"participant_id": model.training_ids}))
    description = {
        "format_version": FORMAT,
        "notice": NOTICE,
        "model": learner.model,
        "title": MODELS[learner.model].title,
        "modalities": model.modalities,
        **about,
        "training": asdict(learner.training),
        "protocol": asdict(learner.protocol),
        "covariates": [asdict(term) for term in adjustment.terms],
        "harmonised_sites": adjustment.sites,
        "site_effects": asdict(model.site_effects),
        "versions": {"cdhgc": __version__} | {name: version(name) for name in _LIBRARIES},
    }
    write_json(directory / "model.json", description)


def read_model(directory: Path) -> tuple[CalibratedModel, dict[str, Any]]:
    """The model, on the CPU, and the content of its model.json."""
    try:
        about = read_json(directory / "model.json")
        if about["format_version"] == FORMAT:
            return _restore_model(directory, about), about
    except (InputError, *_DAMAGE) as error:
        found = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{directory} is not a whole model directory ({str(found)[:300]}). Give a directory "
            "such as results/tasks/TASK/models/MODEL, with all its files."
        ) from error
    raise InputError(
        f"{directory} is in model format {about['format_version']}, and cdhgc {__version__} reads "
        f"format {FORMAT}. Upgrade cdhgc."
    )


def _restore_model(directory: Path, about: dict[str, Any]) -> CalibratedModel:
    for name, most in _MAX_MB.items():
        require_readable(directory / name, most)
    arrays = load((directory / "weights.safetensors").read_bytes())
    regions = read_table(directory / "regions.tsv")
    ids = read_table(directory / "training.tsv")["participant_id"].to_numpy()
    references = {
        m: Reference(**unnest_state(f"reference.{m}", arrays)) for m in about["modalities"]
    }
    pairs = math.comb(len(regions["name"].dropna()), 2)
    if {(len(each.mean), len(each.fingerprints)) for each in references.values()} != {
        (pairs, len(ids))
    }:
        raise InputError("its regions.tsv or training.tsv belongs to another model")

    protocol = about["protocol"] | {key: tuple(about["protocol"][key]) for key in _LISTS}
    training = _parse_settings(ModelSettings, about["training"])
    stored = sum(array.size for array in arrays.values())
    if training.layers * max(training.width, 64) ** 2 > max(stored, _ANY_SMALL_NETWORK):
        raise InputError("its model.json describes a larger network than its weights hold")
    learner = Learner(about["model"], _parse_settings(Protocol, protocol), training)
    classifier = build(learner.model, training, seed=0, device="cpu")
    adjustment = Adjustment(
        tuple(Term(**term) for term in about["covariates"]),
        tuple(about["harmonised_sites"]),
        unnest_state("adjustment", arrays),
    )
    rows = {"slopes": len(adjustment.terms), "scale": len(adjustment.sites)}
    for key, array in adjustment.arrays.items():
        if rows.get(key.partition(".")[2], len(array)) != len(array):
            raise InputError("its model.json names other covariates or sites than its weights")
    return CalibratedModel(
        learner,
        regions,
        ids,
        Pipeline(
            adjustment, classifier.restore(unnest_state("classifier", arrays)), arrays["moments"]
        ),
        Calibration(**unnest_state("calibration", arrays)),
        references,
        _restore_site_effects(about),
    )


def _restore_site_effects(about: dict[str, Any]) -> SiteEffects:
    if stored := about.get("site_effects"):  # Optional in format 1.
        offsets = tuple(SiteOffset(**each) for each in stored["offsets"])
        return SiteEffects(**stored | {"sites": tuple(stored["sites"]), "offsets": offsets})
    aucs = [row["mean"] for row in about.get("performance", []) if row["metric"] == "auc"]
    smaller_class = min(about.get("people", {}).values(), default=1)
    return SiteEffects.approximate(tuple(about["harmonised_sites"]), max([0, *aucs]), smaller_class)


def copy_model_files(source: Path, target: Path) -> None:
    """Copy all of a model directory but its model.json."""
    atlas = (str(path.relative_to(source)) for path in source.glob("atlas/*"))
    for name in (*_MAX_MB, *atlas):
        with write_atomically(target / name) as scratch:
            shutil.copyfile(source / name, scratch)


def _parse_settings(kind: Any, stored: dict[str, Any]) -> Any:
    """Without those that a later release has removed."""
    return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})


def pack_atlas(atlas: str, directory: Path) -> str:
    """Copy a custom atlas into the model directory. Returns what `unpack_atlas` takes."""
    if atlas in (*SHIPPED, UNNAMED_ATLAS):
        return atlas
    source, target = load_atlas(atlas), directory / "atlas"
    description = read_json(Path(atlas) / "atlas.json")
    write_table(target / "regions.tsv", source.regions)
    for key, image in (("Labels", source.labels), ("Template", source.template)):
        description[key] = f"{key.lower()}-{image.name}"
        with write_atomically(target / description[key]) as scratch:
            shutil.copyfile(image, scratch)
    write_json(target / "atlas.json", description)
    return "./atlas"


def unpack_atlas(atlas: str, directory: Path) -> str:
    return str((directory / atlas).resolve()) if atlas.startswith("./") else atlas
