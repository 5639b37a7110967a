"""Train a network or a quantum classifier on clean images."""

from stages.common.run import Run, run_seeded_stage
from stages.common.training import train


def main(run: Run, name: str) -> None:
    recipe = run.params.classifiers[name]
    clean = run.split("train")
    clean = clean.resized(recipe.image_shape(clean.image_shape))
    run.save(train(run, name, recipe, clean.images, clean.labels), name)


if __name__ == "__main__":
    run_seeded_stage(main)
