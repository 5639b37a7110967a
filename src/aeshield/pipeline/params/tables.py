"""The entries of the tables: datasets, classifiers, defenses and attacks."""

from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from aeshield.core.settings import Share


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


Labels = Literal["given", "predicted"]
T = TypeVar("T")
Distinct = Annotated[list[T], AfterValidator(_distinct)]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=2, le=4096)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Scale = list[Annotated[float, Field(ge=0)]] | dict[str, Annotated[float, Field(ge=0)]] | None
Eps = Annotated[Distinct[Positive], Field(min_length=1), BeforeValidator(_expand_grid), AfterValidator(sorted)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class _Grid(Section):
    step: Positive
    max: Positive


class Source(Section):
    """What is left out is taken from the dataset of that name that aeshield knows."""

    classes: Distinct[str] | None = None
    places: list[dict[Literal["folder", "url", "npm", "apt"], str]] | None = Field(None, alias="from")
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str] | None = None


class DatasetEntry(Section):
    path: str
    label: str | int | None = None
    features: Distinct[str] | None = None
    encoding: str | None = None
    names: Distinct[str] | None = None
    background: Share | None = None
    bounds: Annotated[list[float | list[float]], Field(min_length=2, max_length=2)] | None = None
    shape: Annotated[list[Count], Field(min_length=2, max_length=3)] | None = None
    classes: Annotated[Distinct[int | str], Field(min_length=2)] | None = None
    size: Annotated[int, Field(ge=2)] | Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    n_train: Count | None = None
    n_test: Count | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    split_seed: Index = 0


class Training(Section):
    epochs: Index
    batch_size: Count = 256
    lr: Positive = 1e-3
    schedule: str = "constant"
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    beta2: Fraction = 0.999
    penalties: dict[Name, float] = Field(default_factory=dict)


class TrainingFromScratch(Training):
    starts: Count = 1
    jitter: Annotated[float, Field(ge=0)] = 0.0
    resampling: Literal["bilinear", "nearest"] = "bilinear"
    adversary: dict[str, Any] | None = None


class Kind(Section):
    """One of our `kind`s or a user's `target`. Keys that are no field are its options."""

    model_config = ConfigDict(extra="allow")
    kind: str = ""
    target: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    like: Name | None = None

    def recipe(self, *more: str) -> dict[str, Any]:
        """Return what builds it, as plain values, with these further fields."""
        fields = self.model_dump(include={"kind", "target", *more})
        return {name: fields[name] for name in ("kind", "target", *more)} | {"options": dict(self.model_extra or {})}

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if bool(self.kind) == bool(self.target):
            raise ValueError(f"give either `kind` or `target`; the keys are {', '.join(sorted(self.model_fields_set))}")
        return self


class Trained(Kind):
    train: TrainingFromScratch | None = None

    @property
    def has_adversary(self) -> bool:
        return self.train is not None and self.train.adversary is not None


class Classifier(Trained):
    size: Literal["dataset", "power_of_two"] | Side = "dataset"

    def image_shape(self, shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """Return the shape that the model takes, for a dataset of this shape. Feature vectors are never resized."""
        channels, height, width = shape
        if self.size == "dataset" or height == 1:
            return shape
        if isinstance(self.size, int):
            return channels, self.size, self.size
        return channels, 1 << (height - 1).bit_length(), 1 << (width - 1).bit_length()


class Examples(Section):
    """FGSM's examples of the training images, an equal share at each eps."""

    eps: Eps
    labels: Labels = "predicted"
    scale: Scale = None


class Defense(Trained):
    after: Name = "none"
    examples: Examples | None = None
    on_codes: Trained | None = None
    shown_as: Name | None = None

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        refused = {
            "size": "size" in (self.model_extra or {}) and not self.target,
            "after": self.after != "none" and (self.on_codes or self.kind == "retrain"),
            "on_codes": self.on_codes and self.kind in ("reject", "retrain"),
            "examples": self.examples and self.kind == "reject",
            "train": self.train and self.kind == "reject",
        }
        reasons = {"size": "a defense takes the size of its classifier", "after": "this one replaces the classifier"}
        for key in (key for key, is_there in refused.items() if is_there):
            raise ValueError(f"`{key}` must go: {reasons.get(key, f'kind {self.kind} has no use for it')}")
        if (self.examples or self.kind == "retrain") and not (self.examples and self.train):
            raise ValueError("training on attacked images needs both `examples` and `train`")
        return self


class Attack(Kind):
    eps: Eps
    norm: Literal["linf", "l2"] = "linf"
    scale: Scale = None
    clip: bool = True
    labels: Labels = "given"
    n_images: Count | None = None
    with_validation: bool = False
    draws: Count = 10
    shown_as: Name | None = None

    def settings(self) -> dict[str, Any]:
        return self.recipe("eps", "norm", "scale", "clip", "labels", "n_images", "with_validation", "draws")
