"""Compute per-subject predictions and region contributions: predictions.tsv and regions.tsv."""

import hashlib
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cdhgc.dataset.validation_issues import format_items
from cdhgc.predict.abstention import AT_CHANCE, holds_even_odds, list_abstention_reasons
from cdhgc.predict.input_subjects import IDS, InputSubjects
from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.evaluation.summary import get_class_names
from cdhgc.study.inference.calibrated_model import CalibratedModel
from cdhgc.study.inference.scale import check_scale

TOP_REGIONS = 5
# So many refusals, and such a share, point to the processing and not to single scans.
MANY_REFUSED, SHARE_REFUSED = 3, 0.2
COLUMNS = [*IDS, "probability", "prediction", "status", "reason"]
COLUMNS += ["probability_low", "probability_high", "in_training", "top_regions", "note"]


def predict_subjects(
    calibrated_model: CalibratedModel, about: dict[str, Any], new: InputSubjects
) -> tuple[pd.DataFrame, pd.DataFrame]:
    judged, refused, evidence = [], [], [np.empty(0)]
    for batch in new.batches():
        reasons = pd.Series(calibrated_model.objections(batch), dtype=object)
        unfamiliar = batch.subjects.loc[reasons.notna(), IDS]
        refused.append(unfamiliar.assign(status="excluded", reason=reasons.dropna()))
        if len(batch := batch.take(np.flatnonzero(reasons.isna()))):
            rows, by_region = _predict_batch(calibrated_model, about, batch)
            judged.append(rows)
            evidence.append(by_region.ravel())
    subjects = pd.DataFrame(columns=IDS)
    if judged:
        subjects = pd.concat(judged, ignore_index=True)
        # With a slope of 0 everyone is at 0.5, which would make them positive.
        is_at_chance = calibrated_model.calibration.line[0] == 0
        subjects["reason"] = AT_CHANCE if is_at_chance else list_abstention_reasons(subjects)
        subjects["prediction"] = subjects["prediction"].where(subjects["reason"].isna())
        copies = [_describe_copies(subjects, modality) for modality in calibrated_model.modalities]
        doubt = _describe_batch_refusals(len(subjects), sum(map(len, refused)))
        subjects["note"] = [
            " ".join(filter(None, [*own, doubt, *about["warnings"]]))
            for own in zip(subjects["note"], _describe_margins(subjects), *copies, strict=True)
        ]
    table = pd.concat([subjects.replace("", None), *refused, new.sessions]).reindex(columns=COLUMNS)
    region_table = new.regions.rename(columns={"name": "region"})
    region_table["index"] = np.arange(len(region_table)) + 1
    regions = subjects[IDS].merge(
        region_table.filter(["region", "index", "x", "y", "z"]), how="cross"
    )
    return (
        table.drop_duplicates(IDS).sort_values(IDS, ignore_index=True),
        regions.assign(evidence=np.concatenate(evidence)),
    )


def _predict_batch(
    calibrated_model: CalibratedModel, about: dict[str, Any], cohort: Cohort
) -> tuple[pd.DataFrame, np.ndarray]:
    """The subjects' rows, with a checksum in a column for each modality, and their evidence."""
    subjects = cohort.subjects[IDS]
    scores, evidence = calibrated_model.score(cohort), calibrated_model.region_evidence(cohort)
    positive, known = (
        scores["probability"].to_numpy() >= 0.5,
        calibrated_model.is_in_training(cohort),
    )
    support = np.where(positive[:, None], evidence, -evidence)
    names = cohort.regions["name"].to_numpy()
    top = [[i for i in np.argsort(-each)[:TOP_REGIONS] if each[i] > 0] for each in support]
    namesake = subjects["participant_id"].isin(calibrated_model.training_ids) & ~known
    notes = {
        "In the training set, so this is no test of the model.": known,
        "A training subject has this id, but not this connectome.": namesake,
        "FC was read as Fisher's z.": cohort.subjects["was_z"],
        "Not fully adjusted: the site or a covariate is unseen or missing.": ~scores["adjusted"],
    }
    remarks = [list(compress(notes, flags)) for flags in zip(*notes.values(), strict=True)]
    for own, missing in zip(remarks, calibrated_model.find_uncovered(cohort), strict=True):
        if missing.any():
            own.append(
                f"The training mean stands in for missing regions: {format_items(names[missing])}."
            )
    checksums = {
        name: [hashlib.sha256(matrix.tobytes()).hexdigest() for matrix in cohort.matrices[name]]
        for name in cohort.modalities
    }
    table = pd.concat(
        [subjects, scores, check_scale(calibrated_model, cohort, scores)], axis=1
    ).assign(
        site=get_sites(cohort.subjects),
        out_of_range=calibrated_model.pipeline.adjustment.describe_out_of_range(cohort.subjects),
        prediction=np.where(positive, *get_class_names(about["task"])),
        status="included",
        in_training=known,
        top_regions=[", ".join(names[each]) for each in top],
        note=[" ".join(own) for own in remarks],
        **checksums,
    )
    return table, evidence


def _describe_margins(subjects: pd.DataFrame) -> list[str]:
    """For each subject who gets a class, how firm it is."""
    either_way = "The interval holds 0.5: the prediction could go either way."
    rescaling = "A 25% change in the scale of {} would change the class."
    unknown_site = "The interval allows for a site that the model does not know."
    columns = (
        np.where(subjects["site_status"].isin(["unseen", "unnamed"]), unknown_site, ""),
        np.where(holds_even_odds(subjects), either_way, ""),
        [names and rescaling.format(names) for names in subjects["scale_sensitive"]],
    )
    rows = zip(subjects["prediction"].notna(), zip(*columns, strict=True), strict=True)
    return [" ".join(filter(None, remarks)) if has_class else "" for has_class, remarks in rows]


def _describe_batch_refusals(judged: int, refused: int) -> str:
    """A fault that all scans share carries only some of them past the limits."""
    if refused < max(MANY_REFUSED, SHARE_REFUSED * (judged + refused)):
        return ""
    return (
        f"Distrust this: {refused} of the {judged + refused} scans given are far outside the "
        "training cohort."
    )


def _describe_copies(subjects: pd.DataFrame, modality: str) -> list[str]:
    """For each subject, a remark if another id has the very same matrix."""
    ids = subjects[[modality, "participant_id"]].drop_duplicates()
    shared = ids[ids.duplicated(modality, keep=False)].groupby(modality)["participant_id"]
    remarks = {
        checksum: (
            f"{format_items(holders, 4)} have the very same {modality.upper()}: check the files."
        )
        for checksum, holders in shared
    }
    return [remarks.get(checksum, "") for checksum in subjects[modality]]
