"""All of `params.yaml`, and the rules that tie its sections together."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from aeshield.core.runtime import Backend
from aeshield.params import sections
from aeshield.params.fields import Count, Distinct, Index, Name, Section
from aeshield.params.recipes import AttackRecipe, Kind, Recipe

STUDY1_TARGET = "mlp"  # every other classifier with a blind attacker is study 2's
STUDY1_DEFENSES = ("none", "dae_hidden", "dae_output", "cascade", "ae", "pca", "retrain")
_STUDY1_KINDS = {"dae": "autoencoder", "ae": "autoencoder", "pca": "pca", "code_classifier": "mlp"}
_CLASSIFIERS = ("networks.", "study2.classifiers.", "models.")

System = tuple[str, str]  # a classifier and its defense, which may be `none`


class Params(Section):
    seeds: Annotated[Distinct[Index], Field(min_length=1)]
    threads: Count
    backend: Backend
    device: Literal["auto", "cpu", "cuda"]
    min_steps: Index
    datasets: Annotated[dict[Name, sections.DatasetEntry], Field(min_length=1)]
    networks: dict[Name, Recipe]
    study1: sections.Study1
    study2: sections.Study2
    models: dict[Name, Recipe]
    defenses: sections.Defenses
    adaptive: sections.Adaptive
    certificates: sections.Sample
    transfer: sections.Transfer
    game: sections.Game
    noise: sections.NoiseSweep
    report: sections.Report
    sources: dict[Name, sections.Source]

    @property
    def classifiers(self) -> dict[str, Recipe]:
        return self.networks | self.study2.classifiers | self.models

    @property
    def recipes(self) -> dict[str, Kind]:
        """Every recipe of a model or an attack, by its key."""
        found: dict[str, Kind] = {}

        def walk(key: str, node: Any) -> None:
            if isinstance(node, Kind):
                found[key] = node
            elif isinstance(node, Section | Mapping):
                for name, child in dict(node).items():
                    walk(f"{key}.{name}".lstrip("."), child)

        walk("", self)
        return found

    @property
    def systems(self) -> dict[str, System]:
        """Every classifier and whole defense that each dataset has a file for, by the name of that file."""
        return {file_name(*system): system for system in [*self._plain_systems(), *self._defended_systems()]}

    def attacks_on(self, classifier: str) -> dict[str, AttackRecipe]:
        return self.study1.attacks if classifier == STUDY1_TARGET else self.study2.attacks

    def _plain_systems(self) -> list[System]:
        return [
            *product(self.classifiers, ["none"]),
            *product([STUDY1_TARGET], STUDY1_DEFENSES[1:]),
            *product(self.study2.classifiers, [*self.study2.purifiers, "qae_plus"]),
        ]

    def _defended_systems(self) -> list[System]:
        inner = [system for system in self._plain_systems() if file_name(*system) in self.defenses.around]
        pairs = product(inner, self.defenses.recipes)
        return [(classifier, name if old == "none" else f"{old}_{name}") for (classifier, old), name in pairs]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        study1, study2, report = self.study1, self.study2, self.report
        _require("study1", [STUDY1_TARGET, "substitute"], "networks", self.networks)
        _require("study2.reject", ["qae"] if study2.classifiers else [], "study2.purifiers", study2.purifiers)
        _require("study2.mixed.attacks", study2.mixed.attacks, "study2.attacks", study2.attacks)
        _require("transfer.models", self.transfer.models, "the classifiers", self.classifiers)
        plain = [file_name(*system) for system in self._plain_systems()]
        _require("defenses.around", self.defenses.around, "the trained models", plain)
        _require("noise.models", self.noise.models, "the trained models", self.systems)
        _require("game.datasets", self.game.datasets, "datasets", self.datasets)
        _require("report.eps", [report.eps], "adaptive.eps", self.adaptive.eps)
        for key, study, attack in (("study1", study1, report.study1_attack), ("study2", study2, report.study2_attack)):
            _require(f"report.{key}_attack", [attack], f"{key}.attacks", study.attacks)
            _require("report.eps", [report.eps], f"{key}.attacks.{attack}.eps", study.attacks[attack].eps)
        defenses = {defense for _, defense in self.systems.values()}
        defenses |= {*study1.sweep.defenses, "qae_plus", *study2.purifiers, *study2.controls}
        _require("report.defenses", report.defenses, "the defenses", sorted(defenses))
        if study1.sweep.bottlenecks:
            _require("study1.sweep.datasets", study1.sweep.datasets, "datasets", self.datasets)
        for key, recipe in self.recipes.items():
            _require(f"{key}.by_dataset", recipe.by_dataset, "datasets or sources", self.datasets | self.sources)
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
                raise ValueError(f"{key}.kind must be {kind}, got {recipe.kind or recipe.target}")
        for name, recipe in self.networks.items():
            if recipe.kind in ("vqc", "hidden"):
                raise ValueError(f"networks.{name} is of kind {recipe.kind}, so it belongs in models")
        for key, part in self.recipes.items():
            if isinstance(part, Recipe) and part.train and not key.startswith(_CLASSIFIERS):
                if part.train.adversary is not None:
                    raise ValueError(f"{key}.train.adversary must go: it is for classifiers of images")
                if part.train.jitter and not (part.target and key.startswith("defenses.")):  # perhaps a whole defense
                    raise ValueError(f"{key}.train.jitter must go: it is for classifiers of images")
        if self.noise.attack.labels != "given":
            raise ValueError("noise.attack.labels must go: the informed attacker knows the true ones")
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
        models = [*self.networks, *study2.classifiers, *self.models, *defenses]
        models += ["dae", "ae", "pca", "substitute_retrain"]
        models += [f"mlp_{defense}" for defense in STUDY1_DEFENSES]
        models += [f"{classifier}_{defense}" for classifier in study2.classifiers for defense in defenses]
        models += [file_name(*system) for system in self._defended_systems()]
        taken = ["mixed", "strong", "transfer", "none"]
        for names in (
            models,
            [*self.study1.attacks, *taken],
            [*study2.attacks, *taken],
            [*self.adaptive.attacks, *taken],
        ):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the name {repeated[0]} is already taken. Choose another")
        return self


def file_name(classifier: str, defense: str) -> str:
    return classifier if defense == "none" else f"{classifier}_{defense}"


def _require(key: str, wanted: Iterable[Any], where: str, known: Iterable[Any]) -> None:
    if missing := [name for name in wanted if name not in known]:
        raise ValueError(f"{key} needs {missing[0]}, which is not in {where}: {', '.join(map(str, known))}")
