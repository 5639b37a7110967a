"""Build everything that the parameters describe, without training, so that a fault shows before any work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product

import torch
from pydantic import ValidationError

from aeshield.attacks import build_attack
from aeshield.core.budget import Budget
from aeshield.core.model import Model, Shape, build
from aeshield.evaluation import generate
from aeshield.params import AttackRecipe, Kind, Params, Recipe, describe_faults


def check_recipes(params: Params) -> None:
    """Raise a ValueError that names the key of the first model or attack that cannot be built or does not fit."""
    attacks = {"transfer.attack": params.transfer.attack}
    for key, study in (("study1", params.study1), ("study2", params.study2)):
        attacks |= {f"{key}.attacks.{name}": recipe for name, recipe in study.attacks.items()}
    for key, recipe in attacks.items():
        with _naming(key):
            _check_attack(recipe)
    for name, entry in params.datasets.items():
        source = params.sources[entry.source]
        size = entry.size or source.size
        _check_models(params, name, (1, size, size), len(entry.classes or source.classes))


def _check_attack(recipe: AttackRecipe) -> None:
    attack = build_attack(recipe.kind, recipe.options)
    # A try on one pixel finds what only the attack knows, such as a norm that it lacks.
    budget, pixel = Budget(recipe.eps[0], recipe.norm), torch.full((1, 1, 1, 1), 0.5)
    generate(lambda x: torch.cat([x, -x], 1).flatten(1), pixel, torch.tensor([1]), attack=attack, budget=budget)


def _check_models(params: Params, dataset: str, shape: Shape, n_classes: int) -> None:
    def make(section: str, recipes: Mapping[str, Recipe], *, classifies: bool) -> dict[str, Model]:
        models = {}
        for name, recipe in recipes.items():
            with _naming(f"{section}.{name}", dataset):
                models[name] = _build(recipe, recipe.image_shape(shape), n_classes, classifies=classifies)
                if bool(list(models[name].parameters())) != (recipe.train is not None):
                    raise ValueError(
                        f"kind {recipe.kind} {'has nothing to' if recipe.train else 'needs the key'} `train`"
                    )
        return models

    study1, study2 = params.study1, params.study2
    networks = make("networks", params.networks, classifies=True)
    circuits = make("study2.classifiers", study2.classifiers, classifies=True)
    purifiers = make("study2.purifiers", study2.purifiers, classifies=False)
    encoders = make("study1", {"dae": study1.dae, "ae": study1.ae, "pca": study1.pca}, classifies=False)
    make("study1", {"code_classifier": study1.code_classifier}, classifies=True)
    for circuit, (name, control) in product(circuits.values(), study2.controls.items()):
        with _naming(f"study2.controls.{name}", dataset):
            if type(_build(control, circuit.image_shape, n_classes, classifies=False)).prepare is not Model.prepare:
                raise ValueError(f"kind {control.kind} must be fitted, so it belongs in study2.purifiers")

    _check_one_size("study1", encoders | {name: networks[name] for name in ("mlp", "substitute")})
    _check_one_size("study2", circuits | purifiers)
    _check_one_size("transfer.models", {name: (networks | circuits)[name] for name in params.transfer.models})


def _build(recipe: Kind, shape: Shape, n_classes: int, *, classifies: bool) -> Model:
    model = build(recipe.kind, recipe.options, image_shape=shape, n_classes=n_classes)
    if ("n_classes" in model.config) != classifies:
        raise ValueError(f"kind {recipe.kind} is no {'classifier' if classifies else 'purifier'}")
    return model


def _check_one_size(key: str, models: Mapping[str, Model]) -> None:
    if len({model.image_shape for model in models.values()}) > 1:
        sizes = ", ".join(f"{name} takes {model.image_shape}" for name, model in models.items())
        raise ValueError(f"params.yaml is wrong:\n  {key}: these models need one `size`, but {sizes}")


@contextmanager
def _naming(key: str, dataset: str = "") -> Iterator[None]:
    heading = f"params.yaml is wrong{f' for the dataset {dataset}' if dataset else ''}:"
    try:
        yield
    except ValidationError as error:
        raise ValueError(f"{heading}\n{describe_faults(error, under=key)}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{heading}\n  {key}: {error}") from None
