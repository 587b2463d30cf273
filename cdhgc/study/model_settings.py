"""All that a model's fit depends on. docs/models.md gives the source of each default."""

from dataclasses import dataclass, replace
from typing import Literal

from cdhgc.dataset.settings import CONTROLS
from cdhgc.options import declare_option


@dataclass(frozen=True)
class ModelSettings:
    epochs: int = declare_option(
        100, "Passes over the training subjects; `cdhgc-plus` splits them.", ge=1
    )
    k1: int = declare_option(5, "Regions in a hyperedge of the per-modality hypergraphs.", ge=1)
    k2: int = declare_option(3, "Regions in a topology-constrained KNN hyperedge.", ge=1)
    k3: int | None = declare_option(
        None, "Hubs. By default the paper's value for the task, or 8.", ge=1
    )
    m: int | None = declare_option(
        None, "Hop limit around a hub. By default the paper's value for the task, or 3.", ge=1
    )
    k4: int | None = declare_option(
        None, "Regions in a hub's hyperedge. By default the paper's value for the task, or 5.", ge=1
    )
    layers: int = declare_option(2, "Dynamic hypergraph layers, the paper's L.", ge=1)
    width: int = declare_option(64, "Features per region.", ge=4)
    dropout: float = declare_option(0.5, "Dropout after each dynamic layer.", ge=0, lt=1)
    normalisation: Literal["mean", "symmetric"] = declare_option(
        "mean", "Per-modality convolution: `mean` as in HGNN+, or `symmetric` as in HGNN."
    )
    first_input: Literal["convolved", "raw"] = declare_option(
        "convolved", "What the first dynamic layer reads: convolved FC, or its raw rows."
    )
    query: Literal["joint", "structural"] = declare_option(
        "joint", "Which features ask in the cross-modal attention; the others are the keys."
    )
    adjacent: Literal["incident", "centred"] = declare_option(
        "incident", "A region hears every hyperedge that holds it, or only those centred on it."
    )
    layer_norm: bool = declare_option(True, "Normalise features before the queries and keys.")
    search: bool = declare_option(
        False,
        "Choose k2, k3, m, k4 and layers for `cdhgc` on inner folds of the training subjects.",
    )
    search_budget: int = declare_option(12, "Grid points that the search tries.", ge=2)


_PAPER_TASKS = {
    ("ad", "nc"): (8, 3, 5),
    ("ad", "mci"): (9, 3, 6),
    ("mci", "nc"): (8, 4, 7),
    ("asd", "nc"): (10, 4, 6),
}
_ANY_OTHER_TASK = (8, 3, 5)


def resolve_settings(task_name: str, settings: ModelSettings) -> ModelSettings:
    """Fill in k3, m and k4, where they are not set, for a task named like `mci_vs_nc`."""
    positive, _, negative = task_name.lower().partition("_vs_")
    groups = (positive, "nc" if negative in map(str.lower, CONTROLS) else negative)
    k3, m, k4 = _PAPER_TASKS.get(groups, _ANY_OTHER_TASK)
    return replace(settings, k3=settings.k3 or k3, m=settings.m or m, k4=settings.k4 or k4)
