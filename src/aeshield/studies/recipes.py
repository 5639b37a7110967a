"""Build everything that the parameters describe, without training, so that a fault shows before any work."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import product

import torch
from pydantic import ValidationError
from torch import Tensor

from aeshield.core.budget import Budget
from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.defenses.blur import Blur
from aeshield.defenses.defense import Defense
from aeshield.defenses.pca import check_width
from aeshield.evaluation import adapt, generate
from aeshield.evaluation.adversary import Adversary
from aeshield.params import AttackRecipe, Kind, Params, Recipe, describe_faults, params_for
from aeshield.quantum.noise import with_noise
from aeshield.studies.adversarial import make_attack
from aeshield.studies.around import defend
from aeshield.studies.building import make_model
from aeshield.training.calibration import calibrate
from aeshield.training.jitter import check_pictures
from aeshield.training.objective import Objective


def check_recipes(params: Params, dataset: str, sample: Split, n_classes: int) -> None:
    """Raise a ValueError that names the key of the first model or attack that does not fit a dataset's `sample`."""
    params, naming = params_for(params, dataset), partial(_naming, dataset)
    with naming("study1.pca"):
        check_width(sample.images[0].numel())  # before any other model of that width takes its memory
    for key, recipe in params.recipes.items():
        if isinstance(recipe, AttackRecipe) or key.startswith(("game.attack", "adaptive.attacks.")):
            with naming(key):
                _check_attack(recipe)

    def make(section: str, recipes: Mapping[str, Recipe], *, classifies: bool) -> dict[str, Model]:
        models = {}
        for name, recipe in recipes.items():
            with naming(f"{section}.{name}"):
                images = sample.resized(recipe.image_shape(sample.image_shape)).images
                models[name] = _build(recipe, images, n_classes, classifies=classifies)
                _check_training(recipe, models[name], images)
        return models

    study1, study2 = params.study1, params.study2
    networks = make("networks", params.networks, classifies=True)
    circuits = make("study2.classifiers", study2.classifiers, classifies=True)
    classifiers = networks | circuits | make("models", params.models, classifies=True)
    purifiers = make("study2.purifiers", study2.purifiers, classifies=False)
    encoders = make("study1", {"dae": study1.dae, "ae": study1.ae, "pca": study1.pca}, classifies=False)
    make("study1", {"code_classifier": study1.code_classifier}, classifies=True)
    for circuit, (name, control) in product(circuits.values(), study2.controls.items()):
        with naming(f"study2.controls.{name}"):
            built = _build(control, sample.resized(circuit.image_shape).images, n_classes, classifies=False)
            if type(built).prepare is not Model.prepare:
                raise ValueError(f"kind {control.kind} must be fitted, so it belongs in study2.purifiers")
    for inner, (name, recipe) in product(params.defenses.around, params.defenses.recipes.items()):
        with naming(f"defenses.recipes.{name}"):
            classifier, defense = params.systems[inner]
            model = classifiers[classifier]
            if defense not in ("none", "retrain"):  # it answers with a Verdict
                model = Defense(front=Blur(image_shape=model.image_shape), classifier=model)
            _check_defense(recipe, model, sample, n_classes)
    for name, (channel, levels) in product(params.noise.models, [("readout", [0.0]), *params.noise.channels.items()]):
        with naming("noise.models"):
            with_noise(classifiers[params.systems[name][0]], noise={channel: max(levels, default=0.0)})

    for key, models in {
        "study1": encoders | {name: networks[name] for name in ("mlp", "substitute")},
        "study2": circuits | purifiers,
        "transfer.models": {name: classifiers[name] for name in params.transfer.models},
    }.items():
        with naming(key):
            _check_one_size(models)


def _check_attack(recipe: Kind) -> None:
    attack = make_attack(recipe)
    if recipe.target is None:
        # A try on one pixel finds what only the attack knows, such as a norm that it lacks.
        budget = Budget(recipe.eps[0], recipe.norm) if isinstance(recipe, AttackRecipe) else Budget(0.1)
        pixel = torch.full((1, 1, 1, 1), 0.5)
        generate(lambda x: torch.cat([x, -x], 1).flatten(1), pixel, torch.tensor([1]), attack=attack, budget=budget)


def _build(recipe: Kind, images: Tensor, n_classes: int, *, classifies: bool) -> Model:
    _, channels, height, width = images.shape
    model = make_model(recipe, (channels, height, width), n_classes if classifies else None)
    if recipe.target is None and model.classifies != classifies:
        raise ValueError(f"kind {recipe.kind} is no {'classifier' if classifies else 'purifier'}")
    if recipe.target and classifies:
        _check_classifier(model, images, n_classes)
    elif not classifies:
        _check_purifier(model, images)
    return model


def _check_classifier(model: Model, images: Tensor, n_classes: int) -> None:
    with torch.no_grad():
        answer = adapt(model.eval(), images)(images)
    if (found := (answer if isinstance(answer, Tensor) else answer[0]).shape[1]) != n_classes:
        raise ValueError(f"it gives {found} logits, and the dataset has {n_classes} classes")


@torch.no_grad()
def _check_purifier(model: Model, images: Tensor) -> None:
    output = model.eval()(images)
    output = output[0] if isinstance(output, tuple) else output
    if (found := getattr(output, "shape", type(output).__name__)) != images.shape:
        raise ValueError(f"a purifier must return a tensor of its input's shape, {tuple(images.shape)}; got {found}")


def _check_training(recipe: Recipe, model: Model, images: Tensor) -> None:
    has_weights = any(weight.requires_grad for weight in model.parameters())
    if recipe.train and not has_weights:
        raise ValueError(f"{recipe.target or recipe.kind} has nothing to `train`")
    if has_weights and not recipe.train and recipe.target is None:  # a user's class may bring trained weights
        raise ValueError(f"kind {recipe.kind} needs the key `train`")
    if recipe.train:
        Objective(model, penalties=dict(recipe.train.penalties.items()))
        if recipe.train.jitter:
            check_pictures(images)
        if recipe.train.adversary is not None:
            try:
                Adversary(**recipe.train.adversary)
            except ValidationError as error:
                raise ValueError(describe_faults(error, under="train.adversary").strip()) from None


def _check_defense(recipe: Recipe, classifier: Model, sample: Split, n_classes: int) -> None:
    if recipe.size != "dataset":
        raise ValueError("`size` must go, since a defense takes the size of the model inside it")
    sample = sample.resized(classifier.image_shape)
    if recipe.kind == "reject":  # untrained weights say nothing about a threshold, so any answers will do
        calibrate(lambda images: images.new_zeros(len(images), 2), sample.images, **recipe.options)
        return

    def skip_training(make: Callable[[], Model], inputs: Tensor, targets: Tensor) -> Model:
        _check_training(recipe, model := make(), inputs)
        if targets.is_floating_point():
            _check_purifier(model, inputs)
        return model

    frozen = classifier.eval().requires_grad_(False)
    whole = defend(frozen, recipe, lambda _: sample, skip_training, n_classes=n_classes)
    _check_classifier(whole, sample.images, n_classes)


def _check_one_size(models: Mapping[str, Model]) -> None:
    if len({model.image_shape for model in models.values()}) > 1:
        sizes = ", ".join(f"{name} takes {model.image_shape}" for name, model in models.items())
        raise ValueError(f"these models need one `size`, but {sizes}")


@contextmanager
def _naming(dataset: str, key: str) -> Iterator[None]:
    heading = f"params.yaml is wrong for the dataset {dataset}:"
    try:
        yield
    except ValidationError as error:
        raise ValueError(f"{heading}\n{describe_faults(error, under=key)}") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{heading}\n  {key}: {error}") from None
