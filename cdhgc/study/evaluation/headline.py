"""Pick a task's headline: the least favourable honest result of its lead model."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from cdhgc.study.evaluation.warnings import is_decisive

Tables = Mapping[str, pd.DataFrame]

EXTERNAL = "in the external cohort"
_KINDS = ("ours", "simple", "compared", "ablation")
_RECORDED_CONFOUNDS = {"site": "site", "age": "age", "sex": "sex", "motion": "head motion"}


@dataclass(frozen=True)
class Headline:
    """An AUC with its 95% interval. `setting` says where it was measured."""

    setting: str
    auc: float
    low: float
    high: float


def sort_models(metrics: pd.DataFrame) -> pd.DataFrame:
    """One row a model, the lead first. Leading with the best scorer would flatter the headline."""
    models = metrics.drop_duplicates("model")
    priority = 2 * models["kind"].map(_KINDS.index) + (models["model"] != "cdhgc-plus")
    return models.loc[priority.sort_values(kind="stable").index]


def select_headline(tables: Tables) -> Headline:
    """The lowest AUC: cross-validated, external or, if site is a confound, within sites."""
    lead = sort_models(tables["metrics"])["model"].iloc[0]
    sources = {"on held-out subjects": ("metrics", "auc")}
    sources[EXTERNAL] = "external_metrics", "auc"
    if len(tables["confounds"].query("group == 'site' and q < 0.05")):
        sources["within sites"] = "metrics", "auc_within_site"
    candidates = [
        Headline(setting, row["mean"], row["ci_low"], row["ci_high"])
        for setting, (name, metric) in sources.items()
        for row in tables[name].to_dict("records")
        if (row["model"], row["metric"]) == (lead, metric)
    ]
    return min(candidates, key=lambda each: (pd.isna(each.auc), each.auc))


def list_decisive_confounds(confounds: pd.DataFrame) -> list[str]:
    """Those that explain the label alone, so that no AUC says anything about the diagnosis."""
    return confounds.loc[is_decisive(confounds), "confound"].tolist()


def list_unchecked(confounds: pd.DataFrame, columns_used: Mapping[str, object]) -> list[str]:
    """What could not be checked, because no column records it for both classes."""
    recorded = set(confounds.dropna(subset="auc")["group"])
    unchecked = [name for group, name in _RECORDED_CONFOUNDS.items() if group not in recorded]
    return unchecked + ["relatives"] * ("relatives" not in columns_used)
