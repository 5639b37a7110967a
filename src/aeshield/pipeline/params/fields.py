"""The kinds of value that parameters take."""

from collections import Counter
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is there twice")
    return values


def _expand_grid(eps: Any) -> Any:
    if isinstance(eps, list):
        return [size for size in eps if size != 0 or size is False]  # every curve starts at 0 by itself
    if not isinstance(eps, dict):
        return eps
    grid = _Grid.model_validate(eps)
    if grid.max / grid.step > 1000:
        raise ValueError(f"step={grid.step} gives more than 1000 budgets")
    return [round(index * grid.step, 10) for index in range(1, int(grid.max / grid.step + 1e-9) + 1)]


T = TypeVar("T")
Distinct = Annotated[list[T], AfterValidator(_distinct)]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=2, le=4096)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Eps = Annotated[Distinct[Positive], Field(min_length=1), BeforeValidator(_expand_grid), AfterValidator(sorted)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class _Grid(Section):
    step: Positive
    max: Positive
