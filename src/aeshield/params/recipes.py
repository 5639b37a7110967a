"""How to build and train one model, or one attack."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from aeshield.params.fields import Count, Eps, Index, Name, Positive, Section

Labels = Literal["given", "predicted"]


class Kind(Section):
    """One of our `kind`s or a user's `target`, and its options."""

    model_config = ConfigDict(extra="allow")
    kind: str = ""
    target: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    by_dataset: dict[Name, dict[str, Any]] = Field(default_factory=dict)

    @property
    def options(self) -> dict[str, Any]:
        """The keys that go to the constructor."""
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if bool(self.kind) == bool(self.target):
            raise ValueError(f"give either `kind` or `target`; the keys are {', '.join(sorted(self.model_fields_set))}")
        return self


class Training(Section):
    epochs: Index
    batch_size: Count
    lr: Positive
    schedule: Literal["constant", "cosine", "one_cycle"] = "constant"
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    penalties: dict[Name, float] = Field(default_factory=dict)


class TrainingFromScratch(Training):
    starts: Count = 1
    jitter: Annotated[float, Field(ge=0)] = 0.0
    adversary: dict[str, Any] | None = None


class Recipe(Kind):
    size: Literal["dataset", "power_of_two"] | Annotated[int, Field(ge=2, le=4096)] = "dataset"
    train: TrainingFromScratch | None = None

    def image_shape(self, shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """Return the shape that the model takes, for a dataset of this shape. Feature vectors are never resized."""
        channels, height, width = shape
        if self.size == "dataset" or height == 1:
            return shape
        if isinstance(self.size, int):
            return channels, self.size, self.size
        return channels, 1 << (height - 1).bit_length(), 1 << (width - 1).bit_length()


class AttackRecipe(Kind):
    eps: Eps
    norm: Literal["linf", "l2"] = "linf"
    labels: Labels = "given"
