"""A further defense around a trained model: a reject option, a purifier before it, or a user's wrapper."""

from collections.abc import Callable

from torch import Tensor

from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.defenses.defense import Defense
from aeshield.params import Recipe
from aeshield.studies.building import make_model, takes_classifier
from aeshield.training.calibration import calibrate

Trainer = Callable[[Callable[[], Model], Tensor, Tensor], Model]  # from a model's maker, inputs and targets


def defend(
    model: Model, recipe: Recipe, split: Callable[[str], Split], train: Trainer, *, n_classes: int, version: str = ""
) -> Model:
    """Return the whole defense. `split(name)` gives images of the model's size; the model's own weights stay."""
    if recipe.kind == "reject":
        return calibrate(model, split("validation").images, **recipe.options)
    clean, is_whole = split("train"), takes_classifier(recipe)

    def make() -> Model:
        if is_whole:  # a model is built and tried on the CPU, and training then moves all of it
            return make_model(recipe, model.image_shape, n_classes, version=version, classifier=model.cpu())
        return make_model(recipe, model.image_shape, None, version=version)

    if is_whole:
        return train(make, clean.images, clean.labels)
    return Defense(front=train(make, clean.images, clean.images), classifier=model)
