"""From a recipe to an untrained model: one of ours by its `kind`, or a user's by its `target`."""

import inspect

from aeshield.core.model import Model, Shape, build
from aeshield.core.own import Own, resolve
from aeshield.params import Kind


def make_model(
    recipe: Kind, image_shape: Shape, n_classes: int, *, version: str = "", classifier: Model | None = None
) -> Model:
    """Build the recipe for such images. `version` and `classifier` are for a user's class."""
    if recipe.target is None:
        return build(recipe.kind, recipe.options, image_shape=image_shape, n_classes=n_classes)
    given = dict(image_shape=image_shape, n_classes=n_classes, classifier=classifier, options=recipe.options)
    return Own(recipe.target, version=version, **given)  # type: ignore[arg-type]


def takes_classifier(recipe: Kind) -> bool:
    """Tell a user's whole defense from a purifier."""
    return recipe.target is not None and "classifier" in inspect.signature(resolve(recipe.target)).parameters
