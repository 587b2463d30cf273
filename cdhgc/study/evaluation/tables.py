"""Turn every model's held-out scores into the tables of a task."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from cdhgc.study.cohort import Cohort, get_sites
from cdhgc.study.evaluation import warnings
from cdhgc.study.evaluation.audit import Audit, count_exclusions
from cdhgc.study.evaluation.comparison import compare_models
from cdhgc.study.evaluation.metrics import Performance, compute_mean_auc, compute_reliability
from cdhgc.study.registry import MODELS
from cdhgc.study.settings import Protocol

Scores = dict[str, Sequence[pd.DataFrame]]
Tables = dict[str, pd.DataFrame]

_METRICS = ["model", "metric", "mean", "sd", "ci_low", "ci_high", "title", "kind", "approximate"]
_IDS = ["participant_id", "session_id"]
_PREDICTIONS = ["model", "repeat", "fold", "label", "probability", "log_odds", "adjusted"]


def evaluate_models(cohort: Cohort, scores: Scores, protocol: Protocol) -> Tables:
    """`scores` holds, for each model, the `HeldOut.scores` of each repeat."""
    subjects, audit = cohort.subjects, Audit.of(cohort)
    first = next(iter(scores.values()))
    performances = {model: Performance.of(subjects, each) for model, each in scores.items()}
    predictions = concat_by_model({model: concat_by_repeat(each) for model, each in scores.items()})
    predictions["probability"] = expit(predictions["log_odds"])
    tables = {
        "metrics": _tabulate_metrics(performances),
        "predictions": predictions.reindex(columns=[*_IDS, *_PREDICTIONS, "person", "fold_group"]),
        "comparisons": compare_models(performances, 1 if protocol.split == "site" else len(first)),
        "confounds": audit.table(),
        "added_value": audit.compute_added_value(scores),
        "sc_use": _tabulate_sc_use(cohort, scores),
        "calibration": concat_by_model(
            {name: compute_reliability(subjects, each) for name, each in scores.items()}
        ),
    }
    adjusted = np.all([repeat["adjusted"] for repeat in first], axis=0)
    found = [
        *warnings.check_confounds(tables["confounds"], tables["added_value"]),
        *warnings.check_duplicates(subjects),
        *warnings.describe_fold_groups(subjects),
        *warnings.check_sample_size(subjects, first[0]["fold"], protocol),
        *warnings.check_adjustment(subjects, adjusted, "held-out"),
        *warnings.check_sc_use(tables["sc_use"]),
    ]
    return tables | {"warnings": _tabulate_warnings(found)}


def evaluate_exclusions(labelled: pd.DataFrame) -> Tables:
    exclusions = count_exclusions(labelled)
    return {
        "exclusions": exclusions,
        "warnings": _tabulate_warnings(warnings.check_exclusion_balance(exclusions)),
    }


def evaluate_external(subjects: pd.DataFrame, scores: dict[str, pd.DataFrame]) -> Tables:
    """`scores` holds each final model's calibrated `log_odds`, and `adjusted`."""
    known = subjects.reindex(columns=[*_IDS, "label"]).assign(site=get_sites(subjects))
    predictions = concat_by_model(
        {
            model: known.assign(probability=expit(each["log_odds"]), adjusted=each["adjusted"])
            for model, each in scores.items()
        }
    )
    performances = {
        model: Performance.of(subjects, [each.assign(fold=1)]) for model, each in scores.items()
    }
    adjusted = next((each["adjusted"].to_numpy() for each in scores.values()), np.array([True]))
    metrics = _tabulate_metrics(performances)
    found = [
        *warnings.check_external_metrics(metrics),
        *warnings.check_adjustment(subjects, adjusted, "external"),
    ]
    return {
        "external_metrics": metrics,
        "external_predictions": predictions.reindex(
            columns=[*_IDS, "site", "model", "label", "probability", "adjusted"]
        ),
        "warnings": _tabulate_warnings(found),
    }


def evaluate_permutations(subjects: pd.DataFrame, scores: Scores, nulls: Tables) -> Tables:
    """Each shuffle is one cross-validation, so it is the first repeat that is compared."""
    rows = []
    for model, table in nulls.items():
        auc, null = compute_mean_auc(subjects, scores[model][0]), table["auc"]
        p = (1 + np.sum(~(null < auc - 1e-6))) / (1 + len(null))
        rows.append((model, auc, null.mean(), null.quantile(0.95), len(null), p))
    columns = ["model", "auc", "null_mean", "null_95", "permutations", "p"]
    return {"permutation": pd.DataFrame(rows, columns=columns)}


def concat_by_model(tables: Tables) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=["model"])
    # An empty table has no column types, and would undo those of the others.
    filled = {model: table for model, table in tables.items() if len(table)} or tables
    return pd.concat(filled, names=["model"]).reset_index("model").reset_index(drop=True)


def concat_by_repeat(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(dict(enumerate(tables, 1)), names=["repeat"]).reset_index("repeat")


def _tabulate_metrics(performances: dict[str, Performance]) -> pd.DataFrame:
    table = concat_by_model({model: each.table() for model, each in performances.items()})
    for field in ("title", "kind", "approximate"):
        table[field] = [getattr(MODELS[model], field) for model in table["model"]]
    return table.reindex(columns=_METRICS)


def _tabulate_sc_use(cohort: Cohort, scores: Scores) -> pd.DataFrame:
    rows = []
    for model, repeats in scores.items():
        if cohort.sc is None or MODELS[model].modalities == ("fc",):
            continue
        swapped = [each.assign(log_odds=each["log_odds_other_sc"]) for each in repeats]
        own, other = (
            compute_mean_auc(cohort.subjects, *repeats),
            compute_mean_auc(cohort.subjects, *swapped),
        )
        shifts = [expit(each["log_odds"]) - expit(each["log_odds_other_sc"]) for each in repeats]
        rows.append((model, own, other, own - other, np.abs(shifts).mean()))
    return pd.DataFrame(
        rows, columns=["model", "auc", "auc_swapped", "auc_drop", "probability_shift"]
    )


def _tabulate_warnings(found: Iterable[warnings.WarningRow]) -> pd.DataFrame:
    return pd.DataFrame(list(found), columns=["level", "message"])
