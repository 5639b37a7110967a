"""Build everything that the parameters describe, without training, so that a fault shows before any work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from pydantic import ValidationError

from aeshield.attacks import build_attack
from aeshield.core.budget import Budget
from aeshield.core.model import Model, Shape, build
from aeshield.defenses.encoder import Encoder
from aeshield.evaluation import generate
from aeshield.params import AttackRecipe, Params, Recipe, describe_faults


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
    def classifier(key: str, recipe: Recipe, shape: Shape) -> Model:
        with _naming(key, dataset):
            model = _build(recipe, shape, n_classes)
            if "n_classes" not in model.config:
                raise ValueError(f"kind {recipe.kind} is no classifier")
            return model

    def front(key: str, recipe: Recipe) -> Model:
        with _naming(key, dataset):
            model = _build(recipe, shape, n_classes)
            if "n_classes" in model.config:
                raise ValueError(f"kind {recipe.kind} is a classifier, which cannot purify or encode")
            return model

    study1, study2 = params.study1, params.study2
    networks = {name: classifier(f"networks.{name}", recipe, shape) for name, recipe in params.networks.items()}
    circuits = {name: classifier(f"study2.classifiers.{name}", r, shape) for name, r in study2.classifiers.items()}
    purifiers = {name: front(f"study2.purifiers.{name}", recipe) for name, recipe in study2.purifiers.items()}
    encoders = {name: front(f"study1.{name}", getattr(study1, name)) for name in ("dae", "ae", "pca")}
    for bottleneck in study1.sweep.bottlenecks:
        front("study1.sweep.bottlenecks", study1.dae_of_size(bottleneck))
    for name, autoencoder in encoders.items():
        with _naming(f"study1.{name}", dataset), torch.no_grad():
            _, _, _, bottleneck = Encoder(autoencoder=autoencoder)(torch.zeros(1, *autoencoder.image_shape)).shape
        classifier("study1.code_classifier", study1.code_classifier, (1, 1, bottleneck))
    with _naming("study1.code_classifier"):
        if study1.code_classifier.size != "dataset":
            raise ValueError("a code cannot be resized: remove `size`")
    for circuit in circuits.values():
        for name, control in study2.controls.items():
            with _naming(f"study2.controls.{name}", dataset):
                build(control.kind, control.options, image_shape=circuit.image_shape, n_classes=n_classes)
    for name, recipe in (params.networks | study2.classifiers).items():
        with _naming(f"networks.{name}" if name in networks else f"study2.classifiers.{name}"):
            if (recipe.kind == "vqc") != (name in circuits):
                raise ValueError("classifiers of kind vqc go in study2.classifiers, and all others in networks")

    _check_one_size("study1", encoders | {name: networks[name] for name in ("mlp", "substitute")})
    _check_one_size("study2", circuits | purifiers)
    _check_one_size("transfer.models", {name: (networks | circuits)[name] for name in params.transfer.models})


def _build(recipe: Recipe, shape: Shape, n_classes: int) -> Model:
    model = build(recipe.kind, recipe.options, image_shape=recipe.image_shape(shape), n_classes=n_classes)
    if bool(list(model.parameters())) != (recipe.train is not None):
        raise ValueError(f"kind {recipe.kind} {'has no weights to' if recipe.train else 'needs the key'} `train`")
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
