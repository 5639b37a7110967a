"""A typed view of `params.yaml`. The options of a model or an attack are checked by what they build."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from aeshield.core.runtime import Backend

STUDY1_DEFENSES = ("none", "dae_hidden", "dae_output", "cascade", "ae", "pca", "retrain")
_STUDY1_KINDS = {"dae": "autoencoder", "ae": "autoencoder", "pca": "pca", "code_classifier": "mlp"}


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is there twice")
    return values


def _expand_grid(eps: Any) -> Any:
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
Size = Annotated[int, Field(ge=2, le=64)]  # the side of an image; certificates take at most 64 × 64 pixels
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Eps = Annotated[Distinct[Positive], Field(min_length=1), BeforeValidator(_expand_grid), AfterValidator(sorted)]
Labels = Literal["given", "predicted"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Kind(_Section):
    model_config = ConfigDict(extra="allow")
    kind: str

    @property
    def options(self) -> dict[str, Any]:
        """The keys that go to the constructor."""
        return dict(self.model_extra or {})


class _Grid(_Section):
    step: Positive
    max: Positive


class Source(_Section):
    size: Size
    classes: Distinct[str]
    places: list[dict[Literal["folder", "url", "npm", "apt"], str]] = Field(alias="from")
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]


class DatasetEntry(_Section):
    source: str
    classes: Annotated[Distinct[Index], Field(min_length=2)] | None = None
    size: Size | None = None
    n_train: Count | None = None
    n_test: Count | None = None
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    split_seed: Index = 0


class Training(_Section):
    epochs: Index
    batch_size: Count
    lr: Positive


class TrainingFromScratch(Training):
    starts: Count = 1


class Recipe(Kind):
    size: Literal["dataset", "power_of_two"] = "dataset"
    train: TrainingFromScratch | None = None

    def image_shape(self, shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """Return the shape that the model takes, for a dataset of this shape."""
        if self.size == "dataset":
            return shape
        channels, height, width = shape
        return channels, 1 << (height - 1).bit_length(), 1 << (width - 1).bit_length()


class AttackRecipe(Kind):
    eps: Eps
    norm: Literal["linf", "l2"] = "linf"
    labels: Labels = "given"


class Noise(_Section):
    eps: Eps
    labels: Labels = "predicted"


class Sweep(_Section):
    datasets: Distinct[str]
    bottlenecks: Distinct[Count]

    @property
    def defenses(self) -> list[str]:
        return [f"dae_hidden_k{bottleneck}" for bottleneck in self.bottlenecks]


class Study1(_Section):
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


class RejectRule(_Section):
    percentile: Annotated[float, Field(ge=0, le=100)]
    delta: float
    gamma: float
    clean_rejection_rate: Fraction | None = None


class Mixed(_Section):
    attacks: Distinct[str]
    clean_fraction: Fraction


class Study2(_Section):
    classifiers: dict[Name, Recipe]
    purifiers: dict[Name, Recipe]
    controls: dict[Name, Kind]
    reject: RejectRule
    attacks: Annotated[dict[Name, AttackRecipe], Field(min_length=1)]
    mixed: Mixed


class Sample(_Section):
    n_images: Count
    eps: Eps


class Transfer(_Section):
    models: Distinct[str]
    n_images: Count
    attack: AttackRecipe


class Report(_Section):
    eps: Positive
    study1_attack: str
    study2_attack: str
    defenses: Distinct[str]


class Params(_Section):
    seeds: Annotated[Distinct[Index], Field(min_length=1)]
    threads: Count
    backend: Backend
    datasets: Annotated[dict[Name, DatasetEntry], Field(min_length=1)]
    networks: dict[Name, Recipe]
    study1: Study1
    study2: Study2
    adaptive: Sample
    certificates: Sample
    transfer: Transfer
    report: Report
    sources: dict[Name, Source]

    @property
    def classifiers(self) -> dict[str, Recipe]:
        return self.networks | self.study2.classifiers

    def attacks_on(self, classifier: str) -> dict[str, AttackRecipe]:
        return self.study1.attacks if classifier == "mlp" else self.study2.attacks

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        study1, study2, report = self.study1, self.study2, self.report
        for name, entry in self.datasets.items():
            _require(f"datasets.{name}.source", [entry.source], "sources", self.sources)
            labels = range(len(self.sources[entry.source].classes))
            _require(f"datasets.{name}.classes", entry.classes or [], "its source's labels", labels)
        _require("study1", ["mlp", "substitute"], "networks", self.networks)
        _require("study2.reject", ["qae"] if study2.classifiers else [], "study2.purifiers", study2.purifiers)
        _require("study2.mixed.attacks", study2.mixed.attacks, "study2.attacks", study2.attacks)
        _require("transfer.models", self.transfer.models, "networks and study2.classifiers", self.classifiers)
        _require("report.eps", [report.eps], "adaptive.eps", self.adaptive.eps)
        for key, study, attack in (("study1", study1, report.study1_attack), ("study2", study2, report.study2_attack)):
            _require(f"report.{key}_attack", [attack], f"{key}.attacks", study.attacks)
            _require("report.eps", [report.eps], f"{key}.attacks.{attack}.eps", study.attacks[attack].eps)
        defenses = [*STUDY1_DEFENSES, *study1.sweep.defenses, "qae_plus", *study2.purifiers, *study2.controls]
        _require("report.defenses", report.defenses, "the defenses", defenses)
        if study1.sweep.bottlenecks:
            _require("study1.sweep.datasets", study1.sweep.datasets, "datasets", self.datasets)
        return self

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        """Each stage of `dvc.yaml` lists the code of certain kinds, and the report compares like with like."""
        study1, study2, report = self.study1, self.study2, self.report
        kinds = [(f"study1.{name}", getattr(study1, name), kind) for name, kind in _STUDY1_KINDS.items()]
        kinds += [(f"study2.classifiers.{name}", recipe, "vqc") for name, recipe in study2.classifiers.items()]
        kinds += [("study2.purifiers.qae", recipe, "qae") for name, recipe in study2.purifiers.items() if name == "qae"]
        for key, recipe, kind in kinds:
            if recipe.kind != kind:
                raise ValueError(f"{key}.kind must be {kind}, got {recipe.kind}")
        for name, recipe in self.networks.items():
            if recipe.kind == "vqc":
                raise ValueError(f"networks.{name} is of kind vqc, so it belongs in study2.classifiers")
        if study1.code_classifier.size != "dataset":
            raise ValueError("study1.code_classifier.size must go, since a code cannot be resized")
        if {study1.attacks[report.study1_attack].norm, study2.attacks[report.study2_attack].norm} != {"linf"}:
            raise ValueError("report's attacks must have the norm linf, as the informed attacker has")
        if len({study2.attacks[name].norm for name in study2.mixed.attacks}) > 1:
            raise ValueError("study2.mixed.attacks must share one norm")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        """A name is a file's name, or a row's key, so two things cannot share one."""
        study2 = self.study2
        defenses = ["none", "controls", "qae_plus", *study2.purifiers, *study2.controls]
        models = [*self.networks, *study2.classifiers, *defenses, "dae", "ae", "pca", "substitute_retrain"]
        models += [f"mlp_{defense}" for defense in STUDY1_DEFENSES]
        models += [f"{classifier}_{defense}" for classifier in study2.classifiers for defense in defenses]
        taken = ["mixed", "strong", "transfer"]
        for names in (models, [*self.study1.attacks, *taken], [*study2.attacks, *taken]):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the name {repeated[0]} is already taken. Choose another")
        return self


def read_yaml(path: Path) -> Any:
    """Read YAML 1.2, as DVC does: `1e-3` is a number and `no` is text."""
    try:
        return YAML(typ="safe", pure=True).load(path)
    except YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None


def load_params(path: Path) -> Params:
    """Read and check a parameter file, or raise a ValueError that names each wrong key."""
    try:
        return Params.model_validate(read_yaml(path))
    except ValidationError as error:
        raise ValueError(f"{path} is wrong:\n{describe_faults(error)}") from None


def describe_faults(error: ValidationError, *, under: str = "") -> str:
    """Give one line a fault: its key, below the key `under`, then the rule and the value."""
    lines = []
    for fault in error.errors():
        key = ".".join(map(str, filter(lambda part: part != "", [under, *fault["loc"]])))
        if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            rule = "there is no such key"
        elif fault["type"].startswith("missing"):
            rule = "this key is missing"
        elif fault["type"] == "value_error":
            rule = fault["msg"].removeprefix("Value error, ")
        else:
            rule = f"{fault['msg']}, got {fault['input']!r}"
        lines.append(f"  {key}: {rule}" if key else f"  {rule}")
    return "\n".join(lines)


def _require(key: str, wanted: Iterable[Any], where: str, known: Iterable[Any]) -> None:
    if missing := [name for name in wanted if name not in known]:
        raise ValueError(f"{key} needs {missing[0]}, which is not in {where}: {', '.join(map(str, known))}")
