"""Read the JSON and CSV files that `aeshield evaluate` writes."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, field_validator, model_validator

from aeshield.core.settings import describe_faults
from aeshield.report.tables import COUNTS
from aeshield.report.text import from_cell


class Result(BaseModel):
    """One outcome, under the columns of `metrics/results.csv`. Shares are written beside them, but never read."""

    dataset: str
    seed: int
    classifier: str
    defense: str
    threat: Literal["semi_white", "black_box", "adaptive"]
    source: str
    attack: str
    norm: Literal["linf", "l2"]
    eps: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
    correct_accepted: NonNegativeInt
    correct_rejected: NonNegativeInt
    wrong_accepted: NonNegativeInt
    wrong_rejected: NonNegativeInt
    warnings: list[str] = []

    @field_validator("eps", mode="before")
    @classmethod
    def _no_eps(cls, eps: Any) -> Any:
        return None if eps == "" else eps

    @field_validator("warnings", mode="before")
    @classmethod
    def _one_cell(cls, warnings: Any) -> Any:
        return [warnings][: len(warnings)] if isinstance(warnings, str) else warnings

    @model_validator(mode="after")
    def _has_images(self) -> Self:
        if not any(getattr(self, count) for count in COUNTS):
            raise ValueError("all four counts are 0")
        return self


class Example(BaseModel):
    """One image at one budget, and the model's answer to it."""

    eps: float
    label: str
    prediction: str | None
    accepted: bool
    png: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]+=*$")]  # in base 64


class Evaluation(BaseModel):
    """A CSV file has the `results` only."""

    results: Annotated[list[Result], Field(min_length=1)]
    parameters: dict[str, Any] = {}
    versions: dict[str, str] = {}
    commit: str | None = None
    examples: list[Example] = []


def read_evaluation(path: Path) -> Evaluation:
    refusal = f"{path} is no JSON or CSV file that aeshield evaluate wrote"
    if path.suffix.lower() not in (".json", ".csv"):
        raise ValueError(f"{refusal}.")
    try:
        if path.suffix.lower() == ".json":
            return Evaluation.model_validate(json.loads(path.read_bytes()))
        table = pd.read_csv(path, dtype=str, keep_default_na=False, sep=None, engine="python", encoding="utf-8-sig")
        return Evaluation.model_validate({"results": table.fillna("").map(from_cell).to_dict("records")})
    except ValidationError as error:
        raise ValueError(f"{refusal}: {describe_faults(error).splitlines()[0].strip()[:200]}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{refusal}: {error}") from None
