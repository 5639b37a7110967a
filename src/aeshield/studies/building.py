"""From a recipe to an untrained model: one of ours by its `kind`, or a user's by its `target`."""

import inspect

from aeshield.core.model import Model, Shape, build
from aeshield.core.own import resolve
from aeshield.params import Kind


def make_model(
    recipe: Kind, image_shape: Shape, n_classes: int | None, *, version: str = "", classifier: Model | None = None
) -> Model:
    """Build the recipe for such images. A purifier has no `n_classes`; the keywords are for a user's class."""
    if recipe.target is None:
        return build(recipe.kind, recipe.options, image_shape=image_shape, n_classes=n_classes or 2)
    from aeshield.intake.own import Own  # our own kinds do not depend on this code

    return Own(
        recipe.target,
        image_shape=image_shape,
        n_classes=n_classes,
        classifier=classifier,
        options=recipe.options,
        version=version,
    )


def takes_classifier(recipe: Kind) -> bool:
    """Tell a user's whole defense from a purifier."""
    return recipe.target is not None and "classifier" in inspect.signature(resolve(recipe.target)).parameters
