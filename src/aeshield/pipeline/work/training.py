"""Train classifiers and purifiers, and put them together."""

import copy
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from aeshield.core.model import Model, Shape, build
from aeshield.core.settings import describe_faults
from aeshield.datasets.store import Split, resized
from aeshield.defenses.defense import Defense, Encoder
from aeshield.intake.own import Own
from aeshield.pipeline.work.bench import Bench
from aeshield.pipeline.work.signs import noisy_training_set
from aeshield.training.examples import WATCHED_IMAGES

Recipe = dict[str, Any]


def classifier(bench: Bench, name: str, recipe: Recipe, image_shape: Shape) -> None:
    clean = bench.split("train", image_shape)
    bench.save(_trained(bench, name, recipe, clean.images, clean.labels))


def purifier(bench: Bench, name: str, recipe: Recipe, image_shape: Shape) -> None:
    """Train it to give clean images back, and with `examples` to make clean ones of attacked ones too."""
    inputs = targets = (clean := bench.split("train", image_shape)).images
    if recipe["examples"]:
        inputs, targets = _with_examples(bench, clean, recipe), targets.repeat(2, 1, 1, 1)
    bench.save(_trained(bench, name, recipe, inputs, targets))


def purified(bench: Bench) -> None:
    bench.save(Defense(front=bench.load("front"), classifier=bench.load("model")))


def on_codes(bench: Bench, name: str, recipe: Recipe) -> None:
    """Train a new classifier on a purifier's codes of clean images."""
    if (recipe["train"] or {}).get("adversary") is not None:
        raise ValueError("on_codes.train.adversary must go: it is for classifiers of images")
    encoder = Encoder(autoencoder=bench.load("front"))
    clean = bench.split("train", encoder.image_shape)
    with torch.no_grad():
        codes = torch.cat([encoder(batch) for batch in clean.images.split(10_000)])
    bench.save(Defense(front=encoder, classifier=_trained(bench, name, recipe, codes, clean.labels)))


def wrapped(bench: Bench, name: str, recipe: Recipe) -> None:
    """Build a whole defense around a classifier. Its weights stay, unless it is smoothed and trains under the noise."""
    inner = copy.deepcopy(bench.load("model")).cpu()  # a model is built and tried on the CPU, and training moves it
    inner.requires_grad_(recipe["kind"] == "smoothed" and bool(recipe["train"]))
    clean = bench.split("train", inner.image_shape)
    bench.save(_trained(bench, name, recipe, clean.images, clean.labels, classifier=inner))


def retrained(bench: Bench, name: str, recipe: Recipe) -> None:
    """Train a classifier further, on clean and attacked images with their true labels."""
    if recipe["options"] not in ({}, {"gradient": "own"}, {"gradient": "original"}):
        raise ValueError(f"kind retrain has one option, `gradient`: own or original; got {recipe['options']}")
    model = bench.load("model")
    clean = bench.split("train", bench.read_set("signs").stored.shape[1:])  # type: ignore[arg-type]
    inputs, labels = resized(_with_examples(bench, clean, recipe), model.image_shape), clean.labels.repeat(2)
    bench.save(_fitted(bench, lambda: copy.deepcopy(model).requires_grad_(), name, recipe, inputs, labels))


def _with_examples(bench: Bench, clean: Split, recipe: Recipe) -> Tensor:
    return noisy_training_set(
        clean.images, bench.read_set("signs").stored, recipe["examples"]["eps"], bench.scale(recipe["examples"])
    )


def _trained(bench: Bench, name: str, recipe: Recipe, inputs: Tensor, targets: Tensor, **parts: Any) -> Model:
    """Build one of our kinds or a user's class for these inputs, and train it."""
    shape: Any = tuple(inputs.shape[1:])
    classifies, n_classes = not targets.is_floating_point(), len(bench.classes)

    def make() -> Model:
        if target := recipe["target"]:
            model: Model = Own(
                target,
                image_shape=shape,
                n_classes=n_classes if classifies else None,
                options=recipe["options"],
                **parts,
            )
        else:
            model = build(recipe["kind"], recipe["options"] | parts, image_shape=shape, n_classes=n_classes)
        if model.classifies != classifies:
            raise ValueError(f"kind {recipe['kind']} is no {'classifier' if classifies else 'purifier'}")
        has_weights = any(weight.requires_grad for weight in model.parameters())
        if recipe["train"] and not has_weights:
            raise ValueError(f"{target or recipe['kind']} has nothing to `train`")
        if has_weights and not (recipe["train"] or target):  # a user's class may bring trained weights
            raise ValueError(f"kind {recipe['kind']} needs the key `train`; with `epochs: 0` it stays untrained")
        return model

    return _fitted(bench, make, name, recipe, inputs, targets)


def _fitted(
    bench: Bench, make: Callable[[], Model], name: str, recipe: Recipe, inputs: Tensor, targets: Tensor
) -> Model:
    settings = dict(recipe["train"] or {"epochs": 0})
    if settings.get("adversary") is not None:
        # By name, so that the fingerprint of other training leaves the attacks out.
        make_adversary = import_module("aeshield.evaluation.adversary").Adversary
        try:
            settings["adversary"] = make_adversary(
                **settings["adversary"] | {"scale": bench.scale(settings["adversary"])}
            )
        except ValidationError as error:
            raise ValueError(describe_faults(error, under="train.adversary").strip()) from None
        settings["validation"] = bench.split("validation", inputs.shape[1:])[:WATCHED_IMAGES]  # type: ignore[arg-type]
    return bench.fit(make, name, inputs, targets, **settings)
