"""Every model that `models` in the config can name."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from cdhgc.errors import InputError
from cdhgc.study.model_settings import ModelSettings

if TYPE_CHECKING:
    from cdhgc.study.classifiers.protocol import Classifier


@dataclass(frozen=True)
class ModelSpec:
    """`modalities` are those that the model cannot do without.

    `source` is `module:name` under `cdhgc`, imported on use. For a compared method it is a
    `Network`; for any other it is called with the settings, `seed`, `device` and `variant`.
    Only a model that `has_network` uses torch, and so a GPU.
    """

    title: str
    modalities: tuple[str, ...]
    kind: Literal["ours", "simple", "compared", "ablation"]
    source: str
    approximate: bool = False
    variant: dict[str, object] = field(default_factory=dict)
    has_network: bool = True


FC = ("fc",)
BOTH = ("fc", "sc")

_PAPER = "study.classifiers.paper:CdhgcClassifier"


def _declare_ablation(title: str, **variant: object) -> ModelSpec:
    return ModelSpec(title, BOTH, "ablation", _PAPER, variant=variant)


def _compared(
    title: str, modalities: tuple[str, ...], source: str, *, approximate: bool = False
) -> ModelSpec:
    return ModelSpec(title, modalities, "compared", f"models.baselines.{source}", approximate)


MODELS = {
    "cdhgc": ModelSpec("CDHGC", BOTH, "ours", "study.training.search:build_cdhgc"),
    "cdhgc-plus": ModelSpec(
        "CDHGC+", (), "ours", "study.classifiers.plus.classifier:PlusClassifier"
    ),
    "cdhgc-plus-no-hypergraph": ModelSpec(
        "CDHGC+ without the hypergraph",
        (),
        "ablation",
        "study.classifiers.plus.model:LinearPaths",
        has_network=False,
    ),
    "cdhgc-no-tdhg": _declare_ablation("CDHGC without TDHG", families=("static",)),
    "cdhgc-tknn-only": _declare_ablation("CDHGC with T-KNN only", families=("t-knn",)),
    "cdhgc-tcs-only": _declare_ablation("CDHGC with TCS only", families=("tcs",)),
    "cdhgc-no-chgconv": _declare_ablation("CDHGC without CHGConv", cross_modal=False),
    "linear": ModelSpec(
        "Logistic regression",
        (),
        "simple",
        "study.classifiers.linear:build_linear",
        has_network=False,
    ),
    "tangent": ModelSpec(
        "Tangent-space logistic regression",
        FC,
        "simple",
        "study.classifiers.tangent:build_tangent",
        has_network=False,
    ),
    "braingnn": _compared("BrainGNN", FC, "braingnn:BrainGNN"),
    "brainib": _compared("BrainIB", FC, "brainib:BrainIB"),
    "hgnn": _compared("HGNN", FC, "hgnn:HGNN"),
    "fc-hat": _compared("FC-HAT", FC, "fc_hat:FCHAT"),
    "brainnn": _compared("BrainNN", BOTH, "brainnn:BrainNN", approximate=True),
    "mme-gcn": _compared("MME-GCN", BOTH, "mme_gcn:MMEGCN", approximate=True),
    "rh-brainfs": _compared("RH-BrainFS", BOTH, "rh_brainfs:RHBrainFS"),
    "cross-gnn": _compared("Cross-GNN", BOTH, "cross_gnn:CrossGNN"),
    "sgcn": _compared("SGCN", BOTH, "sgcn:SGCN"),
    "ms-inter-gcn": _compared("MS-Inter-GCN", BOTH, "ms_inter_gcn:MSInterGCN", approximate=True),
}


def build(name: str, settings: ModelSettings, *, seed: int, device: str) -> "Classifier":
    """An unfitted model. `device` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    if name not in MODELS:
        raise InputError(f"There is no model named {name!r}. Choose from: {', '.join(MODELS)}.")
    spec = MODELS[name]
    source = resolve_name(f"cdhgc.{spec.source}")
    if spec.kind != "compared":
        return source(settings, seed=seed, device=device, **spec.variant)

    from cdhgc.study.classifiers.network import NetworkClassifier

    return NetworkClassifier(source, spec.modalities, settings.epochs, seed=seed, device=device)
