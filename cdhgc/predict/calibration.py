"""`cdhgc calibrate`: adapt a saved model to a new site, from that site's controls."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cdhgc.dataset.bids.scans import make_stem
from cdhgc.dataset.files import write_json
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.settings import Task
from cdhgc.dataset.tasks import is_negative_class
from cdhgc.dataset.validation_issues import format_items
from cdhgc.errors import InputError
from cdhgc.predict.abstention import AT_CHANCE
from cdhgc.predict.input_subjects import IDS, InputSubjects
from cdhgc.predict.inputs import SavedModel, require_separate_directory
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.inference.reference_distribution import measure_peaks
from cdhgc.study.inference.site_effects import NO_SITE, SiteOffset
from cdhgc.study.persistence.model_directory import copy_model_files
from cdhgc.study.training.harmonisation import MIN_SITE_SCANS

_WORK_DIRECTORY = ".connectomes"  # In the new model's directory, until that is complete.


def calibrate(
    model: Path, controls: Path, new_model: Path, snakemake_args: Sequence[str] = ()
) -> str:
    """Adapt a model to a new site, as `cdhgc calibrate` does.

    Parameters
    ----------
    model : path-like
        A model directory.
    controls : path-like
        A BIDS root or a `matrices` table of the site's subjects of the negative class.
    new_model : path-like
        The model directory to write. It must be empty or absent.
    snakemake_args : sequence of str, default=()
        Passed to Snakemake when it processes scans.

    Returns
    -------
    str
        Each site's offset in log-odds, and the scans that were left out.
    """
    controls, new_model = Path(controls), Path(new_model)
    saved = SavedModel.load(Path(model))
    if saved.calibrated_model.calibration.line[0] == 0:
        raise InputError(f"{model} cannot be calibrated. {AT_CHANCE}")
    require_separate_directory(new_model, controls)
    if existing := [path.name for path in new_model.glob("*") if path.name != _WORK_DIRECTORY]:
        raise InputError(
            f"{new_model} holds {format_items(sorted(existing), 3)}. Give a new directory."
        )
    saved = _add_label_column(saved)
    work_directory = new_model / _WORK_DIRECTORY
    new = saved.read_table(controls) or saved.process_scans(
        controls, work_directory, snakemake_args
    )
    with threadpool_limits(1):
        scored = _score_controls(saved, new)
    unused = pd.concat([scored, new.sessions]).drop_duplicates(IDS).dropna(subset="reason")
    left_out = [f"{make_stem(*row[:2])}: {row[2]}" for row in unused[[*IDS, "reason"]].to_numpy()]
    usable = scored[scored["reason"].isna()]
    if usable.empty:
        raise InputError("\n".join([f"{controls} has no usable control.", *left_out[:10]]))

    effects, lines = saved.calibrated_model.site_effects, []
    for site, own in usable.groupby(get_sites(usable)):
        cohort = Cohort(own, new.regions)
        effects = effects.add_site(str(site), cohort, own["log_odds"].to_numpy(), own["peak"].min())
        lines.append(_describe_offset(effects.offsets[-1]))
    copy_model_files(saved.directory, new_model)
    about = read_json(saved.directory / "model.json") | {"site_effects": asdict(effects)}
    write_json(new_model / "model.json", about)
    shutil.rmtree(work_directory, ignore_errors=True)
    lines += [f"Left out {line}" for line in left_out]
    return "\n".join([*lines, f"Wrote {new_model}. Give it to `cdhgc predict`."])


def _get_task(saved: SavedModel) -> Task:
    task = saved.about["task"]
    positive, negative = (tuple(np.atleast_1d(task[key])) for key in ("positive", "negative"))
    return Task(positive, negative, task.get("column") or Task.column)


def _add_label_column(saved: SavedModel) -> SavedModel:
    """Have the task's label column read, if there is one, as the covariates are."""
    columns = [*saved.settings["evaluation"]["regress"], _get_task(saved).column]
    return replace(saved, settings=saved.settings | {"evaluation": {"regress": columns}})


def _score_controls(saved: SavedModel, new: InputSubjects) -> pd.DataFrame:
    """Each scan's row with `log_odds`, `peak` and, if it cannot serve as a control, `reason`."""
    model, task, parts = saved.calibrated_model, _get_task(saved), []
    for batch in new.batches():
        labels = batch.subjects.reindex(columns=[task.column])[task.column]
        checks = (
            [
                pd.notna(label)
                and not is_negative_class(task, label)
                and f"{task.column} is {label}, and a control has {' or '.join(task.negative)}."
                for label in labels
            ],
            [flag and "It is in the training set." for flag in model.is_in_training(batch)],
            model.objections(batch),
            model.pipeline.adjustment.describe_out_of_range(batch.subjects),
        )
        reasons = [next(filter(None, own), None) for own in zip(*checks, strict=True)]
        parts.append(
            batch.subjects.assign(
                log_odds=model.compute_log_odds(batch)[0],
                peak=measure_peaks(batch) if "fc" in model.modalities else 1.0,
                reason=pd.Series(reasons, dtype=object),
            )
        )
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*IDS, "reason"])


def _describe_offset(own: SiteOffset) -> str:
    name = "The new site" if own.site == NO_SITE else f"Site {own.site}"
    line = (
        f"{name}: by {own.controls} independent controls, its log-odds are shifted by "
        f"{own.offset:+.2f} (standard error {own.variance**0.5:.2f})."
    )
    if own.controls < MIN_SITE_SCANS:
        line += f" With under {MIN_SITE_SCANS}, no class is named where the interval holds 0.5."
    return line
