"""Evaluation settings: how subjects are split, and what is removed from their connectomes."""

from dataclasses import dataclass, fields
from typing import Literal

from cdhgc.options import declare_option


@dataclass(frozen=True)
class Protocol:
    """The settings that change what a model is trained on."""

    folds: int = declare_option(
        5, "Cross-validation folds; fewer if a class has fewer subjects.", ge=2
    )
    seed: int = declare_option(0, "Decides the folds, and each model's random numbers.", ge=0)
    split: Literal["stratified", "site"] = declare_option(
        "stratified", "`stratified` balances the classes over folds; `site` leaves one site out."
    )
    harmonise: bool = declare_option(
        False, "Remove site effects by ComBat, fitted on training subjects."
    )
    regress: tuple[str, ...] = declare_option(
        (), "Covariates to regress out of every edge, such as `[age, sex]`."
    )
    external_sites: tuple[str, ...] = declare_option(
        (), "Sites kept out of all training, and scored by the final model as an external cohort."
    )


@dataclass(frozen=True)
class EvaluationSettings(Protocol):
    repeats: int = declare_option(
        1, "Times that cross-validation is repeated with other folds.", ge=1
    )
    permutations: int = declare_option(
        0, "Times that each model is cross-validated on shuffled labels, for a p-value.", ge=0
    )

    @property
    def protocol(self) -> Protocol:
        return Protocol(**{field.name: getattr(self, field.name) for field in fields(Protocol)})
