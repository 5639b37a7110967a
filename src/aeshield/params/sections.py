"""The sections of `params.yaml`, each apart from the others."""

from typing import Annotated, Literal

from pydantic import Field

from aeshield.params.fields import Count, Distinct, Eps, Fraction, Index, Name, Positive, Section, Share
from aeshield.params.recipes import AttackRecipe, Kind, Labels, Recipe, Training


class Source(Section):
    classes: Distinct[str]
    places: list[dict[Literal["folder", "url", "npm", "apt"], str]] = Field(alias="from")
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]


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


class Noise(Section):
    eps: Eps
    labels: Labels = "predicted"


class Sweep(Section):
    datasets: Distinct[str]
    bottlenecks: Distinct[Count]

    @property
    def defenses(self) -> list[str]:
        return [f"dae_hidden_k{bottleneck}" for bottleneck in self.bottlenecks]


class Study1(Section):
    attacks: Annotated[dict[Name, AttackRecipe], Field(min_length=1)]
    noise: Noise
    dae: Recipe
    ae: Recipe
    pca: Recipe
    code_classifier: Recipe
    retrain: Training
    retrain_gradient: Literal["own", "original"]
    sweep: Sweep

    def dae_of_size(self, bottleneck: int) -> Recipe:
        return self.dae.model_copy(update={"bottleneck": bottleneck})


class RejectRule(Section):
    percentile: Annotated[float, Field(ge=0, le=100)]
    delta: float
    gamma: float
    clean_rejection_rate: Fraction | None = None


class Mixed(Section):
    attacks: Distinct[str]
    clean_fraction: Fraction


class Study2(Section):
    classifiers: dict[Name, Recipe]
    purifiers: dict[Name, Recipe]
    controls: dict[Name, Kind]
    reject: RejectRule
    attacks: Annotated[dict[Name, AttackRecipe], Field(min_length=1)]
    mixed: Mixed


class Sample(Section):
    n_images: Count
    eps: Eps


class Adaptive(Sample):
    draws: Count = 10
    attacks: dict[Name, Kind] = Field(default_factory=dict)


class Defenses(Section):
    around: Distinct[str]
    recipes: dict[Name, Recipe]


class Game(Section):
    datasets: Distinct[str]
    rounds: Count
    n_images: Count
    eps: Positive
    attack: Kind
    dae: Training
    code_classifier: Training


class NoiseSweep(Section):
    models: Distinct[str]
    shots: Distinct[Count]
    channels: dict[Literal["depolarizing", "amplitude_damping", "phase_damping", "readout"], Distinct[Share]]
    channel_shots: Count | None = None
    n_images: Count
    attack: AttackRecipe


class Transfer(Section):
    models: Distinct[str]
    n_images: Count
    attack: AttackRecipe


class Report(Section):
    eps: Positive
    study1_attack: str
    study2_attack: str
    defenses: Distinct[str]
