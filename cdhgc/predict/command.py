"""Diagnose new subjects with a saved model, and write the results into a directory of their own."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from cdhgc.dataset.files import PARTIAL, write_json, write_table
from cdhgc.errors import InputError
from cdhgc.jobs.lease import Lease
from cdhgc.predict.input_subjects import IDS
from cdhgc.predict.inputs import SavedModel, require_separate_directory
from cdhgc.predict.predictions import COLUMNS, predict_subjects
from cdhgc.report.diagnosis import strip_model_warnings, write_pages
from cdhgc.study.persistence.model_directory import NOTICE

_PAGES = "report/diagnoses/sub-*.html"
# The files that are written, and what each has near its start if cdhgc wrote it.
_FILES = {
    "predictions.tsv": "\t".join(COLUMNS),
    "regions.tsv": "\t".join([*IDS, "region", "index"]),
    "model.json": NOTICE,
    "predictions.html": " · cdhgc</title>",
}


def predict(
    model: Path, source: Path, out: Path, snakemake_args: Sequence[str] = ()
) -> pd.DataFrame:
    """Diagnose new subjects, and write the tables and pages of `cdhgc predict`.

    Parameters
    ----------
    model : path-like
        A model directory.
    source : path-like
        A BIDS root or a `matrices` table.
    out : path-like
        The output directory.
    snakemake_args : sequence of str, default=()
        Passed to Snakemake when it processes scans.

    Returns
    -------
    DataFrame
        predictions.tsv, with a row for every session. `attrs["warnings"]` has the model's warnings.
    """
    source, out, saved = Path(source), Path(out), SavedModel.load(Path(model))
    calibrated_model, about = saved.calibrated_model, saved.about
    _require_own_directory(out, source)
    new = saved.read_table(source)
    with closing(Lease(out)):
        new = new or saved.process_scans(source, out / "connectomes", snakemake_args)
        # The steps are small: on a busy machine, threads that wait for each other triple the time.
        with threadpool_limits(1):
            table, regions = predict_subjects(calibrated_model, about, new)
        _remove_outputs(out)
        write_json(out / "model.json", about)
        write_table(out / "regions.tsv", regions)
        write_table(out / "predictions.tsv", table)
        write_pages(out, simulated=new.simulated)
    table.attrs["warnings"] = about["warnings"]
    return table


def summarise_predictions(table: pd.DataFrame) -> str:
    """What `predict` returned, as text for the terminal."""
    warnings = table.attrs.get("warnings", [])
    lines = [f"WARNING from the model's training study: {text}" for text in warnings]
    for row in table.to_dict("records"):
        name = " ".join(row[key] for key in IDS if pd.notna(row[key]))
        interval = f"{row['probability_low']:.2f}-{row['probability_high']:.2f}"
        probability = f"{row['probability']:.2f} ({interval})"
        if pd.isna(row["probability"]):
            outcome = f"no prediction. {row['reason']}"
        elif pd.isna(row["prediction"]):
            outcome = f"no prediction. {row['reason']} The probability is {probability}."
        else:
            outcome = f"{row['prediction']}, probability {probability}."
        lines.append(f"{name}: {outcome} {strip_model_warnings(row['note'], warnings)}".rstrip())
    meaning = "Each probability is that of the positive class, given even odds beforehand."
    return "\n".join([*lines, meaning, NOTICE])


def _require_own_directory(output_directory: Path, source: Path) -> None:
    require_separate_directory(output_directory, source)
    pages = dict.fromkeys(output_directory.glob(_PAGES), _FILES["predictions.html"])
    marks = {output_directory / name: mark for name, mark in _FILES.items()} | pages
    foreign = [p for p, mark in marks.items() if p.exists() and not _has_prefix(p, mark)]
    if foreign := foreign or list(output_directory.glob("weights.safetensors")):
        raise InputError(
            f"{output_directory} holds {foreign[0].relative_to(output_directory)}, which "
            "`cdhgc predict` did not write. Give a new directory."
        )


def _remove_outputs(output_directory: Path) -> None:
    """So that, whenever this run stops, no file of an earlier one lies beside its own."""
    for pattern in (*_FILES, _PAGES, f"{PARTIAL}*", f"report/diagnoses/{PARTIAL}*"):
        for path in output_directory.glob(pattern):
            path.unlink()


def _has_prefix(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(1000)
