"""Check a saved model's model.json: study/, which reads it, must do without pydantic."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from cdhgc.errors import InputError
from cdhgc.study.inference.site_effects import SiteEffects
from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.settings import Protocol
from cdhgc.study.training.adjustment import Term


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Task(_Strict):
    positive: list[str] | str
    negative: list[str] | str
    simulated: bool | None
    preprocessing: dict[str, Any] | None
    fisher_z: dict[str, tuple[NonNegativeInt, PositiveInt]] | None = None  # Optional in format 1.


class _Score(_Strict):
    metric: str
    mean: float
    ci_low: float
    ci_high: float


class _ClassSizes(_Strict):
    positive: int
    negative: int


class _Description(_Strict):
    title: str
    notice: str
    modalities: list[Literal["fc", "sc"]]
    task: _Task
    people: _ClassSizes
    performance: list[_Score]
    warnings: list[str]
    training: ModelSettings
    protocol: Protocol
    covariates: list[Term]
    harmonised_sites: list[str]
    site_effects: SiteEffects | None = None  # Optional in format 1.


def require_described(model: Path, about: dict[str, Any]) -> None:
    try:
        _Description.model_validate_json(json.dumps(about))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{model / 'model.json'} is damaged at {'.'.join(map(str, first['loc']))}: "
            f"{first['msg']}. Copy the model directory again."
        ) from None
