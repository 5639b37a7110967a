"""Train one of study 2's purifiers, or study 1's AE or PCA, on clean images."""

from stages.common.run import Run, run_seeded_stage
from stages.common.training import train


def main(run: Run, name: str) -> None:
    recipe = run.params.study2.purifiers.get(name) or getattr(run.params.study1, name)
    clean = run.split("train")
    images = clean.resized(recipe.image_shape(clean.image_shape)).images
    run.save(train(run, name, recipe, images, images), name)


if __name__ == "__main__":
    run_seeded_stage(main)
