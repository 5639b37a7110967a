"""Train the DAE to map clean and attacked images to clean ones; with a bottleneck, one of the sweep."""

from aeshield.studies.signs import noisy_training_set
from stages.common.run import Run, run_seeded_stage
from stages.common.training import train


def main(run: Run, bottleneck: str = "") -> None:
    study = run.params.study1
    name, recipe = (f"dae_k{bottleneck}", study.dae_of_size(int(bottleneck))) if bottleneck else ("dae", study.dae)
    clean = run.split("train")
    images = clean.resized(recipe.image_shape(clean.image_shape)).images
    signs, _ = run.read_set("train", "mlp")
    inputs = noisy_training_set(images, signs, study.noise.eps)
    run.save(train(run, name, recipe, inputs, images.repeat(2, 1, 1, 1)), name)


if __name__ == "__main__":
    run_seeded_stage(main)
