"""Put one of `defenses.recipes` around a trained model."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from aeshield.core.model import Model
from aeshield.studies.around import defend
from stages.common.run import Run, run_seeded_stage
from stages.common.training import train_from


def main(run: Run, inner: str, defense: str) -> None:
    recipe, name = run.params.defenses.recipes[defense], f"{inner}_{defense}"

    def train(make: Callable[[], Model], inputs: Tensor, targets: Tensor) -> Model:
        return train_from(make, run, name, recipe.train, inputs, targets, logs=False)

    model = run.load(inner)
    split = partial(run.split, image_shape=model.image_shape)
    run.save(defend(model, recipe, split, train, n_classes=len(run.classes), version=run.version(recipe)), name)


if __name__ == "__main__":
    run_seeded_stage(main)
